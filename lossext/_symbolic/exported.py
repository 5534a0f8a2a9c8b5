"""A CustomLoss's formula in torch's own operators, for programs that are traced or exported."""

import torch
from torch import Tensor

from .graph import Expression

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


def expression_in_torch(expression: Expression, x: Tensor, t: Tensor) -> Tensor:
    """autograd turns a gradient into NaN if the branch that `where` does not take has no finite
    slope. So a first pass finds which items use each step, and a second cuts the others off."""
    used = _users(expression, _evaluate(expression, x.detach(), t.detach(), {}))
    return _evaluate(expression, x, t, used)[expression.result]


def _evaluate(
    expression: Expression, x: Tensor, t: Tensor, used: dict[int, Tensor]
) -> list[Tensor]:
    values = [x, t]
    for place, (operation, operands, constant) in enumerate(expression.steps[2:], 2):
        given = [values[operand] for operand in operands]
        if place in used:
            given = [torch.where(used[place], each, each.detach()) for each in given]
        if operation == "constant":
            values.append(torch.full_like(x, constant))
        elif operation == "where":
            values.append(torch.where(given[0] != 0, given[1], given[2]))
        else:
            function = getattr(torch, _TORCH_NAMES.get(operation, operation))
            values.append(function(*given).to(x.dtype))
    return values


def _users(expression: Expression, values: list[Tensor]) -> dict[int, Tensor]:
    """For each step, a mask of the items whose result depends on it."""
    used = {expression.result: torch.ones_like(values[0], dtype=torch.bool)}
    for place in range(expression.result, 1, -1):
        operation, operands, _ = expression.steps[place]
        masks = [used[place]] * len(operands)
        if operation == "where":
            taken = values[operands[0]] != 0
            masks[1:] = used[place] & taken, used[place] & ~taken
        for operand, mask in zip(operands, masks, strict=True):
            used[operand] = used[operand] | mask if operand in used else mask
    return used
