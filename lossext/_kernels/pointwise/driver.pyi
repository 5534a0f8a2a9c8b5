from ..._core.arrays import Array
from ..._core.request import Formula, Request

def evaluate(formula: Formula, arrays: list[Array], lead: Array, request: Request) -> float: ...
