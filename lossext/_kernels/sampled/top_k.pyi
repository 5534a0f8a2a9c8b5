from ..._core.arrays import Array

QUERIES_PER_TASK: int

def search_rows(
    queries: Array,
    table: Array,
    bias: Array,
    first_id: int,
    indptr: Array,
    excluded: Array,
    ids: Array,
    scores: Array,
    nan_ids: Array,
) -> None: ...
def merge_and_sort(ids: Array, scores: Array) -> None: ...
