from ..._core.arrays import Array
from ..arrays.request import Labels, Request
from .tiles import RowFormula

def evaluate(
    formula: RowFormula,
    arrays: tuple[Array, ...],
    axis: int,
    request: Request,
    labels: Labels | None = None,
    item_inputs: tuple[Array, ...] = (),
    item_outputs: tuple[Array, ...] = (),
    class_input: Array | None = None,
    class_sums: Array | None = None,
    groups: int = 1,
) -> float: ...
