from ..._core.arrays import Array
from ..._sampled.scoring import Scoring
from ..arrays.request import Request

def evaluate(
    scoring: Scoring,
    request: Request,
    queries: Array,
    items: Array,
    rows: Array,
    grad_dots: Array,
    grad_query: Array | None,
) -> float: ...
