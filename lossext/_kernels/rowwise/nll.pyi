from ..._core.arrays import Array, Scalar
from ..._core.request import Labels, Request

def evaluate(input: Array, axis: int, labels: Labels | None, request: Request) -> float: ...
def evaluate_plain(
    arrays: tuple[object, ...], ignored: int, mean: bool, with_gradient: bool, grad_output: float
) -> tuple[Scalar, Array | None] | None: ...
