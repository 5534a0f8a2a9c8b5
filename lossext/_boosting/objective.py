"""A loss as a custom objective for LightGBM and XGBoost."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, Array, as_array, float_type
from .._core.request import Order, Request
from .._kernels.pointwise import driver, newton
from .._kernels.pointwise.formula import PointwiseFormula
from .._losses.base import Loss
from .._losses.binary import HingeEmbeddingLoss, SigmoidFocalLoss
from .._losses.classification import SoftmaxFocalLoss, SoftmaxLoss
from .._losses.kernel import Batch
from .._losses.pointwise import PointwiseLoss
from .._losses.probabilistic import KLDivLoss, PoissonNLLLoss, TweedieLoss
from .._losses.regression import HuberLoss, L1Loss, LogCoshLoss, PinballLoss, SmoothL1Loss

_SAMPLE = 2048  # residuals from which the typical one is judged


def boosting_objective(loss: Loss) -> "BoostingObjective":
    """An objective for `train` and for the scikit-learn classes of LightGBM and XGBoost.

    `loss` is a pointwise loss of input and target, or CrossEntropyLoss, SoftmaxFocalLoss or
    DistillationLoss. The objective returns the gradient of the weighted sum, whatever the loss's
    reduction, and a Hessian that is positive wherever the gradient is not 0.

    >>> objective = lossext.boosting_objective(lossext.BCEWithLogitsLoss())
    >>> print(*objective([0, 1], [0.0, 0.0]))
    [ 0.5 -0.5] [0.25 0.25]
    """
    if not isinstance(loss, PointwiseLoss | SoftmaxLoss) or loss._names != ("input", "target"):
        raise TypeError(
            "boosting needs a pointwise loss of input and target, or a softmax loss with one item "
            f"per row, such as CrossEntropyLoss(); not {loss!r}"
        )
    if isinstance(loss, SoftmaxLoss) and loss.axis not in (1, -1):
        raise ValueError(f"boosting has its classes along axis 1, not {loss.axis}")
    return BoostingObjective(replace(loss, reduction="sum"))


@dataclass(frozen=True)
class BoostingObjective:
    loss: Loss

    # LightGBM passes weights to a callable with three parameters; XGBoost looks for this name.
    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[Array, Array]:
        """`train` passes (scores, data set), and the scikit-learn classes (labels, scores)."""
        if hasattr(second, "get_label"):
            first, second, sample_weight = second.get_label(), first, second.get_weight()
        batch = self._batch(as_array("scores", second), as_array("labels", first), sample_weight)
        scores = batch.arrays[0]
        gradient, hessian = (np.empty_like(scores, float_type(scores)) for _ in range(2))
        request = self.loss._plan(Order.DIAGONAL).request(batch)
        self.loss._kernel.compute(
            batch, request._replace(gradients=(gradient,), products=(hessian,))
        )
        request = Request(Order.VALUE, request.in_float64, values=hessian)
        if secant := self._secant(batch):
            driver.evaluate(secant, batch.arrays, hessian, request._replace(weight=batch.weight))
        else:
            driver.evaluate(self._floored(batch), (hessian, gradient), hessian, request)
        return gradient, hessian

    def _batch(self, scores: Array, labels: Array, sample_weight: Any) -> Batch:
        weight = None if sample_weight is None else as_array("sample_weight", sample_weight)
        if weight is not None and not weight.size:  # how XGBoost says none
            weight = None
        if isinstance(self.loss, SoftmaxLoss):
            if scores.ndim != 2 or scores.shape[1] < 2:
                raise ValueError(
                    f"{type(self.loss).__name__} needs scores of shape (rows, classes), not "
                    f"{scores.shape}; set num_class, or use BCEWithLogitsLoss for one score a row"
                )
        elif scores.ndim == 2 and weight is not None and weight.ndim == 1:
            weight = weight[:, None]
        if labels.ndim == 1 and labels.size == scores.size:  # XGBoost flattens targets by row
            labels = labels.reshape(scores.shape)
        if isinstance(self.loss, PointwiseLoss) and labels.shape != scores.shape:
            raise ValueError(
                f"{type(self.loss).__name__} needs a label for each score, but their shapes are "
                f"{labels.shape} and {scores.shape}; use CrossEntropyLoss for several classes"
            )
        return self.loss._kernel.check((scores, labels), weight)

    def _floored(self, batch: Batch) -> PointwiseFormula:
        focal = isinstance(self.loss, SigmoidFocalLoss | SoftmaxFocalLoss)
        floor, scores = 0.25 if focal else 1e-16, batch.arrays[0]
        match self.loss:
            case SoftmaxLoss():
                # Every class's tree steps at once. XGBoost, whose scores are float32, allows for
                # that by a factor of 2, and LightGBM by K / (K - 1).
                classes = scores.shape[1]
                factor = 2.0 if batch.precision is FLOAT32 else classes / (classes - 1)
                return newton.floored(factor=factor, floor=floor)
            case PoissonNLLLoss():
                return newton.floored(factor=math.exp(0.7), floor=0.1)  # as max_delta_step
            case TweedieLoss():
                return newton.floored(factor=1.0, floor=0.1)
        return newton.floored(factor=1.0, floor=floor)

    def _secant(self, batch: Batch) -> PointwiseFormula | None:
        match self.loss:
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
                return _for_linear_tails(batch, math.sqrt(quantile * (1 - quantile)) or 0.1, 0.0)
        return None


def _for_linear_tails(batch: Batch, slope: float, reach: float) -> PointwiseFormula:
    """The curvature of a parabola that has the tails' slope at the row's residual. That residual is
    held near the typical one, and beyond the `reach` of the loss's own parabola."""
    typical = _typical_residual(batch) or reach or 1.0
    if typical <= reach:  # for Huber's loss, this is LightGBM's Hessian of 1
        return newton.secant(slope=slope, nearest=reach, farthest=reach)
    return newton.secant(slope=slope, nearest=max(typical / 1.5, reach), farthest=4 * typical)


def _typical_residual(batch: Batch) -> float:
    rows = slice(None, None, batch.like.size // _SAMPLE + 1)
    scores, labels = (np.atleast_1d(array)[rows] for array in batch.arrays)
    kept = None if batch.weight is None else np.broadcast_to(batch.weight, batch.shape)[rows] != 0
    sizes = L1Loss(reduction="none")(scores, labels, sample_weight=kept)
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.median(sizes)) if len(sizes) else 0.0
