"""Losses over many classes."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _options as options
from .._arrays import Array, check_shape, float_type, same_elements
from .._hessian import Product
from .._kernels import nll
from .._request import NON_NEGATIVE, Batch, Formula, Order, Request
from .classwise import ClasswiseLoss, SoftmaxLoss, check_class_weight, take_labels

_LABELLED = Formula("cross_entropy.labelled")


class NLLLoss(ClasswiseLoss):
    """-weight[target] input[target]. NLL2d is the case of a 4-D input.

    Arrays: input (log-probabilities), target (labels, in the input's shape less `axis`). Only the
    labelled class of an item is read. The mean divides by the kept labels' class weights.
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = self._items(arrays, weight)
        take_labels(batch, self.weight, self.ignore_index)  # type: ignore[arg-type]
        return batch

    def _new_derivative(self, array: Array) -> Array:
        # Large arrays from numpy.zeros are fresh pages, which need no filling. zeros_like fills.
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        zeros = np.zeros([array.shape[axis] for axis in order], float_type(array))
        return zeros.transpose([order.index(axis) for axis in range(array.ndim)])

    def _clear(self, out: Array) -> None:
        nll.clear(out)

    def _compute(self, batch: Batch, request: Request) -> float:
        return nll.evaluate(batch.arrays[0], batch.axis, batch.labels, request)

    def _keep_hessian(self, batch: Batch) -> Product:
        dtype = float_type(batch.arrays[0])
        return lambda vector: np.zeros(vector.shape, dtype)


class CrossEntropyLoss(SoftmaxLoss):
    """-sum(weight t log(softmax(input))) + z_loss logsumexp(input)**2, over the classes.

    Arrays: input (logits), target (labels, or probabilities in the input's shape). t is the
    one-hot label or the probabilities, moved a share `label_smoothing` of the way to uniform.
    With labels, the z term is multiplied by the label's class weight and the mean divides by
    those weights; with probabilities the mean divides by the number of items.

    `out=input` overwrites the logits with their gradient, once the target has been checked.
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)
    label_smoothing: float = options.number(0.0, 0, 1)
    z_loss: float = options.number(0.0, 0)

    _may_overwrite_input = True

    def _class_weight(self) -> Any:
        return self.weight

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = self._items(arrays, weight)
        if arrays[1].shape != arrays[0].shape:
            take_labels(batch, self._class_weight(), self.ignore_index, arrays[0].shape)
        elif self.ignore_index >= 0:
            raise ValueError(
                f"ignore_index={self.ignore_index} needs labels, but target has the input's shape "
                f"{arrays[0].shape} and so holds probabilities; mask items with sample_weight"
            )
        else:
            check_class_weight(batch, self._class_weight())
        return batch

    @cached_property
    def _general(self) -> tuple[Formula, Formula]:
        """For labels, and for probabilities."""
        name, numbers = "cross_entropy.general", (self.label_smoothing, self.z_loss)
        return (
            Formula(name, *numbers, work=2),
            Formula(name, *numbers, work=2, domains=(None, NON_NEGATIVE)),
        )

    def _formula(self, batch: Batch, order: int) -> Formula:
        if batch.labels is None:
            return self._general[1]
        plain = order <= Order.GRADIENT and not (self.label_smoothing or self.z_loss)
        return _LABELLED if plain else self._general[0]

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        out = request.outs[0] if request.outs and batch.labels is None else None
        if out is not None and same_elements(out, batch.arrays[0]):
            # A negative probability must be found while the logits are still whole.
            super()._compute(batch, self._request(batch, Order.VALUE))
        return super()._compute(batch, request, kept)


class DistillationLoss(SoftmaxLoss):
    """T**2 KL(softmax(target / T) || softmax(input / T)), where T is the temperature.

    Arrays: input (the student's logits), target (the teacher's logits, in the same shape).
    """

    temperature: float = options.number(1.0, 1e-30, 1e30)

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        check_shape("target", arrays[1], arrays[0].shape)
        return self._items(arrays, weight)

    @cached_property
    def _chosen(self) -> Formula:
        return Formula("distillation.distillation", self.temperature, work=4)

    def _formula(self, batch: Batch, order: int) -> Formula:
        return self._chosen
