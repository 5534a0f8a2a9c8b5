"""Margin losses over the classes along the last axis. x is an item's input, and C its length."""

from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from .._core.arrays import Array, check_shape
from .._core.checks import check_real
from .._core.request import UNIT_INTERVAL, Batch, Formula, Labels, Request
from . import options
from .classwise import RowLoss, check_class_weight, count_labels, items_along, take_labels

_MULTILABEL = Formula("margin.multilabel_margin", work=5, by_item=True)


def _check_power(name: str, value: Any) -> int:
    if check_real(name, value) not in (1, 2):
        raise ValueError(f"{name} must be 1 or 2, not {value!r}")
    return int(value)


class MultiMarginLoss(RowLoss):
    """weight[target] sum(max(0, margin - x[target] + x[c])**p) / C, over the other classes c.

    Arrays: input (scores), target (labels). As for every loss with class labels, the mean divides
    by the labels' class weights; torch's divides by their number.

    >>> print(lossext.MultiMarginLoss()([[1, 2, 4, 0]], [1]))
    0.75
    """

    p: int = options.option(1, _check_power)
    margin: float = options.number(1.0)
    weight: ArrayLike | None = options.weights(ndim=1)

    def _class_weight(self) -> Any:
        return self.weight

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = items_along(-1, arrays, weight)
        take_labels(batch, self._class_weight(), None)
        return batch

    @cached_property
    def _chosen(self) -> Formula:
        return Formula("margin.multi_margin", self.p, self.margin, work=1)

    def _formula(self, batch: Batch, order: int) -> Formula:
        return self._chosen


class MultiLabelMarginLoss(RowLoss):
    """sum(max(0, 1 - x[label] + x[c])) / C, over an item's labels and its other classes c.

    Arrays: input (scores), target (in the input's shape: each item lists its labels, up to the
    first -1). A label listed twice counts twice. An item takes O(C log C) time.

    >>> print(lossext.MultiLabelMarginLoss()([[1, 2, 4, 0]], [[0, 1, -1, -1]]))
    1.75
    """

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = items_along(-1, arrays, weight)
        target = check_shape("target", arrays[1], arrays[0].shape)
        by_row = None if weight is None else weight[..., None]
        count_labels(Labels(target, target.shape[-1], -1, None), by_row)
        batch.discrete = (1,)
        return batch

    def _formula(self, batch: Batch, order: int) -> Formula:
        return _MULTILABEL

    def _compute(self, batch: Batch, request: Request, kept: tuple[Array, ...] = ()) -> float:
        request.wide |= batch.arrays[0].shape[-1] > 2**24  # the tiles hold labels and counts
        return super()._compute(batch, request)


class MultiLabelSoftMarginLoss(RowLoss):
    """-sum(weight (t log(sigmoid(x)) + (1 - t) log(sigmoid(-x)))) / C, over the classes.

    Arrays: input (logits), target (from 0 to 1, in the input's shape).

    >>> print(lossext.MultiLabelSoftMarginLoss()([[0, 99]], [[0, 1]]).round(4))
    0.3466
    """

    weight: ArrayLike | None = options.weights(ndim=1)

    def _class_weight(self) -> Any:
        return self.weight

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        check_shape("target", arrays[1], arrays[0].shape)
        batch = items_along(-1, arrays, weight)
        check_class_weight(batch, self._class_weight())
        return batch

    @cached_property
    def _chosen(self) -> Formula:
        return Formula("margin.soft_margin", work=2, domains=(None, UNIT_INTERVAL))

    def _formula(self, batch: Batch, order: int) -> Formula:
        return self._chosen
