from ..._core.arrays import Array, Shape
from ..._core.kernel import Kernel
from ..arrays.request import Request
from .formula import PointwiseFormula

class PointwiseKernel(Kernel):
    formula: PointwiseFormula
    pos_weight: Array | None = None
    def total_weight(self, weight: Array, shape: Shape) -> float: ...

def evaluate(
    formula: PointwiseFormula, arrays: tuple[Array, ...], lead: Array, request: Request
) -> float: ...
