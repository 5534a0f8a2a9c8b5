"""Products, sums and conversions of arrays, on the kernels' threads."""

from collections.abc import Sequence

import numpy as np

from .._kernels.arrays import elementwise
from .._kernels.arrays.elementwise import Operation, apply, sum_into
from .._kernels.arrays.elementwise import dot as dot
from .._kernels.arrays.intake import empty_like
from .arrays import FLOAT32, FLOAT64, Array, DType, precision_of

ZERO = np.zeros((), FLOAT32)
ONE = np.ones((), FLOAT32)


def multiply(factors: Array, x: Array, out: Array) -> Array:
    """A factor of 0 gives 0 whatever x holds."""
    apply(Operation.MULTIPLY, out, x, factors)
    return out


def scale_into(factor: float, x: Array, out: Array) -> None:
    """factor x, summed over the axes along which `out` would broadcast to `x`."""
    if not x.size:
        apply(Operation.SCALE, out, ZERO)
    elif out.size < x.size:
        sum_into(out, x, factor)
    else:
        apply(Operation.SCALE, out.reshape(x.shape), x, a=factor)


def combine(factors: Sequence[float], arrays: Sequence[Array], out: Array) -> Array:
    """The sum of factor * array, into `out`. They broadcast to it, and each is either `out` itself
    or apart from it."""
    terms = list(zip(factors, arrays, strict=True))
    (a, total), *others = terms if len(terms) > 1 else [*terms, (0.0, ZERO)]
    for count, (b, array) in enumerate(others, 1):
        result = out if count == len(others) else np.empty_like(out, precision_of(out))
        apply(Operation.COMBINE, result, total, array, a, b)
        a, total = 1.0, result
    return out


def scaled(factor: float, x: Array) -> Array:
    return _new(Operation.SCALE, x, factor)


def exp(x: Array) -> Array:
    return _new(Operation.EXP, x)


def sigmoid(x: Array) -> Array:
    return _new(Operation.SIGMOID, x)


def softmax(x: Array) -> Array:
    """Of each row of a matrix, in float64."""
    out = np.empty(x.shape)
    elementwise.softmax(out, in_c_order(x, FLOAT64))
    return out


def _new(operation: Operation, x: Array, factor: float = 1.0) -> Array:
    out = empty_like(x)
    apply(operation, out, x, a=factor)
    return out


def as_float64(x: Array) -> Array:
    """A C-ordered copy, also of the bfloat16 that only the kernels can read."""
    return _copy(x, FLOAT64)


def in_c_order(x: Array, dtype: DType) -> Array:
    """In this type; a copy only if it must be."""
    return x if x.dtype == dtype and x.flags.c_contiguous and x.flags.aligned else _copy(x, dtype)


def _copy(x: Array, dtype: DType) -> Array:
    out = np.empty(x.shape, dtype)
    apply(Operation.SCALE, out, x)
    return out
