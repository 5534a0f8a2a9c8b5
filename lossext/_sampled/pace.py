"""Choosing how many threads `sampled_step` uses, by timing it.

Threads hand rows to each other twice in every small batch. Whether that pays depends on how far
apart their cores are and on what else runs, which no size can tell. The bits do not depend on it.
"""

_FORGETTING = 0.97  # a count that was twice as slow gets another try after 23 rounds


class Pace:
    """For each round of batches, picks the fastest of the last count, its half and its double."""

    def __init__(self) -> None:
        self._halvings = 0
        self._costs: dict[int, float] = {}  # the latest seconds per unit of work, by count

    def choose(self, most: int) -> int:
        near = range(max(self._halvings - 1, 0), self._halvings + 2)
        self._halvings = min(near, key=lambda k: self._costs.get(max(most >> k, 1), 0))
        return max(most >> self._halvings, 1)

    def record(self, threads: int, cost: float) -> None:
        self._costs = {count: _FORGETTING * old for count, old in self._costs.items()}
        self._costs[threads] = cost
