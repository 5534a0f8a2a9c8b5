"""Naming the rows whose loss is not finite, with which training could never compare two steps."""

import math
from collections.abc import Sequence

import numpy as np

from .._core.arrays import Array
from .._losses.base import Loss
from .problem import Problem
from .search import Arguments
from .traits import with_options


def check_possible(problem: Problem, sets: Sequence[Arguments]) -> None:
    """Given the training rows and then the held-out ones, at their first scores."""
    for index, (arrays, weight) in enumerate(sets):
        if math.isfinite(total := problem.loss(*arrays, sample_weight=weight)):
            continue
        where = f"eval_set[{index - 1}]" if index else "y"
        message = f"{problem.loss!r} is {total} on {where} where training starts"
        count = len(problem.predicted)
        if len(rows := _impossible_rows(problem.loss, arrays, weight, count)):
            names = "target", *problem.data
            held = zip(names, (each[rows[0]] for each in arrays[count:]), strict=True)
            message += (
                f": it is not finite for {len(rows)} of the {len(arrays[0])} rows. The first is "
                f"row {rows[0]}, with {', '.join(f'{name}={value:g}' for name, value in held)}. "
                "Drop such rows or give them a weight of 0, or change the formula to allow them"
            )
        raise ValueError(message)


def _impossible_rows(
    loss: Loss, arrays: Sequence[Array], weight: Array | None, predicted: int
) -> Array:
    """One such row leaves the start at 0, where a logarithm can spoil the others too. So rows that
    are finite at other scores are passed over, if any are left."""
    items = with_options(loss, reduction="none")
    bad = ~np.isfinite(items(*arrays, sample_weight=weight))
    moved = [each + k / (predicted + 1) for k, each in enumerate(arrays[:predicted], 1)]
    always = bad & ~np.isfinite(items(*moved, *arrays[predicted:], sample_weight=weight))
    return np.flatnonzero(always if always.any() else bad)
