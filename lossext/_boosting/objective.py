"""A loss as a custom objective for LightGBM and XGBoost."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import FLOAT32, Array, Shape, as_array, check_shape, element, precision_of
from .._core.checks import check_choice
from .._core.elementwise import ONE, as_float64, combine, dot, scaled
from .._losses.base import Loss
from .._losses.classification import SoftmaxLoss
from .._losses.pointwise import PointwiseLoss
from . import hessians
from .links import LINKS, inverse_link
from .start import best_logits, best_score
from .traits import traits_of, with_options

# The libraries' defaults, such as min_child_weight and reg_lambda, count on a Hessian near 1.
_LEAST_MEAN_HESSIAN = 1 / 16


def boosting_objective(loss: Loss, *, link: str | None = None) -> BoostingObjective:
    """A loss as a custom objective for LightGBM and XGBoost.

    The objective suits `train` and the scikit-learn classes of both libraries. It returns the
    gradient of the weighted sum, whatever the loss's reduction, and a Hessian that is positive
    wherever the gradient is not 0. If large targets make the mean Hessian less than 1/16, both
    are multiplied by the power of two that lifts it to that.

    Parameters
    ----------
    loss : Loss
        A pointwise loss of input and target, a `CustomLoss` included; `CrossEntropyLoss`,
        `SoftmaxFocalLoss` or `DistillationLoss`; or a sum of either kind.
    link : {"identity", "log", "logit"}, optional
        How a raw score relates to a prediction of the target. It is needed only for a custom loss
        from whose formula it cannot be told.

    Returns
    -------
    BoostingObjective
        A callable, with the methods `start`, `metric` and `inverse_link`.

    Examples
    --------
    >>> objective = lossext.boosting_objective(lossext.BCEWithLogitsLoss())
    >>> print(*objective([0, 1], [0.0, 0.0]))
    [ 0.5 -0.5] [0.25 0.25]
    >>> print(objective.inverse_link(objective.start([0, 1, 1, 1])).round(4))
    0.75
    """
    if is_formula(loss):
        raise TypeError(
            f"with {', '.join(loss._names)}, boosting needs lossext.boosting.Regressor; "
            "boosting_objective takes only a loss of input and target"
        )
    return BoostingObjective(summed(loss, link), link)


def is_formula(loss: object) -> bool:
    """Whether it is a pointwise loss of more than two arrays, or a sum of them."""
    return (
        isinstance(loss, Loss)
        and len(loss._names) > 2
        and all(isinstance(part, PointwiseLoss) for _, part in loss._terms)
    )


def summed(loss: Loss, link: str | None) -> Loss:
    """The loss with reduction="sum", if it can be boosted with this link."""
    parts = [part for _, part in loss._terms] if isinstance(loss, Loss) else [loss]
    pointwise = all(isinstance(part, PointwiseLoss) for part in parts)
    softmax = [part for part in parts if isinstance(part, SoftmaxLoss)]
    if is_formula(loss):
        if "target" not in loss._names[1:]:
            raise TypeError(
                "boosting needs a formula whose predicted arrays come first, and then one called "
                f"target, and then any data; not {', '.join(loss._names)}"
            )
        if link is not None and loss._names[1] != "target":
            raise ValueError(
                "with several predicted arrays, write each one's link into the formula"
            )
    elif not (pointwise or softmax == parts) or loss._names != ("input", "target"):
        raise TypeError(
            "boosting needs a pointwise loss of input and target, or a softmax loss with one item "
            f"per row, such as CrossEntropyLoss(), or a sum of either kind; not {loss!r}"
        )
    loss._check_not_overridden("boosting")
    for part in softmax:
        if part.axis not in (1, -1):
            raise ValueError(f"boosting has its classes along axis 1, not {part.axis}")
    if link is not None:
        check_choice("link", link, LINKS if pointwise else ("softmax",))
        if loss._link not in (None, link):
            raise ValueError(
                f"{loss!r} has the {loss._link} link, not link={link!r}; write the link into the "
                "formula of a CustomLoss, as in lambda x, t: (numpy.exp(x) - t) ** 2"
            )
    if min(factor for factor, _ in loss._terms) < 0:
        raise ValueError(f"boosting needs a sum whose factors are not negative, not {loss!r}")
    if loss.reduction == "mixed":
        raise ValueError(f"boosting needs a sum whose parts have one reduction, not {loss!r}")
    return with_options(loss, reduction="sum")


@dataclass(frozen=True)
class BoostingObjective:
    """What `boosting_objective` returns."""

    loss: Loss
    link: str | None = None

    # LightGBM passes weights to a callable with three parameters; XGBoost looks for this name.
    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[Array, Array]:
        """`train` passes (scores, data set), and the scikit-learn classes (labels, scores)."""
        scores, labels, weight = self._arrays(first, second, sample_weight)
        loss, link = self.loss, self._link
        gradient = loss.grad(scores, labels, sample_weight=weight, out=np.empty_like(scores))
        classes = scores.shape[1] if link == "softmax" else 0
        traits = traits_of(loss, link, classes)
        if traits.newton:
            library = "xgboost" if scores.dtype == FLOAT32 else "lightgbm"  # by their scores' types
            factor = hessians.damping(traits, classes, library)
            found = loss.hessian_diagonal(scores, labels, sample_weight=weight, grad_output=factor)
            # Training may have begun far from the fit, where exp makes Newton's step far too long.
            floor = 0.1 if link == "log" else 1e-16
            hessian = hessians.floored(_like(gradient, found), gradient, traits, floor)
        else:
            found = hessians.secant(loss, link, scores, labels, weight, gradient)
            hessian = _like(gradient, found)
        if link != "identity" or not (total := self._total_weight(scores, labels, weight)):
            return gradient, hessian
        if not 0 < (mean := dot(hessian, ONE) / total) < _LEAST_MEAN_HESSIAN:
            return gradient, hessian
        factor = 2.0 ** math.ceil(math.log2(_LEAST_MEAN_HESSIAN / mean))
        return scaled(factor, gradient), scaled(factor, hessian)

    def start(
        self,
        labels: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: int | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Any:
        """The constant raw score with the least loss, for `init_score` or `base_margin`.

        It is a number for 1-D labels, and an array with one for each column of 2-D labels. For a
        softmax loss it has one for each of `classes`, which by default the labels show. With an
        `offset` for each raw score, it is the best constant to add to that.
        """
        targets = as_array("labels", labels)
        weight = None if sample_weight is None else as_array("sample_weight", sample_weight)
        if targets.ndim not in (1, 2) or not targets.size:
            raise ValueError(
                f"labels must be 1-D or 2-D and not empty, not of shape {targets.shape}"
            )
        if self._link == "softmax":
            classes = classes or (targets.shape[1] if targets.ndim == 2 else int(targets.max()) + 1)
            offsets = check_offset(offset, (len(targets), classes))
            return best_logits(self, targets, weight, offsets, classes)
        offsets = check_offset(offset, targets.shape)
        if targets.ndim == 1:
            return best_score(self.loss, targets, weight, offsets)
        columns = zip(
            targets.T, [None] * targets.shape[1] if offsets is None else offsets.T, strict=True
        )
        return np.array([best_score(self.loss, each, weight, own) for each, own in columns])

    def metric(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """The weighted mean loss of raw scores, for `feval`, `custom_metric` and early stopping.

        Given (scores, data set), as by `train`, it returns the tuple that the data set's library
        expects. Given (labels, scores), it returns the number.
        """
        scores, labels, weight = self._arrays(first, second, sample_weight)
        total = self._total_weight(scores, labels, weight)
        mean = float(self.loss(scores, labels, sample_weight=weight)) / (total or math.nan)
        if not hasattr(second, "get_label"):
            return mean
        is_lightgbm = hasattr(second, "get_init_score")
        return ("loss", mean, False) if is_lightgbm else ("loss", mean)

    def inverse_link(self, scores: ArrayLike) -> Array:
        """Raw scores as predictions on the targets' scale: as they are, or through exp, the sigmoid
        or the softmax."""
        if self._link is None:
            raise ValueError(
                f"it is not clear what the scores of {self.loss!r} predict; "
                "pass link='identity', 'log' or 'logit'"
            )
        return inverse_link(self._link, as_array("scores", scores))

    def __getstate__(self) -> dict[str, object]:
        return {"loss": self.loss, "link": self.link}

    @property
    def _link(self) -> str | None:
        return self.link or self.loss._link

    def _total_weight(self, scores: Array, labels: Array, weight: Array | None) -> float:
        return float(self.loss._terms[0][1].total_weight(scores, labels, sample_weight=weight))

    def _arrays(
        self, first: Any, second: Any, sample_weight: Any
    ) -> tuple[Array, Array, Array | None]:
        """The scores, in float32 or float64, the labels and the weights."""
        if hasattr(second, "get_label"):
            first, second, sample_weight = second.get_label(), first, second.get_weight()
        labels, scores = as_array("labels", first), as_array("scores", second)
        weight = None if sample_weight is None else as_array("sample_weight", sample_weight)
        if weight is not None and not weight.size:  # how XGBoost says none
            weight = None
        name, is_softmax = type(self.loss).__name__, self._link == "softmax"
        if is_softmax and (scores.ndim != 2 or scores.shape[1] < 2):
            raise ValueError(
                f"{name} needs scores of shape (rows, classes), not {scores.shape}; "
                "set num_class, or use BCEWithLogitsLoss for one score a row"
            )
        if labels.ndim == 1 and labels.size == scores.size:  # XGBoost flattens targets by row
            labels = labels.reshape(scores.shape)
        if not is_softmax and labels.shape != scores.shape:
            raise ValueError(
                f"{name} needs a label for each score, but their shapes are "
                f"{labels.shape} and {scores.shape}; use CrossEntropyLoss for several classes"
            )
        if not is_softmax and scores.ndim == 2 and weight is not None and weight.ndim == 1:
            weight = weight[:, None]
        if scores.dtype != precision_of(scores):
            scores = combine([1], [scores], np.empty_like(scores, precision_of(scores)))
        return scores, labels, weight


def check_offset(offset: ArrayLike | None, shape: Shape) -> Array | None:
    if offset is None:
        return None
    checked = as_float64(check_shape("offset", as_array("offset", offset), shape))
    if len(bad := np.argwhere(~np.isfinite(checked))):
        value, position = element("offset", checked, tuple(bad[0]))
        raise ValueError(f"offset must be finite, but {position} is {value}")
    return checked


def _like(model: Array, values: Array) -> Array:
    """With the model's type and layout."""
    if (values.dtype, values.strides) == (model.dtype, model.strides):
        return values
    return combine([1], [values], np.empty_like(model))
