"""A formula of named arrays as a function of the raw scores, one for each predicted array.

Such a formula cannot be tried on made-up numbers, since its data may mean anything. So what
boosting needs to know of it is found from the rows themselves.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from .._core.arrays import Array
from .._core.elementwise import ONE, combine, dot
from .._kernels.arrays.request import Order, Request
from .._losses.base import Loss, plan_of
from .problem import Problem, Rows
from .search import Arguments, Line, Penalty

_SAMPLE = 2048  # rows on which the formula is tried
_RESTARTS, _TOLERANCE = 30, 1e-6  # of the search for the best constants


class Derivatives(NamedTuple):
    """Of the weighted sum. The arrays have the shape (outputs, rows)."""

    gradient: Array
    hessian: Array


class Output(NamedTuple):
    """How the loss depends on one predicted array, near the rows' scores."""

    unit: float  # the step that halves a typical row's gradient
    smooth: bool  # the Hessian tells how the gradient changes, which it does not at a kink
    quadratic: bool


class FormulaProblem(Problem):
    """The arrays before `target` are predicted, and those after it are the rows' data."""

    def __init__(self, loss: Loss, link: str | None, classes: int, columns: int) -> None:
        self.loss, self.link, self.classes, self.columns = (
            loss,
            link or "identity",
            classes,
            columns,
        )
        self._given_link = link
        index = loss._names.index("target")
        self.predicted, self.data = loss._names[:index], loss._names[index + 1 :]

    @property
    def score_link(self) -> str | None:
        return self._given_link

    def check_labels(self, labels: Array) -> None:
        pass

    def needs_calibration(self) -> bool:
        return False

    def arguments(self, scores: Array, rows: Rows) -> Arguments:
        """For scores of shape (outputs, rows)."""
        return Arguments((*scores, rows.labels, *rows.data), rows.weight)

    def value(self, arguments: Arguments) -> float:
        return float(self.loss(*arguments.arrays, sample_weight=arguments.weight))

    def derivatives(self, arguments: Arguments) -> Derivatives:
        """Every output's gradient and Hessian diagonal, from one pass."""
        plan = plan_of(self.loss)
        batch = plan.check(*arguments)
        gradient, hessian = np.empty((2, len(self.predicted), *batch.shape))
        outs: dict[str, Any] = {"gradients": tuple(gradient), "hessians": tuple(hessian)}
        plan.kernel.compute(batch, Request(Order.DIAGONAL, True, batch.weight, **outs))
        return Derivatives(gradient, hessian)

    def output(self, arguments: Arguments, index: int) -> Output:
        sample, unit = _sample(arguments), self._unit(arguments, index)
        scores, step = sample.arrays[index], unit / 4
        below, above = (self.derivatives(sample.at(index, scores + s)) for s in (-step, step))
        low, high = below.hessian[index], above.hessian[index]
        with np.errstate(all="ignore"):
            rise = above.gradient[index] - below.gradient[index]
            missed = np.nansum(abs(rise - step * (low + high)))  # by the trapezoid rule
        smooth = bool(missed < 0.1 * np.nansum(abs(rise)))
        return Output(unit, smooth, smooth and np.allclose(low, high, rtol=1e-9, atol=0))

    def _unit(self, arguments: Arguments, index: int) -> float:
        sample = _sample(arguments)
        count = len(sample.arrays[0])
        line = Line(self.loss, sample, np.zeros(count), np.arange(count, dtype="i"), count, index)
        steps = abs(line.best_steps(2.0**80, Penalty(), flat=1 / 2, octaves=160))
        steps = steps[(steps > 0) & (steps < 2.0**79)]
        # Rows that lie on a kink say nothing of the scale.
        return float(np.median(steps[steps > 1e-6 * steps.mean()])) if len(steps) else 1.0

    def _mean_loss(self, scores: Array, rows: Rows) -> float:
        return self.value(self.arguments(np.atleast_2d(scores.T), rows)) / rows.total_weight

    def _start(self, rows: Rows) -> Array:
        """The outputs' scales may be far apart, as those of a price and its logarithm are. So each
        is first searched alone, and L-BFGS then moves them together, in their own units."""
        count = len(self.predicted)
        for constants in (np.zeros(count), np.ones(count), np.arange(1.0, count + 1)):
            if np.isfinite(value := self._at(constants, rows)[0]):
                break
        else:
            return self.zero()  # of which training complains
        for _ in range(_RESTARTS):
            found, lower, size = self._improved(constants, rows)
            if not lower < value - _TOLERANCE * size:
                break
            constants, value = found, lower
        return constants.reshape(self.zero().shape)

    def _improved(self, constants: Array, rows: Rows) -> tuple[Array, float, float]:
        """Better constants, their loss, and the size of the loss's changes near them."""
        units, leaf = np.ones_like(constants), np.zeros(len(rows.labels), np.int32)
        value, gradient, arguments = self._at(constants, rows)
        for index in range(len(constants)):
            units[index] = self._unit(arguments, index)
            line = Line(self.loss, arguments, gradient[index], leaf, 1, index)
            moved = constants.copy()
            moved[index] += line.best_steps(16 * units[index], Penalty(), flat=1 / 16)[0]
            if (found := self._at(moved, rows))[0] < value:
                constants, (value, gradient, arguments) = moved, found
        size = float(units @ abs(gradient).sum(1)) or 1.0

        def objective(steps: Array) -> tuple[float, Array]:
            total, gradient, _ = self._at(constants + units * steps, rows)
            if not np.isfinite(total):
                return 1.0, np.zeros_like(steps)  # which is worse than no step
            return (total - value) / size, units / size * [dot(each, ONE) for each in gradient]

        options = {"gtol": _TOLERANCE, "ftol": _TOLERANCE**2, "maxfun": 50}
        best = minimize(objective, 0 * units, jac=True, method="L-BFGS-B", options=options)
        return constants + units * best.x, value + size * best.fun, size

    def _at(self, constants: Array, rows: Rows) -> tuple[float, Array, Arguments]:
        scores = np.broadcast_to(constants[:, None], (len(constants), len(rows.labels)))
        if rows.offset is not None:
            scores = combine((1, 1), (scores, rows.offset.T), np.empty(scores.shape))
        arguments = self.arguments(scores, rows)
        gradient = np.empty(scores.shape)
        value, _ = self.loss.value_and_grad(
            *arguments.arrays, sample_weight=rows.weight, wrt=self.predicted, out=tuple(gradient)
        )
        return float(value), gradient, arguments


def _sample(arguments: Arguments) -> Arguments:
    """Evenly spaced among the rows that count, and without their weights."""
    arrays, weight = arguments
    rows = np.arange(len(arrays[0])) if weight is None else np.flatnonzero(weight)
    kept = rows[:: len(rows) // _SAMPLE + 1]
    return Arguments(tuple(each[kept] for each in arrays), None)
