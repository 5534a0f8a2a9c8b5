"""Losses on distances between vectors, which lie along the last axis."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from .._core.arrays import Array, Arrays, Shape, Shaped, Slots, largest, precision_of
from .._core.batch import Batch, first_class
from .._core.checks import check_number, check_real
from .._core.elementwise import scale_into
from .._core.weights import check_broadcasts, total_sample_weight
from .._kernels.arrays.request import Order, Request
from .._kernels.rowwise import cosine, single_distances, triplet
from .._kernels.rowwise.kernels import Extras, RowKernel
from .._kernels.rowwise.tiles import RowFormula
from . import options
from .exported import Ops, Tensor
from .signatures import OfTriplets, OfTwoInputs


class DistanceKernel(RowKernel):
    """The vectors' arrays broadcast when the result has the shape of one of them. Any arrays after
    those hold a number per item."""

    for_singles: RowFormula | None = None  # a faster formula for float32 vectors

    has_diagonal = False
    needs_float64: ClassVar[bool] = False  # for `formula`
    vector_arrays: ClassVar[int]

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        lead = largest(self.names, arrays[: self.vector_arrays])
        if not lead.ndim or not lead.shape[-1]:
            raise ValueError(f"the arrays must hold vectors, but their shape is {lead.shape}")
        axis = lead.ndim - 1
        like = first_class(lead, axis)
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

        full = request.replace(
            vectors=request.vectors[:count],
            gradients=at_full_size(request.gradients),
            hessians=at_full_size(request.hessians),
        )
        extras = Extras(item_inputs=batch.arrays[count:])
        whole, value = batch.replace(arrays=vectors), math.inf
        if self.for_singles and self._are_singles(vectors, request):
            value = self.run(self.for_singles, whole, full, extras)
        if math.isinf(value):  # and so also if an item's loss has overflowed float32
            full = full.replace(in_float64=request.in_float64 or self.needs_float64)
            value = self.run(self.formula, whole, full, extras)
        outs = request.gradients or request.hessians
        for out, found in zip(outs, full.gradients or full.hessians, strict=False):
            if out is not None and found is not None and found is not out:
                scale_into(1.0, found, out)
        for out in outs[count:]:
            if out is not None:
                out[...] = np.zeros((), out.dtype)  # the loss is a step function of such an array
        return value

    def can_accumulate(self, batch: Batch, request: Request) -> bool:
        """It may repeat its pass, or sum a full-size gradient."""
        return False

    def _are_singles(self, vectors: Arrays, request: Request) -> bool:
        singles = not request.in_float64 and all(each.itemsize <= 4 for each in vectors)
        return singles and request.order <= Order.GRADIENT


class CosineKernel(DistanceKernel):
    name: str = "CosineEmbeddingLoss"
    names: tuple[str, ...] = ("input1", "input2", "target")

    vector_arrays = 2
    needs_float64 = True


class TripletKernel(DistanceKernel):
    name: str = "TripletMarginLoss"
    names: tuple[str, ...] = ("anchor", "positive", "negative")

    vector_arrays = 3


def cosine_kernel(margin: float, flat_corner: bool = False) -> CosineKernel:
    return CosineKernel(
        formula=cosine.cosine(margin=margin, flat_corner=flat_corner),
        for_singles=single_distances.cosine(margin=margin, flat_corner=flat_corner),
    )


def triplet_kernel(
    margin: float, p: float, eps: float, swap: bool, flat_corner: bool = False
) -> TripletKernel:
    euclidean = single_distances.triplet(margin=margin, eps=eps, flat_corner=flat_corner)
    return TripletKernel(
        formula=triplet.triplet(margin=margin, p=p, eps=eps, swap=swap, flat_corner=flat_corner),
        for_singles=euclidean if p == 2 and not swap else None,
    )


class CosineEmbeddingLoss(OfTwoInputs):
    r"""A loss on the angle between two vectors, for learning similarity.

    .. math:: \ell = \begin{cases} 1 - \cos & t = 1 \\
        \max(0, \cos - \text{margin}) & t = -1 \end{cases} \qquad
        \cos = \frac{a \cdot b}{\sqrt{(a \cdot a + 10^{-12})(b \cdot b + 10^{-12})}}

    For any other t it is 0.

    **Arrays.** `input1` (a) and `input2` (b) are (..., features), and may broadcast. `target` (t),
    of shape (...), is 1 for a similar pair or -1.

    Parameters
    ----------
    margin : float
        The cosine below which a dissimilar pair costs nothing.

    Examples
    --------
    >>> print(lossext.CosineEmbeddingLoss()([[1, 0]], [[3, 4]], [1]).round(4))
    0.4
    """

    margin: float = options.number(0.0)

    _link = None

    def _make_kernel(self) -> CosineKernel:
        return cosine_kernel(self.margin)

    def _exported(self, ops: Ops, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        squares = ((a * a).sum(-1) + 1e-12) * ((b * b).sum(-1) + 1e-12)
        cos = (a * b).sum(-1) / squares.sqrt()
        return (t == 1) * (1 - cos) + (t == -1) * (cos - self.margin).clamp(min=0)


def _check_power(name: str, value: object) -> float:
    infinite = check_real(name, value) == math.inf
    return math.inf if infinite else check_number(name, value, 0, above=True)


class TripletMarginLoss(OfTriplets):
    r"""A hinge that keeps an anchor nearer to a positive than to a negative.

    .. math:: \ell = \max(0, \text{margin} + d(a, a_+) - d(a, a_-)), \qquad
        d(a, b) = \| a - b + \text{eps} \|_p

    **Arrays.** `anchor` (a), `positive` and `negative` are (..., features), and may broadcast. An
    item is one triplet of vectors.

    Parameters
    ----------
    margin : float
        Above 0. How much nearer the positive should be.
    p : float
        The norm's order: above 0, or infinity.
    eps : float
        Added to each difference.
    swap : bool
        Whether the negative's distance from the positive takes the place of that from the anchor,
        where it is smaller.

    References
    ----------
    Balntas et al., "Learning local feature descriptors with triplets and shallow convolutional
    neural networks", 2016.

    Examples
    --------
    >>> print(lossext.TripletMarginLoss()([[0, 0]], [[3, 4]], [[0, 2]]).round(4))
    4.0
    """

    margin: float = options.number(1.0, 0, above=True)
    p: float = options.option(2.0, _check_power)
    eps: float = options.number(1e-6)
    swap: bool = options.flag(False)

    _link = None

    def _make_kernel(self) -> TripletKernel:
        return triplet_kernel(self.margin, self.p, self.eps, self.swap)

    def _exported(self, ops: Ops, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        def distance(a: Tensor, b: Tensor) -> Tensor:
            norms: Tensor = (a - b + self.eps).norm(self.p, -1)
            return norms

        far = distance(anchor, negative)
        if self.swap:
            far = far.minimum(distance(positive, negative))
        return (self.margin + distance(anchor, positive) - far).clamp(min=0)
