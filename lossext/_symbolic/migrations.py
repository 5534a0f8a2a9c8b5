"""Stored formulas of earlier formats."""

from typing import Any

from .graph import TWO_ARRAYS, array_steps


def formula_1_to_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had two arrays without names, and its first steps were called "x" and "t"."""
    renamed = dict(zip("xt", array_steps(2), strict=True))
    steps = [renamed.get(step[0], step) for step in stored["steps"]]
    return stored | {"names": TWO_ARRAYS, "steps": steps}
