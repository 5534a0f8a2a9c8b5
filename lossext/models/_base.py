"""What the models share: checks of options, their random start, failed fits, and pickling."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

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
    width: int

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
    def _undone_on_error(self) -> Iterator[None]:
        """A fit trains copies, so the old attributes are still whole. Ctrl-C is no error, and keeps
        what has been learned."""
        before = vars(self).copy()
        try:
            yield
        except Exception:
            vars(self).update(before)
            raise

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"format_version": _FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("format_version")) != _FORMAT_VERSION:
            raise ValueError(f"this model was stored in format {version}, of a later lossext")
        vars(self).update(state)
