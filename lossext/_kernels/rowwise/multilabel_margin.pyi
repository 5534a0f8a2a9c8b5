from ..._core.arrays import Array
from ..._core.request import Request

def evaluate(input: Array, lists: Array, request: Request) -> float: ...
