"""A loss as a custom objective for LightGBM and XGBoost."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, DType, as_array, float_type
from .._core.batch import Batch
from .._core.checks import check_choice
from .._core.elementwise import ONE, combine, dot, scaled
from .._losses.base import Loss
from .._losses.classification import SoftmaxLoss
from .._losses.pointwise import PointwiseLoss
from .._losses.sums import SumOfLosses, Term, terms_of
from .curvature import newton_terms
from .links import LINKS, inverse_link, link_of
from .start import best_logits, best_score

# The libraries' defaults, such as min_child_weight and reg_lambda, count on a curvature near 1.
_LEAST_MEAN_CURVATURE = 1 / 16


def boosting_objective(loss: Loss, *, link: str | None = None) -> "BoostingObjective":
    """A loss as a custom objective for LightGBM and XGBoost.

    The objective suits `train` and the scikit-learn classes of both libraries. It returns the
    gradient of the weighted sum, whatever the loss's reduction, and a curvature that is positive
    wherever the gradient is not 0. If large targets make the mean curvature less than 1/16, both
    are multiplied by the power of two that lifts it to that.

    Parameters
    ----------
    loss : Loss
        A pointwise loss of input and target, a `CustomLoss` included; `CrossEntropyLoss`,
        `SoftmaxFocalLoss` or `DistillationLoss`; or a sum of either kind.
    link : {"identity", "log", "logit"}, optional
        How a raw score relates to a prediction of the target. It is found from the loss by default.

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
    parts = [part for _, part in terms_of(loss)]
    pointwise = all(isinstance(part, PointwiseLoss) for part in parts)
    softmax = [part for part in parts if isinstance(part, SoftmaxLoss)]
    if not (pointwise or softmax == parts) or loss._names != ("input", "target"):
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
    if not isinstance(loss, SumOfLosses):
        return BoostingObjective(replace(loss, reduction="sum"), link)
    if min(factor for factor, _ in loss.terms) < 0:
        raise ValueError(f"boosting needs a sum whose factors are not negative, not {loss!r}")
    if loss.reduction == "mixed":
        raise ValueError(f"boosting needs a sum whose parts have one reduction, not {loss!r}")
    terms = tuple(Term(factor, replace(part, reduction="sum")) for factor, part in loss.terms)
    return BoostingObjective(SumOfLosses(terms=terms), link)


@dataclass(frozen=True)
class BoostingObjective:
    """What `boosting_objective` returns."""

    loss: Loss
    link: str | None = None

    # LightGBM passes weights to a callable with three parameters; XGBoost looks for this name.
    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[Array, Array]:
        """`train` passes (scores, data set), and the scikit-learn classes (labels, scores)."""
        batch = self._batch(first, second, sample_weight)
        return self._terms(batch, float_type(batch.arrays[0]))

    def start(
        self, labels: ArrayLike, sample_weight: ArrayLike | None = None, classes: int | None = None
    ) -> Any:
        """The constant raw score with the least loss, for `init_score` or `base_margin`.

        It is a number for 1-D labels, and an array with one for each column of 2-D labels. For a
        softmax loss it has one for each of `classes`, which by default the labels show.
        """
        targets = as_array("labels", labels)
        weight = None if sample_weight is None else as_array("sample_weight", sample_weight)
        if targets.ndim not in (1, 2) or not targets.size:
            raise ValueError(
                f"labels must be 1-D or 2-D and not empty, not of shape {targets.shape}"
            )
        if self._link == "softmax":
            classes = classes or (targets.shape[1] if targets.ndim == 2 else int(targets.max()) + 1)
            return best_logits(self, targets, weight, classes)
        if targets.ndim == 1:
            return best_score(self.loss, targets, weight)
        return np.array([best_score(self.loss, column, weight) for column in targets.T])

    def metric(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """The weighted mean loss of raw scores, for `feval`, `custom_metric` and early stopping.

        Given (scores, data set), as by `train`, it returns the tuple that the data set's library
        expects. Given (labels, scores), it returns the number.
        """
        batch = self._batch(first, second, sample_weight)
        total = float(self.loss(*batch.arrays, sample_weight=batch.weight))
        mean = total / batch.total_weight if batch.total_weight else math.nan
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

    @cached_property
    def _link(self) -> str | None:
        return self.link or link_of(self.loss)

    def _terms(
        self, batch: Batch, dtype: DType, *, from_best_constant: bool = False
    ) -> tuple[Array, Array]:
        """Multiplying both terms by one number leaves the Newton step as it is."""
        gradient, curvature = self._newton_terms(batch, dtype, from_best_constant)
        if self._link != "identity" or not batch.total_weight:
            return gradient, curvature
        mean = dot(curvature, ONE) / batch.total_weight
        if not 0 < mean < _LEAST_MEAN_CURVATURE:
            return gradient, curvature
        factor = 2.0 ** math.ceil(math.log2(_LEAST_MEAN_CURVATURE / mean))
        return scaled(factor, gradient), scaled(factor, curvature)

    def _newton_terms(
        self, batch: Batch, dtype: DType, from_best_constant: bool
    ) -> tuple[Array, Array]:
        if not isinstance(self.loss, SumOfLosses):
            return newton_terms(
                self.loss, batch, self._link, dtype, from_best_constant=from_best_constant
            )
        factors, parts = zip(*self.loss.terms, strict=True)
        found = [
            newton_terms(part, part._kernel.check(batch.arrays, batch.weight), self._link, dtype)
            for part in parts
        ]
        gradient, curvature = (
            combine(factors, each, np.empty_like(each[0])) for each in zip(*found, strict=True)
        )
        return gradient, curvature

    def _batch(self, first: Any, second: Any, sample_weight: Any) -> Batch:
        if hasattr(second, "get_label"):
            first, second, sample_weight = second.get_label(), first, second.get_weight()
        labels, scores = as_array("labels", first), as_array("scores", second)
        weight = None if sample_weight is None else as_array("sample_weight", sample_weight)
        if weight is not None and not weight.size:  # how XGBoost says none
            weight = None
        name, is_softmax = self.loss._kernel.name, self._link == "softmax"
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
        return self.loss._kernel.check((scores, labels), weight)
