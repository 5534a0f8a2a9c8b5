from ..._core.arrays import Array, DType

def sum_by_row(
    upstream: Array,
    ids: Array,
    table_rows: int,
    dtype: DType,
    padding: int | None,
    average: bool,
    source: Array | None = None,
    share: Array | None = None,
) -> tuple[Array, Array]: ...
