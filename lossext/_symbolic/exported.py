"""A CustomLoss's formula in torch's own operators, for programs that are traced or exported."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .graph import Expression

if TYPE_CHECKING:
    from torch import Tensor

# Tensors' methods, where they are not named as NumPy's functions are.
_TORCH_NAMES = {
    "absolute": "abs",
    "negative": "neg",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "less": "lt",
    "less_equal": "le",
    "equal": "eq",
    "not_equal": "ne",
}


def evaluate_in_torch(expression: Expression, x: Tensor, t: Tensor) -> Tensor:
    """autograd turns a gradient into NaN if the branch that `where` does not take has no finite
    derivative. So a first pass finds which items use each step, and a second cuts off the rest."""
    used = _users(expression, _evaluate(expression, x.detach(), t.detach(), {}))
    return _evaluate(expression, x, t, used)[expression.result]


def _evaluate(
    expression: Expression, x: Tensor, t: Tensor, used: dict[int, Tensor]
) -> list[Tensor]:
    values = [x, t]
    for index, (operation, operands, constant) in enumerate(expression.steps[2:], 2):
        given = [values[operand] for operand in operands]
        if index in used:
            given = [each.where(used[index], each.detach()) for each in given]
        if operation == "constant":
            values.append(x.new_full(x.shape, constant))
        elif operation == "where":
            values.append(given[1].where(given[0] != 0, given[2]))
        else:
            method = getattr(given[0], _TORCH_NAMES.get(operation, operation))
            values.append(method(*given[1:]).to(x.dtype))
    return values


def _users(expression: Expression, values: list[Tensor]) -> dict[int, Tensor]:
    """For each step, a mask of the items whose result depends on it."""
    used = {expression.result: values[0].new_ones(values[0].shape).bool()}
    for index in range(expression.result, 1, -1):
        operation, operands, _ = expression.steps[index]
        masks = [used[index]] * len(operands)
        if operation == "where":
            taken = values[operands[0]] != 0
            masks[1:] = used[index] & taken, used[index] & ~taken
        for operand, mask in zip(operands, masks, strict=True):
            used[operand] = used[operand] | mask if operand in used else mask
    return used
