"""Products and sums of arrays, as cases of the pointwise formula x t."""

import numpy as np

from .._kernels.pointwise import driver as pointwise
from .arrays import FLOAT32, Array
from .request import Formula, Order, Request

ZERO = np.zeros((), FLOAT32)
ONE = np.ones((), FLOAT32)
_LINEAR = Formula("regression.linear")


def dot(x: Array, t: Array) -> float:
    """The sum of x t, in float64. `t` broadcasts to `x`."""
    return pointwise.evaluate(_LINEAR, [x, t], x, Request(Order.VALUE, [], [], None, True))


def multiply(factors: Array, x: Array, out: Array, *, wide: bool) -> None:
    """A factor of 0 gives 0 whatever x holds."""
    request = Request(Order.GRADIENT, [out], [], None, wide, upstream=factors)
    pointwise.evaluate(_LINEAR, [x, x], out, request)


def scale_into(factor: float, x: Array, out: Array) -> None:
    """factor x, summed over the axes along which `out` would broadcast to `x`."""
    request = Request(Order.GRADIENT, [out], [], None, True, scale=factor)
    pointwise.evaluate(_LINEAR, [ZERO, x], x, request)
