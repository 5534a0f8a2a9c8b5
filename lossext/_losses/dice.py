"""The Dice loss and its family, whose items are the classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, Array, Shape, Shaped
from .._core.kernel import Arrays, Batch, Kernel
from .._core.request import Order, Request
from .._core.weights import total_sample_weight
from .._kernels.rowwise import dice, dice_ratios, sigmoid_dice
from . import options
from .base import Link
from .classwise import Extras, RowKernel, class_axis, warn_of_one_class
from .exported import ClassRows, Ops, Tensor, resized
from .resized import maybe_resized, resized_shape
from .signatures import OfInputAndTarget


class DiceKernel(RowKernel):
    """`formula` sums each class's error and overlap. Those few numbers give the loss, and the
    coefficients of a second pass that finds the derivatives; overlap.pxd has the maths."""

    smooth: float
    sigmoid: bool
    per_sample: bool
    alpha: float
    beta: float

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        items = np.broadcast_to(0, self.item_shape(arrays))
        if self.sigmoid:
            pixels = self._with_mask(*arrays)
        else:
            pixels = self.with_either_target(arrays, None)
            warn_of_one_class(self.name, pixels, "DiceLoss(sigmoid=True)")
        total = total_sample_weight(weight, items.shape) * bool(pixels.total_weight)
        return replace(pixels, like=items, weight=weight, total_weight=total)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        shape = arrays[0].shape
        axis = class_axis(self.axis, shape)
        if self.per_sample and not axis:
            raise ValueError(f"per_sample needs samples along axis 0 of {shape}, not the classes")
        return (shape[0], shape[axis]) if self.per_sample else (shape[axis],)

    def compute(self, batch: Batch, request: Request) -> float:
        groups, classes = (1, *batch.shape)[-2:]
        coefficients = None
        if request.order != Order.VALUE:
            shape = groups, 2 if request.order == Order.GRADIENT else 5, classes
            coefficients = np.empty(shape, FLOAT64 if request.in_float64 else FLOAT32)
        saved = self._room_for_slopes(batch, request)
        value = dice_ratios.evaluate(
            self._find_sums(batch, request, (groups, classes), saved),
            batch.like,
            request,
            coefficients,
            smooth=self.smooth,
            alpha=self.alpha,
            beta=self.beta,
        )
        if coefficients is not None:
            self._find_derivatives(batch, request, coefficients, saved)
        return value

    def _room_for_slopes(self, batch: Batch, request: Request) -> Array | None:
        """The input's gradient, if that is all that is wanted and it can hold the sigmoid's slopes
        between the passes."""
        out, by_target = (*request.gradients, None, None)[:2]
        if not self.sigmoid or batch.resizing or out is None or by_target is not None:
            return None
        is_whole = out.dtype == (FLOAT64 if request.in_float64 else FLOAT32)
        return out if is_whole and request.order == Order.GRADIENT else None

    def _find_sums(
        self, batch: Batch, request: Request, shape: tuple[int, int], saved: Array | None
    ) -> Array:
        groups, classes = shape
        sums = np.zeros((groups, 4 if request.vectors else 2, classes))
        first_pass = Request(Order.VALUE, request.in_float64, vectors=request.vectors)
        if saved is not None:
            first_pass = first_pass._replace(order=Order.GRADIENT, gradients=(saved,))
        self.run(self.formula, batch, first_pass, Extras(class_sums=sums, groups=groups))
        return sums

    def _find_derivatives(
        self, batch: Batch, request: Request, coefficients: Array, saved: Array | None
    ) -> None:
        make = sigmoid_dice.derivatives if self.sigmoid else dice.derivatives
        if saved is not None:
            make, batch = sigmoid_dice.from_saved, replace(batch, arrays=(saved, batch.arrays[1]))
        formula = make(alpha=self.alpha, beta=self.beta, coefficients=coefficients)
        unweighted = request._replace(weight=None, scale=1.0, upstream=None, values=None)
        self.run(formula, batch, unweighted, Extras(groups=len(coefficients)))

    def _with_mask(self, logits: Array, mask: Array) -> Batch:
        axis = class_axis(self.axis, logits.shape)
        if mask.shape != logits.shape:
            raise ValueError(
                f"with sigmoid=True, target must be a mask of the input's shape {logits.shape}, "
                f"with classes along axis {axis}, not of shape {mask.shape}"
            )
        return self.with_either_target((logits, mask), None)


class DiceLoss(OfInputAndTarget):
    r"""One minus the overlap of predicted and true masks: Dice's loss, Tversky's or Jaccard's.

    .. math:: \ell = 1 - \frac{2\,TP + \text{smooth}}
        {2\,TP + 2\alpha\,FP + 2\beta\,FN + \text{smooth}}

    With p the predicted probabilities and t the target, a class's true positives are
    :math:`TP = \sum p t`, its false positives :math:`FP = \sum p (1 - t)`, and its false negatives
    :math:`FN = \sum (1 - p) t`. The sums run over all the pixels of the batch.

    **Arrays.** `input` holds logits, such as (samples, classes, height, width). `target` holds
    labels, in that shape less its class axis or with that axis of length 1, or probabilities in the
    input's shape. An item is a class, so `sample_weight` weighs the classes, and
    ``reduction="none"`` gives a value for each.

    Parameters
    ----------
    ignore_index : int
        Pixels with this label are left out.
    axis : int
        The input's class axis.
    smooth : float
        At least 0. It keeps the loss of an absent class defined.
    sigmoid : bool
        Take each channel's own sigmoid, against a mask of the input's shape, and not the softmax
        over the classes. A binary mask with one channel needs this.
    per_sample : bool
        Sum over each sample's pixels alone. The items then have shape (samples, classes).
    alpha, beta : float
        The weights of false positives and of false negatives. 0.5 and 0.5 give Dice's loss, and 1
        and 1 give Jaccard's.
    resize : bool
        Whether to interpolate the logits linearly to the target's 1 to 3 spatial lengths first, as
        torch's `interpolate` does, without ever holding the result. There are then first
        derivatives only.
    align_corners : bool
        With `resize`: whether the centres of the corner pixels coincide, and not the images' edges.

    References
    ----------
    Milletari et al., "V-Net", 2016. Salehi et al., "Tversky loss function for image segmentation
    using 3D fully convolutional deep networks", 2017.

    Examples
    --------
    >>> print(lossext.DiceLoss(reduction="none")([[0, 0], [0, 99]], [0, 1]).round(4))
    [0.3333 0.2   ]
    """

    ignore_index: int = options.integer(-100)
    axis: int = options.integer(1)
    smooth: float = options.number(1e-5, 0)
    sigmoid: bool = options.flag(False)
    per_sample: bool = options.flag(False)
    alpha: float = options.number(0.5, 0)
    beta: float = options.number(0.5, 0)
    resize: bool = options.flag(False)
    align_corners: bool = options.flag(False)

    @property
    def _link(self) -> Link:
        return "logit" if self.sigmoid else "softmax"

    def _make_kernel(self) -> Kernel:
        sums = sigmoid_dice.sums if self.sigmoid else dice.sums
        kernel = DiceKernel(
            name=type(self).__name__,
            axis=self.axis,
            ignore_index=self.ignore_index,
            formula=sums(alpha=self.alpha, beta=self.beta),
            smooth=self.smooth,
            sigmoid=self.sigmoid,
            per_sample=self.per_sample,
            alpha=self.alpha,
            beta=self.beta,
        )
        return maybe_resized(kernel, self.resize, self.align_corners)

    def _exported(self, ops: Ops, x: Tensor, target: Tensor) -> Tensor:
        axis = class_axis(self.axis, x.shape)
        if self.resize:
            x = resized(
                ops, x, resized_shape(axis, x.shape, target.shape), axis, self.align_corners
            )
        rows = ClassRows.of(x, target, axis, self.ignore_index)
        p, t = (rows.x.sigmoid() if self.sigmoid else rows.x.softmax(-1)) * rows.kept, rows.t
        shape = (*p.shape[: self.per_sample], -1, p.shape[-1])
        overlap = (p * t).reshape(shape).sum(-2)
        error = (self.alpha * p * (1 - t) + self.beta * t * (1 - p)).reshape(shape).sum(-2)
        return 2 * error / (2 * error + 2 * overlap + self.smooth)
