"""The Dice loss and its family, whose items are the classes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import FLOAT32, FLOAT64, Array, Arrays, Shape, Shaped, element
from .._core.batch import Batch, check_either_target, check_rows, class_axis
from .._core.elementwise import as_float64
from .._core.kernel import Kernel
from .._core.weights import check_broadcasts, total_sample_weight
from .._kernels.arrays.domains import UNIT_INTERVAL
from .._kernels.arrays.request import Order, Request
from .._kernels.rowwise import dice, dice_ratios, sigmoid_dice
from .._kernels.rowwise.kernels import Extras, RowKernel, check_several_classes
from .._kernels.rowwise.tiles import RowFormula
from . import options
from .base import Link
from .exported import ClassRows, Counted, Ops, Tensor
from .resized import exported_resize, maybe_resized
from .signatures import OfInputAndTarget


class DiceKernel(RowKernel):
    """`formula` sums each class's error and overlap. Those few numbers give the loss, and the
    coefficients with which `derivatives` makes a second pass; overlap.pyx has the maths."""

    derivatives: RowFormula
    from_saved: RowFormula | None  # the sigmoid's gradient, from dp/dx
    smooth: float
    sigmoid: bool
    per_sample: bool
    alpha: float
    beta: float
    pixel_weight: Array | None = None  # with as many axes as the input
    pools_pixels: bool = True

    def with_pixel_weight(self, weight: Array, shape: Shape) -> Self:
        if weight.ndim < len(shape):
            weight = np.expand_dims(weight, class_axis(self.axis, shape))
        return replace(self, pixel_weight=weight)

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        logits, target = arrays
        items = np.broadcast_to(0, self.item_shape(arrays))
        pixels = check_rows(arrays, None, self.axis, self.class_weight)
        total = total_sample_weight(weight, items.shape)
        if self.class_weight is not None:
            weight = self.class_weight * (1 if weight is None else as_float64(weight))
            total = total_sample_weight(weight, items.shape)
        if self.pixel_weight is not None:
            check_broadcasts("sample_weight", self.pixel_weight, logits.shape)
        if not self.sigmoid:
            check_several_classes(self.name, logits.shape, self.axis, "DiceLoss(sigmoid=True)")
            pixels = check_either_target(
                arrays,
                self._softmax_pixel_weight(pixels, weight),
                self.axis,
                self.class_weight,
                self.ignore_index,
            )
        elif target.shape != logits.shape:
            raise ValueError(
                f"with sigmoid=True, target must be a mask of the input's shape {logits.shape}, "
                f"with classes along axis {pixels.axis}, not of shape {target.shape}"
            )
        return pixels.replace(like=items, weight=weight, total_weight=total)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        shape = arrays[0].shape
        axis = class_axis(self.axis, shape)
        if self.per_sample and not axis:
            raise ValueError(f"per_sample needs samples along axis 0 of {shape}, not the classes")
        return (shape[0], shape[axis]) if self.per_sample else (shape[axis],)

    def compute(self, batch: Batch, request: Request) -> float:
        groups, classes = (1, *batch.shape)[-2:]
        pixels, weight = batch, None
        if not self.sigmoid:
            weight = self._softmax_pixel_weight(batch, batch.weight)
        elif self.pixel_weight is not None:
            pixels = batch.replace(arrays=(*batch.arrays, self.pixel_weight))

        sums = np.zeros((groups, 4 if request.vectors else 2, classes))
        first_pass = Request(Order.VALUE, request.in_float64, weight, vectors=request.vectors)
        if (saved := self._room_for_dp_dx(batch, request)) is not None:
            first_pass = first_pass.replace(order=Order.GRADIENT, gradients=(saved,))
        self.run(self.formula, pixels, first_pass, Extras(class_sums=sums, groups=groups))

        coefficients = None
        if request.order != Order.VALUE:
            shape = groups, 2 if request.order == Order.GRADIENT else 5, classes
            coefficients = np.empty(shape, FLOAT64 if request.in_float64 else FLOAT32)
        value = dice_ratios.evaluate(
            sums,
            batch.like,
            request,
            coefficients,
            smooth=self.smooth,
            alpha=self.alpha,
            beta=self.beta,
        )
        if math.isnan(value) and batch.labels is None:
            self._check_probabilities(batch)

        if coefficients is not None:
            formula = self.derivatives
            if saved is not None and self.from_saved:
                formula, pixels = self.from_saved, batch.replace(arrays=(saved, batch.arrays[1]))
            second_pass = request.replace(weight=weight, scale=1.0, upstream=None, values=None)
            self.run(formula, pixels, second_pass, Extras(class_input=coefficients, groups=groups))
        return value

    def _softmax_pixel_weight(self, batch: Batch, weight: Array | None) -> Array | None:
        """A softmax ties a pixel's classes together, so the pixel drops out only with them all."""
        if weight is not None and not (kept := as_float64(np.atleast_1d(weight)).any(-1)).all():
            return np.reshape(kept, kept.shape + (1,) * (batch.arrays[0].ndim - 1 - kept.ndim))
        if self.pixel_weight is None:
            return None
        if self.pixel_weight.shape[batch.axis] != 1:
            raise ValueError(
                f"{self.name} without sigmoid=True needs one sample_weight for all the classes of "
                f"a pixel, not weights of shape {self.pixel_weight.shape}"
            )
        return self.pixel_weight.squeeze(batch.axis)

    def _room_for_dp_dx(self, batch: Batch, request: Request) -> Array | None:
        """The input's gradient, if that is all that is wanted and it can hold the sigmoid's
        derivative between the passes."""
        out, grad_target = (*request.gradients, None, None)[:2]
        if not self.sigmoid or batch.resizing or out is None or grad_target is not None:
            return None
        is_whole = out.dtype == (FLOAT64 if request.in_float64 else FLOAT32)
        is_free = request.order == Order.GRADIENT and not request.accumulate
        return out if is_whole and is_free else None

    def _check_probabilities(self, batch: Batch) -> None:
        """The formulas give NaN for a target that is no probability. This finds it, if any."""
        target = as_float64(batch.arrays[1])
        bad = (target < 0) | (target > 1)
        if self.sigmoid:
            bad &= target != self.ignore_index
        if self.pixel_weight is not None:
            bad &= as_float64(self.pixel_weight) != 0
        if batch.weight is not None:
            is_kept = np.broadcast_to(as_float64(batch.weight) != 0, batch.shape)
            items = (0, batch.axis)[-is_kept.ndim :]
            bad &= np.expand_dims(is_kept, [a for a in range(bad.ndim) if a not in items])
        if bad.any():
            index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
            value, position = element("target", batch.arrays[1], index)
            raise ValueError(
                f"{self.name} needs target to be {UNIT_INTERVAL.words}, but {position} is {value!s}"
            )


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
    ``reduction="none"`` gives a value for each. In a sum with a loss on pixels, `sample_weight`
    weighs the pixels of both. A class with no pixels to score has a loss of 0.

    Parameters
    ----------
    weight : array of shape (classes,), optional
        A non-negative weight for each class, which `sample_weight` multiplies. The mean divides by
        their sum.
    ignore_index : int
        Pixels with this label are left out. With `sigmoid`, so are the mask's elements of this
        value, which cannot then be 0 or 1.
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

    weight: ArrayLike | None = options.weights(ndim=1)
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
        alpha, beta, void = self.alpha, self.beta, self.ignore_index
        if self.sigmoid and void in (0, 1):
            raise ValueError(f"with sigmoid=True, ignore_index cannot be a mask's own {void}")
        if self.sigmoid:
            sums = sigmoid_dice.sums(alpha=alpha, beta=beta, void_value=void)
            derivatives = sigmoid_dice.derivatives(alpha=alpha, beta=beta, void_value=void)
        else:
            sums = dice.sums(alpha=alpha, beta=beta)
            derivatives = dice.derivatives(alpha=alpha, beta=beta)
        kernel = DiceKernel(
            name=type(self).__name__,
            axis=self.axis,
            class_weight=options.checked(self.weight),
            ignore_index=self.ignore_index,
            formula=sums,
            derivatives=derivatives,
            from_saved=sigmoid_dice.from_saved(alpha=alpha, beta=beta) if self.sigmoid else None,
            smooth=self.smooth,
            sigmoid=self.sigmoid,
            per_sample=self.per_sample,
            alpha=self.alpha,
            beta=self.beta,
        )
        return maybe_resized(kernel, self.resize, self.align_corners)

    def _exported(
        self,
        ops: Ops,
        x: Tensor,
        target: Tensor,
        *,
        weight: Tensor | None = None,
        pixel_weight: Tensor | None = None,
    ) -> Counted:
        axis = class_axis(self.axis, x.shape)
        if self.resize:
            x = exported_resize(ops, x, target, axis, self.align_corners)
        rows = ClassRows.of(x, target, axis, self.ignore_index, weight)
        kept = rows.kept * (rows.t != self.ignore_index) if self.sigmoid else rows.kept
        if pixel_weight is not None:
            if pixel_weight.ndim < x.ndim:
                pixel_weight = pixel_weight.unsqueeze(axis)
            kept = kept * pixel_weight.movedim(axis, -1)
        counts = (kept != 0) & (rows.weight != 0)
        x, t = rows.x.where(counts if self.sigmoid else kept != 0, 0), rows.t.where(counts, 0)
        p = x.sigmoid() if self.sigmoid else x.softmax(-1)
        pixels = tuple(range(self.per_sample, p.ndim))
        overlap = (kept * p * t).unsqueeze(-2).sum(pixels)
        error = self.alpha * p * (1 - t) + self.beta * t * (1 - p)
        error = (kept * error).unsqueeze(-2).sum(pixels)
        total = 2 * error + 2 * overlap + self.smooth
        values = rows.weight * 2 * error / total.where(total != 0, 1)
        return Counted(values, rows.weight.expand_as(values))
