"""Pooling bags of table rows, and the gradients of that."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    FLOAT64,
    Array,
    as_array,
    as_indices,
    check_apart,
    check_out,
    check_result_size,
    check_shape,
    float_type,
    precision_of,
)
from .._core.checks import check_choice, check_flag, check_wrt
from .._core.elementwise import in_c_order
from .._core.weights import sum_weights
from .._kernels import BadElement
from .._kernels.embedding import backward, pooling
from .._kernels.embedding.bags import Bags, Mode, are_arrays, cut, make_bags
from .._kernels.embedding.grouping import as_int64
from .lookup import as_table, check_ids, padding_row
from .sparse import SparseRows, as_sparse_rows, row_error

MODES = {"sum": Mode.SUM, "mean": Mode.MEAN, "max": Mode.MAX}


def embedding_bag(
    indices: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: ArrayLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    out: Array | None = None,
) -> Array:
    """Pool bags of rows of a table. A bag is the ids of one sample, such as the words of a text.

    Parameters
    ----------
    indices : array of shape (bags, n) or (entries,)
        Rows of the table. Each row of 2-D indices is a bag.
    weight : array of shape (rows, width)
        The table.
    offsets : array of shape (bags,), optional
        Where each bag starts in 1-D indices. The first is 0.
    mode : {"mean", "sum", "max"}
        How a bag's rows are pooled. An empty bag gives 0.
    per_sample_weights : array, optional
        A weight for each index. "mean" needs them non-negative and divides by their sum, and "max"
        does not take them.
    include_last_offset : bool
        Whether `offsets` has one more entry, which is the number of indices.
    padding_idx : int, optional
        A row that is left out. A negative one counts from the end.
    out : ndarray, optional
        Receives the result and is returned.

    Returns
    -------
    ndarray of shape (bags, width)
        In the table's float type.

    Examples
    --------
    >>> print(lossext.embedding_bag([0, 1, 2], [[1], [10], [100]], [0, 2], mode="sum").ravel())
    [ 11. 100.]
    """
    bags = check_bags(
        indices,
        weight,
        offsets,
        mode=mode,
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=padding_idx,
    )
    dtype, given = float_type(bags.table), None
    if out is not None:
        given = check_out(out, _pooled_shape(bags), dtype)
        check_apart_from(bags, given)
        check_ids("indices", bags.indices, len(bags.table))  # so that an error leaves `out` alone
    try:
        pooled = pooling.pool([bags], given, dtype, False)
    except BadElement as bad:
        raise bag_error(bags, bad) from None
    return pooled if out is None else out


def embedding_bag_backward(
    grad_output: ArrayLike,
    indices: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: ArrayLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    scale_grad_by_freq: bool = False,
    wrt: str | tuple[str, ...] = "weight",
) -> Any:
    """The gradient of a loss with respect to the table, or the weights, of `embedding_bag`.

    A tie for a maximum goes to the first entry.

    Parameters
    ----------
    grad_output : array of shape (bags, width)
        The loss's gradient with respect to the pooled rows.
    indices, weight, offsets, mode, per_sample_weights, include_last_offset, padding_idx
        What `embedding_bag` was given.
    scale_grad_by_freq : bool
        Whether to divide each row's gradient by the number of times that the row occurs.
    wrt : {"weight", "per_sample_weights"}, or a tuple of both
        What to differentiate with respect to.

    Returns
    -------
    SparseRows, ndarray or tuple
        For the table, every row that the bags hold; for the weights, an array of their shape.

    Examples
    --------
    >>> rows = lossext.embedding_bag_backward([[8]], [[0, 2]], [[1], [10], [100]])
    >>> print(rows.indices, rows.values.ravel())
    [0 2] [4. 4.]
    """
    bags = check_bags(
        indices,
        weight,
        offsets,
        mode=mode,
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=padding_idx,
    )
    upstream = check_shape("grad_output", as_array("grad_output", grad_output), _pooled_shape(bags))
    average = check_flag("scale_grad_by_freq", scale_grad_by_freq)
    gradients = tuple(
        weights_gradient(bags, upstream) if index else table_gradient(bags, upstream, average)
        for index in check_wrt(wrt, ("weight", "per_sample_weights"))
    )
    return gradients if isinstance(wrt, tuple) else gradients[0]


def table_gradient(bags: Bags, upstream: Array, average: bool) -> SparseRows:
    """With `average`, a row's gradient is divided by the number of times that it occurs."""
    dtype, in_float64 = float_type(bags.table), precision_of(upstream) is FLOAT64
    try:
        find_winners(bags)
        [found] = backward.gradients([dtype], [in_float64], (0,), [bags], upstream, average)
    except BadElement as bad:
        raise bag_error(bags, bad) from None
    assert found is not None
    return as_sparse_rows(*found, len(bags.table))


