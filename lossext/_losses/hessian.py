"""A Hessian as an object for many products."""

import math
import sys
from functools import cache
from typing import Any

from numpy.typing import ArrayLike

from .._core.arrays import Array, DType, Shape, as_array
from .._core.kernel import Product


class HessianOperator:
    """A loss's Hessian at one point, as `Loss.hessian_operator` returns it.

    ``H @ vector`` takes the shape of the loss's first array, or that array flattened in C order,
    and returns the same shape. `shape`, `dtype`, `matvec` and `rmatvec` are as SciPy's solvers
    expect, and once those are imported it is a `LinearOperator`.

    Examples
    --------
    >>> print(lossext.MSELoss(reduction="sum").hessian_operator([1, 2], 0) @ [1, 10])
    [ 2. 20.]
    """

    def __init__(self, array_shape: Shape, dtype: DType, product: Product) -> None:
        size = math.prod(array_shape)
        self.shape = (size, size)
        self.dtype = dtype
        self._array_shape = array_shape
        self._product = product

    def matvec(self, vector: ArrayLike) -> Array:
        array = as_array("vector", vector)
        size = self.shape[0]
        if array.shape not in (self._array_shape, (size,), (size, 1)):
            raise ValueError(
                f"vector must have shape {self._array_shape} or {(size,)}, not {array.shape}"
            )
        return self._product(array.reshape(self._array_shape)).reshape(array.shape)

    __matmul__ = rmatvec = matvec


def make_operator(array_shape: Shape, dtype: DType, product: Product) -> HessianOperator:
    """`scipy.optimize.minimize` takes only a true LinearOperator, but SciPy is optional."""
    linalg = sys.modules.get("scipy.sparse.linalg")
    kind = HessianOperator if linalg is None else _also(linalg.LinearOperator)
    return kind(array_shape, dtype, product)


@cache
def _also(linear_operator: Any) -> type[HessianOperator]:
    class HessianLinearOperator(HessianOperator, linear_operator):
        def __init__(self, array_shape: Shape, dtype: DType, product: Product) -> None:
            HessianOperator.__init__(self, array_shape, dtype, product)
            linear_operator.__init__(self, dtype, self.shape)

        _matvec = _rmatvec = HessianOperator.matvec

    return HessianLinearOperator
