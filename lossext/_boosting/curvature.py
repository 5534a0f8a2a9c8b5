"""A loss's gradient, with a curvature that boosting can divide by.

The exact Hessian is 0 in a linear tail, and can be negative for a focal or a custom loss.
"""

import math

import numpy as np

from .._core.arrays import FLOAT32, Array, DType
from .._core.batch import Batch
from .._core.elementwise import ONE, combine
from .._kernels.arrays.request import Order, Request
from .._kernels.pointwise import driver, newton
from .._kernels.pointwise.formula import PointwiseFormula
from .._losses.base import Loss
from .._losses.binary import HingeEmbeddingLoss, SigmoidFocalLoss
from .._losses.classification import SoftmaxFocalLoss, SoftmaxLoss
from .._losses.custom import CustomLoss
from .._losses.probabilistic import KLDivLoss, PoissonNLLLoss, TweedieLoss
from .._losses.regression import HuberLoss, L1Loss, LogCoshLoss, PinballLoss, SmoothL1Loss

POISSON_STEP = 0.7  # the max_delta_step of both libraries' own Poisson objectives
_SAMPLE = 2048  # residuals from which the typical one is judged
_RESIDUAL_SIZES = L1Loss(reduction="none")


def is_poisson(loss: Loss) -> bool:
    """With the log link, as both libraries have it."""
    match loss:
        case PoissonNLLLoss(log_input=True) | TweedieLoss(power=1):
            return True
    return False


def newton_terms(
    loss: Loss, batch: Batch, link: str | None, dtype: DType, *, from_best_constant: bool = False
) -> tuple[Array, Array]:
    """The gradient and the curvature, for a loss that is no sum and has reduction="sum"."""
    scores = batch.arrays[0]
    gradient, curvature = (np.empty_like(scores, dtype) for _ in range(2))
    request = loss._plans.find(Order.GRADIENT).request(batch).replace(gradients=(gradient,))
    fill = Request(Order.VALUE, request.in_float64, values=curvature)
    if of_residual := _from_residuals(loss, batch):
        loss._kernel.compute(batch, request)
        driver.evaluate(of_residual, batch.arrays, curvature, fill.replace(weight=batch.weight))
    elif isinstance(loss, CustomLoss) and link == "identity":
        loss._kernel.compute(batch, request)
        reach = _typical(_residual_sizes(batch)) or 1.0
        residual = combine((1, -1), batch.arrays, np.empty_like(gradient))
        arrays = _change_of_gradient(loss, batch, reach), gradient, residual
        driver.evaluate(newton.averaged(reach=reach), arrays, curvature, fill)
    else:
        hessian = curvature
        loss._kernel.compute(batch, request.replace(order=Order.DIAGONAL, products=(hessian,)))
        formula = _floored(loss, batch, from_best_constant)
        driver.evaluate(formula, (hessian, gradient), curvature, fill)
    return gradient, curvature


def _change_of_gradient(loss: Loss, batch: Batch, reach: float) -> Array:
    """From score - reach to score + reach."""
    scores, labels = batch.arrays
    moved = np.empty_like(scores, batch.precision)
    ends = [
        loss.grad(combine((1, step), (scores, ONE), moved), labels, sample_weight=batch.weight)
        for step in (reach, -reach)
    ]
    change = combine((1, -1), ends, moved)
    return np.nan_to_num(change, copy=False, posinf=0, neginf=0)  # an end outside the domain


def _floored(loss: Loss, batch: Batch, from_best_constant: bool) -> PointwiseFormula:
    bends_back = isinstance(loss, SigmoidFocalLoss | SoftmaxFocalLoss | CustomLoss)
    floor = 0.25 if bends_back else 1e-16
    # The floor keeps a count's first steps short after a poor start. After a good one, it would
    # only make the trees differ from the built-in objective's.
    of_counts = is_poisson(loss) or (isinstance(loss, TweedieLoss) and loss.power < 2)
    if isinstance(loss, PoissonNLLLoss | TweedieLoss) and not (of_counts and from_best_constant):
        floor = 0.1
    match loss:
        case SoftmaxLoss():
            # Every class's tree steps at once. XGBoost, whose scores are float32, allows for
            # that by a factor of 2, and LightGBM by K / (K - 1).
            classes = batch.arrays[0].shape[1]
            factor = 2.0 if batch.precision is FLOAT32 else classes / (classes - 1)
            return newton.floored(factor=factor, floor=floor)
        case PoissonNLLLoss() | TweedieLoss(power=1):
            return newton.floored(factor=math.exp(POISSON_STEP), floor=floor)
    return newton.floored(factor=1.0, floor=floor)


def _from_residuals(loss: Loss, batch: Batch) -> PointwiseFormula | None:
    match loss:
        case KLDivLoss() | HingeEmbeddingLoss():
            return newton.secant(slope=1.0, nearest=1.0, farthest=1.0)
        case HuberLoss(delta=delta):
            return _for_linear_tails(batch, delta, delta)
        case SmoothL1Loss(beta=beta):
            return _for_linear_tails(batch, 1.0, beta)
        case LogCoshLoss():
            return _for_linear_tails(batch, 1.0, 1.0)
        case L1Loss():
            return _for_linear_tails(batch, 1.0, 0.0)
        case PinballLoss(quantile=quantile):
            return _for_quantile(batch, max(min(quantile, 1 - quantile), 0.01))
    return None


def _for_linear_tails(batch: Batch, slope: float, reach: float) -> PointwiseFormula:
    """The curvature of a parabola that has the tails' slope at the row's residual. That residual is
    held near the typical one, and beyond the `reach` of the loss's own parabola."""
    typical = _typical(_residual_sizes(batch)) or reach or 1.0
    if typical <= reach:  # for Huber's loss, this is LightGBM's Hessian of 1
        return newton.secant(slope=slope, nearest=reach, farthest=reach)
    return newton.secant(slope=slope, nearest=max(typical / 1.5, reach), farthest=4 * typical)


def _for_quantile(batch: Batch, tail: float) -> PointwiseFormula:
    """`tail` is the share of rows beyond the quantile. The bandwidth holds a little more than that
    share. The constants were chosen to match the libraries' own objectives, which refit leaves."""
    sizes = _residual_sizes(batch)
    typical = _typical(sizes) or 1.0
    near, large = np.quantile(sizes, [1.6 * tail, 0.9]) if len(sizes) else (0.0, 0.0)
    bandwidth = max(near, typical / 100)
    spread = math.sqrt(tail * (1 - tail))  # of the gradients
    slope = min(max(0.35, 1.2 * spread), 1.6 * spread)  # outer quantiles overfit with long steps
    farthest = max(4 * typical, large)  # so that a long tail of targets is still reached
    return newton.density(bandwidth=bandwidth, slope=slope, nearest=typical, farthest=farthest)


def _residual_sizes(batch: Batch) -> Array:
    """Of a sample of the rows that count."""
    rows = slice(None, None, batch.like.size // _SAMPLE + 1)
    scores, labels = (np.atleast_1d(array)[rows] for array in batch.arrays)
    sizes: Array = _RESIDUAL_SIZES(scores, labels)
    if batch.weight is not None:
        sizes = sizes[np.atleast_1d(np.broadcast_to(batch.weight, batch.shape))[rows] != 0]
    return sizes[sizes < np.inf]


def _typical(sizes: Array) -> float:
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
