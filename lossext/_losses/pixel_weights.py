"""The shapes in which weights of pixels come, as arrays or as tensors."""

from typing import TypeVar

from .._core.arrays import Array, Shape
from .._core.batch import class_axis
from .._core.kernel import Kernel
from .exported import Tensor

Weight = TypeVar("Weight", Array, Tensor)


def check_channel_axis(weight: Shape, mask: Shape) -> None:
    """Broadcasting would take the samples of (samples, height, width) for the mask's channels."""
    if len(mask) > 2 and tuple(weight) == tuple(mask[1:]) and mask[0] == mask[1] > 1:
        raise ValueError(
            f"weights of shape {tuple(weight)} could start with the samples or with the channels "
            f"of a mask of shape {tuple(mask)}; give them as weights[:, None] or weights[None]"
        )


def pixel_weight(weight: Weight, logits: Shape, items: Shape, on_pixels: Kernel) -> Weight:
    """The weights, ready to broadcast to the items of a segmentation loss on pixels."""
    if len(items) == len(logits):
        check_channel_axis(weight.shape, items)
        return weight
    if weight.ndim != len(logits):
        return weight
    axis = class_axis(getattr(on_pixels, "axis", -1), logits)
    return weight.squeeze(axis) if weight.shape[axis] == 1 else weight
