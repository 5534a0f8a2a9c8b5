"""A loss as a function of the raw scores that the libraries keep, and what those scores predict."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.arrays import Array
from .._core.elementwise import ONE, combine, dot
from .hessians import typical_residual
from .links import best_scores, inverse_link
from .objective import BoostingObjective
from .search import Arguments
from .traits import Traits, traits_of, with_options

_SOLVED_AT_ONCE = 2**20  # matrix entries
# With label smoothing a finite score stands for certainty, and trees overshoot it by chance.
_LEAST_UNSMOOTHED = 1e-4


class Rows(NamedTuple):
    features: Any
    labels: Array  # a class is its index
    weight: Array | None
    offset: Array | None
    data: tuple[Array, ...]  # the loss's arrays after the target
    is_training: bool  # also of held-out rows that are the training rows again

    @property
    def total_weight(self) -> float:
        return len(self.labels) if self.weight is None else dot(self.weight, ONE)

    def column(self, k: int) -> "Rows":
        """Of a 2-D target."""
        offset = None if self.offset is None else self.offset[:, k]
        data = tuple(each[:, k] if each.ndim == 2 else each for each in self.data)
        return self._replace(labels=self.labels[:, k], offset=offset, data=data)

    def first_scores(self, start: Array) -> Array:
        if self.offset is None:
            return np.full((len(self.labels), *start.shape), start)
        return combine((1, 1), (self.offset, np.asarray(start)), np.empty(self.offset.shape))


class Problem:
    """`classes` is 0 for regression. Two classes have one score: the second class's logit, where
    the first's is 0. `columns` is 0 unless the target is 2-D."""

    predicted: tuple[str, ...] = ("input",)
    data: tuple[str, ...] = ()
    _one_logit = False

    def __init__(self, objective: BoostingObjective, classes: int, columns: int = 0) -> None:
        self.objective, self.loss, self.classes = objective, objective.loss, classes
        self.link, self.columns = objective._link or "logit", columns
        self._one_logit = self.link == "softmax" and classes == 2
        # A loss of the margin, target times score, is flat for a target of 0. It gets -1 and 1.
        is_binary = classes and self.link != "softmax"
        self._signed = is_binary and not self.loss.grad([0.3, 0.7], 0).any()

    @property
    def traits(self) -> Traits:
        return traits_of(self.loss, self.link, self.classes)

    @property
    def score_link(self) -> str | None:
        """That of the scores which the library keeps, if it is known."""
        return "logit" if self._one_logit else self.link

    def check_labels(self, labels: Array) -> None:
        """Trees would soon take a score to the edge of the loss's domain. No later step that moves
        its leaf outward could be taken, and held-out rows would fall beyond it."""
        if self.link == "softmax" or not (self.classes or self.link == "identity"):
            return
        for label, outward in ((labels.min(), -1e-6), (labels.max(), 1e-6)):
            beyond = label + outward * (abs(label) or 1)
            inside = self._value_at(label + (labels.mean() - label) / 2, label)
            if not (np.isfinite(inside) and np.isnan(self._value_at(beyond, label))):
                continue
            if self.classes:
                raise ValueError(
                    f"{self.loss!r} takes a probability, but the trees' scores would leave the "
                    "range from 0 to 1; use a loss that takes a logit, such as BCEWithLogitsLoss()"
                )
            raise ValueError(
                f"y holds {label:g}, but {self.loss!r} is not defined for a prediction just "
                "beyond that, which trees would make; let the score be a logarithm or a logit, "
                "as in PoissonNLLLoss(), BCEWithLogitsLoss() or a formula of numpy.exp(x)"
            )

    def _value_at(self, score: float, label: float) -> float:
        try:
            return float(self.loss(score, label))
        except ValueError:  # outside the loss's domain
            return np.nan

    def targets(self, labels: Array) -> Array:
        return 2 * labels - 1 if self._signed else labels

    def column(self) -> Self:
        """The problem of each column of a 2-D target."""
        one = copy.copy(self)
        one.columns = 0
        return one

    def start(self, rows: Rows) -> Array:
        """The best constant scores."""
        if not self.columns:
            return self._start(rows)
        return np.array([self.column()._start(rows.column(k)) for k in range(self.columns)])

    def _start(self, rows: Rows) -> Array:
        offset = None if rows.offset is None else self._logits(rows.offset)
        start = self.objective.start(self.targets(rows.labels), rows.weight, offset=offset)
        if not self.traits.newton:
            # As in the libraries, a score on its label counts as above it. Otherwise trees would go
            # on splitting where many labels equal the best constant, as counts and ratings do.
            best = best_scores(self.link, rows.labels)
            start += 1e-12 * (abs(start) or 1e3 * typical_residual(np.zeros_like(best), best, None))
        return np.asarray(start[1] - start[0] if self._one_logit else start)

    def zero(self) -> Array:
        """A row's scores."""
        count = self.classes if self.classes > 2 else self.columns or len(self.predicted)
        return np.zeros(count if count > 1 else ())

    def arguments(self, scores: Array, rows: Rows) -> Arguments:
        return Arguments((self._logits(scores), self.targets(rows.labels)), rows.weight)

    def value_and_grad(
        self, scores: Array, targets: Array, weight: Array | None = None, scale: float = 1.0
    ) -> tuple[float, Array]:
        value, gradient = self.loss.value_and_grad(
            self._logits(scores), targets, sample_weight=weight, grad_output=scale
        )
        return float(value), self._of_scores(gradient)

    def hessian(self, scores: Array, targets: Array, weight: Array | None, scale: float) -> Array:
        logits = self._logits(scores)
        found = self.loss.hessian_diagonal(logits, targets, sample_weight=weight, grad_output=scale)
        return self._of_scores(found)

    def mean_loss(self, scores: Array, rows: Rows) -> float:
        if not self.columns:
            return self._mean_loss(scores, rows)
        columns = (self._mean_loss(each, rows.column(k)) for k, each in enumerate(scores.T))
        return sum(columns) / self.columns

    def _mean_loss(self, scores: Array, rows: Rows) -> float:
        targets = self.targets(rows.labels)
        return float(self.objective.metric(targets, self._logits(scores), rows.weight))

    def predictions(self, scores: Array, calibrated: bool) -> Array:
        """The target, or each class's probability."""
        if not self.classes:
            return inverse_link(self.link, scores)
        if calibrated:
            found = self._without_class_weights()._best_for(scores)
            if any(getattr(part, "label_smoothing", 0) for _, part in self.loss._terms):
                found = found.clip(_LEAST_UNSMOOTHED)
                found /= found.sum(1, keepdims=True)
            return found
        if scores.ndim == 2:
            return inverse_link("softmax", scores)
        if self.link in ("softmax", "logit"):
            return inverse_link("logit", np.stack([-scores, scores], 1))
        second = inverse_link(self.link, scores).clip(0, 1)
        return np.stack([1 - second, second], 1)

    def needs_calibration(self) -> bool:
        """Whether the link gives another probability than that for which a score is best. It does
        not if the scores tell no probability apart, as with L1, whose best is always 0 or 1."""
        if not self.classes:
            return False
        p = np.linspace(0.1, 0.9, 5)
        scores = {"identity": p, "log": np.log(p)}.get(self.link, np.log(p / (1 - p)))
        if self.classes > 2:
            scores = scores[:, None] * (np.arange(self.classes) == 1)
        calibrated, linked = (self.predictions(scores, each) for each in (True, False))
        if (np.diff(calibrated[:, 1]) > 1e-9).all():
            return not np.allclose(calibrated, linked)
        self.objective.inverse_link(linked)  # raises if the link is unclear too
        return False

    def native_link(self, calibrated: bool) -> str | None:
        """The link of the library's objective that gives `predictions`, if there is one."""
        if not self.classes:
            return self.link
        if calibrated or self.link not in ("logit", "softmax"):
            return None
        return "softmax" if self.classes > 2 else "logit"

    def _best_for(self, scores: Array) -> Array:
        """The p for which the expected gradient, the sum of p[k] gradient(scores, k), is 0."""
        if self.classes == 2:
            first, second = (self.gradient_for(label, scores) for label in (0, 1))
            shares = np.stack([-second, first], 1).clip(1e-300)
            return shares / shares.sum(1, keepdims=True)  # type: ignore[no-any-return]
        found = []
        for part in np.array_split(scores, scores.size * self.classes // _SOLVED_AT_ONCE + 1):
            gradients = np.stack([self.gradient_for(k, part) for k in range(self.classes)], 2)
            # The equations sum to 0, so adding sum(p) = 1 to each loses none of them.
            gradients /= abs(gradients).max((1, 2), keepdims=True)
            found.append(np.linalg.solve(gradients + 1, np.ones(self.classes)).clip(0))
        shares = np.concatenate(found)
        return shares / shares.sum(1, keepdims=True)  # type: ignore[no-any-return]

    def gradient_for(self, label: int, scores: Array) -> Array:
        """If every row were of this class."""
        return self.value_and_grad(scores, self.targets(np.full(len(scores), label)))[1]

    def _without_class_weights(self) -> "Problem":
        """They are meant to shift the probabilities, so calibration must not undo them."""
        loss = with_options(self.loss, weight=None, pos_weight=None)
        return Problem(BoostingObjective(loss, self.link), self.classes)

    def _logits(self, scores: Array) -> Array:
        return np.stack([np.zeros_like(scores), scores]).T if self._one_logit else scores

    def _of_scores(self, of_logits: Array) -> Array:
        return np.ascontiguousarray(of_logits[:, 1]) if self._one_logit else of_logits
