from ..._core.arrays import Array

def segment_sum(
    table: Array,
    members: Array,
    starts: Array,
    out: Array,
    wide: bool,
    *,
    weights: Array | None = None,
    padding: int = -1,
    by_weight: bool = False,
    by_length: bool = False,
    bag: Array | None = None,
    share: Array | None = None,
    rank: Array | None = None,
    winners: Array | None = None,
) -> None: ...
