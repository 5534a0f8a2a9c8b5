"""A formula of some arrays as a list of steps, each of which uses only earlier ones."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

MOST_STEPS = 256
MOST_ARRAYS = 8
TWO_ARRAYS = "input", "target"  # whatever a function of two parameters calls them

COMPARISONS = "less", "less_equal", "equal", "not_equal"
# The operations that a user's formula may hold, by their number of operands.
_OPERATIONS = {
    1: "negative square sqrt absolute exp expm1 log log1p tanh "
    "gammaln erf erfc ndtr log_ndtr expit",
    2: "add subtract multiply divide power minimum maximum logaddexp xlogy "
    "less less_equal equal not_equal",
    3: "where",
}
OPERAND_COUNTS = {name: count for count, names in _OPERATIONS.items() for name in names.split()}


class Step(NamedTuple):
    operation: str  # "array", "constant", or by NumPy's or SciPy's name
    operands: tuple[int, ...] = ()  # indices of earlier steps
    constant: float = 0.0  # or an array's index


def array_steps(count: int) -> tuple[Step, ...]:
    """The steps that every formula starts with."""
    return tuple(Step("array", (), index) for index in range(count))


class Graph:
    """A growing list of steps, in which equal ones are shared. An index stands for its value."""

    def __init__(self, steps: Iterable[Step], most_steps: float = math.inf) -> None:
        self.steps, self._most_steps = list(steps), most_steps
        self.arrays = sum(step.operation == "array" for step in self.steps)
        self._indices = {step: index for index, step in enumerate(self.steps)}

    def constant(self, value: float) -> int:
        return self._add(Step("constant", (), float(value)))

    def apply(self, operation: str, *operands: int) -> int:
        return self._add(Step(operation, operands))

    def value_of(self, index: int) -> float | None:
        """None unless it is a constant."""
        step = self.steps[index]
        return step.constant if step.operation == "constant" else None

    def needed_for(self, results: Iterable[int]) -> list[int]:
        """The indices that these depend on, themselves too, in order. The arrays always count."""
        needed = {*range(self.arrays), *results}
        for index in reversed(range(len(self.steps))):
            if index in needed:
                needed.update(self.steps[index].operands)
        return sorted(needed)

    def _add(self, step: Step) -> int:
        index = self._indices.setdefault(step, len(self.steps))
        if index >= self._most_steps:
            raise ValueError(f"a formula may have at most {MOST_STEPS} operations and constants")
        if index == len(self.steps):
            self.steps.append(step)
        return index


@dataclass(frozen=True)
class Expression:
    """A finished formula, whose value is that of the step at `result`."""

    names: tuple[str, ...]  # of the arrays
    steps: tuple[Step, ...]
    result: int

    @classmethod
    def of(cls, names: tuple[str, ...], graph: Graph, result: int) -> "Expression":
        """Without the steps that the result does not need."""
        indices = {old: new for new, old in enumerate(graph.needed_for([result]))}
        steps = [graph.steps[old] for old in indices]
        renumbered = [
            step._replace(operands=tuple(indices[old] for old in step.operands)) for step in steps
        ]
        return cls(names, tuple(renumbered), indices[result])

    def stored(self) -> dict[str, object]:
        """In Python's plain types, as a pickle holds it."""
        steps = [tuple(step) for step in self.steps]
        return {"names": self.names, "steps": steps, "result": self.result}

    @classmethod
    def from_stored(
        cls, names: tuple[str, ...], steps: list[tuple[str, tuple[int, ...], float]], result: int
    ) -> "Expression":
        loaded, arrays = tuple(Step(*step) for step in steps), len(names)
        fits = 2 <= len(set(names)) == arrays <= MOST_ARRAYS
        fits &= loaded[:arrays] == array_steps(arrays) and 0 <= result < len(loaded) <= MOST_STEPS
        counts = OPERAND_COUNTS | {"constant": 0}
        for index, (operation, operands, _) in enumerate(loaded[arrays:], arrays):
            fits &= counts.get(operation) == len(operands)
            fits &= all(0 <= operand < index for operand in operands)
        if not fits:
            raise ValueError("the stored formula of this CustomLoss is damaged")
        return cls(tuple(names), loaded, result)

    def __repr__(self) -> str:
        """A step that is used more than once gets a name."""
        uses = Counter(operand for step in self.steps for operand in step.operands)
        arrays = len(self.names)
        texts = ["x", "t"] if arrays == 2 else list(self.names)
        heading = "" if arrays == 2 else f"{', '.join(self.names)}: "
        named: list[str] = []
        for index, (operation, operands, constant) in enumerate(self.steps[arrays:], arrays):
            text = repr(constant) if operation == "constant" else operation
            if operands:
                text += f"({', '.join(texts[operand] for operand in operands)})"
            if operands and uses[index] > 1:
                named.append(f"v{len(named)} = {text}")
                text = f"v{len(named) - 1}"
            texts.append(text)
        return f"<{heading}{'; '.join([*named, texts[self.result]])}>"


def raise_to(graph: Graph, base: int, exponent: int) -> int:
    """A small whole power becomes products, which are exact for a negative base and far faster."""
    power = graph.value_of(exponent)
    if power == 0.5:
        return graph.apply("sqrt", base)
    if power is None or not (math.isfinite(power) and power.is_integer() and abs(power) <= 16):
        return graph.apply("power", base, exponent)
    if power == 0:
        return graph.constant(1)
    result = base
    for digit in f"{abs(int(power)):b}"[1:]:
        result = graph.apply("square", result)
        if digit == "1":
            result = graph.apply("multiply", result, base)
    return result if power > 0 else graph.apply("divide", graph.constant(1), result)
