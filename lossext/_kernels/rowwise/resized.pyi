from ..._core.arrays import Array
from ..arrays.request import Labels, Request
from .tiles import RowFormula

def evaluate(
    formula: RowFormula,
    arrays: tuple[Array, ...],
    axis: int,
    request: Request,
    *,
    large: Array,
    spatial_axes: int,
    align_corners: bool,
    labels: Labels | None = None,
    class_input: Array | None = None,
    class_sums: Array | None = None,
    groups: int = 1,
) -> float: ...
