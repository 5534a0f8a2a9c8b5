"""Looking up rows of a table, and the gradient of that."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    Array,
    as_array,
    as_indices,
    check_apart,
    check_out,
    check_result_size,
    check_writable,
    float_type,
    index_error,
)
from .._core.checks import check_flag, check_integer, check_number, check_real
from .._kernels import BadElement
from .._kernels.embedding import bags, lookup, segment_sum
from .sparse import SparseRows, as_sparse_rows, distinct_rows, row_error


class PaddingIndexError(ValueError, IndexError):
    """Both a bad option and an index out of range, like NumPy's AxisError."""


def as_table(weight: ArrayLike) -> Array:
    table = as_array("weight", weight)
    if table.ndim != 2:
        raise ValueError(f"weight must be 2-D (rows, width), not of shape {table.shape}")
    return table


def as_writable_floats(weight: Array) -> Array:
    table = check_writable("weight", weight)
    if as_array("weight", table) is not table or table.dtype.kind in "iub":
        raise TypeError(f"weight is updated in place, so it must hold floats, not {table.dtype}")
    return table


def check_ids(name: str, ids: Array, rows: int) -> Array:
    try:
        lookup.check_rows(ids, rows)
    except BadElement as bad:
        raise index_error("Index", name, ids, bad.index, f"a table of {rows} rows") from None
    return ids


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """The row, counted from the start."""
    if padding_idx is None:
        return None
    index = check_integer("padding_idx", padding_idx)
    if not -rows <= index < rows:
        raise PaddingIndexError(f"padding_idx {index} is out of bounds for a table of {rows} rows")
    return index % rows


def embedding(indices: ArrayLike, weight: ArrayLike, *, out: Array | None = None) -> Array:
    """Look up rows of a table.

    Parameters
    ----------
    indices : array of whole numbers
        Rows of the table, in any shape.
    weight : array of shape (rows, width)
        The table.
    out : ndarray, optional
        Receives the result and is returned.

    Returns
    -------
    ndarray
        The indices' shape, and then the table's width.

    Examples
    --------
    >>> print(lossext.embedding([2, 0], [[1], [10], [100]]).ravel())
    [100.   1.]
    """
    chosen, table = as_indices("indices", indices), as_table(weight)
    bags.refuse_huge_view("indices", chosen)
    shape = check_result_size((*chosen.shape, table.shape[1]))
    try:
        if out is None:
            rows = out = np.empty(shape, float_type(table))
        else:
            rows = check_out(out, shape, float_type(table))
            check_apart("out", rows, [("indices", chosen), ("weight", table)])
            check_ids("indices", chosen, len(table))
        lookup.gather(table, chosen, rows)
    except BadElement as bad:
        raise row_error(chosen, bad.index[0], len(table)) from None
    return out


def embedding_backward(
    grad_output: ArrayLike,
    indices: ArrayLike,
    num_embeddings: int,
    *,
    padding_idx: int | None = None,
    scale_grad_by_freq: bool = False,
) -> SparseRows:
    """The table's gradient: for each row that was looked up, the sum of its rows of `grad_output`.

    Parameters
    ----------
    grad_output : array of shape (..., width)
        The loss's gradient with respect to the result of `embedding`.
    indices : array of shape (...)
        The rows that were looked up.
    num_embeddings : int
        The table's number of rows.
    padding_idx : int, optional
        A row that is left out. A negative one counts from the end.
    scale_grad_by_freq : bool
        Whether to divide each row's gradient by the number of times that the row occurs.

    Returns
    -------
    SparseRows
        Each row once.

    Examples
    --------
    >>> rows = lossext.embedding_backward([[1], [2], [4]], [7, 3, 7], num_embeddings=10)
    >>> print(rows.indices, rows.values.ravel())
    [3 7] [2. 5.]
    """
    upstream, chosen = as_array("grad_output", grad_output), as_indices("indices", indices)
    rows = check_integer("num_embeddings", num_embeddings, 0)
    if not upstream.ndim or upstream.shape[:-1] != chosen.shape:
        raise ValueError(
            f"grad_output must have the indices' shape {chosen.shape} and one more axis, "
            f"not {upstream.shape}"
        )
    average = check_flag("scale_grad_by_freq", scale_grad_by_freq)
    padding, dtype = padding_row(padding_idx, rows), float_type(upstream)
    try:
        distinct, values = segment_sum.sum_by_row(upstream, chosen, rows, dtype, padding, average)
    except BadElement as bad:
        raise row_error(chosen, bad.index[0], rows) from None
    return as_sparse_rows(distinct, values, rows)


def embedding_renorm(
    weight: Array, indices: ArrayLike, max_norm: float, norm_type: float = 2.0
) -> None:
    """Limit the norm of some rows of a table, in place.

    A row whose norm exceeds `max_norm` is multiplied by max_norm / (norm + 1e-7), once however
    often it is named.

    Parameters
    ----------
    weight : array of shape (rows, width)
        The table.
    indices : array of whole numbers
        Rows of the table, in any shape.
    max_norm : float
        At least 0.
    norm_type : float
        The norm's order: above 0, or infinity.

    Examples
    --------
    >>> table = numpy.array([[3.0, 4.0]])
    >>> lossext.embedding_renorm(table, [0], max_norm=1)
    >>> print(table.round(4))
    [[0.6 0.8]]
    """
    table = as_table(as_writable_floats(weight))
    if check_real("max_norm", max_norm) != math.inf:
        check_number("max_norm", max_norm, 0)
    if check_real("norm_type", norm_type) != math.inf:
        check_number("norm_type", norm_type, 0, above=True)
    rows = distinct_rows(as_indices("indices", indices), len(table))
    lookup.renorm(table, rows, max_norm, norm_type)
