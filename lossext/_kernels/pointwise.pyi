from .._arrays import Array
from .._request import Formula, Request

def evaluate(formula: Formula, arrays: list[Array], lead: Array, request: Request) -> float: ...
