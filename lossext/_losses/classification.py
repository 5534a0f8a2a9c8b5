"""Losses over many classes."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, check_shape, empty_in_order, float_type, same_elements
from .._core.request import NON_NEGATIVE, Batch, Formula, Order, Request
from .._kernels.rowwise import nll
from . import options
from .base import Loss
from .classwise import SoftmaxLoss, items_along, take_labels, take_target
from .hessian import Product

_LABELLED = Formula("cross_entropy.labelled")


class NLLLoss(Loss):
    """-weight[target] input[target]. NLL2d is the case of a 4-D input.

    Arrays: input (log-probabilities), target (labels, in the input's shape less `axis`). Only the
    labelled class of an item is read. The mean divides by the kept labels' class weights.

    >>> print(lossext.NLLLoss(weight=[1, 3])([[-1, -2], [-3, -4]], [0, 1]))
    3.25
    """

    axis: int = options.integer(1)
    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = items_along(self.axis, arrays, weight)
        take_labels(batch, self.weight, self.ignore_index)  # type: ignore[arg-type]
        return batch

    def _new_derivative(self, array: Array) -> Array:
        # Large arrays from numpy.zeros are fresh pages, which need no filling. zeros_like fills.
        if array.flags.c_contiguous:
            return np.zeros(array.shape, float_type(array))
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        return empty_in_order(array.shape, order, float_type(array), np.zeros)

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

    >>> print(lossext.CrossEntropyLoss().grad([[0, 0, 0, 0]], [2]))
    [[ 0.25  0.25 -0.75  0.25]]
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)
    label_smoothing: float = options.number(0.0, 0, 1)
    z_loss: float = options.number(0.0, 0)

    _may_overwrite_input = True

    def _class_weight(self) -> Any:
        return self.weight

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = items_along(self.axis, arrays, weight)
        take_target(batch, self._class_weight(), self.ignore_index)
        return batch

    @cached_property
    def _general(self) -> Formula:
        numbers = self.label_smoothing, self.z_loss
        return Formula("cross_entropy.general", *numbers, work=2, domains=(None, NON_NEGATIVE))

    def _formula(self, batch: Batch, order: int) -> Formula:
        plain = order <= Order.GRADIENT and not (self.label_smoothing or self.z_loss)
        return _LABELLED if plain and batch.labels else self._general

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        out = request.outs[0] if request.outs and batch.labels is None else None
        if out is not None and same_elements(out, batch.arrays[0]):
            # A negative probability must be found while the logits are still whole.
            super()._compute(batch, self._request(batch, Order.VALUE))
        return super()._compute(batch, request, kept)


class SoftmaxFocalLoss(SoftmaxLoss):
    """-sum(weight t (1 - p)**gamma log(p)) over the classes, where p = softmax(input).

    Arrays: input (logits), target (labels, or probabilities in the input's shape). The mean is
    that of CrossEntropyLoss, which is the case gamma=0.

    >>> print(lossext.SoftmaxFocalLoss()([[0, 0]], [1]).round(4))
    0.1733
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)
    gamma: float = options.number(2.0, 0)

    _kept_product = Formula("focal.kept_product", work=2)
    _kept_tiles = 2

    def _class_weight(self) -> Any:
        return self.weight

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = items_along(self.axis, arrays, weight)
        take_target(batch, self._class_weight(), self.ignore_index)
        return batch

    @cached_property
    def _chosen(self) -> tuple[Formula, Formula]:
        return (
            Formula("cross_entropy.labelled", self.gamma),
            Formula("focal.focal", self.gamma, work=6, domains=(None, NON_NEGATIVE)),
        )

    def _formula(self, batch: Batch, order: int) -> Formula:
        return self._chosen[batch.labels is None or order > Order.GRADIENT]


class DistillationLoss(SoftmaxLoss):
    """T**2 KL(softmax(target / T) || softmax(input / T)), where T is the temperature.

    Arrays: input (the student's logits), target (the teacher's logits, in the same shape).

    >>> print(lossext.DistillationLoss(temperature=2)([[0, 0]], [[0, 2]]).round(4))
    0.4438
    """

    temperature: float = options.number(1.0, 1e-30, 1e30)

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        check_shape("target", arrays[1], arrays[0].shape)
        return items_along(self.axis, arrays, weight)

    @cached_property
    def _chosen(self) -> Formula:
        return Formula("distillation.distillation", self.temperature, work=4)

    def _formula(self, batch: Batch, order: int) -> Formula:
        return self._chosen
