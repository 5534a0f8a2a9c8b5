"""What Python hands to the kernels of a loss."""

import importlib
import math
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from .arrays import Array, DType, Shape


class Order:
    """What a request's `outs` receive."""

    VALUE: Final = 0  # nothing
    GRADIENT: Final = 1
    PRODUCT: Final = 2  # the Hessian times `vectors`; the value becomes vectors . gradient
    DIAGONAL: Final = 3  # the Hessian's diagonal
    KEEP: Final = 4  # what later products with the Hessian need


class Domain(NamedTuple):
    """The values that an array may hold, besides NaN."""

    low: float
    high: float
    excludes_zero: bool
    words: str


UNIT_INTERVAL = Domain(0.0, 1.0, False, "from 0 to 1")
NON_NEGATIVE = Domain(0.0, math.inf, False, "non-negative")
POSITIVE = Domain(0.0, math.inf, True, "positive")


class Formula:
    """A compiled formula, named "module.function", with its numbers and its arrays' domains."""

    def __init__(
        self,
        name: str,
        *options: float,
        domains: tuple[Domain | None, ...] = (),
        work: int = 0,
        by_item: bool = False,
    ) -> None:
        module, function = name.split(".")
        family = "pointwise" if module in ("regression", "binary", "probabilistic") else "rowwise"
        module = f"{family}.{module}"
        # Cython lists a module's `cdef api` functions here.
        self.code: Any = importlib.import_module(f"lossext._kernels.{module}").__pyx_capi__[
            function
        ]
        self.options = options
        self.domains = domains
        # For a formula over classes: its tiles of scratch memory, and whether it needs an item's
        # classes side by side.
        self.work = work
        self.by_item = by_item


class Newton(NamedTuple):
    """How the Hessian's diagonal is made safe to divide by.

    With `floor`, it becomes a smooth maximum of stiffness times itself and floor |gradient|. With
    `far`, it becomes stiffness over |input - target|, which is first held from `near` to `far`.
    """

    stiffness: float
    floor: float = 0.0
    near: float = 0.0
    far: float = 0.0


class Labels(NamedTuple):
    array: Array
    classes: int
    ignored: int | None
    class_weight: Array | None  # float64, contiguous


@dataclass(slots=True)
class Batch:
    """The checked arrays of one call."""

    arrays: list[Array]
    precision: DType
    shape: Shape  # of the items
    like: Array  # has that shape, and the layout for one value per item
    weight: Array | None
    total: float  # what "mean" divides by
    axis: int = 0  # of the classes
    labels: Labels | None = None
    discrete: tuple[int, ...] = ()  # the places of the arrays that have no gradient


@dataclass(slots=True)
class Request:
    order: int
    outs: list[Array | None]  # one place per array, or empty
    vectors: list[Array | None]  # likewise
    weight: Array | None
    wide: bool  # compute in float64
    divisor: float = 1.0  # of the reduced value
    scale: float = 1.0  # of the derivatives
    upstream: Array | None = None  # of each item's derivatives, in place of `scale`
    values: Array | None = None  # receives one value per item
    class_sums: Array | None = None  # float64 rows, to which a formula over classes adds
    slopes: Array | None = None  # with DIAGONAL, receives the gradient
    newton: Newton | None = None
    reused: bool = False  # `outs` are the user's, and not from `Loss._new_derivative`
