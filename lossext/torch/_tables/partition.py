"""Which rank owns each row of a table."""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Block(NamedTuple):
    start: int  # its first row in the whole table
    length: int
    owner: int
    local: int  # its first row in the owner's share


class Partition:
    """A table is cut into rounds that double in length, and each round into a block per rank.

    When ids are sorted by frequency, each round gets about as many hits as any other, so every
    rank has its share of the frequent rows. The first block of a round is the busiest, so its
    owner moves on from `first_owner` by the golden ratio of the ranks. Dealing out single rows
    would balance as well, but a checkpoint holds runs of rows, and here a rank has a few dozen.
    """

    def __init__(self, rows: int, ranks: int, first_owner: int) -> None:
        self.rows, self.blocks, self.shares = rows, [], [0] * ranks
        start, turn = 0, 0
        while start < rows:
            length = min(2**turn, -((start - rows) // ranks))
            for place in range(ranks):
                owner = (first_owner + int(turn * _GOLDEN_RATIO * ranks) + place) % ranks
                if size := min(length, rows - start):
                    self.blocks.append(Block(start, size, owner, self.shares[owner]))
                    self.shares[owner] += size
                    start += size
            turn += 1
        self._starts, _, owners, locals_ = np.array(self.blocks, np.int64).reshape(-1, 4).T
        self._owners = owners.astype(np.min_scalar_type(ranks))  # which NumPy sorts by radix
        self._shifts = locals_ - self._starts

    def blocks_of(self, rank: int) -> list[Block]:
        return [block for block in self.blocks if block.owner == rank]

    def locate(self, sorted_rows: Array) -> tuple[Array, Array]:
        """Each row's owner, and its place in that owner's share."""
        counts = np.diff(np.searchsorted(sorted_rows, self._starts), append=len(sorted_rows))
        return self._owners.repeat(counts), sorted_rows + self._shifts.repeat(counts)
