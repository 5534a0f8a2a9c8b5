"""Pooling bags of table rows, and the gradients of that."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    FLOAT64,
    Array,
    as_array,
    as_indices,
    check_shape,
    float_type,
    precision_of,
)
from .._core.checks import check_choice, check_flag, check_wrt
from .._core.linear import scale_into
from .._core.weights import sum_weights
from .._kernels import BadElement
from .._kernels.embedding import bags as kernels
from .._kernels.embedding import grouping
from .._kernels.embedding.segment_sum import segment_sum
from .lookup import as_table, padding_row
from .sparse import SparseRows, row_error, sum_by_row

_LONGEST_MAX_BAG = 2**31 - 1  # ranks within a bag are int32


class Bags(NamedTuple):
    """The checked arguments of a call."""

    indices: Array
    table: Array
    starts: Array  # contiguous int64, with the last bag's end
    mode: str
    weights: Array | None
    padding: int

    @property
    def pooled_shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.table.shape[1]


def embedding_bag(
    indices: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: ArrayLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """The "sum", "mean" or "max" of each bag's rows of `weight`, in the shape (bags, width).

    Each row of 2-D `indices` is a bag; 1-D `indices` are cut at `offsets`, which start at 0 and,
    with `include_last_offset`, end at len(indices). `padding_idx` entries are left out, and an
    empty bag gives 0. `per_sample_weights` has the shape of `indices`; "mean" then needs them
    non-negative and divides by their sum, and "max" does not take them.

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
    out = np.empty(bags.pooled_shape, float_type(bags.table))
    wide = precision_of(bags.table) is FLOAT64
    try:
        if mode == "max":
            kernels.find_maxima(bags, wide, out, None)
        else:
            arrays, mean = (bags.table, bags.indices, bags.starts, out), mode == "mean"
            segment_sum(*arrays, wide, weights=bags.weights, padding=bags.padding, by_weight=mean)
    except BadElement as bad:
        raise row_error(bags.indices, bad.index, len(bags.table)) from None
    return out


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
    """The gradient of sum(grad_output * embedding_bag(...)).

    `wrt` is "weight", for a SparseRows of every row that the bags hold, or "per_sample_weights",
    or a tuple of both. `scale_grad_by_freq` divides each row's gradient by the number of times
    that the row occurs in `indices`. A tie for a maximum goes to the first entry.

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
    upstream = check_shape("grad_output", as_array("grad_output", grad_output), bags.pooled_shape)
    by_length = check_flag("scale_grad_by_freq", scale_grad_by_freq)
    places = check_wrt(wrt, ("weight", "per_sample_weights"))
    try:
        gradients = tuple(
            weights_gradient(bags, upstream) if place else table_gradient(bags, upstream, by_length)
            for place in places
        )
    except BadElement as bad:
        raise row_error(bags.indices, bad.index, len(bags.table)) from None
    return gradients if isinstance(wrt, tuple) else gradients[0]


def _winners(bags: Bags) -> Array:
    """The rank in its bag of the entry that gave each maximum, or -1 in an empty bag."""
    if bags.indices.size > _LONGEST_MAX_BAG and np.diff(bags.starts).max() > _LONGEST_MAX_BAG:
        raise ValueError(f"a max bag may hold at most {_LONGEST_MAX_BAG} indices")
    winners = np.full(bags.pooled_shape, -1, np.int32)
    maxima = np.empty(bags.pooled_shape, precision_of(bags.table))
    kernels.find_maxima(bags, maxima.dtype == FLOAT64, maxima, winners)
    return winners


def rows_of_maxima(bags: Bags) -> Array:
    """The table's row behind each element of a max `embedding_bag`, or -1 in an empty bag."""
    winners, rows = _winners(bags), np.append(grouping.as_int64(bags.indices), -1)
    return rows[np.where(winners < 0, -1, bags.starts[:-1, None] + winners)]


def table_gradient(bags: Bags, upstream: Array, by_length: bool) -> SparseRows:
    size, precision = bags.indices.size, precision_of(upstream)
    bag = np.empty(size, np.int64)
    share = rank = winners = None
    if bags.mode == "max":
        winners, rank = _winners(bags), np.empty(size, np.int32)
    elif bags.mode == "mean" or bags.weights is not None:
        share = np.empty(size, precision)
    kernels.find_shares(bags, precision is FLOAT64, bag, share, rank)
    how = {"by_length": by_length, "bag": bag, "share": share, "rank": rank, "winners": winners}
    rows, dtype = len(bags.table), float_type(bags.table)
    return sum_by_row(upstream, bags.indices, rows, bags.padding, dtype, **how)


def weights_gradient(bags: Bags, upstream: Array) -> Array:
    if bags.weights is None:
        raise ValueError("wrt names per_sample_weights, but none were given")
    gradient = np.empty(bags.indices.shape, FLOAT64)
    kernels.find_weight_gradient(bags, precision_of(upstream) is FLOAT64, upstream, gradient)
    narrowed = np.empty(gradient.shape, float_type(bags.weights))
    scale_into(1.0, gradient, narrowed)
    return narrowed


def check_bags(
    indices: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike | None,
    *,
    mode: str,
    per_sample_weights: ArrayLike | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Bags:
    chosen, table = as_indices("indices", indices), as_table(weight)
    check_choice("mode", mode, ("sum", "mean", "max"))
    starts = _starts(chosen, offsets, check_flag("include_last_offset", include_last_offset))
    weights = None
    if per_sample_weights is not None:
        name = "per_sample_weights"
        if mode == "max":
            raise ValueError(f"{name} need mode 'sum' or 'mean', not 'max'")
        weights = check_shape(name, as_array(name, per_sample_weights), chosen.shape)
        if mode == "mean":
            sum_weights(name, weights)
    return Bags(chosen, table, starts, mode, weights, padding_row(padding_idx, len(table)))


def _starts(indices: Array, offsets: ArrayLike | None, include_last: bool) -> Array:
    if offsets is None and indices.ndim == 2:
        return np.arange(len(indices) + 1, dtype=np.int64) * np.int64(indices.shape[1])
    if indices.ndim != 1 or (offsets is None and indices.size):
        raise ValueError(
            "indices must be 1-D with offsets or 2-D without, but they have shape "
            f"{indices.shape} {'without' if offsets is None else 'with'} offsets"
        )
    given = as_indices("offsets", [] if offsets is None else offsets)
    if given.ndim != 1:
        raise ValueError(f"offsets must be 1-D, not of shape {given.shape}")
    size = len(indices)
    if not len(given):
        if size:
            raise ValueError(f"offsets is empty, which leaves the {size} indices in no bag")
        return np.zeros(1, np.int64)
    starts = grouping.as_int64(given)
    bad = (starts < 0) | (starts > size)
    bad[1:] |= starts[1:] < starts[:-1]
    bad[0] = starts[0] != 0
    if bad.any():
        at = int(bad.argmax())
        raise ValueError(
            f"offsets must be whole numbers that start at 0, never fall and stay within the "
            f"{size} indices, but offsets[{at}] is {given[at]}"
        )
    if include_last and starts[-1] != size:
        raise ValueError(
            f"with include_last_offset, offsets must end at the {size} indices, but "
            f"offsets[{len(given) - 1}] is {given[-1]}"
        )
    return starts if include_last else np.append(starts, size)
