"""Losses on distances between vectors, which lie along the last axis."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._core.arrays import Array, largest, precision_of
from .._core.checks import check_number, check_real
from .._core.linear import scale_into
from .._core.request import Batch, Formula, Order, Request
from .._core.weights import check_broadcasts
from . import options
from .classwise import RowLoss, items_along


class DistanceLoss(RowLoss):
    """The vectors' arrays broadcast when the result has the shape of one of them."""

    _highest_order = Order.PRODUCT
    _vector_arrays: ClassVar[int]

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        lead = largest(self._names, arrays[: self._vector_arrays])
        if not lead.ndim or not lead.shape[-1]:
            raise ValueError(f"the arrays must hold vectors, but their shape is {lead.shape}")
        batch = items_along(-1, [lead], weight)
        batch.arrays, batch.precision = arrays, precision_of(arrays[0])
        return batch

    def _operands(self, batch: Batch) -> list[Array]:
        first, *others = vectors = batch.arrays[: self._vector_arrays]
        shape = largest(self._names, vectors).shape
        return [first if first.shape == shape else np.broadcast_to(first, shape), *others]

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        shape, outs = self._operands(batch)[0].shape, request.outs
        request.outs = [
            out if out is None or out.shape == shape else np.empty(shape, batch.precision)
            for out in outs
        ]
        value = super()._compute(batch, request, kept)
        for out, full in zip(outs, request.outs, strict=True):
            if out is not None and full is not None and full is not out:
                scale_into(1.0, full, out)
        return value


class CosineEmbeddingLoss(DistanceLoss):
    """1 - cos where the target is 1, max(0, cos - margin) where it is -1, and 0 elsewhere.

    Arrays: input1, input2, target (one per item). As in torch, for vectors a and b,
    cos = a.b / sqrt((a.a + 1e-12)(b.b + 1e-12)).

    >>> print(lossext.CosineEmbeddingLoss()([[1, 0]], [[3, 4]], [1]).round(4))
    0.4
    """

    margin: float = options.number(0.0)

    _names = ("input1", "input2", "target")
    _vector_arrays = 2

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = super()._batch(arrays, weight)
        check_broadcasts("target", arrays[2], batch.shape)
        return batch

    @cached_property
    def _chosen(self) -> Formula:
        return Formula("distance.cosine", self.margin, work=5)

    def _formula(self, batch: Batch, order: int) -> Formula:
        return self._chosen

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        if request.outs and (out := request.outs[2]) is not None:
            out[...] = np.zeros((), out.dtype)  # the loss is a step function of the target
        request.outs, request.vectors, request.wide = request.outs[:2], request.vectors[:2], True
        return super()._compute(batch, request, (batch.arrays[2],))


def _check_power(name: str, value: Any) -> float:
    infinite = check_real(name, value) == math.inf
    return math.inf if infinite else check_number(name, value, 0, above=True)


class TripletMarginLoss(DistanceLoss):
    """max(0, margin + d(anchor, positive) - d(anchor, negative)), d(a, b) = norm(a - b + eps, p).

    Arrays: anchor, positive, negative. `p` is positive, or infinity. With `swap`, the second
    distance is replaced by d(positive, negative) where that is smaller.

    >>> print(lossext.TripletMarginLoss()([[0, 0]], [[3, 4]], [[0, 2]]).round(4))
    4.0
    """

    margin: float = options.number(1.0, 0, above=True)
    p: float = options.option(2.0, _check_power)
    eps: float = options.number(1e-6)
    swap: bool = options.flag(False)

    _names = ("anchor", "positive", "negative")
    _vector_arrays = 3

    @cached_property
    def _chosen(self) -> Formula:
        return Formula("distance.triplet", self.margin, self.p, self.eps, self.swap, work=4)

    def _formula(self, batch: Batch, order: int) -> Formula:
        return self._chosen
