"""Divergences and negative log-likelihoods. In the formulas x is the input and t the target."""

import math

from .._core.arrays import Array
from .._core.request import NON_NEGATIVE, POSITIVE, Batch, Formula
from . import options
from .pointwise import PointwiseLoss


class KLDivLoss(PointwiseLoss):
    """t (log(t) - x), or exp(t) (t - x) with `log_target`.

    Arrays: input (log-probabilities), target. reduction="batchmean" divides the sum by the first
    length of the broadcast shape, whatever the weights.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.KLDivLoss(reduction="batchmean")(numpy.log([[0.5, 0.5]]), [[1, 0]]).round(4))
    0.6931
    """

    reduction: str = options.choice("mean", "sum", "none", "batchmean")
    log_target: bool = options.flag(False)

    def _formula(self) -> Formula:
        if self.log_target:
            return Formula("probabilistic.kl_log_target")
        return Formula("probabilistic.kl", domains=(None, NON_NEGATIVE))

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        batch = super()._batch(arrays, weight)
        if self.reduction == "batchmean":
            batch.total = batch.shape[0] if batch.shape else 1
        return batch


class PoissonNLLLoss(PointwiseLoss):
    """exp(x) - t x, or x - t log(x + eps) without `log_input`.

    Arrays: input (log-rates or rates), target (counts). `full` adds Stirling's approximation of
    log(t!) where t > 1.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.PoissonNLLLoss(reduction="none")([0, 1], [2, 2]).round(4))
    [1.     0.7183]
    """

    log_input: bool = options.flag(True)
    full: bool = options.flag(False)
    eps: float = options.number(1e-8, 0)

    def _formula(self) -> Formula:
        name = "probabilistic.poisson" + "_log" * self.log_input + "_full" * self.full
        rates = None if self.log_input else NON_NEGATIVE
        return Formula(name, self.eps, domains=(rates, NON_NEGATIVE))


class GaussianNLLLoss(PointwiseLoss):
    """(log(v) + (x - t)**2 / v) / 2, where v = max(var, eps). `full` adds log(2 pi) / 2.

    Arrays: input (means), target, var. Below `eps`, var's derivatives are those at `eps`.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.GaussianNLLLoss()([1, 3], [0, 0], 1))
    2.5
    """

    full: bool = options.flag(False)
    eps: float = options.number(1e-6, 0)

    _names = ("input", "target", "var")

    def _formula(self) -> Formula:
        constant = math.log(2 * math.pi) / 2 if self.full else 0.0
        variances = NON_NEGATIVE if self.eps else POSITIVE
        return Formula(
            "probabilistic.gaussian", self.eps, constant, domains=(None, None, variances)
        )


class TweedieLoss(PointwiseLoss):
    """Half the Tweedie deviance of t from the mean m = exp(x); with p = power,

        t**(2 - p) / ((1 - p)(2 - p)) - t m**(1 - p) / (1 - p) + m**(2 - p) / (2 - p).

    Arrays: input (log-means), target. The powers 1 (Poisson) and 2 (gamma, t > 0) are the limits.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.TweedieLoss(reduction="none")(0, [0, 1, 4]).round(4))
    [2. 0. 2.]
    """

    power: float = options.number(1.5, 1, 2)

    def _formula(self) -> Formula:
        targets = POSITIVE if self.power == 2 else NON_NEGATIVE
        name = "probabilistic.tweedie_roots" if self.power == 1.5 else "probabilistic.tweedie"
        return Formula(name, 2 - self.power, self.power - 1, domains=(None, targets))
