"""torch's functions whose items are rows: of classes, of features, or of time steps."""

import math
from operator import index

import numpy as np
import torch
from torch import Tensor

from ..._core.arrays import Shape
from ..._core.elementwise import ONE
from ..._losses.classwise import ClassKernel
from .._bridge.losses import run_loss
from .._bridge.tensors import to_array
from . import rules as kernels
from .arguments import (
    Legacy,
    broadcast,
    check_constant,
    check_whole,
    is_differentiated,
    number,
    per_item,
    reduced,
    reduction_of,
    result_type,
)
from .routing import ForTorch, drop_in


def check_class_weight(weight: Tensor | None, classes: int) -> None:
    if not classes:
        raise ForTorch
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"weight must have shape ({classes},), not {tuple(weight.shape)}")


def items_and_classes(shape: Shape) -> tuple[Shape, int]:
    """The items' shape and the number of classes."""
    first, *others = shape
    return ((first, *others[1:]), others[0]) if others else ((), first)


def check_labels(scores: Shape, target: Tensor, weight: Tensor | None) -> Shape:
    """Returns the items' shape."""
    shape, classes = items_and_classes(scores)
    if target.shape != shape and (shape or target.shape != (1,)):
        # A different batch size is torch's one ValueError here.
        batch = target.shape[:1] != shape[:1] if shape else target.ndim == 1
        raise (ValueError if batch else RuntimeError)(
            f"target must have shape {shape} for input of shape {tuple(scores)}, "
            f"not {tuple(target.shape)}"
        )
    check_whole("target", target)
    if weight is not None or not classes:
        check_class_weight(weight, classes)
        check_constant("weight", weight)
    return shape


@drop_in
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    ignore_index: int = -100,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    if not input.ndim:
        raise ValueError("input must have a class axis, but it is 0-d")
    return run_loss(
        kernels.nll(index(ignore_index)),
        (input, target),
        shape=check_labels(input.shape, target, weight),
        dtype=result_type(input),
        reduction=reduction,
        weight=weight,
    )


def _as_rows(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"input must have at most 2 axes, not shape {tuple(input.shape)}")
    if input.ndim and not input.shape[-1]:
        raise ForTorch
    return input if input.ndim else input[None]


@drop_in
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(f"weight must be 1-D, not of shape {tuple(weight.shape)}")
    rows = _as_rows(input)
    if target.ndim > 1 or target.numel() != math.prod(rows.shape[:-1]):
        raise RuntimeError(
            f"target of shape {tuple(target.shape)} does not fit input of shape {tuple(rows.shape)}"
        )
    check_whole("target", target)
    check_class_weight(weight, rows.shape[-1])
    check_constant("weight", weight)
    # The result has the target's shape, where that differs from the items'.
    return run_loss(
        kernels.multi_margin(int(p), number("margin", margin)),
        (rows.view(*target.shape, rows.shape[-1]), target),
        shape=target.shape,
        dtype=result_type(input),
        reduction=per_item(reduction),
        weight=weight,
    )


@drop_in
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    rows, labels = _as_rows(input), torch.atleast_1d(target)
    if labels.shape != rows.shape:
        raise RuntimeError(f"target must have the input's shape {input.shape}, not {target.shape}")
    check_whole("target", target)
    return run_loss(
        kernels.MULTILABEL_MARGIN,
        (rows, labels),
        shape=rows.shape[:-1],
        dtype=result_type(input),
        reduction=reduction,
    )


@drop_in
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce, strict=True)
    if not (input.ndim and input.shape[-1] and input.is_floating_point()):
        raise ForTorch
    dtype = result_type(input, target, *[] if weight is None else [weight], autocast=False)
    tensors = torch.broadcast_tensors(input, target)
    shape = tensors[0].shape
    if weight is None or (weight.shape == shape[-1:] and not is_differentiated(weight)):
        return run_loss(
            kernels.MULTILABEL_SOFT_MARGIN,
            tensors,
            shape=shape[:-1],
            dtype=dtype,
            reduction=reduction,
            weight=weight,
        )
    kernel = kernels.bce_with_logits(False, 0.0)
    terms = run_loss(kernel, tensors, shape=shape, dtype=dtype, reduction="none") * weight
    return reduced(terms.mean(-1), reduction)


@drop_in
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "the inputs must be 2-D with a 1-D target, or 1-D with a 0-d one, not of shapes "
            f"{tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(target.shape)}"
        )
    if input1.shape[-1] != input2.shape[-1] or not input1.shape[-1]:
        raise ForTorch
    shape = broadcast(input1, input2, target[..., None])[1]
    return run_loss(
        kernels.cosine(number("margin", margin)),
        (input1.expand(shape), input2, target.detach()),
        shape=shape[:-1],
        dtype=result_type(input1, input2),
        reduction=reduction,
    )


@drop_in
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    if margin <= 0:
        raise ValueError(f"margin must be above 0, not {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise RuntimeError(
            "anchor, positive and negative must have the same number of axes, not "
            f"{anchor.ndim}, {positive.ndim} and {negative.ndim}"
        )
    tensors, shape = broadcast(*torch.atleast_1d(anchor, positive, negative))
    narrow = sum(each.shape[-1:] != shape[-1:] for each in (anchor, positive, negative))
    if not (p > 0 and shape[-1]) or (anchor.ndim and narrow > 1):
        raise ForTorch
    kernel = kernels.triplet(
        number("margin", margin), number("p", p), number("eps", eps), bool(swap)
    )
    return run_loss(
        kernel, tensors, shape=shape[:-1], dtype=result_type(*tensors), reduction=reduction
    )


@drop_in
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    reduction = reduction_of(reduction)
    if log_probs.ndim not in (2, 3) or not log_probs.numel() or blank < 0:
        raise RuntimeError(
            f"log_probs must be (time, batch, classes) and not empty, and blank a class; they are "
            f"of shape {tuple(log_probs.shape)}, and {blank}"
        )
    lengths = [
        torch.as_tensor(each, device="cpu").flatten() for each in (input_lengths, target_lengths)
    ]
    check_whole("input_lengths", lengths[0])
    check_whole("target_lengths", lengths[1])
    return run_loss(
        kernels.ctc(index(blank), bool(zero_infinity), per_label=reduction == "mean"),
        (log_probs, targets.detach(), *lengths),
        shape=log_probs.shape[1:-1],
        dtype=result_type(log_probs),
        reduction=reduction,
    )


def total_weight(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, axis: int, labels: bool
) -> Tensor:
    """What a mean over classes divides by. `labels`: whether the target holds them even if it has
    the input's shape."""
    kernel: ClassKernel = (kernels.nll if labels else kernels.cross_entropy)(
        ignore_index, axis=axis
    )
    if weight is not None:
        kernel = kernel.with_weight(to_array(weight.detach().cpu()))
    batch = kernel.check((np.broadcast_to(ONE, input.shape), to_array(target.cpu())), None)
    return torch.tensor(batch.total_weight, dtype=torch.float64, device=input.device)
