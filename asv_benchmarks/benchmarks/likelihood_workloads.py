"""Likelihoods of several arrays: the value and both gradients, and the same by hand in SciPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

import lossext as lx

from .measures import Call

Arrays = list[np.ndarray]


def negative_binomial(log_mean: Any, log_size: Any, target: Any) -> Any:
    """Without log(target!), which no gradient needs."""
    size = np.exp(log_size)
    return (
        special.gammaln(size)
        - special.gammaln(target + size)
        + (target + size) * np.logaddexp(log_mean, log_size)
        - target * log_mean
        - size * log_size
    )


def negative_binomial_by_hand(log_mean: Any, log_size: Any, target: Any) -> tuple[Any, ...]:
    size, mean = np.exp(log_size), np.exp(log_mean)
    shifted, total = target + size, mean + size
    log_total, ratio = np.log(total), shifted / total
    items = shifted * log_total - target * log_mean - special.gammaln(shifted)
    d_size = log_total + ratio - special.digamma(shifted)
    # The dispersion is one number, so its terms are computed once.
    return (
        items.mean() + special.gammaln(size) - size * log_size,
        (ratio * mean - target) / items.size,
        size * (d_size.mean() + special.digamma(size) - log_size - 1),
    )


def tobit(mean: Any, log_scale: Any, target: Any, censored: Any) -> Any:
    z = (target - mean) * np.exp(-log_scale)
    return np.where(censored, -special.log_ndtr(z), z**2 / 2 + log_scale)


def tobit_by_hand(mean: Any, log_scale: Any, target: Any, censored: Any) -> tuple[Any, ...]:
    inverse = np.exp(-log_scale)
    z = (target - mean) * inverse
    items, d_z = 0.5 * z * z + log_scale, z.copy()
    rows = np.flatnonzero(censored)  # only these pay for the special function
    tail = z[rows]
    log_cdf = special.log_ndtr(tail)
    items[rows] = -log_cdf
    d_z[rows] = -np.exp(-0.5 * tail * tail - log_cdf - 0.9189385332046727)
    return items.mean(), d_z * inverse * (-1 / z.size), (~censored - d_z * z) / z.size


@dataclass(frozen=True)
class Likelihood:
    formula: Callable[..., Any]
    by_hand: Callable[..., tuple[Any, ...]]
    dtype: str
    size: int = 2**22
    needs = "CustomLoss._predicted"
    target = 5

    def arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        first, second, noise = rng.standard_normal((3, self.size), self.dtype)
        if self.formula is tobit:  # with 30% of the rows censored
            latent = first + np.exp(0.3 * second) * noise
            return [first, 0.3 * second, np.maximum(latent, -0.75), latent < -0.75]
        counts = rng.negative_binomial(2, 2 / (2 + np.exp(first + 1)))
        return [first + 1, np.array(0.5, self.dtype), counts.astype(self.dtype)]

    def ours(self, arrays: Arrays) -> Call:
        loss = lx.CustomLoss(self.formula)
        wrt = self.formula.__code__.co_varnames[:2]

        def call() -> tuple[Any, ...]:
            value, gradients = loss.value_and_grad(*arrays, wrt=wrt)
            return value, *gradients

        return call


LIKELIHOODS = {
    f"{name} 2^22, {dtype}": Likelihood(formula, by_hand, dtype)
    for name, formula, by_hand in [
        ("negative binomial", negative_binomial, negative_binomial_by_hand),
        ("Tobit", tobit, tobit_by_hand),
    ]
    for dtype in ("float32", "float64")
}
