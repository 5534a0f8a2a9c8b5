"""The rounds of a fit. The library grows the trees, and the loss decides how far they step.

The libraries have no hook for changing a tree while they train. They go on adding up the values
that they first gave it, from a score of 0. So the true scores are kept here, and the library's only
tell what its newest tree did. The steps and the start are written into the model when it is done.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.utils import _safe_indexing

from .._core.arrays import FLOAT32, FLOAT64, Array
from .._core.elementwise import ONE, as_float64, combine, dot, in_c_order, multiply, scaled
from .._kernels.boosting import leaves
from . import hessians
from .links import best_scores
from .problem import Problem, Rows
from .search import Line, Penalty

# Tried in turn, until the training loss does not rise.
_SHORTENINGS = 1.0, 0.5, 0.25, 2.0**-4, 2.0**-8, 2.0**-16


class Trees(Protocol):
    """What a library has grown in the latest round."""

    def learning_rate(self) -> float: ...

    def leaf_values(self) -> Array:
        """By the library's numbers for them. A number that is no leaf's has NaN."""

    def leaves_of(self, features: Any) -> Array: ...


class Host(NamedTuple):
    """How the library has been set up."""

    library: str
    penalty: Penalty
    adds_trees: bool  # and leaves the earlier ones alone, unlike DART and a linear model
    free_leaves: bool  # each round adds one tree, whose leaves may take any value
    earlier_scores: Callable[[Any], Array] | None  # of the model that is continued


Step = float | Array  # a round's: a factor on its trees, or the values of its one tree's leaves


class Training:
    """Takes the library's steps as they are. Set 0 is the training rows, and the rest held out."""

    def __init__(self, problem: Problem, sets: list[Rows], start: Array, host: Host) -> None:
        self.problem, self.sets, self.host, self.steps = problem, sets, host, dict[int, Step]()
        self._targets, self._weight = problem.targets(sets[0].labels), sets[0].weight
        self._total = len(self._targets) if self._weight is None else dot(self._weight, ONE)
        self._traits = problem.traits
        # What is added to the library's scores to give the true ones.
        self._corrections = [_first_scores(rows, start) for rows in sets]
        self._library_scores = [np.zeros_like(each) for each in self._corrections]
        if host.earlier_scores:
            self._library_scores = [as_float64(host.earlier_scores(rows.features)) for rows in sets]
        self.scores = list(map(_sum, self._library_scores, self._corrections))
        self._scale = self._natural_scale()
        self._value, self._gradient = self._evaluate(self.scores[0])
        if not math.isfinite(self._value):
            raise ValueError(f"{problem.loss!r} is {self._value} on y where training starts")
        self._fixed_hessian = self._hessian().astype(FLOAT32) if self._traits.quadratic else None

    def objective(self, library_scores: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian from which the library grows its next trees."""
        if not self.host.adds_trees:
            self.follow(0, library_scores)
            self._value, self._gradient = self._evaluate(self.scores[0])
        if self._fixed_hessian is not None:
            return self._gradient, self._fixed_hessian
        hessian = self._hessian()
        if self._traits.newton or not (mean := dot(hessian, ONE) / self._total):
            return self._gradient, hessian
        return scaled(1 / mean, self._gradient), scaled(1 / mean, hessian)

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        """Given the library's scores of the training rows, choose the round's step."""

    def follow(self, place: int, library_scores: Array) -> None:
        """Move the set at this place by the latest round's step."""
        self.scores[place] = _sum(library_scores, self._corrections[place])

    @property
    def _rows(self) -> tuple[Array, Array, Array | None]:
        return self.scores[0], self._targets, self._weight

    def _evaluate(self, scores: Array) -> tuple[float, Array]:
        return self.problem.value_and_grad(scores, self._targets, self._weight, self._scale)

    def _hessian(self) -> Array:
        problem, rows = self.problem, self._rows
        if not self._traits.newton:
            gradient = scaled(1 / self._scale, self._gradient)
            return scaled(self._scale, hessians.secant(problem.loss, problem.link, *rows, gradient))
        classes = problem.classes if problem.classes > 2 else 0
        factor = self._scale * hessians.damping(self._traits, classes, self.host.library)
        return hessians.floored(problem.hessian(*rows, factor), self._gradient, self._traits)

    def _natural_scale(self) -> float:
        """The factor that makes the loss as large as the libraries' own of its kind, which their
        options such as min_child_weight and reg_lambda count on."""
        problem, rows = self.problem, self._rows
        size = sum(factor for factor, _ in problem.loss._terms)
        if problem.link == "logit":
            size = 2 * abs(problem.gradient_for(0, np.zeros(1)).item())
        elif self._traits.quadratic:
            size = dot(problem.hessian(*rows, 1.0), ONE) / self._total
        elif problem.link == "log" and self._traits.newton:
            size = problem.hessian(np.zeros(1), np.ones(1), None, 1.0).item()
        elif problem.link != "softmax" and size:
            # L1's gradients have size 1, and those of a quantile a little less.
            mean = dot(abs(problem.value_and_grad(*rows)[1]), ONE) / self._total
            size = size if 2**-8 < mean / size < 2**4 else mean
        return 1 / size if 0 < size < math.inf else 1.0

    def _descend(self, moved_by: Callable[[float], Array]) -> float:
        """Take the longest share of a step that does not raise the training loss."""
        for share in _SHORTENINGS:
            scores = moved_by(share)
            try:
                value, gradient = self._evaluate(scores)
            except ValueError:  # outside the loss's domain
                continue
            if value <= self._value + 1e-12 * abs(self._value):
                self.scores[0], self._value, self._gradient = scores, value, gradient
                return share
        return 0.0


class ScalingTrees(Training):
    """Multiplies each round's trees by one factor, which keeps their constraints."""

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        given, before = library_scores(), self.scores[0]
        proposed = _sum(given, self._corrections[0])
        best = 1.0 if self._traits.newton else self._search(proposed, trees.learning_rate())
        share = self._descend(lambda share: _between(before, proposed, share * best))
        self._factor = self.steps[index] = share * best
        self._correct(0, given)

    def follow(self, place: int, library_scores: Array) -> None:
        proposed = _sum(library_scores, self._corrections[place])
        self.scores[place] = _between(self.scores[place], proposed, self._factor)
        self._correct(place, library_scores)

    def _correct(self, place: int, library_scores: Array) -> None:
        if self._factor != 1:
            self._corrections[place] = _sum(self.scores[place], library_scores, -1)

    def _search(self, proposed: Array, rate: float) -> float:
        """The factor that takes the trees, which hold the rate, that share of the best way."""
        direction, leaf = _sum(proposed, self.scores[0], -1), np.zeros(len(proposed), np.int32)
        gradient = multiply(direction, self._gradient, np.empty_like(direction))
        line = Line(self.problem.loss, self._rows, gradient, leaf, 1, direction)
        # A leaf that the library has held to max_delta_step must not grow past it.
        longest = (1 if self.host.penalty.longest else 2**8) / (rate or 1)
        return rate * max(0.0, float(line.best_steps(longest, Penalty())[0]))


class RefittingLeaves(Training):
    """Grows each tree on the gradient and a fixed Hessian. It then gives each leaf the value that
    minimises the loss of its rows, as in Friedman's "Greedy function approximation" (2001)."""

    def __init__(self, problem: Problem, sets: list[Rows], start: Array, host: Host) -> None:
        super().__init__(problem, sets, start, host)
        weight = hessians.row_weights(problem.loss, problem.link, self.scores[0], self._targets)
        if self._weight is not None:
            weight = multiply(self._weight, weight, np.empty_like(weight))
        self._fixed_hessian = scaled(self._total / dot(weight, ONE), weight).astype(FLOAT32)

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        self._trees, self._first_values = trees, trees.leaf_values()
        leaf, before = self._leaves(0, library_scores()), self.scores[0]
        line = Line(self.problem.loss, self._rows, self._gradient, leaf, len(self._first_values))
        best = best_scores(self.problem.link, line.targets)
        residuals = abs(best - line.scores)
        longest = 2 * residuals[residuals < np.inf].max(initial=0)
        guess: Array | float = 0.0
        if not self._traits.convex:
            guess = line.scan(hessians.typical_residual(line.scores, best, None))
        penalty = self.host.penalty._replace(l1=self.host.penalty.l1 / self._scale)
        values = trees.learning_rate() * line.best_steps(longest, penalty, guess)
        share = self._descend(lambda share: leaves.add(before, leaf, share * values))
        self._values = self.steps[index] = share * values

    def follow(self, place: int, library_scores: Array) -> None:
        leaf = self._leaves(place, library_scores)
        self.scores[place] = leaves.add(self.scores[place], leaf, self._values)

    def _leaves(self, place: int, library_scores: Array) -> Array:
        """To predict with a tree takes about as long as to grow it. But the library's score of a
        row has just changed by its leaf's value, which names the leaf unless two are alike."""
        count = np.count_nonzero(~np.isnan(self._first_values))
        order = np.argsort(self._first_values)[:count].astype(np.int32)
        values = self._first_values[order]
        largest = max(library_scores.max(), -library_scores.min()) + abs(values).max()
        ties = np.flatnonzero(np.diff(values) <= 4 * np.finfo(library_scores.dtype).eps * largest)
        order[ties] = order[ties + 1] = -1
        moved, midpoints = in_c_order(library_scores, FLOAT64), (values[:-1] + values[1:]) / 2
        leaf = leaves.by_change(self._library_scores[place], moved, midpoints, order)
        if len(ties) and len(unclear := np.flatnonzero(leaf < 0)):
            features = _safe_indexing(self.sets[place].features, unclear)
            leaf[unclear] = self._trees.leaves_of(features)
        return leaf


def training_for(problem: Problem, sets: list[Rows], start: Array, host: Host) -> Training:
    if not host.adds_trees:
        return Training(problem, sets, start, host)
    refits = host.free_leaves and not problem.traits.newton
    return (RefittingLeaves if refits else ScalingTrees)(problem, sets, start, host)


def _first_scores(rows: Rows, start: Array) -> Array:
    shape = len(rows.labels), *start.shape
    return np.full(shape, start) if rows.offset is None else _sum(rows.offset, start)


def _sum(a: Array, b: Array, sign: float = 1) -> Array:
    return combine((1, sign), (a, b), np.empty_like(a, FLOAT64))


def _between(a: Array, b: Array, share: float) -> Array:
    return b if share == 1 else _sum(a, _sum(b, a, -1), share)
