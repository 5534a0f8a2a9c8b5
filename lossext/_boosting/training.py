"""The rounds of a fit in which the loss has one predicted array, and no data."""

import math
from collections.abc import Callable

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, Array
from .._core.elementwise import ONE, as_float64, combine, dot, multiply, scaled
from .._kernels.boosting import leaves
from . import hessians
from .impossible import check_possible
from .links import best_scores
from .problem import Problem, Rows
from .rounds import Host, Leaves, Step, Training, Trees
from .search import SHORTENINGS, Arguments, Line, best_factor, is_no_worse


def for_one_array(
    problem: Problem, sets: list[Rows], start: Array, host: Host, output: int
) -> Training:
    refits = host.free_leaves and not problem.traits.newton
    kind = KeepingSteps if not host.adds_trees else RefittingLeaves if refits else ScalingTrees
    return kind(problem, sets, start, host, output)


class KeepingSteps:
    """Takes the library's steps as they are."""

    def __init__(
        self, problem: Problem, sets: list[Rows], start: Array, host: Host, output: int
    ) -> None:
        self.problem, self.sets, self.host = problem, sets, host
        self._outputs, self.steps = (
            range(output, output + start.size),
            dict[tuple[int, int], Step](),
        )
        self._targets, self._weight = problem.targets(sets[0].labels), sets[0].weight
        self._total, self._traits = sets[0].total_weight, problem.traits
        # What is added to the library's scores to give the true ones.
        self._corrections = [rows.first_scores(start) for rows in sets]
        self._library_scores = list(map(as_float64, host.first_scores))
        self._scores = list(map(_sum, self._library_scores, self._corrections))
        check_possible(problem, list(map(problem.arguments, self._scores, sets)))
        self._scale = self._natural_scale()
        self._value, self._gradient = self._evaluate(self._scores[0])
        self._fixed_hessian = self._hessian().astype(FLOAT32) if self._traits.quadratic else None

    def objective(self, library_scores: Array) -> tuple[Array, Array]:
        if not self.host.adds_trees:
            self.follow(0, library_scores)
            self._value, self._gradient = self._evaluate(self._scores[0])
        if self._fixed_hessian is not None:
            return self._gradient, self._fixed_hessian
        hessian = self._hessian()
        if self._traits.newton or not (mean := dot(hessian, ONE) / self._total):
            return self._gradient, hessian
        return scaled(1 / mean, self._gradient), scaled(1 / mean, hessian)

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        pass

    def follow(self, set_index: int, library_scores: Array) -> None:
        self._scores[set_index] = _sum(library_scores, self._corrections[set_index])

    def scores(self, set_index: int) -> Array:
        return self._scores[set_index]

    @property
    def _arguments(self) -> Arguments:
        return Arguments((self._scores[0], self._targets), self._weight)

    @property
    def _rows(self) -> tuple[Array, Array, Array | None]:
        return self._scores[0], self._targets, self._weight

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
        for share in SHORTENINGS:
            scores = moved_by(share)
            try:
                value, gradient = self._evaluate(scores)
            except ValueError:  # outside the loss's domain
                continue
            if is_no_worse(value, self._value):
                self._scores[0], self._value, self._gradient = scores, value, gradient
                return share
        return 0.0


class ScalingTrees(KeepingSteps):
    """Multiplies each round's trees by one factor, which keeps their constraints."""

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        given, before = library_scores(), self._scores[0]
        proposed = _sum(given, self._corrections[0])
        best = 1.0 if self._traits.newton else self._search(_sum(proposed, before, -1), trees)
        share = self._descend(lambda share: _between(before, proposed, share * best))
        self._factor = share * best
        self.steps |= {(index, output): self._factor for output in self._outputs}
        self._correct(0, given)

    def follow(self, set_index: int, library_scores: Array) -> None:
        proposed = _sum(library_scores, self._corrections[set_index])
        self._scores[set_index] = _between(self._scores[set_index], proposed, self._factor)
        self._correct(set_index, library_scores)

    def _correct(self, set_index: int, library_scores: Array) -> None:
        if self._factor != 1:
            self._corrections[set_index] = _sum(self._scores[set_index], library_scores, -1)

    def _search(self, direction: Array, trees: Trees) -> float:
        loss, rate = self.problem.loss, trees.learning_rate(self._outputs[0])
        return best_factor(
            loss, self._arguments, self._gradient, direction, rate, self.host.penalty
        )


class RefittingLeaves(KeepingSteps):
    """Grows each tree on the gradient and a fixed Hessian. It then gives each leaf the value that
    minimises the loss of its rows, as in Friedman's "Greedy function approximation" (2001)."""

    def __init__(
        self, problem: Problem, sets: list[Rows], start: Array, host: Host, output: int
    ) -> None:
        super().__init__(problem, sets, start, host, output)
        weight = hessians.row_weights(problem.loss, problem.link, self._scores[0], self._targets)
        if self._weight is not None:
            weight = multiply(self._weight, weight, np.empty_like(weight))
        self._fixed_hessian = scaled(self._total / dot(weight, ONE), weight).astype(FLOAT32)

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        (output,) = self._outputs
        self._leaves = Leaves(trees, output)
        leaf, before = self._leaf(0, library_scores()), self._scores[0]
        line = Line(self.problem.loss, self._arguments, self._gradient, leaf, self._leaves.count)
        scores, targets = line.sample.arrays
        best = best_scores(self.problem.link, targets)
        residuals = abs(best - scores)
        longest = 2 * residuals[residuals < np.inf].max(initial=0)
        guess: Array | float = 0.0
        if not self._traits.convex:
            guess = line.scan(hessians.typical_residual(scores, best, None))
        penalty = self.host.penalty._replace(l1=self.host.penalty.l1 / self._scale)
        values = trees.learning_rate(output) * line.best_steps(longest, penalty, guess)
        share = self._descend(lambda share: leaves.add(before, leaf, share * values))
        self._values = self.steps[index, output] = share * values

    def follow(self, set_index: int, library_scores: Array) -> None:
        leaf = self._leaf(set_index, library_scores)
        self._scores[set_index] = leaves.add(self._scores[set_index], leaf, self._values)

    def _leaf(self, set_index: int, library_scores: Array) -> Array:
        features, before = self.sets[set_index].features, self._library_scores[set_index]
        return self._leaves.of(features, before, library_scores)


def _sum(a: Array, b: Array, sign: float = 1) -> Array:
    return combine((1, sign), (a, b), np.empty_like(a, FLOAT64))


def _between(a: Array, b: Array, share: float) -> Array:
    return b if share == 1 else _sum(a, _sum(b, a, -1), share)
