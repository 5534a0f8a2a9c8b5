"""The Dice loss, whose items are the classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, Array, Shape, Shaped
from .._core.request import Order, Request
from .._core.weights import total_sample_weight
from .._kernels.rowwise import dice
from . import options
from .classwise import Extras, RowKernel, class_axis
from .kernel import Arrays, Batch
from .signatures import OfInputAndTarget


class DiceKernel(RowKernel):
    """`formula` sums each class's error and overlap. Those few numbers give the loss, and the
    coefficients of a second pass that finds the derivatives; dice.pyx has the maths."""

    smooth: float

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        pixels = self.with_either_target(arrays, None)
        classes = np.empty(arrays[0].shape[pixels.axis])
        total = total_sample_weight(weight, classes.shape) * bool(pixels.total_weight)
        return replace(pixels, like=classes, weight=weight, total_weight=total)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        return (arrays[0].shape[class_axis(self.axis, arrays[0].shape)],)

    @np.errstate(all="ignore")
    def compute(self, batch: Batch, request: Request) -> float:
        sums = np.zeros((4, *batch.shape))
        first_pass = Request(Order.VALUE, request.in_float64, vectors=request.vectors)
        self.run(self.formula, batch, first_pass, Extras(class_sums=sums))

        # A step is how a quantity moves along the vectors.
        error, overlap, error_step, overlap_step = sums
        denominator = error + 2 * overlap + self.smooth
        inverse = np.where(denominator == 0, 0, 1 / denominator)
        loss, score = error * inverse, (2 * overlap + self.smooth) * inverse
        loss_step = (error_step * score - 2 * overlap_step * loss) * inverse
        relative_step = (error_step + 2 * overlap_step) * inverse  # of the denominator

        weight = 1.0 if request.weight is None else request.weight.astype(FLOAT64)
        values = _times(weight, loss_step if request.order == Order.PRODUCT else loss)
        if request.values is not None:
            request.values[...] = values
        if request.order != Order.VALUE:
            upstream = request.upstream
            factor = _times(weight, request.scale if upstream is None else upstream.astype(FLOAT64))
            slopes = score, -2, -relative_step * score - loss_step, 2 * relative_step
            rows = [*(_times(factor, inverse * slope) for slope in slopes), inverse]
            coefficients = np.array(rows, FLOAT64 if request.in_float64 else FLOAT32)
            second_pass = request._replace(weight=None, scale=1.0, upstream=None, values=None)
            self.run(dice.derivatives(coefficients=coefficients), batch, second_pass)
        return float(values.sum() / request.divisor)


class DiceLoss(OfInputAndTarget):
    """1 - (2 sum(p t) + smooth) / (sum(p) + sum(t) + smooth), where p = softmax(input).

    Arrays: input (logits), target (labels, or probabilities in the input's shape). The sums run
    over the whole batch, less the pixels labelled `ignore_index`. An item is a class, so
    `sample_weight` weighs the classes and reduction="none" gives a value for each.

    >>> print(lossext.DiceLoss(reduction="none")([[0, 0], [0, 99]], [0, 1]).round(4))
    [0.3333 0.2   ]
    """

    ignore_index: int = options.integer(-100)
    axis: int = options.integer(1)
    smooth: float = options.number(1e-5, 0)

    def _make_kernel(self) -> DiceKernel:
        return DiceKernel(
            name=type(self).__name__,
            axis=self.axis,
            ignore_index=self.ignore_index,
            formula=dice.sums(),
            smooth=self.smooth,
        )


def _times(weight: Array | float, x: Array | float) -> Array:
    return np.where(weight == 0, 0, weight * x)
