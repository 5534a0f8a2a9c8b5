from ..._core.arrays import Array, DType
from ..._embeddings.sparse import Spread
from .bags import Bags

def sum_by_row(
    upstream: Array,
    ids: Array,
    table_rows: int,
    dtype: DType,
    *,
    padding: int,
    by_length: bool,
    spread: Spread,
) -> tuple[Array, Array]: ...
def find_spread(bags: Bags, spread: Spread, in_float64: bool) -> None: ...
def find_weight_gradient(bags: Bags, upstream: Array, out: Array) -> None: ...
