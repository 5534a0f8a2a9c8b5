"""Margin losses over the classes along the last axis. x is an item's input, and C its length."""

from numpy.typing import ArrayLike

from .._core.arrays import Array, Arrays, check_shape
from .._core.batch import Batch, check_labels, check_rows, count_labels
from .._core.checks import check_real
from .._core.kernel import ClassKernel
from .._kernels.arrays.domains import UNIT_INTERVAL
from .._kernels.arrays.request import Labels, Request
from .._kernels.rowwise import margin, multilabel_margin
from .._kernels.rowwise.kernels import RowKernel
from . import options
from .exported import Counted, Ops, Tensor, binary_cross_entropy
from .signatures import OfInputAndTarget


class MultiMarginKernel(RowKernel):
    name: str = "MultiMarginLoss"

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        return check_labels(arrays, weight, self.axis, self.class_weight, self.ignore_index)


class MultiLabelMarginKernel(ClassKernel):
    name: str = "MultiLabelMarginLoss"

    costly_value = True

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        batch = check_rows(arrays, weight, self.axis, self.class_weight)
        target = check_shape("target", arrays[1], arrays[0].shape)
        by_row = None if weight is None else weight[..., None]
        count_labels(Labels(target, target.shape[-1], -1, None), by_row)
        return batch.replace(discrete=(1,))

    def compute(self, batch: Batch, request: Request) -> float:
        return multilabel_margin.evaluate(batch.arrays[0], batch.arrays[1], request)


class MultiLabelSoftMarginKernel(RowKernel):
    name: str = "MultiLabelSoftMarginLoss"

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        check_shape("target", arrays[1], arrays[0].shape)
        return check_rows(arrays, weight, self.axis, self.class_weight)


def _check_power(name: str, value: object) -> int:
    if (power := check_real(name, value)) not in (1, 2):
        raise ValueError(f"{name} must be 1 or 2, not {value!r}")
    return int(power)


class MultiMarginLoss(OfInputAndTarget):
    r"""The multi-class hinge loss of a support vector machine.

    .. math:: \ell = \frac{w_y}{C} \sum_{c \ne y} \max(0, \text{margin} - x_y + x_c)^p

    Here y is the label and C the number of classes. As for every loss with class labels, the mean
    divides by the labels' class weights; torch's divides by their number.

    **Arrays.** `input` (x) holds scores, of shape (..., classes), and `target` labels, of shape
    (...).

    Parameters
    ----------
    p : {1, 2}
        The hinge's power.
    margin : float
        The lead over a wrong class beyond which it costs nothing.
    weight : array of shape (classes,), optional
        w, a non-negative weight for each class.

    References
    ----------
    Weston and Watkins, "Support Vector Machines for Multi-Class Pattern Recognition", 1999.

    Examples
    --------
    >>> print(lossext.MultiMarginLoss()([[1, 2, 4, 0]], [1]))
    0.75
    """

    p: int = options.option(1, _check_power)
    margin: float = options.number(1.0)
    weight: ArrayLike | None = options.weights(ndim=1)

    _link = None

    def _make_kernel(self) -> MultiMarginKernel:
        formula = margin.multi_margin(p=self.p, margin=self.margin)
        return MultiMarginKernel(formula=formula, class_weight=options.checked(self.weight))

    def _exported(
        self, ops: Ops, x: Tensor, target: Tensor, *, weight: Tensor | None = None
    ) -> Tensor | Counted:
        rows, labels = x.reshape(-1, x.shape[-1]), target.reshape(-1).long()
        flat = ops.multi_margin_loss(rows, labels, self.p, self.margin, weight, reduction="none")
        values: Tensor = flat.view(x.shape[:-1])
        return values if weight is None else Counted(values, weight[labels].view(values.shape))


class MultiLabelMarginLoss(OfInputAndTarget):
    r"""A hinge that ranks each of an item's labels above its other classes.

    .. math:: \ell = \frac{1}{C} \sum_{y \in \text{labels}} \sum_{c \notin \text{labels}}
        \max(0, 1 - x_y + x_c)

    Here C is the number of classes. A label that is listed twice counts twice. An item takes O(C
    log C) time.

    **Arrays.** `input` (x) holds scores, of shape (..., classes). `target` has the same shape, and
    lists each item's labels up to the first -1.

    Examples
    --------
    >>> print(lossext.MultiLabelMarginLoss()([[1, 2, 4, 0]], [[0, 1, -1, -1]]))
    1.75
    """

    _link = None

    def _make_kernel(self) -> MultiLabelMarginKernel:
        return MultiLabelMarginKernel()

    def _exported(self, ops: Ops, x: Tensor, target: Tensor) -> Tensor:
        rows, labels = x.reshape(-1, x.shape[-1]), target.reshape(-1, x.shape[-1]).long()
        flat: Tensor = ops.multilabel_margin_loss(rows, labels, reduction="none")
        return flat.view(x.shape[:-1])


class MultiLabelSoftMarginLoss(OfInputAndTarget):
    r"""Binary cross-entropy averaged over the classes, for items with several labels.

    .. math:: \ell = -\frac{1}{C} \sum_c w_c
        \left( t_c \log \sigma(x_c) + (1 - t_c) \log \sigma(-x_c) \right)

    Here C is the number of classes, and :math:`\sigma` is the sigmoid.

    **Arrays.** `input` (x) holds logits, of shape (..., classes), and `target` (t) values from 0 to
    1, in the same shape.

    Parameters
    ----------
    weight : array of shape (classes,), optional
        w, a non-negative weight for each class.

    Examples
    --------
    >>> print(lossext.MultiLabelSoftMarginLoss()([[0, 99]], [[0, 1]]).round(4))
    0.3466
    """

    weight: ArrayLike | None = options.weights(ndim=1)

    _link = "logit"

    def _make_kernel(self) -> MultiLabelSoftMarginKernel:
        class_weight = options.checked(self.weight)
        return MultiLabelSoftMarginKernel(
            formula=margin.soft_margin().within((None, UNIT_INTERVAL)), class_weight=class_weight
        )

    def _exported(
        self, ops: Ops, x: Tensor, target: Tensor, *, weight: Tensor | None = None
    ) -> Tensor:
        t = target.to(x.dtype)
        terms = binary_cross_entropy(ops, x, t, 1 - t)
        return (terms if weight is None else weight * terms).mean(-1)
