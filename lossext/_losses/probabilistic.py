"""Divergences and negative log-likelihoods. In the formulas x is the input and t the target."""

from .._kernels.pointwise import probabilistic
from .._kernels.pointwise.formula import PointwiseFormula
from . import options
from .pointwise import PointwiseLoss
from .signatures import OfInputAndTarget, OfMeanAndVariance


class KLDivLoss(PointwiseLoss, OfInputAndTarget):
    """t (log(t) - x), or exp(t) (t - x) with `log_target`.

    Arrays: input (log-probabilities), target. reduction="batchmean" divides the sum by the first
    length of the broadcast shape, whatever the weights.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.KLDivLoss(reduction="batchmean")(numpy.log([[0.5, 0.5]]), [[1, 0]]).round(4))
    0.6931
    """

    reduction: str = options.choice("mean", "sum", "none", "batchmean")
    log_target: bool = options.flag(False)

    def _formula(self) -> PointwiseFormula:
        return probabilistic.kl(log_target=self.log_target)


class PoissonNLLLoss(PointwiseLoss, OfInputAndTarget):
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

    def _formula(self) -> PointwiseFormula:
        return probabilistic.poisson(log_input=self.log_input, full=self.full, eps=self.eps)


class GaussianNLLLoss(PointwiseLoss, OfMeanAndVariance):
    """(log(v) + (x - t)**2 / v) / 2, where v = max(var, eps). `full` adds log(2 pi) / 2.

    Arrays: input (means), target, var. Below `eps`, var's derivatives are those at `eps`.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.GaussianNLLLoss()([1, 3], [0, 0], 1))
    2.5
    """

    full: bool = options.flag(False)
    eps: float = options.number(1e-6, 0)

    def _formula(self) -> PointwiseFormula:
        return probabilistic.gaussian(full=self.full, eps=self.eps)


class TweedieLoss(PointwiseLoss, OfInputAndTarget):
    """Half the Tweedie deviance of t from the mean m = exp(x); with p = power,

        t**(2 - p) / ((1 - p)(2 - p)) - t m**(1 - p) / (1 - p) + m**(2 - p) / (2 - p).

    Arrays: input (log-means), target. The powers 1 (Poisson) and 2 (gamma, t > 0) are the limits.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.TweedieLoss(reduction="none")(0, [0, 1, 4]).round(4))
    [2. 0. 2.]
    """

    power: float = options.number(1.5, 1, 2)

    def _formula(self) -> PointwiseFormula:
        return probabilistic.tweedie(power=self.power)
