from ..._core.arrays import Array
from ..._core.request import Formula, Labels, Request

def evaluate(
    formula: Formula,
    arrays: list[Array],
    axis: int,
    labels: Labels | None,
    class_weight: Array | None,
    kept: tuple[Array, ...],
    request: Request,
) -> float: ...
