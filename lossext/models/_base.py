"""What the models share: checks of options, their random start, whole fits, and pickling."""

import copy
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import aligned_zeros

Array = NDArray[Any]
_FORMAT_VERSION = 1


def zero_table(rows: int, width: int) -> Array:
    """No two rows share a cache line, which the threads that train them would fight over."""
    return aligned_zeros((rows, width + -width % 16))[:, :width]


def random_table(rng: np.random.Generator, rows: int, width: int) -> Array:
    """Uniform within 1 / width of 0, as word2vec starts."""
    table = zero_table(rows, width)
    np.subtract(rng.random(table.shape, np.float32), 0.5, out=table)
    table *= 2 / width
    return table


class Model:
    __slots__ = ("__dict__", "__weakref__", "_locks")  # so that no copy or pickle has the locks
    _locks: dict[int, AbstractContextManager[bool]]  # by process, for the sake of forked children
    width: int
    progress: bool

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        self._locks = {}
        return self

    def _check_options(self, kind: type, **lowest: float) -> None:
        """Training would refuse most of these too, but only after the data had been read."""
        for name, low in lowest.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral if kind is int else Real):
                noun = "an integer" if kind is int else "a number"
                raise TypeError(f"{name} must be {noun}, not {value!r}")
            if not low <= float(value) < math.inf:
                raise ValueError(f"{name} must be finite and at least {low}, not {value}")

    def _check_width(self, table: Array) -> None:
        if table.shape[1] != self.width:
            raise ValueError(
                f"width is {self.width}, but partial_fit goes on from vectors of width "
                f"{table.shape[1]}; call fit to start again"
            )

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """A copy to fit, whose attributes then replace ours all at once. A fit never writes to the
        arrays that it starts with. So fits take turns, an error changes nothing, and a reader's
        own copy is of one fit. Ctrl-C is no error, and keeps what has been learned."""
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            draft = copy.copy(self)
            try:
                yield draft
            except KeyboardInterrupt:
                vars(self).update(vars(draft))
                raise
            vars(self).update(vars(draft))

    @property
    def _hides_progress(self) -> bool:
        return not self.progress or sys.stderr is None  # as under Windows' pythonw

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"format_version": _FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("format_version")) != _FORMAT_VERSION:
            raise ValueError(f"this model was stored in format {version}, of a later lossext")
        vars(self).update(state)
