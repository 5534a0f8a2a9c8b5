"""Checks of a call's options and names. Each returns the value as a built-in Python object."""

import math
import numbers
from typing import TypeVar

import numpy as np

_T = TypeVar("_T")


def _unwrap(value: object) -> object:
    """A 0-d array, as numpy.load returns a stored number, counts as that number."""
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def check_real(name: str, value: object) -> float:
    """Any real number, infinite and NaN too."""
    value = _unwrap(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite number from `low` to `high`; with `above`, not `low` itself."""
    number = check_real(name, value)
    if not (math.isfinite(number) and low <= number <= high) or (above and number == low):
        needs = ["finite"]
        if low > -math.inf:
            needs.append(f"{'above' if above else 'at least'} {low:g}")
        if high < math.inf:
            needs.append(f"at most {high:g}")
        raise ValueError(f"{name} must be {' and '.join(needs)}, not {number!r}")
    return number


def check_integer(name: str, value: object, low: int = 1 - 2**63, high: int = 2**63 - 1) -> int:
    value = _unwrap(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")
    return int(value)


def check_flag(name: str, value: object) -> bool:
    value = _unwrap(value)
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return str(value)


def check_wrt(wrt: object, names: tuple[str, ...]) -> tuple[int, ...]:
    """The indices among `names` of one name, or of a tuple of them."""
    chosen = wrt if isinstance(wrt, tuple) else (wrt,)
    indices = tuple(names.index(check_choice("wrt", name, names)) for name in chosen)
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"wrt must name one or more arrays, each once, not {wrt!r}")
    return indices


def bind_arrays(
    loss: str, names: tuple[str, ...], optional: int, arrays: tuple[_T, ...], named: dict[str, _T]
) -> tuple[_T, ...]:
    """A loss's arrays in order. The last `optional` are left out where they are None or missing."""
    given = {name: arrays[index] for index, name in enumerate(names[: len(arrays)])}
    for name, array in named.items():
        if name not in names:
            raise TypeError(
                f"{loss} got an unexpected argument {name!r}; its arrays are {', '.join(names)}"
            )
        if given.get(name) is None:
            given[name] = array
        elif array is not None:
            raise TypeError(f"{loss} got {name} twice")
    required = names[: len(names) - optional]
    missing = ", ".join([name for name in required if name not in given])
    if len(arrays) > len(names) or missing:
        raise TypeError(
            f"{loss} takes {len(names)} arrays ({', '.join(names)}), not {len(arrays) + len(named)}"
            + (f"; it lacks {missing}" if missing else "")
        )
    return tuple(given[name] for name in names if name in required or given.get(name) is not None)
