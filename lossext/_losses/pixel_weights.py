"""The shapes in which weights of pixels come, as arrays or as tensors."""

from typing import TypeVar

from .._core.arrays import Array, Shape
from .._core.batch import class_axis
from .._core.kernel import Kernel
from .exported import Tensor

Weight = TypeVar("Weight", Array, Tensor)


def without_class_axis(weight: Weight, logits: Shape, axis: int) -> Weight:
    """Like labels, the weights of rows of classes may have a class axis of length 1."""
    if weight.ndim != len(logits) or weight.shape[axis := class_axis(axis, logits)] != 1:
        return weight
    return weight.squeeze(axis)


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
    return without_class_axis(weight, logits, getattr(on_pixels, "axis", -1))
