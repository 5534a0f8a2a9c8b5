"""Divergences and negative log-likelihoods. In the formulas x is the input and t the target."""

import math

from .._kernels.arrays.domains import NON_NEGATIVE, POSITIVE, Domains
from .._kernels.pointwise import probabilistic
from .._kernels.pointwise.formula import PointwiseFormula
from . import options
from .base import Link
from .exported import Ops, Tensor, power
from .pointwise import PointwiseLoss
from .signatures import OfInputAndTarget, OfMeanAndVariance


class KLDivLoss(PointwiseLoss, OfInputAndTarget):
    r"""The Kullback-Leibler divergence of a predicted distribution from the target's.

    .. math:: \ell = t (\log t - x)

    ``reduction="batchmean"`` divides the sum by the length of the first axis, whatever the weights,
    which gives the mean divergence of a row.

    **Arrays.** `input` (x) holds log-probabilities, and `target` (t) probabilities. They may have
    any shapes that broadcast, and each element is an item.

    Parameters
    ----------
    log_target : bool
        Whether the target holds log-probabilities too.

    Examples
    --------
    >>> print(lossext.KLDivLoss(reduction="batchmean")(numpy.log([[0.5, 0.5]]), [[1, 0]]).round(4))
    0.6931
    """

    reduction: str = options.choice("mean", "sum", "none", "batchmean")
    log_target: bool = options.flag(False)

    _link = "log"

    @property
    def _domains(self) -> Domains:
        return () if self.log_target else (None, NON_NEGATIVE)

    def _formula(self) -> PointwiseFormula:
        return probabilistic.kl(log_target=self.log_target)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        values: Tensor = ops.kl_div(x, t, reduction="none", log_target=self.log_target)
        return values


class PoissonNLLLoss(PointwiseLoss, OfInputAndTarget):
    r"""The negative log-likelihood of counts under a Poisson distribution.

    .. math:: \ell = e^x - t x

    **Arrays.** `input` (x) holds the logarithms of rates, and `target` (t) counts. They may have
    any shapes that broadcast, and each element is an item.

    Parameters
    ----------
    log_input : bool
        If False, the input holds the rates, and the loss is :math:`x - t \log(x + \text{eps})`.
    full : bool
        Whether to add Stirling's approximation of log(t!) where t > 1.
    eps : float
        At least 0. It keeps the logarithm of a rate of 0 finite.

    Examples
    --------
    >>> print(lossext.PoissonNLLLoss(reduction="none")([0, 1], [2, 2]).round(4))
    [1.     0.7183]
    """

    log_input: bool = options.flag(True)
    full: bool = options.flag(False)
    eps: float = options.number(1e-8, 0)

    @property
    def _link(self) -> Link:
        return "log" if self.log_input else "identity"

    @property
    def _domains(self) -> Domains:
        return None if self.log_input else NON_NEGATIVE, NON_NEGATIVE

    def _formula(self) -> PointwiseFormula:
        return probabilistic.poisson(log_input=self.log_input, full=self.full, eps=self.eps)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        values: Tensor = ops.poisson_nll_loss(
            x, t, self.log_input, self.full, eps=self.eps, reduction="none"
        )
        return values


class GaussianNLLLoss(PointwiseLoss, OfMeanAndVariance):
    r"""The negative log-likelihood under a normal distribution whose variance is predicted too.

    .. math:: \ell = \frac{1}{2} \left( \log v + \frac{(x - t)^2}{v} \right), \qquad
        v = \max(\text{var}, \text{eps})

    **Arrays.** `input` (x) holds means, `target` (t) the true values, and `var` variances. They may
    have any shapes that broadcast, and each element is an item.

    Parameters
    ----------
    full : bool
        Whether to add the constant :math:`\log(2 \pi) / 2`.
    eps : float
        At least 0. Below it, var's derivatives are those at `eps`.

    References
    ----------
    Nix and Weigend, "Estimating the mean and variance of the target probability distribution",
    1994.

    Examples
    --------
    >>> print(lossext.GaussianNLLLoss()([1, 3], [0, 0], 1))
    2.5
    """

    full: bool = options.flag(False)
    eps: float = options.number(1e-6, 0)

    _link = "identity"

    @property
    def _domains(self) -> Domains:
        return None, None, NON_NEGATIVE if self.eps else POSITIVE

    def _formula(self) -> PointwiseFormula:
        return probabilistic.gaussian(full=self.full, eps=self.eps)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor, var: Tensor) -> Tensor:
        variance = var + (var.clamp(min=self.eps) - var).detach()
        return (variance.log() + (x - t) ** 2 / variance + self.full * math.log(2 * math.pi)) / 2


class TweedieLoss(PointwiseLoss, OfInputAndTarget):
    r"""Half the Tweedie deviance, for non-negative amounts with many zeros, such as claims.

    .. math:: \ell = \frac{t^{2 - p}}{(1 - p)(2 - p)} - \frac{t\, \mu^{1 - p}}{1 - p}
        + \frac{\mu^{2 - p}}{2 - p}, \qquad \mu = e^x

    **Arrays.** `input` (x) holds the logarithms of means, and `target` (t) non-negative amounts.
    They may have any shapes that broadcast, and each element is an item.

    Parameters
    ----------
    power : float
        p, from 1 to 2. The limits are the Poisson loss at 1 and the gamma loss, which needs t > 0,
        at 2.

    References
    ----------
    Jørgensen, "Exponential Dispersion Models", 1987.

    Examples
    --------
    >>> print(lossext.TweedieLoss(reduction="none")(0, [0, 1, 4]).round(4))
    [2. 0. 2.]
    """

    power: float = options.number(1.5, 1, 2)

    _link = "log"

    @property
    def _domains(self) -> Domains:
        return None, POSITIVE if self.power == 2 else NON_NEGATIVE

    def _formula(self) -> PointwiseFormula:
        return probabilistic.tweedie(power=self.power)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        log_t = t.where(t != 0, 1).log()
        if self.power == 1:
            return x.exp() - t + t * (log_t - x)
        if self.power == 2:
            return x - log_t + t * (-x).exp() - 1
        a, b = 2 - self.power, self.power - 1
        return (a * x).exp() / a + t * (-b * x).exp() / b - power(t, a) / (a * b)
