from ..._core.arrays import Array
from ..arrays.request import Request

def evaluate(input: Array, lists: Array, request: Request) -> float: ...
