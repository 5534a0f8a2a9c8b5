"""The kernel of the losses that have one item per element."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from .._core.arrays import FLOAT64, Array, Scalar, Shape, Shaped, float_type, largest, precision_of
from .._core.elementwise import multiply
from .._core.kernel import Arrays, Batch, Kernel, Product
from .._core.request import Order, Request
from .._core.weights import check_broadcasts, total_sample_weight
from .._kernels import BadElement
from .._kernels.pointwise import driver
from .._kernels.pointwise.formula import PointwiseFormula
from .base import Loss


class PointwiseKernel(Kernel):
    """The arrays broadcast when the result has the shape of one of them."""

    formula: PointwiseFormula
    pos_weight: Array | None = None  # the formula's third array, if it is an option

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        lead = largest(self.names, arrays)
        if self.pos_weight is not None:
            check_broadcasts("pos_weight", self.pos_weight, lead.shape)
        total = self.total_weight(weight, lead.shape)
        return Batch(arrays, precision_of(arrays[0]), lead, weight, total)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        return largest(self.names, arrays).shape

    def total_weight(self, weight: Array | None, shape: Shape) -> float:
        return total_sample_weight(weight, shape)

    def compute(self, batch: Batch, request: Request) -> float:
        arrays = batch.arrays if self.pos_weight is None else (*batch.arrays, self.pos_weight)
        try:
            return driver.evaluate(self.formula, arrays, batch.like, request)
        except BadElement as bad:
            raise self.domain_error(self.formula, batch, bad) from None

    def compute_plain(
        self, arrays: tuple[object, ...], mean: bool, with_gradient: bool, grad_output: float
    ) -> tuple[Scalar, Array | None] | None:
        if self.pos_weight is not None:
            return None
        try:
            return driver.evaluate_plain(self.formula, arrays, mean, with_gradient, grad_output)
        except BadElement:  # which `compute` then words
            return None

    def save_hessian(self, batch: Batch, request: Request) -> Product:
        """Its diagonal is the whole of it."""
        diagonal = np.empty_like(batch.arrays[0], batch.precision)
        self.compute(batch, request._replace(order=Order.DIAGONAL, products=(diagonal,)))
        dtype = float_type(batch.arrays[0])

        def product(vector: Array) -> Array:
            out = np.empty_like(vector, dtype)
            multiply(diagonal, vector, out, in_float64=diagonal.dtype == FLOAT64)
            return out

        return product

    def with_weight(self, weight: Array) -> Self:
        return replace(self, pos_weight=weight)


class PointwiseLoss(Loss):
    """A loss that is nothing but its formula."""

    _promotes_types = True

    def _formula(self) -> PointwiseFormula:
        raise NotImplementedError

    def _make_kernel(self) -> PointwiseKernel:
        return PointwiseKernel(name=type(self).__name__, names=self._names, formula=self._formula())
