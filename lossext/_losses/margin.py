"""Margin losses over the classes along the last axis. x is an item's input, and C its length."""

from dataclasses import replace

from numpy.typing import ArrayLike

from .._core.arrays import Array, check_shape
from .._core.checks import check_real
from .._core.request import Labels, Request
from .._kernels.rowwise import margin, multilabel_margin
from .._kernels.rowwise.tiles import RowFormula
from . import options
from .classwise import RowKernel, count_labels
from .kernel import Arrays, Batch
from .signatures import OfInputAndTarget


class MultiMarginKernel(RowKernel):
    name: str = "MultiMarginLoss"

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        return self.with_labels(arrays, weight)


class MultiLabelMarginKernel(RowKernel):
    name: str = "MultiLabelMarginLoss"
    formula: RowFormula = multilabel_margin.multilabel_margin()

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        batch = self.without_labels(arrays, weight)
        target = check_shape("target", arrays[1], arrays[0].shape)
        by_row = None if weight is None else weight[..., None]
        count_labels(Labels(target, target.shape[-1], -1, None), by_row)
        return replace(batch, discrete=(1,))

    def compute(self, batch: Batch, request: Request) -> float:
        if batch.arrays[0].shape[-1] > 2**24:  # the tiles hold labels and counts
            request = request._replace(in_float64=True)
        return super().compute(batch, request)


class MultiLabelSoftMarginKernel(RowKernel):
    name: str = "MultiLabelSoftMarginLoss"

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        check_shape("target", arrays[1], arrays[0].shape)
        return self.without_labels(arrays, weight)


def _check_power(name: str, value: object) -> int:
    if (power := check_real(name, value)) not in (1, 2):
        raise ValueError(f"{name} must be 1 or 2, not {value!r}")
    return int(power)


class MultiMarginLoss(OfInputAndTarget):
    """weight[target] sum(max(0, margin - x[target] + x[c])**p) / C, over the other classes c.

    Arrays: input (scores), target (labels). As for every loss with class labels, the mean divides
    by the labels' class weights; torch's divides by their number.

    >>> print(lossext.MultiMarginLoss()([[1, 2, 4, 0]], [1]))
    0.75
    """

    p: int = options.option(1, _check_power)
    margin: float = options.number(1.0)
    weight: ArrayLike | None = options.weights(ndim=1)

    def _make_kernel(self) -> MultiMarginKernel:
        formula = margin.multi_margin(p=self.p, margin=self.margin)
        return MultiMarginKernel(formula=formula, class_weight=options.checked(self.weight))


class MultiLabelMarginLoss(OfInputAndTarget):
    """sum(max(0, 1 - x[label] + x[c])) / C, over an item's labels and its other classes c.

    Arrays: input (scores), target (in the input's shape: each item lists its labels, up to the
    first -1). A label listed twice counts twice. An item takes O(C log C) time.

    >>> print(lossext.MultiLabelMarginLoss()([[1, 2, 4, 0]], [[0, 1, -1, -1]]))
    1.75
    """

    def _make_kernel(self) -> MultiLabelMarginKernel:
        return MultiLabelMarginKernel()


class MultiLabelSoftMarginLoss(OfInputAndTarget):
    """-sum(weight (t log(sigmoid(x)) + (1 - t) log(sigmoid(-x)))) / C, over the classes.

    Arrays: input (logits), target (from 0 to 1, in the input's shape).

    >>> print(lossext.MultiLabelSoftMarginLoss()([[0, 99]], [[0, 1]]).round(4))
    0.3466
    """

    weight: ArrayLike | None = options.weights(ndim=1)

    def _make_kernel(self) -> MultiLabelSoftMarginKernel:
        class_weight = options.checked(self.weight)
        return MultiLabelSoftMarginKernel(formula=margin.soft_margin(), class_weight=class_weight)
