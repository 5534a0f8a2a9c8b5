"""Losses on the difference d = input - target."""

import math

from .._kernels.pointwise import regression
from .._kernels.pointwise.formula import PointwiseFormula
from . import options
from .exported import Ops, Tensor, softplus
from .pointwise import PointwiseLoss
from .signatures import OfInputAndTarget


class L1Loss(PointwiseLoss, OfInputAndTarget):
    r"""The absolute error, for regression towards the median.

    .. math:: \ell = |x - t|

    Its gradient at x = t is 0.

    **Arrays.** `input` (x) holds predictions, and `target` (t) the true values. They may have any
    shapes that broadcast, and each element is an item.

    Examples
    --------
    >>> print(lossext.L1Loss()([1, 4], [0, 2]))
    1.5
    """

    _link = "identity"
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return regression.l1()

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        return (x - t).abs()


class MSELoss(PointwiseLoss, OfInputAndTarget):
    r"""The squared error, for regression towards the mean.

    .. math:: \ell = (x - t)^2

    **Arrays.** `input` (x) holds predictions, and `target` (t) the true values. They may have any
    shapes that broadcast, and each element is an item.

    Examples
    --------
    >>> print(lossext.MSELoss()([1, 4], [0, 2]))
    2.5
    """

    _link = "identity"
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return regression.mse()

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        return (x - t) ** 2


class SmoothL1Loss(PointwiseLoss, OfInputAndTarget):
    r"""The absolute error with its corner rounded, as used for bounding boxes.

    .. math:: \ell = \begin{cases} (x - t)^2 / (2 \beta) & |x - t| < \beta \\
        |x - t| - \beta / 2 & \text{otherwise} \end{cases}

    **Arrays.** `input` (x) holds predictions, and `target` (t) the true values. They may have any
    shapes that broadcast, and each element is an item.

    Parameters
    ----------
    beta : float
        At least 0. The error at which the parabola becomes a line.

    References
    ----------
    Girshick, "Fast R-CNN", 2015.

    Examples
    --------
    >>> print(lossext.SmoothL1Loss(beta=2, reduction="none")([1, 4], 0))
    [0.25 3.  ]
    """

    beta: float = options.number(1.0, 0)

    _link = "identity"
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return regression.smooth_l1(beta=self.beta)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        values: Tensor = ops.smooth_l1_loss(x, t, reduction="none", beta=self.beta)
        return values


class HuberLoss(PointwiseLoss, OfInputAndTarget):
    r"""The squared error with linear tails, for regression with outliers.

    .. math:: \ell = \begin{cases} (x - t)^2 / 2 & |x - t| < \delta \\
        \delta (|x - t| - \delta / 2) & \text{otherwise} \end{cases}

    **Arrays.** `input` (x) holds predictions, and `target` (t) the true values. They may have any
    shapes that broadcast, and each element is an item.

    Parameters
    ----------
    delta : float
        Above 0. The error at which the parabola becomes a line.

    References
    ----------
    Huber, "Robust Estimation of a Location Parameter", 1964.

    Examples
    --------
    >>> print(lossext.HuberLoss(delta=2, reduction="none")([1, 4], 0))
    [0.5 6. ]
    """

    delta: float = options.number(1.0, 0, above=True)

    _link = "identity"
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return regression.huber(delta=self.delta)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        values: Tensor = ops.huber_loss(x, t, "none", self.delta)
        return values


class PinballLoss(PointwiseLoss, OfInputAndTarget):
    r"""The loss whose minimum is at a quantile of the targets.

    .. math:: \ell = \max(q (t - x), (1 - q)(x - t))

    Its gradient at x = t is 0.

    **Arrays.** `input` (x) holds predictions, and `target` (t) the true values. They may have any
    shapes that broadcast, and each element is an item.

    Parameters
    ----------
    quantile : float
        q, from 0 to 1.

    References
    ----------
    Koenker and Bassett, "Regression Quantiles", 1978.

    Examples
    --------
    >>> print(lossext.PinballLoss(quantile=0.75, reduction="none")([-1, 1], 0))
    [0.75 0.25]
    """

    quantile: float = options.number(0.5, 0, 1)

    _link = "identity"
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return regression.pinball(quantile=self.quantile)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        return self.quantile * (t - x).relu() + (1 - self.quantile) * (x - t).relu()


class LogCoshLoss(PointwiseLoss, OfInputAndTarget):
    r"""A smooth loss that is quadratic for small errors and linear for large ones.

    .. math:: \ell = \log \cosh(x - t)

    **Arrays.** `input` (x) holds predictions, and `target` (t) the true values. They may have any
    shapes that broadcast, and each element is an item.

    Examples
    --------
    >>> print(lossext.LogCoshLoss(reduction="none")([0, 1, 100], 0).round(4))
    [ 0.      0.4338 99.3069]
    """

    _link = "identity"
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return regression.log_cosh()

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        size = (x - t).abs()
        near = (x - t).clamp(-1, 1).exp()
        cosh_less_one = (near - 1) ** 2 / (2 * near)
        return cosh_less_one.log1p().where(size < 1, size + softplus(ops, -2 * size) - math.log(2))
