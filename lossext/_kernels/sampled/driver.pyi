from ..._core.arrays import Array
from ..._core.request import Request
from ..._sampled.scoring import Scoring

def evaluate(
    scoring: Scoring,
    request: Request,
    queries: Array,
    items: Array,
    rows: Array,
    slopes: Array,
    by_query: Array | None,
) -> float: ...
