"""The records that Python hands to the driver of a loss."""

from enum import IntEnum
from typing import NamedTuple

from .arrays import Array

# One place for each of the loss's arrays. Nones at the end may be left out.
Slots = tuple[Array | None, ...]


class Order(IntEnum):
    """What a pass computes besides the value."""

    VALUE = 0  # nothing
    GRADIENT = 1
    PRODUCT = 2  # the Hessian times the vectors; the value becomes vectors . gradient
    DIAGONAL = 3  # the diagonal of the first array's Hessian
    SAVE = 4  # what later products with that Hessian need


class Request(NamedTuple):
    """One pass over a loss's arrays."""

    order: Order
    in_float64: bool
    weight: Array | None = None  # of each item
    divisor: float = 1.0  # of the reduced value
    scale: float = 1.0  # of the derivatives
    upstream: Array | None = None  # of each item's derivatives, in place of `scale`
    vectors: Slots = ()
    # These receive the results.
    values: Array | None = None  # one per item
    gradients: Slots = ()
    products: Slots = ()  # or the diagonal
    zeroed: bool = False  # the derivatives' arrays are known to hold zeros


class Labels(NamedTuple):
    array: Array
    classes: int
    ignored: int | None
    class_weight: Array | None  # float64, contiguous


class Alignment(NamedTuple):
    """The labels of a batch of sequences. Each array is contiguous int64."""

    labels: Array  # flat
    starts: Array  # of each sequence's labels
    label_counts: Array
    lengths: Array  # in time steps; -1 for a masked sequence
