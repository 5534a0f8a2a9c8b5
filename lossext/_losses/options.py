"""Declaring a loss's options: each is a dataclass field that carries its own check."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import FLOAT64, Array, as_array
from .._core.checks import check_choice, check_flag, check_integer, check_number
from .._core.weights import sum_weights

_T = TypeVar("_T")


def option(default: _T, check: Callable[[str, object], _T]) -> _T:
    """Typed as the option's value, as `dataclasses.field` is."""
    return dataclasses.field(default=default, metadata={"check": check})


def number(
    default: float, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    return option(default, partial(check_number, low=low, high=high, above=above))


def number_or_none(default: float | None, low: float, high: float) -> float | None:
    return option(
        default, lambda name, value: None if value is None else check_number(name, value, low, high)
    )


def integer(default: int) -> int:
    return option(default, check_integer)


def flag(default: bool) -> bool:
    return option(default, check_flag)


def choice(*choices: str) -> str:
    """The first is the default."""
    return option(choices[0], partial(check_choice, choices=choices))


def weights(ndim: int | None = None) -> Array | None:
    """None by default; an array is kept as a read-only float64 copy."""

    def check(name: str, value: object) -> Array | None:
        if value is None:
            return None
        array = np.array(as_array(name, value), dtype=FLOAT64, order="C")
        if ndim is not None and array.ndim != ndim:
            raise ValueError(f"{name} must be {ndim}-D, not of shape {array.shape}")
        sum_weights(name, array)
        array.flags.writeable = False
        return array

    return option(None, check)


def checked(weights: ArrayLike | None) -> Array | None:
    """What an option made by `weights` holds once its loss exists."""
    return cast(Array | None, weights)
