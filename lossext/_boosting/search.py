"""The step that minimises the loss of each leaf's rows."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.elementwise import combine, multiply
from .._kernels.boosting import leaves
from .._losses.base import Loss
from .traits import with_options

_ROWS_IN_A_LEAF, _ROWS_IN_A_TREE = 2**10, 2**15  # of each sign of the gradient; more are sampled
_OCTAVES, _HALVINGS = 40, 14  # a step is found between 2^-40 of the longest and that, to 0.2%
_SCANNED = np.append(0, np.outer([-1, 1], 2.0 ** np.arange(-3, 4)))  # in typical residuals
# Shares of a round's step, which are tried in turn until the training loss is no worse.
SHORTENINGS = 1.0, 0.5, 0.25, 2.0**-4, 2.0**-8, 2.0**-16


def is_no_worse(value: float, before: float) -> bool:
    return -np.inf < value <= before + 1e-12 * abs(before)


class Arguments(NamedTuple):
    """The loss's arrays, with an entry for each row, and the rows' weights."""

    arrays: tuple[Array, ...]
    weight: Array | None

    def at(self, index: int, scores: Array) -> "Arguments":
        return self._replace(arrays=(*self.arrays[:index], scores, *self.arrays[index + 1 :]))


class Penalty(NamedTuple):
    """The libraries' reg_lambda, reg_alpha and max_delta_step."""

    l2: float = 0.0
    l1: float = 0.0
    longest: float = 0.0  # 0 for no limit


class Line:
    """The loss of each leaf's rows at scores + step * direction, where the direction is 1 unless
    there is one leaf. The scores are the loss's array at `index`. A sample stands for a large leaf,
    with the same `gradient` at a step of 0."""

    def __init__(
        self,
        loss: Loss,
        arguments: Arguments,
        gradient: Array,
        leaf: Array,
        count: int,
        index: int = 0,
        direction: Array | None = None,
    ) -> None:
        size = (
            max(_ROWS_IN_A_LEAF, _ROWS_IN_A_TREE / count) if len(leaf) > _ROWS_IN_A_TREE else np.inf
        )
        kept, self._weight = leaves.sample(leaf, count, gradient, arguments.weight, size)
        self.sample = Arguments(tuple(each[kept] for each in arguments.arrays), None)
        self._loss, self._leaf, self._count, self._index = loss, leaf[kept], count, index
        self._direction = None if direction is None else direction[kept]
        self._factor = self._weight if self._direction is None else self._weight * self._direction

    def best_steps(
        self,
        longest: float,
        penalty: Penalty,
        guess: Array | float = 0.0,
        flat: float = 0.0,
        octaves: int = _OCTAVES,
    ) -> Array:
        """It bisects the logarithm of each step's length, on whether the loss still falls there.
        That needs no Hessian and no idea of the targets' scale, and no kink can mislead it. Where
        there is a guess, it looks within a factor of 2 of that. The loss counts as flat where its
        gradient is less than `flat` times the first, so that a leaf with no minimum stops too."""
        first = self._gradient(np.zeros(self._count))
        downhill = np.where(guess, np.sign(guess), -np.sign(first))
        least = penalty.l1 + flat * abs(first)
        high = np.where(guess, np.minimum(2 * np.abs(guess), longest), longest)
        factor = np.where(guess, 4.0, 2.0**octaves)
        steps = shortest = downhill * high / factor
        for _ in range(_HALVINGS):
            factor = np.sqrt(factor)
            tried = factor * steps
            falls = downhill * self._gradient(tried) < -least
            steps = np.where(falls, tried, steps)
        steps = np.where((steps == shortest) & (guess == 0), 0.0, steps)
        if penalty.l2:  # as with squared error, it counts as that many rows that ask for no step
            weight = leaves.sums(self._leaf, self._count, np.ones_like(self._weight), self._weight)
            steps *= weight / (weight + penalty.l2)
        return steps.clip(-penalty.longest, penalty.longest) if penalty.longest else steps

    def scan(self, typical: float) -> Array:
        """The best of a few long steps, for a loss whose nearest minimum may be a poor one."""
        items, values = with_options(self._loss, reduction="none"), []
        for step in typical * _SCANNED:
            found = items(*self._moved(np.full(self._count, step)))
            values.append(leaves.sums(self._leaf, self._count, found, self._weight))
        best: Array = _SCANNED[np.nan_to_num(values, nan=np.inf).argmin(0)]
        return typical * best

    def _moved(self, steps: Array) -> tuple[Array, ...]:
        scores = self.sample.arrays[self._index]
        if self._direction is None:
            moved = leaves.add(scores, self._leaf, steps)
        else:
            moved = combine((1, *steps), (scores, self._direction), np.empty_like(scores))
        return self.sample.at(self._index, moved).arrays

    def _gradient(self, steps: Array) -> Array:
        """Of each leaf's loss, with respect to its step."""
        try:
            found = self._loss.grad(*self._moved(steps), wrt=self._loss._names[self._index])
        except ValueError:  # outside the loss's domain
            return np.full(self._count, np.nan)
        return leaves.sums(self._leaf, self._count, found, self._factor)


def best_factor(
    loss: Loss,
    arguments: Arguments,
    gradient: Array,
    direction: Array,
    rate: float,
    penalty: Penalty,
    index: int = 0,
) -> float:
    """The factor that takes a round's trees, which hold the rate, that share of the best way."""
    along = multiply(direction, gradient, np.empty_like(direction))
    line = Line(loss, arguments, along, np.zeros(len(along), np.int32), 1, index, direction)
    # A leaf that the library has held to max_delta_step must not grow past it.
    longest = (1 if penalty.longest else 2**8) / (rate or 1)
    return rate * max(0.0, float(line.best_steps(longest, Penalty())[0]))
