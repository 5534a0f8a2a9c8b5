"""Pooling bags of table rows, and the gradients of that."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    FLOAT64,
    Array,
    aligned_empty,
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
from .._core.elementwise import scale_into
from .._core.weights import sum_weights
from .._kernels import BadElement
from .._kernels.embedding import backward, grouping, pooling
from .._kernels.embedding.bags import Bags, Mode, plain_bags
from .lookup import as_table, check_ids, padding_row
from .sparse import SparseRows, Spread, flat_row_error, sum_by_row

MODES = {"sum": Mode.SUM, "mean": Mode.MEAN, "max": Mode.MAX}
_LONGEST_MAX_BAG = 2**31 - 1  # ranks within a bag are int32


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
    shape, dtype = _pooled_shape(bags), float_type(bags.table)
    if out is None:
        pooled = out = aligned_empty(shape, dtype)
    else:
        pooled = check_out(out, shape, dtype)
        check_before_writing(bags, pooled)
    try:
        pooling.pool([bags], pooled)
    except BadElement as bad:
        raise bag_error(bags, bad) from None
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
    """The gradient of a loss by the table, or by the weights, of `embedding_bag`.

    A tie for a maximum goes to the first entry.

    Parameters
    ----------
    grad_output : array of shape (bags, width)
        The loss's gradient by the pooled rows.
    indices, weight, offsets, mode, per_sample_weights, include_last_offset, padding_idx
        What `embedding_bag` was given.
    scale_grad_by_freq : bool
        Whether to divide each row's gradient by the number of times that the row occurs.
    wrt : {"weight", "per_sample_weights"}, or a tuple of both
        What to differentiate by.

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
    by_length = check_flag("scale_grad_by_freq", scale_grad_by_freq)
    places = check_wrt(wrt, ("weight", "per_sample_weights"))
    gradients = tuple(
        weights_gradient(bags, upstream) if place else table_gradient(bags, upstream, by_length)
        for place in places
    )
    return gradients if isinstance(wrt, tuple) else gradients[0]


def _pooled_shape(bags: Bags) -> tuple[int, int]:
    return bags.count, bags.table.shape[1]


def bag_error(bags: Bags, bad: BadElement) -> Exception:
    return flat_row_error(bags.indices, bad, len(bags.table))


def _find_spread(bags: Bags, in_float64: bool) -> Spread:
    size = bags.indices.size
    spread = Spread(source=np.empty(size, np.int64))
    if bags.mode == Mode.MAX:
        winners = np.full(_pooled_shape(bags), -1, np.int32)
        spread = spread._replace(rank=np.empty(size, np.int32), winners=winners)
    elif bags.mode == Mode.MEAN or bags.weights is not None:
        spread = spread._replace(share=np.empty(size, np.float64 if in_float64 else np.float32))
    try:
        backward.find_spread(bags, spread, in_float64)
    except BadElement as bad:
        raise bag_error(bags, bad) from None
    return spread


def rows_of_maxima(bags: Bags) -> Array:
    """The table's row behind each element of a max `embedding_bag`, or -1 in an empty bag."""
    winners, rows = _find_spread(bags, False).winners, grouping.as_int64(bags.indices)
    assert winners is not None
    return np.append(rows, -1)[np.where(winners < 0, -1, starts_of(bags)[:, None] + winners)]


def starts_of(bags: Bags) -> Array:
    if bags.starts is None:
        return np.arange(bags.count) * (bags.indices.size // max(bags.count, 1))
    return bags.starts[: bags.count]


def table_gradient(bags: Bags, upstream: Array, by_length: bool) -> SparseRows:
    spread = _find_spread(bags, precision_of(upstream) is FLOAT64)
    rows, dtype = len(bags.table), float_type(bags.table)
    return sum_by_row(
        upstream, bags.indices, rows, bags.padding, dtype, by_length=by_length, spread=spread
    )


def weights_gradient(bags: Bags, upstream: Array) -> Array:
    if bags.weights is None:
        raise ValueError("wrt names per_sample_weights, but none were given")
    gradient = np.empty(bags.indices.shape, FLOAT64)
    try:
        backward.find_weight_gradient(bags, upstream, gradient)
    except BadElement as bad:
        raise bag_error(bags, bad) from None
    narrowed = np.empty(gradient.shape, float_type(bags.weights))
    scale_into(1.0, gradient, narrowed)
    return narrowed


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
    has_options = include_last_offset is not False or padding_idx is not None
    if not has_options and (
        plain := plain_bags(indices, weight, offsets, MODES[mode], per_sample_weights)
    ):
        return plain
    chosen, table = as_indices("indices", indices), as_table(weight)
    starts, count = cut_bags(
        chosen, offsets, check_flag("include_last_offset", include_last_offset)
    )
    check_result_size((count, table.shape[1]))
    if mode == "max" and _longest_bag(chosen, starts) > _LONGEST_MAX_BAG:
        raise ValueError(f"a max bag may hold at most {_LONGEST_MAX_BAG} indices")
    weights = None
    if per_sample_weights is not None:
        name = "per_sample_weights"
        if mode == "max":
            raise ValueError(f"{name} need mode 'sum' or 'mean', not 'max'")
        weights = check_shape(name, as_array(name, per_sample_weights), chosen.shape)
        if mode == "mean":
            sum_weights(name, weights)
    padding = padding_row(padding_idx, len(table))
    return Bags(
        chosen,
        table,
        starts=starts,
        count=count,
        mode=MODES[mode],
        weights=weights,
        padding=padding,
    )


def check_before_writing(bags: Bags, out: Array) -> None:
    """So that an error leaves the caller's `out` as it was."""
    read = {"indices": bags.indices, "weight": bags.table, "offsets": bags.starts}
    check_apart("out", out, [*read.items(), ("per_sample_weights", bags.weights)])
    check_ids("indices", bags.indices, len(bags.table))


def _longest_bag(indices: Array, starts: Array | None) -> int:
    if starts is None:
        return int(indices.shape[1])
    return int(np.diff(starts, append=len(indices)).max(initial=0))


def cut_bags(
    indices: Array, offsets: ArrayLike | None, include_last: bool
) -> tuple[Array | None, int]:
    """Where the bags start, or None if they are the rows of `indices`; and their number."""
    if offsets is None and indices.ndim == 2:
        return None, len(indices)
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
        return np.zeros(1, np.int64), 0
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
    return starts, len(starts) - include_last
