from ..._core.arrays import Array
from ..._sampled.scoring import Scoring
from ..arrays.request import Request

def evaluate(
    scoring: Scoring,
    request: Request,
    queries: Array,
    items: Array,
    rows: Array,
    slopes: Array,
    by_query: Array | None,
) -> float: ...
