"""Products and sums of arrays, as cases of pointwise formulas."""

from collections.abc import Sequence

import numpy as np

from .._kernels.pointwise import driver, regression
from .arrays import FLOAT32, FLOAT64, Array, DType, precision_of
from .request import Order, Request

ZERO = np.zeros((), FLOAT32)
ONE = np.ones((), FLOAT32)
_PRODUCT = regression.product()


def dot(x: Array, t: Array) -> float:
    """The sum of x t, in float64. `t` broadcasts to `x`."""
    return driver.evaluate(_PRODUCT, (x, t), x, Request(Order.VALUE, in_float64=True))


def multiply(factors: Array, x: Array, out: Array, *, in_float64: bool) -> None:
    """A factor of 0 gives 0 whatever x holds."""
    request = Request(Order.GRADIENT, in_float64, upstream=factors, gradients=(out,))
    driver.evaluate(_PRODUCT, (x, x), out, request)


def scale_into(factor: float, x: Array, out: Array) -> None:
    """factor x, summed over the axes along which `out` would broadcast to `x`."""
    request = Request(Order.GRADIENT, in_float64=True, scale=factor, gradients=(out,))
    driver.evaluate(_PRODUCT, (ZERO, x), x, request)


def combine(factors: Sequence[float], arrays: Sequence[Array], out: Array) -> Array:
    """The sum of factor * array, into an `out` that overlaps none of them. They broadcast to it."""
    terms, precision = list(zip(factors, arrays, strict=True)), precision_of(out)
    (a, total), *others = terms if len(terms) > 1 else [*terms, (0.0, ZERO)]
    for place, (b, array) in enumerate(others, 1):
        result = out if place == len(others) else np.empty_like(out, precision)
        request = Request(Order.VALUE, precision is FLOAT64, values=result)
        driver.evaluate(regression.combination(a=a, b=b), (total, array), result, request)
        a, total = 1.0, result
    return out


def scaled(factor: float, x: Array) -> Array:
    return combine([factor], [x], np.empty_like(x))


def as_float64(x: Array) -> Array:
    """A C-ordered copy, also of the bfloat16 that only the kernels can read."""
    out = np.empty(x.shape)
    scale_into(1.0, x, out)
    return out


def in_c_order(x: Array, dtype: DType) -> Array:
    """In this type; a copy only if it must be."""
    if x.dtype == dtype and x.flags.c_contiguous and x.flags.aligned:
        return x
    out = np.empty(x.shape, dtype)
    scale_into(1.0, x, out)
    return out
