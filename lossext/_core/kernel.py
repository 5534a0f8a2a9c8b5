"""A kernel: what a loss computes, without its reduction and its public methods."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, dataclass_transform

from .._kernels import BadElement
from .._kernels.arrays.formulas import Formula
from .._kernels.arrays.intake import empty_like
from .._kernels.arrays.request import Order, Request
from .arrays import Array, Arrays, Shape, Shaped, element
from .batch import Batch, class_axis

# Multiplies a Hessian by a vector that has the shape of the loss's first array.
Product = Callable[[Array], Array]


class Resizing(NamedTuple):
    large: Array  # has the shape of the interpolated logits, and takes no memory
    spatial_axes: int  # how many of the items' last axes are resized
    align_corners: bool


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
    # The indices whose derivative is a SparseRows, which `compute` gets empty.
    sparse_derivatives: tuple[int, ...] = ()
    pools_pixels: bool = False  # whether an item is a class, to which every pixel adds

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

    def new_derivative(self, array: Array, index: int) -> Array:
        """An array to receive a derivative with respect to the array at this index."""
        return empty_like(array)

    def compute_new(self, batch: Batch, request: Request) -> float:
        """`compute`, where the arrays to fill come straight from `new_derivative`."""
        return self.compute(batch, request)

    def can_accumulate(self, batch: Batch, request: Request) -> bool:
        """Whether `compute` would honour `accumulate` in this request."""
        return False

    def with_pixel_weight(self, weight: Array, shape: Shape) -> "Kernel":
        """For a kernel that pools pixels, and an input of this shape. `weight` has as many axes as
        the input, or lacks only its class axis."""
        raise NotImplementedError

    def save_hessian(self, batch: Batch, request: Request) -> Product | None:
        """None if nothing is worth saving but the arrays."""
        return None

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


class ClassKernel(Kernel):
    """What is shared by every loss over classes, whichever driver runs it."""

    axis: int = -1
    class_weight: Array | None = None  # float64, contiguous
    ignore_index: int | None = None

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        shape = arrays[0].shape
        axis = class_axis(self.axis, shape)
        return *shape[:axis], *shape[axis + 1 :]
