"""A Hessian as an object for many products."""

from __future__ import annotations

import math
import sys
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, DType, Shape, as_array
from .._core.kernel import Product


class HessianOperator:
    """A loss's Hessian at one point, as `Loss.hessian_operator` returns it.

    ``H @ vector`` takes the shape of the loss's first array, or that array flattened in C order,
    and returns the same shape. A matrix whose columns are such flattened arrays gives a product for
    each column. `shape`, `dtype`, `matvec`, `matmat` and their transposes are as SciPy's solvers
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
        self._hvp = product

    __array_ufunc__ = None  # so that an array leaves `array @ H` to __rmatmul__

    def matvec(self, vector: ArrayLike) -> Array:
        array = as_array("vector", vector)
        size = self.shape[0]
        if array.shape in (self._array_shape, (size,)):
            return self._hvp(array.reshape(self._array_shape)).reshape(array.shape)
        if array.ndim != 2 or len(array) != size:
            raise ValueError(
                f"vector must have shape {self._array_shape}, {(size,)} or ({size}, columns), "
                f"not {array.shape}"
            )
        products = np.empty(array.shape, self.dtype, order="F")
        for column, product in zip(array.T, products.T, strict=True):
            product[...] = self.matvec(column)
        return products

    __matmul__ = matmat = rmatvec = rmatmat = matvec

    def __rmatmul__(self, vector: ArrayLike) -> Array:
        """A Hessian is symmetric. A matrix holds a flattened vector in each row."""
        array = as_array("vector", vector)
        return self.matvec(array) if array.shape == self._array_shape else self.matvec(array.T).T

    @property
    def T(self) -> Self:
        return self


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

        def __matmul__(self, other: Any) -> Any:
            return self.dot(other) if isinstance(other, linear_operator) else self.matvec(other)

        _matvec = _rmatvec = _matmat = _rmatmat = HessianOperator.matvec

    return HessianLinearOperator
