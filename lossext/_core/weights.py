"""Checking and summing arrays of weights."""

import math

from .._kernels import BadElement
from .._kernels.arrays import weights
from .arrays import Array, Shape, broadcasts_to, element


def sum_weights(name: str, array: Array) -> float:
    """Raises ValueError unless all are finite and non-negative."""
    try:
        return weights.sum_item_weights(array, None)
    except BadElement as bad:
        value, position = element(name, array, bad.index)
        raise ValueError(
            f"{name} must be finite and non-negative, but {position} is {value!s}"
        ) from None


def check_broadcasts(name: str, array: Array, shape: Shape) -> None:
    if not broadcasts_to(array.shape, shape):
        raise ValueError(
            f"{name} of shape {array.shape} does not broadcast to the items' shape {shape}"
        )


def total_sample_weight(sample_weight: Array | None, shape: Shape) -> float:
    """Check the weights, and sum them over items of this shape."""
    if sample_weight is None:
        return math.prod(shape)
    check_broadcasts("sample_weight", sample_weight, shape)
    repeats = math.prod(shape) // max(sample_weight.size, 1)
    return check_total(sum_weights("sample_weight", sample_weight) * repeats)


def check_total(total: float) -> float:
    if total == math.inf:
        raise ValueError("the sum of the weights overflows float64")
    return total
