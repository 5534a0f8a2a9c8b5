"""A graph's steps as passes over a block, with as few of them as the same arithmetic allows.

A pass spends its time on loads and stores. So each ends with a product and a sum by constants,
which cost it little, and steps that only scale or shift a value join the pass that made it.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from .graph import COMPARISONS, Graph, Step

NO_SHIFT = -0.0  # adding it changes nothing, not even the sign of a zero


class Pass(NamedTuple):
    """operation(*operands) * scale + shift, rounded after each of the three."""

    operation: str
    operands: tuple[int, ...]  # indices in the graph
    scale: float = 1.0
    shift: float = NO_SHIFT


def find_passes(graph: Graph, results: Collection[int]) -> dict[int, Pass]:
    """The pass for each index that still needs one, in order. Arrays and constants need none."""
    indices = graph.needed_for(results)
    uses = Counter([*results, *(each for index in indices for each in graph.steps[index].operands)])
    passes: dict[int, Pass] = {}
    for index in indices:
        step = graph.steps[index]
        if not step.operands:
            continue
        passes[index] = own = _as_copy(graph, step) or Pass(step.operation, step.operands)
        source = own.operands[0]
        if own.operation == "copy" and uses[source] == 1 and _can_absorb(passes.get(source), own):
            earlier = passes.pop(source)
            passes[index] = earlier._replace(scale=earlier.scale * own.scale, shift=own.shift)
    return passes


def _can_absorb(earlier: Pass | None, copy: Pass) -> bool:
    return earlier is not None and not earlier.shift and 1 in (abs(earlier.scale), abs(copy.scale))


def _as_copy(graph: Graph, step: Step) -> Pass | None:
    """None unless the step is one value, scaled and shifted."""
    first, last = step.operands[:1], step.operands[-1:]
    match step.operation, *map(graph.value_of, step.operands):
        case "negative", _:
            return Pass("copy", first, scale=-1.0)
        case "multiply", None, float(constant):
            return Pass("copy", first, scale=constant)
        case "multiply", float(constant), None:
            return Pass("copy", last, scale=constant)
        case "add", None, float(constant):
            return Pass("copy", first, shift=constant)
        case "add", float(constant), None:
            return Pass("copy", last, shift=constant)
        case "subtract", None, float(constant):
            return Pass("copy", first, shift=-constant)
        case "subtract", float(constant), None:
            return Pass("copy", last, scale=-1.0, shift=constant)
        case "where", None, float(yes), float(no) if _is_short(yes) and _is_short(no):
            if graph.steps[first[0]].operation in COMPARISONS:  # which gives 0 or 1
                return Pass("copy", first, scale=yes - no, shift=no)
    return None


def _is_short(number: float) -> bool:
    """Whether it has so few digits that float32 holds the difference of two such exactly."""
    return abs(number) < 1024 and (number * 1024).is_integer()
