"""The Dice loss, whose items are the classes."""

import numpy as np

from .._core.arrays import FLOAT64, Array
from .._core.request import UNIT_INTERVAL, Batch, Formula, Order, Request
from .._core.weights import total_sample_weight
from . import options
from .classwise import RowLoss, items_along, take_target

_SUMS = Formula("dice.sums", work=3, domains=(None, UNIT_INTERVAL))
_DERIVATIVES = Formula("dice.derivatives", work=5)


class DiceLoss(RowLoss):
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

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = items_along(self.axis, arrays, None)
        take_target(batch, None, self.ignore_index)
        batch.shape = (arrays[0].shape[batch.axis],)
        total = total_sample_weight(weight, batch.shape)
        batch.like, batch.weight, batch.total = np.empty(batch.shape), weight, batch.total and total
        return batch

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        sums = np.zeros((4, *batch.shape))
        first = Request(Order.VALUE, [], request.vectors, None, request.wide, class_sums=sums)
        self._run(_SUMS, batch, first, None)
        error, overlap, error_step, overlap_step = sums
        weight = 1.0 if request.weight is None else request.weight.astype(FLOAT64)
        upstream = request.scale if request.upstream is None else request.upstream.astype(FLOAT64)
        with np.errstate(all="ignore"):
            size, size_step = error + 2 * overlap + self.smooth, error_step + 2 * overlap_step
            inverse = np.where(size == 0, 0, 1 / size)
            loss, score = error * inverse, (2 * overlap + self.smooth) * inverse
            loss_step = (error_step * score - 2 * overlap_step * loss) * inverse
            values = _times(weight, loss_step if request.order == Order.PRODUCT else loss)
            if request.values is not None:
                request.values[...] = values
            shrink = size_step * inverse
            # In the order of the rows that the kernel names.
            slopes = [score, -2, -shrink * score - loss_step, 2 * shrink]
            rows = [_times(_times(weight, upstream), inverse * slope) for slope in slopes]
            if request.order != Order.VALUE:
                second = Request(request.order, request.outs, request.vectors, None, request.wide)
                self._run(_DERIVATIVES, batch, second, np.array([*rows, inverse]))
            return float(values.sum() / request.divisor)


def _times(weight: Array | float, x: Array | float) -> Array:
    return np.where(weight == 0, 0, weight * x)
