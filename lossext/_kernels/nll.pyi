from .._arrays import Array
from .._request import Labels, Request

def evaluate(input: Array, axis: int, labels: Labels | None, request: Request) -> float: ...
