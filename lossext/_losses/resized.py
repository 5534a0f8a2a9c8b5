"""Losses whose logits are first interpolated to the target's size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .._core.arrays import Array, Arrays, Shape, Shaped
from .._core.batch import Batch, class_axis
from .._core.kernel import Kernel, Resizing
from .._kernels import BadElement
from .._kernels.arrays.request import Request
from .._kernels.pointwise.driver import PointwiseKernel
from .._kernels.rowwise import elementwise
from .._kernels.rowwise.kernels import RowKernel, run_resized
from .._kernels.rowwise.tiles import RowFormula
from .exported import Ops, Tensor, resized
from .pixel_weights import check_channel_axis


class _OfShape(NamedTuple):
    shape: Shape


class ResizedKernel(Kernel):
    """`unresized` checks the target against a stand-in for the large logits, which takes no memory.
    Its passes then run on the resizing driver."""

    unresized: Kernel
    axis: int
    align_corners: bool

    second_order = False
    costly_value = True

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        logits, target = arrays
        shape = self.large_shape(logits.shape, target.shape)
        large = np.broadcast_to(np.zeros((), logits.dtype), shape)
        batch = self.unresized.check((large, target), weight)
        resizing = Resizing(large, len(shape) - 2, self.align_corners)
        return batch.replace(arrays=arrays, resizing=None if shape == logits.shape else resizing)

    def large_shape(self, logits: Shape, target: Shape) -> Shape:
        return resized_shape(self.axis, logits, target)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        large = _OfShape(self.large_shape(arrays[0].shape, arrays[1].shape))
        return self.unresized.item_shape([large, arrays[1]])

    def compute(self, batch: Batch, request: Request) -> float:
        return self.unresized.compute(batch, request)

    def can_accumulate(self, batch: Batch, request: Request) -> bool:
        return True

    def with_pixel_weight(self, weight: Array, shape: Shape) -> Self:
        return replace(self, unresized=self.unresized.with_pixel_weight(weight, shape))


class ResizedPointwiseKernel(ResizedKernel):
    """Each channel of each sample is resized as an image of one class, along a new last axis."""

    unresized: PointwiseKernel
    formula: RowFormula

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        if weight is not None:
            check_channel_axis(weight.shape, arrays[1].shape)
        return super().check(arrays, weight)

    def large_shape(self, logits: Shape, target: Shape) -> Shape:
        return resized_mask_shape(logits, target)

    def compute(self, batch: Batch, request: Request) -> float:
        if batch.resizing is None:
            return self.unresized.compute(batch, request)
        given = (*batch.arrays, self.unresized.pos_weight)
        arrays = tuple(array[..., None] for array in given if array is not None)
        resizing = batch.resizing._replace(large=batch.resizing.large[..., None])
        outs = tuple(None if out is None else out[..., None] for out in request.gradients)
        images = batch.replace(axis=arrays[0].ndim - 1)
        try:
            return run_resized(
                self.formula, arrays, images, resizing, request.replace(gradients=outs)
            )
        except BadElement as bad:
            bad.index = bad.index[:-1]
            raise self.domain_error(self.formula, batch, bad) from None


def maybe_resized(kernel: RowKernel | PointwiseKernel, resize: bool, align_corners: bool) -> Kernel:
    if align_corners and not resize:
        raise ValueError("align_corners has a meaning only with resize=True")
    if not resize:
        return kernel
    name = f"{kernel.name} with resize=True"
    if isinstance(kernel, PointwiseKernel):
        formula = elementwise.on_tiles(kernel.formula)
        return ResizedPointwiseKernel(
            name=name, unresized=kernel, axis=1, align_corners=align_corners, formula=formula
        )
    return ResizedKernel(
        name=name,
        pools_pixels=kernel.pools_pixels,
        unresized=kernel,
        axis=kernel.axis,
        align_corners=align_corners,
    )


def exported_resize(ops: Ops, x: Tensor, target: Tensor, axis: int, align_corners: bool) -> Tensor:
    """The logits x, at the size of a target over classes."""
    return resized(ops, x, resized_shape(axis, x.shape, target.shape), axis, align_corners)


def resized_mask_shape(logits: Shape, mask: Shape) -> Shape:
    """For a target that has a number for each channel of each pixel."""
    if (shape := resized_shape(1, logits, mask)) != tuple(mask):
        raise ValueError(
            f"target of shape {tuple(mask)} does not fit input of shape {tuple(logits)} with "
            "resize=True: it must have the same samples and channels, along axes 0 and 1"
        )
    return shape


def resized_shape(axis: int, logits: Shape, target: Shape) -> Shape:
    """The logits' shape with the target's spatial lengths."""
    logits, target = tuple(logits), tuple(target)
    axis = class_axis(axis, logits)
    if not (3 <= len(logits) <= 5 and axis and all(logits[1:])):
        raise ValueError(
            "resize needs input with an axis of samples, a class axis and 1 to 3 spatial axes, "
            f"none of them empty; not shape {logits} with classes along axis {axis}"
        )
    items, classes = target, 1
    if len(target) == len(logits):
        items, classes = (*target[:axis], *target[axis + 1 :]), target[axis]
    if len(items) != len(logits) - 1 or items[0] != logits[0] or classes not in (1, logits[axis]):
        raise ValueError(
            f"target of shape {target} does not fit input of shape {logits} with classes along "
            f"axis {axis}: only their spatial lengths may differ"
        )
    return *items[:axis], logits[axis], *items[axis:]
