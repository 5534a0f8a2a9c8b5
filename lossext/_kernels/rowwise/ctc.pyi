from ..._core.arrays import Array
from ..._core.request import Alignment

def evaluate(
    scores: Array,
    alignment: Alignment,
    factors: Array,
    out: Array | None,
    losses: Array,
    *,
    blank: int,
    zero_infinity: bool,
    behind_softmax: bool,
) -> None: ...
