"""A loss over classes whose logits are first interpolated to the labels' size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Arrays, Shape, Shaped
from .._core.batch import Batch, class_axis
from .._core.kernel import Kernel, Resizing
from .._kernels.arrays.request import Request
from .classwise import RowKernel


class _OfShape(NamedTuple):
    shape: Shape


class ResizedKernel(Kernel):
    """The plain kernel checks the target against a stand-in for the large logits, which takes no
    memory. Its passes then run on the resizing driver."""

    plain: RowKernel
    align_corners: bool

    second_order = False
    costly_value = True

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        logits, target = arrays
        shape = resized_shape(self.plain.axis, logits.shape, target.shape)
        large = np.broadcast_to(np.zeros((), logits.dtype), shape)
        batch = self.plain.check((large, target), weight)
        resizing = None if shape == logits.shape else Resizing(large, self.align_corners)
        return batch.replace(arrays=arrays, resizing=resizing)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        shape = resized_shape(self.plain.axis, arrays[0].shape, arrays[1].shape)
        return self.plain.item_shape([_OfShape(shape)])

    def compute(self, batch: Batch, request: Request) -> float:
        return self.plain.compute(batch, request)


def maybe_resized(kernel: RowKernel, resize: bool, align_corners: bool) -> Kernel:
    if align_corners and not resize:
        raise ValueError("align_corners has a meaning only with resize=True")
    if not resize:
        return kernel
    name = f"{kernel.name} with resize=True"
    return ResizedKernel(name=name, plain=kernel, align_corners=align_corners)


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
