"""Losses on distances between vectors, which lie along the last axis."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from .._core.arrays import Array, Shape, Shaped, largest, precision_of
from .._core.checks import check_number, check_real
from .._core.linear import scale_into
from .._core.request import Request, Slots
from .._core.weights import check_broadcasts, total_sample_weight
from .._kernels.rowwise import cosine, triplet
from . import options
from .classwise import Extras, RowKernel, items_along
from .kernel import Arrays, Batch
from .signatures import OfTriplets, OfTwoInputs


class DistanceKernel(RowKernel):
    """The vectors' arrays broadcast when the result has the shape of one of them. Any arrays after
    those hold a number per item."""

    has_diagonal = False
    vector_arrays: ClassVar[int]

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        lead = largest(self.names, arrays[: self.vector_arrays])
        if not lead.ndim or not lead.shape[-1]:
            raise ValueError(f"the arrays must hold vectors, but their shape is {lead.shape}")
        axis, like = items_along(-1, lead)
        total = total_sample_weight(weight, like.shape)
        for name, array in list(zip(self.names, arrays, strict=True))[self.vector_arrays :]:
            check_broadcasts(name, array, like.shape)
        return Batch(arrays, precision_of(arrays[0]), like, weight, total, axis)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        return largest(self.names, arrays[: self.vector_arrays]).shape[:-1]

    def compute(self, batch: Batch, request: Request) -> float:
        count = self.vector_arrays
        first, *others = batch.arrays[:count]
        shape = largest(self.names, batch.arrays[:count]).shape
        vectors = first if first.shape == shape else np.broadcast_to(first, shape), *others

        def at_full_size(outs: Slots) -> Slots:
            return tuple(
                out if out is None or out.shape == shape else np.empty(shape, batch.precision)
                for out in outs[:count]
            )

        full = request._replace(
            vectors=request.vectors[:count],
            gradients=at_full_size(request.gradients),
            products=at_full_size(request.products),
        )
        extras = Extras(item_inputs=batch.arrays[count:])
        value = self.run(self.formula, replace(batch, arrays=vectors), full, extras)
        outs = request.gradients or request.products
        for out, found in zip(outs, full.gradients or full.products, strict=False):
            if out is not None and found is not None and found is not out:
                scale_into(1.0, found, out)
        for out in outs[count:]:
            if out is not None:
                out[...] = np.zeros((), out.dtype)  # the loss is a step function of such an array
        return value


class CosineKernel(DistanceKernel):
    name: str = "CosineEmbeddingLoss"
    names: tuple[str, ...] = ("input1", "input2", "target")

    vector_arrays = 2

    def compute(self, batch: Batch, request: Request) -> float:
        return super().compute(batch, request._replace(in_float64=True))


class TripletKernel(DistanceKernel):
    name: str = "TripletMarginLoss"
    names: tuple[str, ...] = ("anchor", "positive", "negative")

    vector_arrays = 3


class CosineEmbeddingLoss(OfTwoInputs):
    """1 - cos where the target is 1, max(0, cos - margin) where it is -1, and 0 elsewhere.

    Arrays: input1, input2, target (one per item). As in torch, for vectors a and b,
    cos = a.b / sqrt((a.a + 1e-12)(b.b + 1e-12)).

    >>> print(lossext.CosineEmbeddingLoss()([[1, 0]], [[3, 4]], [1]).round(4))
    0.4
    """

    margin: float = options.number(0.0)

    def _make_kernel(self) -> CosineKernel:
        return CosineKernel(formula=cosine.cosine(margin=self.margin))


def _check_power(name: str, value: object) -> float:
    infinite = check_real(name, value) == math.inf
    return math.inf if infinite else check_number(name, value, 0, above=True)


class TripletMarginLoss(OfTriplets):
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

    def _make_kernel(self) -> TripletKernel:
        formula = triplet.triplet(margin=self.margin, p=self.p, eps=self.eps, swap=self.swap)
        return TripletKernel(formula=formula)
