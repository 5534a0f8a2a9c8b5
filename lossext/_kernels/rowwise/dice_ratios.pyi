from ..._core.arrays import Array
from ..arrays.request import Request

def evaluate(
    sums: Array,
    like: Array,
    request: Request,
    coefficients: Array | None,
    *,
    smooth: float,
    alpha: float,
    beta: float,
) -> float: ...
