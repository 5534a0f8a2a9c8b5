"""The constant score at which a loss is least, which is where boosting should start."""

from collections.abc import Callable

import numpy as np

from .._core.arrays import Array
from .._core.elementwise import ONE, combine
from .._losses.base import Loss

_SAMPLE = 4096  # labels whose quantiles are tried
_GRID = np.append(np.outer([-1, 1], 8.0 ** np.arange(-1, 7)), 0)
_HALVINGS = 32
_NEWTON_STEPS = 200


def best_score(loss: Loss, labels: Array, weight: Array | None, offset: Array | None) -> float:
    """For a pointwise loss with reduction="sum".

    The loss may not be convex, so scores on every link's scale are tried first. Bisection on the
    gradient's sign then searches beside the best of them.
    """

    def scores(score: float) -> Array | float:
        return (
            score if offset is None else combine((1, score), (offset, ONE), np.empty_like(offset))
        )

    def value(score: float) -> float:
        try:
            total = float(loss(scores(score), labels, sample_weight=weight))
        except ValueError:  # outside the loss's domain
            return np.inf
        return np.inf if np.isnan(total) else total

    loss(0.5, labels, sample_weight=weight)  # raises if it is the labels that are wrong
    sample = labels[:: len(labels) // _SAMPLE + 1].astype(np.float64)
    quantiles = np.append(np.quantile(sample, np.linspace(0, 1, 9)), [labels.min(), labels.max()])
    tried = np.unique([*_GRID, *quantiles, *np.log(quantiles[quantiles > 0])])
    if offset is not None:
        tried = np.unique(tried - np.quantile(offset, [0, 0.5, 1])[:, None])
    tried = tried[np.isfinite(tried)]
    values = [value(score) for score in tried]
    best = min(range(len(tried)), key=lambda k: (values[k], abs(tried[k])))
    low, high = tried[max(best - 1, 0)], tried[min(best + 1, len(tried) - 1)]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        try:
            rises = np.sum(loss.grad(scores(middle), labels, sample_weight=weight)) >= 0
        except ValueError:
            rises = middle > tried[best]
        low, high = (low, middle) if rises else (middle, high)
    return float(min(tried[best], high, key=value))


def best_logits(
    newton_terms: Callable[[Array, Array, Array | None], tuple[Array, Array]],
    labels: Array,
    weight: Array | None,
    offset: Array | None,
    classes: int,
) -> Array:
    """For a softmax loss: the steps that a tree of one leaf would take, until they end."""
    if (
        labels.ndim == 1 and offset is None
    ):  # the rows of a class are alike, so one can stand for them
        newton_terms(labels, np.broadcast_to(0.0, (len(labels), classes)), weight)  # checks them
        kept = (labels >= 0) & (labels < classes)
        counted = None if weight is None else np.broadcast_to(weight, labels.shape)[kept]
        labels, weight = np.arange(classes), np.bincount(labels[kept].astype(int), counted, classes)
    logits = np.zeros(classes)
    for _ in range(_NEWTON_STEPS):
        scores = np.broadcast_to(logits, (len(labels), classes))
        if offset is not None:
            scores = combine((1, 1), (offset, scores), np.empty_like(offset))
        gradient, hessian = (each.sum(0) for each in newton_terms(labels, scores, weight))
        step = np.clip(gradient / np.maximum(hessian, 1e-300), -1, 1)
        logits -= step
        if not abs(step).max() > 1e-7:
            break
    logits -= logits.max()
    return logits
