"""The bases of the losses whose input has a class axis."""

from typing import ClassVar

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, Array, Shape, float_type, index_error, precision_of
from .._core.linear import ZERO
from .._core.request import Batch, Formula, Labels, Order, Request
from .._core.weights import total_sample_weight
from .._kernels import BadElement
from .._kernels.arrays import weights
from .._kernels.rowwise import driver as rowwise
from . import options
from .base import Loss
from .hessian import Product


def items_along(axis: int, arrays: list[Array], weight: Array | None) -> Batch:
    """The batch as it is without labels.

    An item is one position along every axis of the first array but `axis`. A 1-D array is one item.
    """
    scores = arrays[0]
    if not scores.ndim:
        raise ValueError("input must have a class axis, but it is 0-d")
    axis = 0 if scores.ndim == 1 and axis == 1 else axis
    if not -scores.ndim <= axis < scores.ndim:
        raise np.exceptions.AxisError(axis, scores.ndim, f"input of shape {scores.shape}")
    axis %= scores.ndim
    if not scores.shape[axis]:
        raise ValueError(f"input of shape {scores.shape} has no classes along axis {axis}")
    like = scores[(slice(None),) * axis + (0, ...)]
    total = total_sample_weight(weight, like.shape)
    return Batch(arrays, precision_of(scores), like.shape, like, weight, total, axis)


def check_class_weight(batch: Batch, class_weight: Array | None) -> int:
    """Returns the number of classes."""
    classes: int = batch.arrays[0].shape[batch.axis]
    if class_weight is not None and len(class_weight) != classes:
        raise ValueError(f"weight has {len(class_weight)} entries, but input has {classes} classes")
    return classes


def count_labels(labels: Labels, weight: Array | None) -> float:
    """Check the labels of the kept items, and sum their weights."""
    try:
        return weights.total(weight, labels)
    except BadElement as bad:
        limit = f"{labels.classes} classes"
        raise index_error("Target", "target", labels.array, bad.index, limit) from None


def take_labels(
    batch: Batch, class_weight: Array | None, ignored: int | None, *also: Shape
) -> None:
    """Check that the target holds labels, and count them in the batch's total weight.

    `also` are other shapes of target that the caller has already looked for.
    """
    scores, target = batch.arrays
    if scores.ndim == 1 and target.shape == (1,):
        target = target.reshape(())
    if target.shape != batch.shape:
        shapes = " or ".join(map(str, (batch.shape, *also)))
        raise ValueError(
            f"target must have shape {shapes} for input of shape {scores.shape} with classes "
            f"along axis {batch.axis}, not {target.shape}"
        )
    batch.labels = Labels(target, check_class_weight(batch, class_weight), ignored, class_weight)
    batch.total, batch.discrete = count_labels(batch.labels, batch.weight), (1,)


def take_target(batch: Batch, class_weight: Array | None, ignored: int) -> None:
    """Take labels, or probabilities if the target has the input's shape."""
    scores, target = batch.arrays
    if target.shape != scores.shape:
        take_labels(batch, class_weight, ignored, scores.shape)
    elif ignored >= 0:
        raise ValueError(
            f"ignore_index={ignored} needs labels, but target has the input's shape "
            f"{scores.shape} and so holds probabilities"
        )
    else:
        check_class_weight(batch, class_weight)


class RowLoss(Loss):
    """A loss that reads every class of an item, computed a tile of items at a time."""

    def _formula(self, batch: Batch, order: int) -> Formula:
        raise NotImplementedError

    def _class_weight(self) -> Array | None:
        return None

    def _operands(self, batch: Batch) -> list[Array]:
        """The arrays that the formula gets as tiles."""
        return batch.arrays if batch.labels is None else batch.arrays[:1]

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        formula = self._formula(batch, request.order)
        return self._run(formula, batch, request, self._class_weight(), kept)

    def _run(
        self,
        formula: Formula,
        batch: Batch,
        request: Request,
        class_weight: Array | None,
        kept: tuple[Array, ...] = (),
    ) -> float:
        if request.vectors and request.vectors[0] is None:
            request.vectors[0] = ZERO
        if class_weight is not None and not request.wide:
            class_weight = class_weight.astype(FLOAT32)
        try:
            return rowwise.evaluate(
                formula,
                self._operands(batch),
                batch.axis,
                batch.labels,
                class_weight,
                kept,
                request,
            )
        except BadElement as bad:
            raise self._domain_error(formula, batch, bad) from None


class SoftmaxLoss(RowLoss):
    """A loss on the softmax of its input along `axis`, with one item per row of classes."""

    axis: int = options.integer(1)

    _kept_product: ClassVar[Formula] = Formula("cross_entropy.kept_product")
    _kept_tiles: ClassVar[int] = 1  # the softmax comes first

    def _keep_hessian(self, batch: Batch) -> Product:
        tiles = [np.empty_like(batch.arrays[0], batch.precision) for _ in range(self._kept_tiles)]
        request = self._request(batch, Order.KEEP)
        request.outs = list(tiles)
        kept = tuple(np.empty_like(batch.like, FLOAT64) for _ in range(2))
        self._compute(batch, request, kept)
        dtype, axis, wide = float_type(batch.arrays[0]), batch.axis, request.wide

        def product(vector: Array) -> Array:
            out, arrays = np.empty_like(tiles[0], dtype), [tiles[0], vector, *tiles[1:]]
            request = Request(Order.GRADIENT, [out], [], None, wide)
            rowwise.evaluate(self._kept_product, arrays, axis, None, None, kept, request)
            return out

        return product
