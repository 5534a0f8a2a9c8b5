"""The rounds of a fit with several outputs. The library grows a tree for each."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._core.arrays import FLOAT32, Array
from .._core.elementwise import ONE, as_float64, combine, dot, scale_into
from .._kernels.boosting import hessians, leaves
from .formula import FormulaProblem
from .impossible import check_possible
from .problem import Problem, Rows
from .rounds import Host, Leaves, Step, Steps, Training, Trees
from .search import SHORTENINGS, Arguments, Line, best_factor, is_no_worse
from .training import for_one_array

# In an output's units. A normal's log scale then falls as fast as by its natural gradient; longer
# steps overfit the leaves whose residuals happen to be small.
_LONGEST_NEWTON_STEP = 2
_LONGEST_SEARCH = 2**14  # which ends sooner, where the loss is nearly flat


def training_for(
    problem: Problem, sets: list[Rows], start: Array, host: Host, output: int = 0
) -> Training:
    """`output` is the library's number for the first of the problem's outputs."""
    if problem.columns:
        return Columns(problem, sets, start, host)
    if isinstance(problem, FormulaProblem):
        return Joint(problem, sets, start, host, output)
    return for_one_array(problem, sets, start, host, output)


class Columns:
    """The columns of a 2-D target, each of which trains as it would alone."""

    def __init__(self, problem: Problem, sets: list[Rows], start: Array, host: Host) -> None:
        self._columns = []
        for k in range(problem.columns):
            own_sets = [rows.column(k) for rows in sets]
            own_host = host._replace(first_scores=[each[:, k] for each in host.first_scores])
            self._columns.append(training_for(problem.column(), own_sets, start[k], own_host, k))

    @property
    def steps(self) -> Steps:
        return {key: step for each in self._columns for key, step in each.steps.items()}

    def objective(self, library_scores: Array) -> tuple[Array, Array]:
        found = [each.objective(library_scores[:, k]) for k, each in enumerate(self._columns)]
        gradient, hessian = (np.stack(each, dtype=FLOAT32).T for each in zip(*found, strict=True))
        return gradient, hessian

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        for column, given in zip(self._columns, library_scores().T, strict=True):
            column.add_round(index, partial(np.asarray, given), trees)

    def follow(self, set_index: int, library_scores: Array) -> None:
        for column, given in zip(self._columns, library_scores.T, strict=True):
            column.follow(set_index, given)

    def scores(self, set_index: int) -> Array:
        return np.stack([each.scores(set_index) for each in self._columns]).T


class Joint:
    """The predicted arrays of one formula. Each output's step is chosen with the others held still,
    and all are then shortened together until the loss does not rise.

    Its own arrays have the shape (outputs, rows), and the library's are their transposes.
    """

    def __init__(
        self, problem: FormulaProblem, sets: list[Rows], start: Array, host: Host, output: int
    ) -> None:
        self._problem, self._sets, self._host, self._first_output = problem, sets, host, output
        self._shape, self.steps = start.shape, dict[tuple[int, int], Step]()
        self._library_scores = [_by_output(each) for each in host.first_scores]
        self._scores = [
            _by_output(rows.first_scores(start) + each)
            for rows, each in zip(sets, host.first_scores, strict=True)
        ]
        check_possible(problem, list(map(problem.arguments, self._scores, sets)))
        arguments = self._arguments(self._scores[0])
        self._value, self._derivatives = problem.value(arguments), problem.derivatives(arguments)
        self._outputs = [problem.output(arguments, k) for k in range(start.size)]
        self._scales = [self._natural_scale(k) for k in range(start.size)]

    def objective(self, library_scores: Array) -> tuple[Array, Array]:
        if not self._host.adds_trees:
            self.follow(0, library_scores)
            self._derivatives = self._problem.derivatives(self._arguments(self._scores[0]))
        gradient, hessian = np.empty((2, *self._scores[0].shape), FLOAT32)
        for k, (output, scale) in enumerate(zip(self._outputs, self._scales, strict=True)):
            scale_into(scale, self._derivatives.gradient[k], gradient[k])
            if not output.smooth:
                hessian[k] = 1 if self._sets[0].weight is None else self._sets[0].weight
                continue
            # With the Hessian's absolute value, Newton's step goes downhill even where the loss is
            # concave, and has the length over which the gradient changes.
            scale_into(scale, self._derivatives.hessian[k], hessian[k])
            np.abs(hessian[k], out=hessian[k])
            if not output.quadratic:
                floor = 1 / (_LONGEST_NEWTON_STEP * output.unit)
                hessians.apply_floor(hessian[k], gradient[k], floor)
        return self._by_row(gradient), self._by_row(hessian)

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        if not self._host.adds_trees:
            return
        self._leaves = {
            k: Leaves(trees, self._first_output + k)
            for k in range(len(self._outputs))
            if self._refits(k)
        }
        changes = self._changes(0, library_scores())
        best = [self._best_step(k, change, trees) for k, change in enumerate(changes)]
        self._steps: list[Step] = [0 * step for step in best]
        for share in SHORTENINGS:
            steps = [share * step for step in best]
            arguments = self._arguments(scores := self._moved(0, changes, steps))
            if is_no_worse(value := self._problem.value(arguments), self._value):
                self._scores[0], self._value, self._steps = scores, value, steps
                self._derivatives = self._problem.derivatives(arguments)
                break
        for output, step in enumerate(self._steps, self._first_output):
            self.steps[index, output] = step

    def follow(self, set_index: int, library_scores: Array) -> None:
        if not self._host.adds_trees:
            self._leaves, self._steps = {}, [1.0] * len(self._outputs)
        self._scores[set_index] = self._moved(
            set_index, self._changes(set_index, library_scores), self._steps
        )

    def scores(self, set_index: int) -> Array:
        return self._by_row(self._scores[set_index])

    def _by_row(self, by_output: Array) -> Array:
        return by_output.T.reshape(-1, *self._shape)

    def _arguments(self, scores: Array) -> Arguments:
        return self._problem.arguments(scores, self._sets[0])

    def _refits(self, k: int) -> bool:
        return self._host.adds_trees and self._host.free_leaves and not self._outputs[k].smooth

    def _natural_scale(self, k: int) -> float:
        """The factor that gives the Hessian a mean of 1, as with squared error, or else the
        gradient the size of L1's. Options such as min_child_weight count on that."""
        output, found = self._outputs[k], self._derivatives
        total = dot(abs(found.hessian[k] if output.smooth else found.gradient[k]), ONE)
        if not (output.smooth or self._refits(k)):  # then the library's own step must be near ours
            total /= output.unit
        return self._sets[0].total_weight / total if 0 < total < math.inf else 1.0

    def _changes(self, set_index: int, library_scores: Array) -> list[Array]:
        """What each output's tree did to the rows: their leaves, or the change in their scores."""
        found, features = [], self._sets[set_index].features
        for k, after in enumerate(np.atleast_2d(library_scores.T)):
            before = self._library_scores[set_index][k]
            if k in self._leaves:
                found.append(self._leaves[k].of(features, before, after))
            else:
                found.append(combine((1, -1), (after, before), np.empty_like(before)))
                scale_into(1.0, after, before)
        return found

    def _best_step(self, k: int, change: Array, trees: Trees) -> Step:
        if self._outputs[k].smooth:
            return 1.0
        loss, penalty, gradient = self._problem.loss, self._host.penalty, self._derivatives.gradient
        arguments = self._arguments(self._scores[0])
        rate = trees.learning_rate(self._first_output + k)
        if k not in self._leaves:
            return best_factor(loss, arguments, gradient[k], change, rate, penalty, k)
        line = Line(loss, arguments, gradient[k], change, self._leaves[k].count, k)
        penalty = penalty._replace(l1=penalty.l1 / self._scales[k])
        return rate * line.best_steps(_LONGEST_SEARCH * self._outputs[k].unit, penalty, flat=1 / 16)

    def _moved(self, set_index: int, changes: list[Array], steps: list[Step]) -> Array:
        moved = np.empty_like(self._scores[set_index])
        for before, change, step, out in zip(
            self._scores[set_index], changes, steps, moved, strict=True
        ):
            if isinstance(step, np.ndarray):
                out[:] = leaves.add(before, change, step)
            else:
                combine((1, step), (before, change), out)
        return moved


def _by_output(scores: Array) -> Array:
    return as_float64(np.atleast_2d(scores.T))
