"""Losses over many classes."""

from numpy.typing import ArrayLike

from .._core.arrays import (
    Array,
    Arrays,
    check_shape,
    same_elements,
)
from .._core.batch import Batch, class_axis
from .._core.kernel import Kernel
from .._kernels.arrays.domains import NON_NEGATIVE
from .._kernels.arrays.request import Order, Request
from .._kernels.rowwise import cross_entropy, distillation, focal, nll
from .._kernels.rowwise.kernels import SoftmaxKernel
from . import options
from .exported import ClassRows, Counted, Ops, Tensor, power, weighted
from .resized import exported_resize, maybe_resized
from .signatures import OfInputAndTarget


class CrossEntropyKernel(SoftmaxKernel):
    overwrites_input = True

    def compute(self, batch: Batch, request: Request) -> float:
        out = request.gradients[0] if request.gradients and batch.labels is None else None
        if out is not None and same_elements(out, batch.arrays[0]):
            # A negative probability must be found while the logits are still whole.
            super().compute(batch, Request(Order.VALUE, request.in_float64, request.weight))
        return super().compute(batch, request)

    compute_new = SoftmaxKernel.compute  # a new array is not the logits


def cross_entropy_kernel(
    *,
    axis: int,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
    class_weight: Array | None = None,
    any_target: bool = False,
) -> CrossEntropyKernel:
    # The faster formula smooths only where all the classes weigh the same.
    needs_general = z_loss or (label_smoothing and class_weight is not None)
    labelled = None if needs_general else cross_entropy.labelled(label_smoothing=label_smoothing)
    return CrossEntropyKernel(
        name="CrossEntropyLoss",
        axis=axis,
        ignore_index=ignore_index,
        formula=cross_entropy.general(label_smoothing=label_smoothing, z_loss=z_loss).within(
            () if any_target else (None, NON_NEGATIVE)
        ),
        saved_product=cross_entropy.saved_product(),
        for_labels=labelled,
        for_one_class=None if any_target else "BCEWithLogitsLoss",
        class_weight=class_weight,
    )


class DistillationKernel(SoftmaxKernel):
    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        check_shape("target", arrays[1], arrays[0].shape)
        return super().check(arrays, weight)


class SoftmaxLoss(OfInputAndTarget):
    """A loss on the softmax of its input along `axis`, with one item per row of classes."""

    axis: int = options.integer(1)

    _link = "softmax"


class NLLLoss(OfInputAndTarget):
    r"""The negative log-likelihood of class labels. NLL2d is the case of a 4-D input.

    .. math:: \ell = -w_\text{label}\, x_\text{label}

    Only an item's labelled class is read. The mean divides by the sum of the labels' class weights.

    **Arrays.** `input` (x) holds log-probabilities, such as (items, classes) or (samples, classes,
    height, width). `target` holds labels, in that shape less its class axis. An item is one row of
    classes.

    Parameters
    ----------
    axis : int
        The input's class axis.
    weight : array of shape (classes,), optional
        w, a non-negative weight for each class.
    ignore_index : int
        Items with this label are left out.

    Examples
    --------
    >>> print(lossext.NLLLoss(weight=[1, 3])([[-1, -2], [-3, -4]], [0, 1]))
    3.25
    """

    axis: int = options.integer(1)
    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)

    _link = None

    def _make_kernel(self) -> nll.NLLKernel:
        class_weight = options.checked(self.weight)
        return nll.NLLKernel(
            axis=self.axis, class_weight=class_weight, ignore_index=self.ignore_index
        )

    def _exported(
        self, ops: Ops, x: Tensor, target: Tensor, *, weight: Tensor | None = None
    ) -> Counted:
        axis = class_axis(self.axis, x.shape)
        labels = target.reshape((*x.shape[:axis], *x.shape[axis + 1 :]))
        rows = ClassRows.of(x, labels, axis, self.ignore_index, weight)
        return Counted(-weighted(rows.weight * rows.t, rows.x).sum(-1), rows.counts)


