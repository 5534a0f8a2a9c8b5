"""Choosing how many threads `sampled_step` uses, by timing it.

Threads hand rows to each other twice in every small batch. Whether that pays depends on how far
apart their cores are and on what else runs, which no size can tell. The bits do not depend on it.
"""

import math

from .._kernels.runtime.threads import MAX_THREADS

_FORGETTING = 0.97  # a count that was twice as slow gets another try after 23 rounds


class Pace:
    """For each round of batches, picks the best count so far, or tries its double or its half."""

    def __init__(self) -> None:
        self._best = MAX_THREADS
        self._costs: dict[int, float] = {}  # the latest seconds per unit of work, by count

    def choose(self, most: int) -> int:
        best = min(self._best, most)
        near = best, min(2 * best, most), max(best // 2, 1)
        return min(near, key=lambda count: self._costs.get(count, 0))

    def record(self, threads: int, cost: float) -> None:
        if cost < self._costs.get(self._best, math.inf):
            self._best = threads
        self._costs = {count: _FORGETTING * old for count, old in self._costs.items()}
        self._costs[threads] = cost
