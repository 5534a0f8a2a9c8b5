"""A CustomLoss's formula in torch's own operators, for programs that are traced or exported."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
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
    "gammaln": "lgamma",
    "expit": "sigmoid",
}


def _log_ndtr(x: Tensor) -> Tensor:
    import torch  # which made x, and has no method for this

    result: Tensor = torch.special.log_ndtr(x)
    return result


_NO_METHOD: dict[str, Callable[..., Tensor]] = {
    "where": lambda condition, yes, no: yes.where(condition != 0, no),
    "ndtr": lambda x: 0.5 * (-math.sqrt(0.5) * x).erfc(),  # torch's own is 0 in the lower tail
    "log_ndtr": _log_ndtr,
    "xlogy": lambda x, y: x.xlogy(y.where((x != 0) | (y != 0), 1)),  # or the gradient is 0 / 0
}


def evaluate_in_torch(expression: Expression, arrays: Sequence[Tensor]) -> Tensor:
    """autograd turns a gradient into NaN if the branch that `where` does not take has no finite
    derivative. So a first pass finds which items use each step, and a second cuts off the rest."""
    used = _users(expression, _evaluate(expression, [each.detach() for each in arrays], {}))
    return _evaluate(expression, arrays, used)[expression.result]


def _evaluate(
    expression: Expression, arrays: Sequence[Tensor], used: dict[int, Tensor]
) -> list[Tensor]:
    x, values = arrays[0], list(arrays)
    for index, (operation, operands, constant) in enumerate(
        expression.steps[len(arrays) :], len(arrays)
    ):
        given = [values[operand] for operand in operands]
        if index in used:
            given = [each.where(used[index], each.detach()) for each in given]
        if operation == "constant":
            values.append(x.new_full(x.shape, constant))
        elif operation in _NO_METHOD:
            values.append(_NO_METHOD[operation](*given))
        else:
            method = getattr(given[0], _TORCH_NAMES.get(operation, operation))
            values.append(method(*given[1:]).to(x.dtype))
    return values


def _users(expression: Expression, values: list[Tensor]) -> dict[int, Tensor]:
    """For each step, a mask of the items whose result depends on it."""
    used = {expression.result: values[0].new_ones(values[0].shape).bool()}
    for index in reversed(range(len(expression.names), expression.result + 1)):
        operation, operands, _ = expression.steps[index]
        masks = [used[index]] * len(operands)
        if operation == "where":
            taken = values[operands[0]] != 0
            masks[1:] = used[index] & taken, used[index] & ~taken
        for operand, mask in zip(operands, masks, strict=True):
            used[operand] = used[operand] | mask if operand in used else mask
    return used
