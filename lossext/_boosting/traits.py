"""What boosting needs to know of a loss. It is found by trying the loss on a few numbers, so equal
losses are treated equally however they are spelled, and a new loss has nothing to declare."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array
from .._losses.base import Loss
from .links import best_scores

_SCORES = np.linspace(-8.1, 8.1, 16)[:, None]
_LABELS = np.array([0.3, 1.7])


class Traits(NamedTuple):
    # Whether a leaf takes Newton's step. That is exact for a parabola. It is also what the
    # libraries do for likelihoods, whose leaves may have no minimum: a leaf of one class has none.
    newton: bool
    convex: bool
    quadratic: bool = False
    poisson: bool = False  # the Hessian is a multiple of exp(score), whatever the label


def with_options(loss: Loss, **options: Any) -> Loss:
    """A copy, in which each part of a sum takes those of the options that it has."""
    if loss._terms[0][1] is loss:
        return replace(
            loss, **{name: each for name, each in options.items() if hasattr(loss, name)}
        )
    first, *others = (factor * with_options(part, **options) for factor, part in loss._terms)
    return sum(others, first)


@lru_cache(16)
def traits_of(loss: Loss, link: str | None, classes: int = 0) -> Traits:
    """For a loss with reduction="sum". Only a softmax loss needs `classes`."""
    try:
        if link == "softmax":
            scores = _SCORES * (np.arange(classes) == 0)
            return Traits(True, _curves_up(*_derivatives(loss, scores, np.zeros(len(scores), int))))
        if link in ("logit", None):
            return Traits(True, _curves_up(*_pointwise(loss, _SCORES, np.arange(2.0))))
        return _traits_with_residuals(loss, link)
    except ValueError:  # the loss does not take all of these numbers
        return Traits(newton=link not in ("identity", "log"), convex=True)


def _traits_with_residuals(loss: Loss, link: str) -> Traits:
    best, step = best_scores(link, _LABELS), np.array([[-1e-6], [1e-6]])
    (below, above), beside = _pointwise(loss, best + step, _LABELS)
    has_kink = (above - below > 1e-5 * beside.max(0)).any()
    # Those of a likelihood, or from very near the labels to very far.
    scores = best + (_SCORES if link == "log" else np.sign(_SCORES) * 1e4 ** (abs(_SCORES) - 2))
    gradient, hessian = _pointwise(loss, scores, _LABELS)
    convex = not (np.diff(gradient, axis=0) < -1e-9 * abs(gradient[1:])).any()
    smooth = convex and not has_kink and _curves_up(gradient, hessian)
    if link == "log":
        return Traits(smooth, convex, poisson=smooth and _is_constant(hessian / np.exp(scores)))
    quadratic = smooth and all(map(_is_constant, np.vstack([hessian, beside]).T))
    return Traits(quadratic, convex, quadratic)


def _pointwise(loss: Loss, scores: Array, labels: Array) -> tuple[Array, Array]:
    return _derivatives(loss, scores + np.zeros_like(labels), labels)


def _derivatives(loss: Loss, scores: Array, labels: Array) -> tuple[Array, Array]:
    return loss.grad(scores, labels), loss.hessian_diagonal(scores, labels)


def _curves_up(gradient: Array, hessian: Array) -> bool:
    return bool(((hessian > 0) | (gradient == 0)).all())


def _is_constant(values: Array) -> bool:
    return np.allclose(values, values.flat[0], rtol=1e-9, atol=0)
