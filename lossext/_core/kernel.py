"""A kernel: what a loss computes, without its reduction and its public methods."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar, Final, NamedTuple, Self, dataclass_transform

import numpy as np

from .._kernels import BadElement
from .._kernels.arrays.formulas import Formula
from .arrays import Array, DType, Scalar, Shape, Shaped, element, float_type
from .request import Labels, Order, Request

Arrays = tuple[Array, ...]
# Multiplies a Hessian by a vector that has the shape of the loss's first array.
Product = Callable[[Array], Array]


class Resizing(NamedTuple):
    large: Array  # has the shape of the interpolated logits, and takes no memory
    align_corners: bool


@dataclasses.dataclass(slots=True)
class Batch:
    """The checked arrays of one call."""

    arrays: Final[Arrays]
    precision: Final[DType]
    like: Final[Array]  # has the items' shape, and the layout for one value per item
    weight: Final[Array | None]
    total_weight: Final[float]
    axis: Final[int] = 0  # of the classes
    labels: Final[Labels | None] = None
    discrete: Final[tuple[int, ...]] = ()  # the places of the arrays that have no gradient
    resizing: Final[Resizing | None] = None

    @property
    def shape(self) -> Shape:
        """Of the items."""
        return self.like.shape


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _Frozen:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True, eq=False)


class Kernel(_Frozen):
    """Each family of losses has a subclass, which checks its arrays and calls its driver.

    A kernel takes its options as they are. A `Loss` checks them by lossext's rules first, and
    `lossext.torch` by torch's.
    """

    name: str  # of the loss, for errors
    names: tuple[str, ...] = ("input", "target")
    # The places whose derivative is a SparseRows, which `compute` gets empty.
    sparse_derivatives: tuple[int, ...] = ()

    second_order: ClassVar[bool] = True
    has_diagonal: ClassVar[bool] = True
    overwrites_input: ClassVar[bool] = False  # whether `out` may be the first array
    costly_value: ClassVar[bool] = False  # whether the gradient repeats much of its work

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        """Check the shapes, the weights and any labels."""
        raise NotImplementedError

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        """What `check` will find, for a caller that has only shapes."""
        raise NotImplementedError

    def compute(self, batch: Batch, request: Request) -> float:
        """Fill the request's arrays, and return the sum of the values over its divisor."""
        raise NotImplementedError

    def compute_plain(
        self, arrays: tuple[object, ...], mean: bool, with_gradient: bool, grad_output: float
    ) -> tuple[Scalar, Array | None] | None:
        """The unweighted sum or mean and its gradient by the first array, with compiled checks.
        None if the arrays need `check`."""
        return None

    def new_derivative(self, array: Array, index: int) -> Array:
        return np.empty_like(array, float_type(array))

    def zeroes_derivative(self, array: Array) -> bool:
        """Whether `new_derivative` gives zeros for this first array."""
        return False

    def save_hessian(self, batch: Batch, request: Request) -> Product | None:
        """None if nothing is worth saving but the arrays."""
        return None

    def with_weight(self, weight: Array) -> Self:
        """With other class weights, or another `pos_weight`. They are not checked."""
        raise NotImplementedError

    def check_order(self, order: Order) -> None:
        if order > Order.GRADIENT and not self.second_order:
            raise NotImplementedError(f"{self.name} has no second derivatives")
        if order == Order.DIAGONAL and not self.has_diagonal:
            raise NotImplementedError(f"{self.name} has no hessian_diagonal")

    def domain_error(self, formula: Formula, batch: Batch, bad: BadElement) -> ValueError:
        name, domain = self.names[bad.array], formula.domains[bad.array]
        assert domain is not None
        value, position = element(name, batch.arrays[bad.array], bad.index)
        return ValueError(
            f"{self.name} needs {name} to be {domain.words}, but {position} is {value!s}"
        )