class CrossEntropyLoss(SoftmaxLoss):
    r"""The cross-entropy of logits, which is the usual loss for classification.

    .. math:: \ell = -\sum_c w_c t_c \log p_c + z \left( \log \sum_c e^{x_c} \right)^2, \qquad
        p = \operatorname{softmax}(x)

    Here t is the one-hot label, or the probabilities. With labels, the mean divides by the sum of
    their class weights; with probabilities, by the number of items.

    Without `resize`, ``out=input`` overwrites the logits with their gradient, once the target has
    been checked.

    **Arrays.** `input` (x) holds logits, such as (items, classes) or (samples, classes, height,
    width). `target` holds labels, in that shape less its class axis or with that axis of length 1,
    or probabilities in the input's shape. An item is one row of classes.

    Parameters
    ----------
    axis : int
        The input's class axis.
    weight : array of shape (classes,), optional
        w, a non-negative weight for each class.
    ignore_index : int
        Items with this label are left out.
    label_smoothing : float
        From 0 to 1. It moves t that share of the way to uniform.
    z_loss : float
        z, at least 0. It keeps the logits' log-sum-exp near 0. With labels, its term is multiplied
        by the label's class weight.
    resize : bool
        Whether to interpolate the logits linearly to the target's 1 to 3 spatial lengths first, as
        torch's `interpolate` does, without ever holding the result. There are then first
        derivatives only.
    align_corners : bool
        With `resize`: whether the centres of the corner pixels coincide, and not the images' edges.

    References
    ----------
    Szegedy et al., "Rethinking the Inception Architecture for Computer Vision", 2016, for label
    smoothing.

    Examples
    --------
    >>> print(lossext.CrossEntropyLoss().grad([[0, 0, 0, 0]], [2]))
    [[ 0.25  0.25 -0.75  0.25]]
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)
    label_smoothing: float = options.number(0.0, 0, 1)
    z_loss: float = options.number(0.0, 0)
    resize: bool = options.flag(False)
    align_corners: bool = options.flag(False)

    def _make_kernel(self) -> Kernel:
        kernel = cross_entropy_kernel(
            axis=self.axis,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            class_weight=options.checked(self.weight),
        )
        return maybe_resized(kernel, self.resize, self.align_corners)

    def _exported(
        self, ops: Ops, x: Tensor, target: Tensor, *, weight: Tensor | None = None
    ) -> Counted:
        axis = class_axis(self.axis, x.shape)
        if self.resize:
            x = exported_resize(ops, x, target, axis, self.align_corners)
        rows = ClassRows.of(x, target, axis, self.ignore_index, weight)
        return rows.cross_entropy(self.label_smoothing, self.z_loss)


class SoftmaxFocalLoss(SoftmaxLoss):
    r"""Cross-entropy that discounts the easy items, for imbalanced classes.

    .. math:: \ell = -\sum_c w_c t_c (1 - p_c)^\gamma \log p_c, \qquad
        p = \operatorname{softmax}(x)

    Here t is the one-hot label, or the probabilities. With labels, the mean divides by the sum of
    their class weights; with probabilities, by the number of items.

    **Arrays.** `input` (x) holds logits, such as (items, classes) or (samples, classes, height,
    width). `target` holds labels, in that shape less its class axis or with that axis of length 1,
    or probabilities in the input's shape. An item is one row of classes.

    Parameters
    ----------
    axis : int
        The input's class axis.
    weight : array of shape (classes,), optional
        w, a non-negative weight for each class.
    ignore_index : int
        Items with this label are left out.
    gamma : float
        At least 0. The larger it is, the less an easy item counts; 0 gives cross-entropy.
    resize : bool
        Whether to interpolate the logits linearly to the target's 1 to 3 spatial lengths first, as
        torch's `interpolate` does, without ever holding the result. There are then first
        derivatives only.
    align_corners : bool
        With `resize`: whether the centres of the corner pixels coincide, and not the images' edges.

    References
    ----------
    Lin et al., "Focal Loss for Dense Object Detection", 2017.

    Examples
    --------
    >>> print(lossext.SoftmaxFocalLoss()([[0, 0]], [1]).round(4))
    0.1733
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)
    gamma: float = options.number(2.0, 0)
    resize: bool = options.flag(False)
    align_corners: bool = options.flag(False)

    def _make_kernel(self) -> Kernel:
        kernel = SoftmaxKernel(
            name=type(self).__name__,
            axis=self.axis,
            class_weight=options.checked(self.weight),
            ignore_index=self.ignore_index,
            formula=focal.focal(gamma=self.gamma).within((None, NON_NEGATIVE)),
            saved_product=focal.saved_product(),
            saved_tiles=2,
            for_one_class="SigmoidFocalLoss",
            for_labels=cross_entropy.labelled(gamma=self.gamma),
        )
        return maybe_resized(kernel, self.resize, self.align_corners)

    def _exported(
        self, ops: Ops, x: Tensor, target: Tensor, *, weight: Tensor | None = None
    ) -> Counted:
        axis = class_axis(self.axis, x.shape)
        if self.resize:
            x = exported_resize(ops, x, target, axis, self.align_corners)
        rows = ClassRows.of(x, target, axis, self.ignore_index, weight)
        log_p = rows.x.log_softmax(-1)
        terms = power(1 - log_p.exp(), self.gamma) * log_p
        return Counted(-weighted(rows.weight * rows.t, terms).sum(-1), rows.counts)


class DistillationLoss(SoftmaxLoss):
    r"""The divergence of a student's softened predictions from a teacher's.

    .. math:: \ell = T^2 \sum_c q_c \log \frac{q_c}{p_c}, \qquad
        p = \operatorname{softmax}(x / T), \quad q = \operatorname{softmax}(t / T)

    **Arrays.** `input` (x) holds the student's logits, such as (items, classes), and `target` (t)
    the teacher's, in the same shape. An item is one row of classes.

    Parameters
    ----------
    axis : int
        The input's class axis.
    temperature : float
        T, from 1e-30 to 1e30. The higher it is, the softer the distributions.

    References
    ----------
    Hinton et al., "Distilling the Knowledge in a Neural Network", 2015.

    Examples
    --------
    >>> print(lossext.DistillationLoss(temperature=2)([[0, 0]], [[0, 2]]).round(4))
    0.4438
    """

    temperature: float = options.number(1.0, 1e-30, 1e30)

    _promotes_types = True

    def _make_kernel(self) -> DistillationKernel:
        return DistillationKernel(
            name=type(self).__name__,
            axis=self.axis,
            formula=distillation.distillation(temperature=self.temperature),
            saved_product=cross_entropy.saved_product(),
        )

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        axis, temperature = class_axis(self.axis, x.shape), self.temperature
        log_p, log_q = (x / temperature).log_softmax(axis), (t / temperature).log_softmax(axis)
        return temperature**2 * weighted(log_q.exp(), log_q - log_p).sum(axis)
