"""The bases of the losses whose input has a class axis."""

import numpy as np

from .. import _options as options
from .._arrays import FLOAT32, FLOAT64, Array, Shape, float_type, index_error, precision_of
from .._hessian import Product
from .._kernels import BadElement, rowwise, weights
from .._loss import Loss
from .._request import Batch, Formula, Labels, Order, Request
from .._weights import total_sample_weight

_ZERO = np.zeros((), FLOAT32)
_KEPT_PRODUCT = Formula("cross_entropy.kept_product")


class ClasswiseLoss(Loss):
    """An item is one position along every axis but `axis`. A 1-D input is one item."""

    axis: int = options.integer(1)

    def _items(self, arrays: list[Array], weight: Array | None) -> Batch:
        """The batch as it is without labels."""
        scores = arrays[0]
        if not scores.ndim:
            raise ValueError("input must have a class axis, but it is 0-d")
        axis = 0 if scores.ndim == 1 and self.axis == 1 else self.axis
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


def take_labels(batch: Batch, class_weight: Array | None, ignored: int, *also: Shape) -> None:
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
    classes = check_class_weight(batch, class_weight)
    batch.labels = Labels(target, classes, ignored, class_weight)
    try:
        batch.total = weights.total(batch.weight, batch.labels)
    except BadElement as bad:
        raise index_error("Target", "target", target, bad.index, f"{classes} classes") from None


class SoftmaxLoss(ClasswiseLoss):
    """A loss on the softmax of its input, computed a tile of items at a time."""

    def _formula(self, batch: Batch, order: int) -> Formula:
        raise NotImplementedError

    def _class_weight(self) -> Array | None:
        return None

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        formula = self._formula(batch, request.order)
        if request.vectors and request.vectors[0] is None:
            request.vectors[0] = _ZERO
        class_weight = self._class_weight()
        if class_weight is not None and not request.wide:
            class_weight = class_weight.astype(FLOAT32)
        arrays = batch.arrays if batch.labels is None else batch.arrays[:1]
        try:
            return rowwise.evaluate(
                formula, arrays, batch.axis, batch.labels, class_weight, kept, request
            )
        except BadElement as bad:
            raise self._domain_error(formula, batch, bad) from None

    def _keep_hessian(self, batch: Batch) -> Product:
        softmax = np.empty_like(batch.arrays[0], batch.precision)
        request = self._request(batch, Order.KEEP)
        request.outs = [softmax]
        kept = tuple(np.empty_like(batch.like, FLOAT64) for _ in range(2))
        self._compute(batch, request, kept)
        dtype, axis, wide = float_type(batch.arrays[0]), batch.axis, request.wide

        def product(vector: Array) -> Array:
            out = np.empty_like(softmax, dtype)
            request = Request(Order.GRADIENT, [out], [], None, wide)
            rowwise.evaluate(_KEPT_PRODUCT, [softmax, vector], axis, None, None, kept, request)
            return out

        return product
