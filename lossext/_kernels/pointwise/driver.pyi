from ..._core.arrays import Array, Scalar
from ..._core.request import Request
from .formula import PointwiseFormula

def evaluate(
    formula: PointwiseFormula, arrays: tuple[Array, ...], lead: Array, request: Request
) -> float: ...
def evaluate_plain(
    formula: PointwiseFormula,
    arrays: tuple[object, ...],
    mean: bool,
    with_gradient: bool,
    grad_output: float,
) -> tuple[Scalar, Array | None] | None: ...