def weights_gradient(bags: Bags, upstream: Array) -> Array:
    if bags.weights is None:
        raise ValueError("wrt names per_sample_weights, but none were given")
    try:
        return in_c_order(pooling.weights_gradient(bags, upstream), float_type(bags.weights))
    except BadElement as bad:
        raise bag_error(bags, bad) from None


def find_winners(bags: Bags) -> None:
    """Pool max bags that remember no forward pass. Raises BadElement."""
    if bags.mode == Mode.MAX and bags.winners is None:
        pooling.pool([bags], None, precision_of(bags.table), True)


def rows_of_maxima(bags: Bags) -> Array:
    """The table's row behind each element of a max `embedding_bag`, or -1 in an empty bag."""
    try:
        find_winners(bags)
    except BadElement as bad:
        raise bag_error(bags, bad) from None
    assert bags.winners is not None
    entries = np.where(bags.winners < 0, -1, starts_of(bags)[:, None] + bags.winners)
    return np.append(as_int64(bags.indices), -1)[entries]


def starts_of(bags: Bags) -> Array:
    if bags.starts is None:
        return np.arange(bags.count) * (bags.indices.size // max(bags.count, 1))
    return bags.starts[: bags.count]


def _pooled_shape(bags: Bags) -> tuple[int, int]:
    return bags.count, bags.table.shape[1]


def bag_error(bags: Bags, bad: BadElement) -> Exception:
    return row_error(bags.indices, bad.index[0], len(bags.table))


def check_bags(
    indices: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike | None,
    *,
    mode: str,
    per_sample_weights: ArrayLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Bags:
    if type(mode) is not str or mode not in MODES:
        check_choice("mode", mode, tuple(MODES))
    parts: Any = indices, offsets, per_sample_weights
    ids, starts, weights = parts if are_arrays(*parts) else as_bag_arrays(*parts)
    table = as_table(weight)
    padding = None if padding_idx is None else padding_row(padding_idx, len(table))
    last = include_last_offset is not False and check_flag(
        "include_last_offset", include_last_offset
    )
    bags = make_bags(ids, table, starts, MODES[mode], weights, padding, last)
    check_result_size((bags.count, table.shape[1]))
    if weights is not None:
        check_mean_weights(bags)
    return bags


def as_bag_arrays(
    ids: object, offsets: object, weights: object
) -> tuple[Array, Array | None, Array | None]:
    return (
        as_indices("indices", ids),
        None if offsets is None else as_indices("offsets", offsets),
        None if weights is None else as_array("per_sample_weights", weights),
    )


def check_mean_weights(bags: Bags) -> None:
    if bags.weights is not None and bags.mode == Mode.MEAN:
        sum_weights("per_sample_weights", bags.weights)


def check_apart_from(bags: Bags, out: Array) -> None:
    read = {"indices": bags.indices, "weight": bags.table, "offsets": bags.starts}
    check_apart("out", out, [*read.items(), ("per_sample_weights", bags.weights)])


def cut_bags(
    indices: Array, offsets: ArrayLike | None, include_last: bool
) -> tuple[Array | None, int]:
    """Where the bags start, or None if they are the rows of `indices`; and their number."""
    return cut(indices, None if offsets is None else as_indices("offsets", offsets), include_last)
