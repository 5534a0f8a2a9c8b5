from ..._core.arrays import Array, Scalar
from ..._core.request import Labels, Request
from .tiles import RowFormula

def evaluate(
    formula: RowFormula,
    arrays: tuple[Array, ...],
    axis: int,
    request: Request,
    *,
    labels: Labels | None = None,
    class_input: Array | None = None,
    item_inputs: tuple[Array, ...] = (),
    item_outputs: tuple[Array, ...] = (),
    class_sums: Array | None = None,
    groups: int = 1,
) -> float: ...
def evaluate_plain(
    formula: RowFormula,
    arrays: tuple[object, ...],
    ignored: int,
    mean: bool,
    with_gradient: bool,
    grad_output: float,
) -> tuple[Scalar, Array | None] | None: ...
