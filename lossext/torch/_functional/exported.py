"""Running a loss's exported form, which holds only torch's operators."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from ..._core.batch import class_axis
from ..._kernels.arrays.domains import NON_NEGATIVE, POSITIVE, UNIT_INTERVAL, Domains
from ..._kernels.rowwise.kernels import check_several_classes
from ..._losses.base import Loss, plan_of
from ..._losses.dice import DiceLoss
from ..._losses.exported import Counted, Ops, weighted
from ..._losses.pixel_weights import pixel_weight
from .._bridge.losses import LossOperation
from . import rules
from .routing import TORCH

_WITH_SPARSE_GRADIENTS = SimpleNamespace(
    **vars(TORCH) | {"embedding": partial(TORCH.embedding, sparse=True)}
)
_IS_OUTSIDE = {
    UNIT_INTERVAL: lambda x: (x < 0) | (x > 1),
    NON_NEGATIVE: lambda x: x < 0,
    POSITIVE: lambda x: x <= 0,
}


def run_exported(
    operation: LossOperation,
    tensors: tuple[Tensor, ...],
    dtype: torch.dtype,
    option: Tensor | None,
    sample_weight: Tensor | None,
) -> Tensor:
    """What `operation.run` gives. As in the kernels, half types are widened."""
    held, terms = torch.promote_types(dtype, torch.float32), operation.loss._terms
    ops = _WITH_SPARSE_GRADIENTS if operation.sparse else TORCH
    tensors = tuple(each.to(held) if each.is_floating_point() else each for each in tensors)
    if sample_weight is not None:
        sample_weight = _item_weights(operation, tensors, sample_weight.to(held))
    elif not operation.is_reduced:
        operation.kernel.item_shape(tensors)  # which checks that the parts of a sum agree
    pools = [plan_of(loss).kernel.pools_pixels for _, loss in terms]
    values = []
    for (factor, loss), pools_pixels in zip(terms, pools, strict=True):
        options = _array_options(loss, held, tensors[0].device)
        if operation.option and option is not None:
            options[operation.option] = option.to(held)
        given, weight = (
            _nan_outside_domains(loss, _promoted(loss, tensors, held), held),
            sample_weight,
        )
        if not rules.hold_for(loss):
            weight = None if weight is None else _nan_if_negative(weight)
            if operation.option in ("weight", "pos_weight") and option is not None:
                options[operation.option] = _nan_if_negative(options[operation.option])
        # Beside a loss on pixels, one that pools them takes the same weights for its pixels.
        if weight is not None and not (pools_pixels and (all(pools) or not operation.is_reduced)):
            given = _without_masked_items(loss, given, weight != 0)
            if pools_pixels:
                options["pixel_weight"], weight = weight, None
        values.append(factor * _reduced(loss, _items(loss, ops, given, options), weight))
    return sum(values[1:], values[0]).to(dtype)


def _item_weights(operation: LossOperation, tensors: tuple[Tensor, ...], weight: Tensor) -> Tensor:
    """In the items' shape."""
    shape, logits = operation.kernel.item_shape(tensors), tuple(tensors[0].shape)
    kernels = [plan_of(loss).kernel for _, loss in operation.loss._terms]
    on_pixels = [each for each in kernels if not each.pools_pixels]
    if on_pixels and (len(on_pixels) < len(kernels) or hasattr(on_pixels[0], "axis")):
        weight = pixel_weight(weight, logits, shape, on_pixels[0])
    return weight.expand(shape)


def _array_options(loss: Loss, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    return {
        name: torch.tensor(value.tolist(), dtype=dtype, device=device)
        for name, value in loss._options().items()
        if isinstance(value, np.ndarray)
    }


def _promoted(loss: Loss, tensors: tuple[Tensor, ...], dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Arrays of one kind get one type, and one shape unless the loss resizes them itself."""
    if not loss._promotes_types:
        return tensors
    tensors = tuple(each.to(dtype) for each in tensors)
    return tensors if getattr(loss, "resize", False) else torch.broadcast_tensors(*tensors)


def _nan_if_negative(weight: Tensor) -> Tensor:
    return weight.masked_fill(weight < 0, torch.nan)


def _nan_outside_domains(
    loss: Loss, tensors: tuple[Tensor, ...], dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """NaN for each value that the kernels would refuse. An assertion would not do: tracers and
    ONNX drop it, and on a GPU it ends the process's use of the device."""
    found = list(tensors)
    for index, domain in enumerate(_domains(loss, tensors)):
        if domain in _IS_OUTSIDE:
            tensor = tensors[index].to(dtype)
            outside = _IS_OUTSIDE[domain](tensor)
            if isinstance(loss, DiceLoss) and loss.sigmoid:
                outside = outside & (tensor != loss.ignore_index)
            found[index] = tensor.masked_fill(outside, torch.nan)
    return tuple(found)


def _domains(loss: Loss, tensors: tuple[Tensor, ...]) -> Domains:
    x, target = tensors[:2]
    if (axis := getattr(loss, "axis", None)) is not None:
        axis = class_axis(axis, tuple(x.shape))
        if target.ndim != x.ndim or target.shape[axis] != x.shape[axis]:
            return ()  # it holds labels
    if isinstance(loss, DiceLoss):
        return None, UNIT_INTERVAL
    kernel = plan_of(loss).kernel
    formula = getattr(getattr(kernel, "unresized", kernel), "formula", None)
    return getattr(formula, "domains", None) or ()


def _without_masked_items(
    loss: Loss, tensors: tuple[Tensor, ...], kept: Tensor
) -> tuple[Tensor, ...]:
    """Zeros for whatever an item of weight 0 holds, such as a NaN or a label out of range."""

    def masked(tensor: Tensor) -> Tensor:
        mask = kept
        if tensor.ndim == kept.ndim + 1:  # an item is a row
            mask = kept.unsqueeze(class_axis(getattr(loss, "axis", -1), tuple(tensor.shape)))
        fits = tensor.ndim == mask.ndim and all(
            length in (1, own) for length, own in zip(mask.shape, tensor.shape, strict=True)
        )
        return tensor.where(mask, tensor.new_zeros(())) if fits else tensor

    # A loss of more arrays has some that all its items share, such as a table.
    every_array = loss._promotes_types or len(loss._names) <= 3
    return tuple(
        masked(tensor) if every_array or index == 0 or name == "target" else tensor
        for index, (name, tensor) in enumerate(zip(loss._names, tensors, strict=False))
    )


def _items(
    loss: Loss, ops: Ops, tensors: tuple[Tensor, ...], options: dict[str, Tensor]
) -> Counted:
    axis = getattr(loss, "axis", None)
    if axis is not None and loss._link == "softmax" and not rules.hold_for(loss):
        check_several_classes(type(loss).__name__, tuple(tensors[0].shape), axis, "a sigmoid loss")
    found = loss._exported(ops, *tensors, **options)
    return found if isinstance(found, Counted) else Counted(found, torch.ones_like(found))


def _reduced(loss: Loss, items: Counted, weight: Tensor | None) -> Tensor:
    values, counts = items
    if weight is not None:
        values = weighted(weight, values)
        counts = counts if loss.reduction == "itemmean" else counts * weight
    if loss.reduction in ("none", "sum"):
        return values if loss.reduction == "none" else values.sum()
    if loss.reduction == "batchmean":
        return values.sum() / (values.shape[0] if values.ndim else 1)
    total = counts.sum()
    return torch.where(total == 0, loss.empty_mean, values.sum() / total.where(total != 0, 1))
