"""What `Tables.step` needs to know of a lookup: which id gave each maximum.

Another step may have moved the rows since then, so the table can no longer tell.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from .._core.arrays import Array
from .._kernels.embedding.bags import Bags
from .._kernels.embedding.grouping import as_int64
from .bags import starts_of

_MOST_PENDING = 32
_MOST_FORGOTTEN = 4096

Key = list[bytes]  # the ids and the starts of each max feature


class _Lookup(NamedTuple):
    key: Key
    winners: list[Array]
    steps: int  # that had been taken before it


class PendingMaxima:
    """The winners of the latest lookups that no step has used yet. A step finds its own by its ids.

    Of older lookups only a fingerprint stays, by which a step that needs them is refused. Lookups
    may come from several threads, so each access to a dict is a single call.
    """

    def __init__(self, features: list[int]) -> None:
        self._features, self._steps, self._numbers = features, 0, count()
        self._pending: dict[int, _Lookup] = {}  # by number
        self._forgotten: dict[int, tuple[int, int]] = {}  # a fingerprint and the steps, by number

    def remember(self, lookups: list[Bags]) -> None:
        number = next(self._numbers)
        winners = [each for k in self._features if (each := lookups[k].winners) is not None]
        self._pending[number] = _Lookup(self._key(lookups), winners, self._steps)
        if oldest := self._pending.pop(number - _MOST_PENDING, None):
            self._forgotten[number] = _fingerprint(oldest.key), oldest.steps
        self._forgotten.pop(number - _MOST_FORGOTTEN, None)

    @contextmanager
    def recalled(self, lookups: list[Bags]) -> Iterator[None]:
        """Give the lookups of one step their winners. Ids that were not looked up get none."""
        key, pending = self._key(lookups), self._pending.copy()
        number = next((n for n in reversed(pending) if pending[n].key == key), -1)
        if number >= 0:
            for k, winners in zip(self._features, pending[number].winners, strict=True):
                lookups[k].remember(winners)
        elif (
            dict(self._forgotten.copy().values()).get(_fingerprint(key), self._steps) != self._steps
        ):
            raise ValueError(
                f"the maxima of these ids are no longer known: a step must come within "
                f"{_MOST_PENDING} lookups of its own, or before any other step"
            )
        yield
        self._pending.pop(number, None)
        self._steps += 1

    def _key(self, lookups: list[Bags]) -> Key:
        arrays = [(as_int64(lookups[k].indices), starts_of(lookups[k])) for k in self._features]
        return [array.tobytes() for pair in arrays for array in pair]


def _fingerprint(key: Key) -> int:
    return hash(tuple((len(each), each[:512], each[-512:]) for each in key))
