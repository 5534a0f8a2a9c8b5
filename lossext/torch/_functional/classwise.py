"""torch's functions whose items are rows: of classes, of features, or of time steps."""

import math
from operator import index

import torch
from torch import Tensor

import lossext as lx

from ..._core.arrays import Shape
from . import rules
from .any_loss import made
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
    if not isinstance(weight, Tensor | None):
        raise TypeError(f"weight must be a tensor, not {type(weight).__name__}")
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"weight must have shape ({classes},), not {tuple(weight.shape)}")


def items_and_classes(shape: Shape) -> tuple[Shape, int]:
    """The items' shape and the number of classes."""
    axes = tuple(shape)
    return (axes[:1] + axes[2:], axes[1]) if len(axes) > 1 else ((), axes[0])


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
    check_labels(input.shape, target, weight)
    operation = made(rules.NLLLoss, reduction, "weight", ignore_index=index(ignore_index))
    return operation.run((input, target), result_type(input), weight)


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
    margin = number("margin", margin)
    operation = made(rules.MultiMarginLoss, per_item(reduction), "weight", p=int(p), margin=margin)
    # The result has the target's shape, where that differs from the items'.
    rows = rows.view(*target.shape, rows.shape[-1])
    return operation.run((rows, target), result_type(input), weight)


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
    return made(lx.MultiLabelMarginLoss, reduction).run((rows, labels), result_type(input))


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
    if weight is None or (weight.shape == tensors[0].shape[-1:] and not is_differentiated(weight)):
        return made(rules.MultiLabelSoftMarginLoss, reduction, "weight").run(tensors, dtype, weight)
    terms = made(rules.BCEWithLogitsLoss, "none").run(tensors, dtype) * weight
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
    dtype = result_type(input1, input2)
    if not input1.shape[:-1] == input2.shape[:-1] == target.shape:
        input1 = torch.broadcast_tensors(input1, input2, target[..., None])[0]
    operation = made(rules.CosineEmbeddingLoss, reduction, margin=number("margin", margin))
    return operation.run((input1, input2, target.detach()), dtype)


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
    tensors = broadcast(*torch.atleast_1d(anchor, positive, negative))
    width = next((each.shape[-1] for each in tensors if each.shape[-1] != 1), 1)
    narrow = sum(each.shape[-1:] != (width,) for each in (anchor, positive, negative))
    if not (p > 0 and width) or (anchor.ndim and narrow > 1):
        raise ForTorch
    operation = made(
        rules.TripletMarginLoss,
        reduction,
        margin=number("margin", margin),
        p=number("p", p),
        eps=number("eps", eps),
        swap=bool(swap),
    )
    return operation.run(tensors, result_type(*tensors))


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
    operation = made(
        rules.CTCLoss, reduction, blank=index(blank), zero_infinity=bool(zero_infinity)
    )
    return operation.run((log_probs, targets.detach(), *lengths), result_type(log_probs))
