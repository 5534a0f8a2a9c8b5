"""The base of the losses that have one item per element."""

from functools import cached_property

import numpy as np

from .._core.arrays import FLOAT64, Array, float_type, largest, precision_of
from .._core.linear import ONE, multiply
from .._core.request import Batch, Formula, Order, Request
from .._core.weights import total_sample_weight
from .._kernels import BadElement
from .._kernels.pointwise import driver as pointwise
from .base import Loss
from .hessian import Product


class PointwiseLoss(Loss):
    """The arrays broadcast when the result has the shape of one of them."""

    def _formula(self) -> Formula:
        raise NotImplementedError

    @cached_property
    def _chosen(self) -> Formula:
        return self._formula()

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        lead = largest(self._names, arrays)
        total = total_sample_weight(weight, lead.shape)
        return Batch(arrays, precision_of(arrays[0]), lead.shape, lead, weight, total)

    def _operands(self, batch: Batch) -> list[Array]:
        """The formula's x, t and z."""
        return batch.arrays

    def _compute(self, batch: Batch, request: Request) -> float:
        if request.order == Order.DIAGONAL:  # which is the whole Hessian
            request.order, request.vectors, request.values = Order.PRODUCT, [ONE], request.slopes
        formula = self._chosen
        try:
            return pointwise.evaluate(formula, self._operands(batch), batch.like, request)
        except BadElement as bad:
            raise self._domain_error(formula, batch, bad) from None

    def _keep_hessian(self, batch: Batch) -> Product:
        diagonal = np.empty_like(batch.arrays[0], batch.precision)
        request = self._request(batch, Order.DIAGONAL)
        request.outs = [diagonal]
        self._compute(batch, request)
        dtype = float_type(batch.arrays[0])

        def product(vector: Array) -> Array:
            out = np.empty_like(vector, dtype)
            multiply(diagonal, vector, out, wide=diagonal.dtype == FLOAT64)
            return out

        return product
