from ..._core.arrays import Array
from ..arrays.request import Labels, Request

def new_derivative(input: Array) -> Array: ...
def evaluate(
    input: Array, axis: int, labels: Labels | None, request: Request, is_new: bool
) -> float: ...
