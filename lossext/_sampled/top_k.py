"""Finding each query's best rows of a table."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, as_array, check_result_size, check_shape, precision_of
from .._core.checks import check_integer
from .._core.elementwise import in_c_order
from .._core.runtime import get_num_threads
from .._kernels.sampled.top_k import QUERIES_PER_TASK, merge_and_sort, search_rows

# The kernel takes a group of queries and a piece of the table at a time. That bounds the copies of
# arrays in other types and layouts, and the wait for Ctrl-C.
_GROUP_QUERIES = 4096
_PIECE_ELEMENTS = 2**20
_NO_ID = np.iinfo(np.int64).max  # loses every tie


def top_k(
    query_vectors: ArrayLike,
    table: ArrayLike,
    k: int,
    bias: ArrayLike | None = None,
    exclude: Any = None,
) -> tuple[Array, Array]:
    """Find the `k` rows of a table that score highest for each query.

    A score is the query's dot product with the row, plus the row's `bias`. The search is exact, and
    never holds all the scores. A score that is NaN is an error.

    Parameters
    ----------
    query_vectors : array of shape (queries, width)
        For cosines, give these and the table's rows a length of 1.
    table : array of shape (rows, width)
        The rows to choose from.
    k : int
        At least 0.
    bias : array of shape (rows,), optional
        Added to each row's scores.
    exclude : SciPy sparse matrix of shape (queries, rows), optional
        A query skips the rows that are stored for it, whatever their values.

    Returns
    -------
    ids : ndarray of int64, of shape (queries, k)
        Best first, with ties to the lower id. Where fewer than `k` rows are left, the rest are -1.
    scores : ndarray of shape (queries, k)
        They are -inf where the id is -1. They are computed in float64 if `query_vectors` or `table`
        holds float64 or integers, and otherwise in float32.

    Examples
    --------
    >>> print(*lossext.top_k([[1, 2]], [[1, 0], [0, 1], [2, 0]], k=4))
    [[ 1  2  0 -1]] [[  2.   2.   1. -inf]]
    """
    queries, rows = as_array("query_vectors", query_vectors), as_array("table", table)
    if queries.ndim != 2 or rows.ndim != 2 or queries.shape[1] != rows.shape[1]:
        raise ValueError(
            "query_vectors and table must have shapes (queries, width) and (rows, width), "
            f"not {queries.shape} and {rows.shape}"
        )
    shape = check_result_size((len(queries), check_integer("k", k, 0)))
    dtype = np.promote_types(precision_of(queries), precision_of(rows))
    if bias is not None:
        bias = check_shape("bias", as_array("bias", bias), rows.shape[:1])
    if exclude is not None:
        exclude = _as_csr(exclude, (len(queries), len(rows)))

    ids, scores = np.full(shape, -1, np.int64), np.full(shape, -np.inf, dtype)
    if k := min(shape[1], len(rows)):
        for first in range(0, len(queries), _GROUP_QUERIES):
            group = slice(first, first + _GROUP_QUERIES)
            skipped = None if exclude is None else exclude[group].sorted_indices()
            ids[group, :k], scores[group, :k] = _search(
                in_c_order(queries[group], dtype), rows, k, bias, skipped, first
            )
    return ids, scores


def _as_csr(exclude: Any, shape: tuple[int, int]) -> Any:
    if not hasattr(exclude, "tocsr"):
        raise TypeError(f"exclude must be a SciPy sparse matrix, not {type(exclude).__name__}")
    if exclude.shape != shape:
        raise ValueError(f"exclude must have shape {shape}, queries by rows, not {exclude.shape}")
    return exclude.tocsr()


def _search(
    queries: Array, table: Array, k: int, bias: Array | None, exclude: Any, first_query: int
) -> tuple[Array, Array]:
    count, dtype = len(queries), queries.dtype
    indptr, excluded = np.zeros(count + 1, np.int64), np.zeros(0, np.int64)
    if exclude is not None:
        indptr, excluded = exclude.indptr.astype(np.int64), exclude.indices.astype(np.int64)
    # Where the queries are too few to give each thread work, the rows are shared out too.
    blocks = -(-count // QUERIES_PER_TASK)
    stripes = max(1, min(2 * get_num_threads() // blocks, len(table) // (16 * k)))
    ids, scores = np.full((stripes, count, k), _NO_ID), np.full((stripes, count, k), -np.inf, dtype)
    nan_ids = np.full((stripes, count), _NO_ID)

    step = _PIECE_ELEMENTS // (table.shape[1] + 1) + 1
    for first in range(0, len(table), step):
        piece = in_c_order(table[first : first + step], dtype)
        added = np.zeros(len(piece)) if bias is None else bias[first : first + step]
        search_rows(
            queries, piece, in_c_order(added, dtype), first, indptr, excluded, ids, scores, nan_ids
        )
        if (row := nan_ids.min()) != _NO_ID:
            query = first_query + nan_ids.min(0).argmin()
            raise ValueError(f"the score of query_vectors[{query}] for table[{row}] is NaN")
    merge_and_sort(ids, scores)
    return np.where(ids[0] == _NO_ID, -1, ids[0]), scores[0]
