"""A Hessian that boosting can divide by.

The exact one is 0 in a linear tail and beside a kink, and negative where a loss is not convex.
"""

import math

import numpy as np

from .._core.arrays import FLOAT64, Array
from .._core.elementwise import combine, in_c_order
from .._kernels.boosting import hessians
from .._losses.base import Loss
from .links import best_scores
from .traits import Traits

POISSON_STEP = 0.7  # the max_delta_step of both libraries' own Poisson objectives
_SAMPLE = 2048  # residuals from which the typical one is judged


def damping(traits: Traits, classes: int, library: str) -> float:
    """The factor by which the library's own objective multiplies this Hessian. With several
    classes, it allows for the trees of all of them stepping at once."""
    if classes:
        return 2.0 if library == "xgboost" else classes / (classes - 1)
    return math.exp(POISSON_STEP) if traits.poisson else 1.0


def floored(hessian: Array, gradient: Array, traits: Traits, floor: float = 0.0) -> Array:
    """In place: at least `floor` times the gradient's size, which bounds a step by 1 / floor."""
    if floor := floor if traits.convex else 0.25:
        hessians.apply_floor(hessian, gradient, floor)
    return hessian


def secant(
    loss: Loss,
    link: str | None,
    scores: Array,
    labels: Array,
    weight: Array | None,
    gradient: Array,
) -> Array:
    """|gradient| / |residual|: the Hessian of the parabola about the label that has this gradient,
    as in iteratively reweighted least squares.

    The residual is held near the typical one. A row that is nearly fitted would otherwise pin its
    leaf, and an outlier would send its leaf far away.
    """
    scores, labels, gradient = (in_c_order(each, FLOAT64) for each in (scores, labels, gradient))
    best = best_scores(link, labels)
    typical = typical_residual(scores, best, weight)
    nearest, farthest = typical / 1.5, 4 * typical
    try:
        out = loss.grad(hessians.away_from(best, scores, nearest), labels, sample_weight=weight)
    except ValueError:  # outside the loss's domain
        out = np.zeros_like(scores)
    out = in_c_order(out, FLOAT64)
    hessians.secant(best, scores, gradient, out, nearest, farthest)
    return out


def row_weights(loss: Loss, link: str | None, scores: Array, labels: Array) -> Array:
    """How much the loss itself weighs each row, as a percentage error does by 1 / label. It is the
    rise of the gradient across the label. A row where that tells nothing gets the mean."""
    best = best_scores(link, labels.astype(FLOAT64))
    step = typical_residual(scores, best, None) / 1024
    try:
        ends = [loss.grad(best + each, labels) for each in (step, -step)]
        rise = combine((1, -1), ends, np.empty_like(best))
    except ValueError:  # outside the loss's domain
        rise = np.zeros_like(best)
    known = (rise > 0) & (rise < np.inf)
    return np.where(known, rise, rise[known].mean() if known.any() else 1.0)


def typical_residual(scores: Array, best: Array, weight: Array | None) -> float:
    """The median size of those that are not 0, in a sample of the rows that count."""
    rows = slice(None, None, scores.size // _SAMPLE + 1)
    with np.errstate(all="ignore"):
        sizes = abs(np.atleast_1d(scores)[rows] - np.atleast_1d(best)[rows])
    counts = (sizes > 0) & (sizes < np.inf)
    if weight is not None:
        counts &= np.atleast_1d(np.broadcast_to(weight, scores.shape))[rows] != 0
    return float(np.median(sizes[counts])) if counts.any() else 1.0
