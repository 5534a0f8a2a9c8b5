from ..._core.arrays import Array
from ..._core.request import Labels, Request

def evaluate(input: Array, axis: int, labels: Labels | None, request: Request) -> float: ...
