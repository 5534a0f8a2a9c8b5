"""Losses on the difference d = input - target."""

from .._kernels.pointwise import regression
from .._kernels.pointwise.formula import PointwiseFormula
from . import options
from .pointwise import PointwiseLoss
from .signatures import OfInputAndTarget


class L1Loss(PointwiseLoss, OfInputAndTarget):
    """|d|, with slope 0 at d = 0. Arrays: input, target; d = input - target.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.L1Loss()([1, 4], [0, 2]))
    1.5
    """

    def _formula(self) -> PointwiseFormula:
        return regression.l1()


class MSELoss(PointwiseLoss, OfInputAndTarget):
    """d**2. Arrays: input, target; d = input - target.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.MSELoss()([1, 4], [0, 2]))
    2.5
    """

    def _formula(self) -> PointwiseFormula:
        return regression.mse()


class SmoothL1Loss(PointwiseLoss, OfInputAndTarget):
    """d**2 / (2 beta) where |d| < beta, and |d| - beta / 2 elsewhere.

    Arrays: input, target; d = input - target.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.SmoothL1Loss(beta=2, reduction="none")([1, 4], 0))
    [0.25 3.  ]
    """

    beta: float = options.number(1.0, 0)

    def _formula(self) -> PointwiseFormula:
        return regression.smooth_l1(beta=self.beta)


class HuberLoss(PointwiseLoss, OfInputAndTarget):
    """d**2 / 2 where |d| < delta, and delta (|d| - delta / 2) elsewhere.

    Arrays: input, target; d = input - target.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.HuberLoss(delta=2, reduction="none")([1, 4], 0))
    [0.5 6. ]
    """

    delta: float = options.number(1.0, 0, above=True)

    def _formula(self) -> PointwiseFormula:
        return regression.huber(delta=self.delta)


class PinballLoss(PointwiseLoss, OfInputAndTarget):
    """max(-quantile d, (1 - quantile) d), with slope 0 at d = 0.

    Arrays: input, target; d = input - target. Its minimum is at that quantile of the targets.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.PinballLoss(quantile=0.75, reduction="none")([-1, 1], 0))
    [0.75 0.25]
    """

    quantile: float = options.number(0.5, 0, 1)

    def _formula(self) -> PointwiseFormula:
        return regression.pinball(quantile=self.quantile)


class LogCoshLoss(PointwiseLoss, OfInputAndTarget):
    """log(cosh(d)). Arrays: input, target; d = input - target.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.LogCoshLoss(reduction="none")([0, 1, 100], 0).round(4))
    [ 0.      0.4338 99.3069]
    """

    def _formula(self) -> PointwiseFormula:
        return regression.log_cosh()
