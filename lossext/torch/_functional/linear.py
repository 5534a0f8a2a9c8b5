"""An output layer and its cross-entropy in one call."""

from operator import index

import torch
from torch import Tensor

from ..._core.arrays import Shape
from .._bridge.tensors import kernels_take
from . import rules
from .any_loss import made, run_anywhere
from .arguments import is_differentiated, reduction_of, result_type, warn
from .classwise import check_labels
from .cross_entropy import check_softmax_options, cross_entropy
from .routing import TORCH, call_torch, drop_in

_CHUNKS_PROBABILITIES = torch.__version__ >= "2.14.0.dev"


def _check_layer(input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None) -> None:
    fits = (input.ndim, linear_weight.ndim) == (1, 2) or input.ndim == 2 <= linear_weight.ndim
    if not fits or input.shape[-1] != linear_weight.shape[-1]:
        raise RuntimeError(
            "input must be (items, features) and linear_weight (classes, ..., features), "
            f"not {tuple(input.shape)} and {tuple(linear_weight.shape)}"
        )
    if linear_bias is not None and linear_bias.shape != linear_weight.shape[:-1]:
        raise RuntimeError(
            f"linear_bias must have shape {tuple(linear_weight.shape[:-1])}, "
            f"not {tuple(linear_bias.shape)}"
        )


def _through_logits(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor | None,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
) -> Tensor:
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = torch.nn.functional.linear(input, linear_weight.flatten(0, -2), bias)
    return cross_entropy(
        logits.view(*input.shape[:-1], *linear_weight.shape[:-1]),
        target,
        weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
    )


@drop_in
def _in_chunks(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor | None,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
) -> Tensor:
    if weight is not None and is_differentiated(weight):
        weight = weight.detach()  # which gets no gradient from torch's chunks either
    shape: Shape = input.shape[:-1]
    if target.shape != (*shape, len(linear_weight)):
        target = target.reshape(check_labels((*shape, len(linear_weight)), target, weight))
    operation = made(
        rules.LinearCrossEntropyLoss,
        reduction_of(reduction),
        "weight",
        ignore_index=index(ignore_index),
        z_loss=check_softmax_options(0, z_loss)[1],
    )
    dtype, held = result_type(input), torch.promote_types(input.dtype, torch.float32)
    tensors = input.to(held), linear_weight.to(held), target
    if linear_bias is not None:
        tensors += (linear_bias.to(held),)  # type: ignore[assignment]
    return run_anywhere(operation, tensors, weight, dtype=dtype)


def _can_chunk(
    input: Tensor, linear_weight: Tensor, target: Tensor, reduction: str, label_smoothing: float
) -> bool:
    """As torch decides it, so that the same calls have second derivatives."""
    fits = not target.is_floating_point()
    if _CHUNKS_PROBABILITIES and target.shape == (*input.shape[:-1], len(linear_weight)):
        fits = reduction in ("mean", "sum") and target.dtype is input.dtype
        fits &= not is_differentiated(target)
    if linear_weight.ndim == 2 and not label_smoothing and fits:
        return True
    warn(
        "linear_cross_entropy: ``options`` ignored; chunks need unsmoothed labels and a 2-D weight",
        3,
    )
    return False


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
    z_loss: float = 0.0,
) -> Tensor:
    """torch's function. Any `options`, such as True, compute the logits a chunk of items at a time,
    so that they are never all held. The fields of torch's options are not read."""
    on_cpu = kernels_take((input, linear_weight, target, linear_bias, weight))
    if not (on_cpu or z_loss or options is True) and hasattr(TORCH, "linear_cross_entropy"):
        return call_torch(
            linear_cross_entropy,
            input,
            linear_weight,
            target,
            linear_bias=linear_bias,
            weight=weight,
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=options,
        )
    _check_layer(input, linear_weight, linear_bias)
    if ignore_index is None:
        ignore_index = -100
    elif target.shape == (*input.shape[:-1], *linear_weight.shape[:-1]):
        raise RuntimeError("ignore_index needs labels, but target holds probabilities")
    chunked = options is not None and _can_chunk(
        input, linear_weight, target, reduction, label_smoothing
    )
    # A subclass may have its own `linear`, as a quantized weight does.
    chunked &= kernels_take((linear_weight,))
    has_work = linear_weight.numel() and input.is_floating_point()
    return (_in_chunks if chunked and has_work else _through_logits)(
        input,
        linear_weight,
        target,
        linear_bias,
        weight,
        reduction,
        ignore_index,
        label_smoothing,
        z_loss,
    )
