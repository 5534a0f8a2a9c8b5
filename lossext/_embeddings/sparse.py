"""The gradient of an embedding table: a few of its rows."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    Array,
    DType,
    Scalar,
    as_array,
    as_indices,
    check_shape,
    float_type,
    index_error,
    precision_of,
)
from .._core.checks import check_integer
from .._core.elementwise import dot, scale_into
from .._kernels import BadElement
from .._kernels.embedding import grouping, segment_sum


class SparseRows:
    """A matrix of which only some rows are not 0, which is how a table's gradient is held.

    Two of the same shape add, and one multiplies by a number. To make one from unsorted or repeated
    rows, use ``embedding_backward(values, indices, shape[0])``.

    Parameters
    ----------
    indices : array of shape (n,)
        The rows, sorted and without repeats. They are held as int64.
    values : array of shape (n, width)
        What those rows hold.
    shape : (rows, width)
        The whole matrix's.

    Examples
    --------
    >>> print(lossext.SparseRows([1], [[3, 4]], shape=(5, 2)).norm())
    5.0
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to __rmul__

    def __init__(self, indices: ArrayLike, values: ArrayLike, shape: tuple[int, int]) -> None:
        if len(shape) != 2:
            raise ValueError(f"shape must be (rows, width), not {shape}")
        self.shape = (check_integer("shape", shape[0], 0), check_integer("shape", shape[1], 0))
        given = as_indices("indices", indices)
        if given.ndim != 1:
            raise ValueError(f"indices must be 1-D, not of shape {given.shape}")
        self.indices: Array = in_int64(given)
        bad = grouping.first_unsorted(self.indices, self.shape[0])
        if bad >= 0 and not 0 <= self.indices[bad] < self.shape[0]:
            raise row_error(given, bad, self.shape[0])
        if bad >= 0:
            raise ValueError(
                f"indices must be sorted and without repeats, but indices[{bad}] is {given[bad]} "
                f"after {given[bad - 1]}; embedding_backward sorts and sums such rows"
            )
        rows = check_shape("values", as_array("values", values), (len(given), self.shape[1]))
        self.values: Array = rows.astype(float_type(rows), copy=False)

    def __repr__(self) -> str:
        return f"<SparseRows: {len(self.indices)} rows of {self.shape}, {self.values.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseRows, (self.indices, self.values, self.shape)

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.values.dtype)
        dense[self.indices] = self.values
        return dense

    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_array`. SciPy has no half types, so those become float32."""
        from scipy.sparse import csr_array

        starts = np.zeros(self.shape[0] + 1, np.int64)
        starts[self.indices + 1] = self.shape[1]
        columns = np.tile(np.arange(self.shape[1]), len(self.indices))
        data = self.values.astype(precision_of(self.values), order="C").ravel()
        return csr_array((data, columns, starts.cumsum()), shape=self.shape)

    def norm(self) -> Scalar:
        """The Euclidean norm of all the values."""
        scale, squares = 1.0, _sum_of_squares(self.values)
        if self.values.itemsize > 4 and not 1e-280 < squares < 1e280:
            scale = 2.0**-600 if squares > 1 else 2.0**600
            squares = _sum_of_squares((self * scale).values)
        norm: Scalar = precision_of(self.values).type(math.sqrt(squares) / scale)
        return norm

    def __add__(self, other: SparseRows) -> SparseRows:
        if not isinstance(other, SparseRows):
            return NotImplemented
        if other.shape != self.shape:
            raise ValueError(f"cannot add SparseRows of shapes {self.shape} and {other.shape}")
        dtype = self.values.dtype
        if dtype != other.values.dtype:
            dtype = np.promote_types(precision_of(self.values), precision_of(other.values))
        values = np.concatenate([part.values.astype(dtype, copy=False) for part in (self, other)])
        return sum_by_row(values, np.concatenate([self.indices, other.indices]), self.shape[0])

    def __mul__(self, factor: float) -> SparseRows:
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        values = np.empty_like(self.values)
        scale_into(float(factor), self.values, values)
        return SparseRows(self.indices.copy(), values, self.shape)

    __rmul__ = __mul__


def in_int64(ids: Array) -> Array:
    """Flat and contiguous; a copy only if it must be. What is no whole number becomes negative."""
    if ids.dtype == np.int64 and ids.flags.c_contiguous and ids.flags.aligned:
        return ids if ids.ndim == 1 else ids.reshape(-1)
    return grouping.as_int64(ids)


def _sum_of_squares(values: Array) -> float:
    return dot(values, values)


def row_error(ids: Array, position: int, rows: int) -> Exception:
    """For the id at a position that is counted in C order."""
    index = tuple(map(int, np.unravel_index(position, ids.shape)))
    return index_error("Index", "indices", ids, index, f"a table of {rows} rows")


def distinct_rows(indices: Array, rows: int) -> Array:
    try:
        return grouping.distinct_rows(indices, rows)
    except BadElement as bad:
        raise row_error(indices, bad.index[0], rows) from None


class Spread(NamedTuple):
    """Which part of an upstream gradient each position of the indices gets."""

    source: Array | None = None  # its upstream row; by default, each position has its own
    share: Array | None = None  # the factor of that row


_OWN_ROWS = Spread()


def sum_by_row(
    upstream: Array,
    indices: Array,
    rows: int,
    padding: int | None = None,
    dtype: DType | None = None,
    *,
    spread: Spread = _OWN_ROWS,
) -> SparseRows:
    """Sum the rows of `upstream` that have the same index."""
    dtype = float_type(upstream) if dtype is None else dtype
    try:
        found = segment_sum.sum_by_row(upstream, indices, rows, dtype, padding, False, *spread)
    except BadElement as bad:
        raise row_error(indices, bad.index[0], rows) from None
    return as_sparse_rows(*found, rows)


def as_sparse_rows(indices: Array, values: Array, rows: int) -> SparseRows:
    """A kernel's result, which needs no checks."""
    result = SparseRows.__new__(SparseRows)
    result.shape, result.indices, result.values = (rows, values.shape[1]), indices, values
    return result
