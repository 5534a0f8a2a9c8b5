from ..._core.arrays import Array
from ..._losses.sequence import Alignment

def evaluate(
    scores: Array,
    alignment: Alignment,
    factors: Array,
    out: Array | None,
    losses: Array,
    *,
    blank: int,
    zero_infinity: bool,
) -> None: ...
