"""torch's functions whose items are rows: of classes, of features, or of time steps."""

import math
from operator import index
from typing import Any

import torch
from torch import Tensor

import lossext as lx

from .._bridge.losses import run_loss
from .._bridge.tensors import kernels_take
from .arguments import (
    ForTorch,
    Shape,
    broadcast,
    check_constant,
    check_whole,
    drop_in,
    is_differentiated,
    reduced,
    reduction_of,
    result_type,
    warn,
)

Legacy = bool | None


def _check_class_weight(weight: Tensor | None, classes: int) -> None:
    if not classes:
        raise ForTorch
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"weight must have shape ({classes},), not {tuple(weight.shape)}")


def _items(shape: Shape) -> tuple[Shape, int]:
    """The items' shape and the number of classes."""
    return ((), shape[0]) if len(shape) == 1 else ((shape[0], *shape[2:]), shape[1])


def _check_labels(scores: Shape, target: Tensor, weight: Tensor | None) -> Shape:
    """Returns the items' shape."""
    shape, classes = _items(scores)
    if target.shape != shape and (shape or target.shape != (1,)):
        # A different batch size is torch's one ValueError here.
        batch = target.shape[:1] != shape[:1] if shape else target.ndim == 1
        raise (ValueError if batch else RuntimeError)(
            f"target must have shape {shape} for input of shape {tuple(scores)}, "
            f"not {tuple(target.shape)}"
        )
    check_whole("target", target)
    _check_class_weight(weight, classes)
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
    given = (input, target), _check_labels(input.shape, target, weight), result_type(input)
    return run_loss(lx.NLLLoss, *given, reduction, weight, ignore_index=index(ignore_index))


def _softmax_options(ignore_index: int, label_smoothing: float, z_loss: float) -> dict[str, Any]:
    if not label_smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be at most 1, not {label_smoothing}")
    if not 0 <= z_loss < math.inf:
        raise ValueError(f"z_loss must be finite and at least 0, not {z_loss}")
    return {
        "ignore_index": index(ignore_index),
        "label_smoothing": max(float(label_smoothing), 0.0),
        "z_loss": float(z_loss),
    }


@drop_in
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    ignore_index: int = -100,
    reduce: Legacy = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
) -> Tensor:
    """torch's function. `z_loss` adds that multiple of each item's logsumexp(input)**2."""
    reduction = reduction_of(reduction, size_average, reduce)
    options = _softmax_options(ignore_index, label_smoothing, z_loss)
    if not input.ndim:
        raise ForTorch
    if target.shape != input.shape:
        shape, dtype = _check_labels(input.shape, target, weight), result_type(input)
    else:
        if not target.is_floating_point() or ignore_index >= 0:
            raise RuntimeError(
                "a target of the input's shape holds probabilities, so it must be floating and "
                f"have no ignore_index; its type is {target.dtype}, and ignore_index {ignore_index}"
            )
        shape, classes = _items(input.shape)
        _check_class_weight(weight, classes)
        dtype = result_type(input, target, *[] if weight is None else [weight])
        if weight is not None and is_differentiated(weight):
            smoothing, options["label_smoothing"] = options["label_smoothing"], 0.0
            by_class = weight.view(classes, *[1] * (input.ndim - 2))
            target, weight = (
                by_class * (target.to(dtype) * (1 - smoothing) + smoothing / classes),
                None,
            )
    return run_loss(
        lx.CrossEntropyLoss, (input, target), shape, dtype, reduction, weight, **options
    )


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


def _can_chunk(linear_weight: Tensor, target: Tensor, label_smoothing: float) -> bool:
    """As torch decides it, so that the same calls have second derivatives."""
    if linear_weight.ndim == 2 and not label_smoothing and not target.is_floating_point():
        return True
    warn("linear_cross_entropy: ``options`` ignored; chunks need plain labels and a 2-D weight")
    return False


@drop_in
def _linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor | None,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
    z_loss: float,
    chunked: bool,
) -> Tensor:
    _check_layer(input, linear_weight, linear_bias)
    scores = (*input.shape[:-1], *linear_weight.shape[:-1])
    if target.shape == scores and ignore_index is not None:
        raise RuntimeError("ignore_index needs labels, but target holds probabilities")
    options = _softmax_options(
        -100 if ignore_index is None else ignore_index, label_smoothing, z_loss
    )
    has_work = linear_weight.numel() and input.is_floating_point()
    if chunked and _can_chunk(linear_weight, target, label_smoothing) and has_work:
        shape, dtype = _check_labels(scores, target, weight), result_type(input)
        # NumPy's BLAS has no half types.
        x, table, bias = (
            each if each is None else each.to(torch.promote_types(each.dtype, torch.float32))
            for each in (input, linear_weight, linear_bias)
        )
        given = (x, table, target.reshape(shape), bias), shape, dtype, reduction_of(reduction)
        return run_loss(lx.LinearCrossEntropyLoss, *given, weight, **options)
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = torch.nn.functional.linear(input, linear_weight.flatten(0, -2), bias)
    return cross_entropy(logits.view(scores), target, weight, reduction=reduction, **options)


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
    options: Any = None,
    z_loss: float = 0.0,
) -> Tensor:
    """torch's function. Any `options` turn on lossext's own chunking; their fields are not read."""
    tensors = input, linear_weight, target
    if not all(map(kernels_take, (*tensors, linear_bias, weight))) and not z_loss:
        return torch.nn.functional.linear_cross_entropy(
            *tensors,
            linear_bias=linear_bias,
            weight=weight,
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=options,
        )
    # torch.compile could not pass `options` on to a drop-in function.
    how = reduction, ignore_index, label_smoothing, z_loss, options is not None
    return _linear_cross_entropy(input, linear_weight, target, linear_bias, weight, *how)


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
    _check_class_weight(weight, rows.shape[-1])
    check_constant("weight", weight)
    # The result has the target's shape, where that differs from the items'.
    given = (rows.view(*target.shape, rows.shape[-1]), target), target.shape, result_type(input)
    return run_loss(lx.MultiMarginLoss, *given, reduction, weight, p=int(p), margin=float(margin))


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
    given = (rows, labels), rows.shape[:-1], result_type(input), reduction
    return run_loss(lx.MultiLabelMarginLoss, *given)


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
        return run_loss(lx.MultiLabelSoftMarginLoss, tensors, shape[:-1], dtype, reduction, weight)
    terms = run_loss(lx.BCEWithLogitsLoss, tensors, shape, dtype, "none") * weight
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
    tensors = input1.expand(shape), input2, target.detach()
    given = tensors, shape[:-1], result_type(input1, input2), reduction
    return run_loss(lx.CosineEmbeddingLoss, *given, margin=float(margin))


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
    options: Any = {"margin": float(margin), "p": float(p), "eps": float(eps), "swap": bool(swap)}
    given = tensors, shape[:-1], result_type(*tensors), reduction
    return run_loss(lx.TripletMarginLoss, *given, **options)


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
    lengths = [torch.as_tensor(each).flatten() for each in (input_lengths, target_lengths)]
    check_whole("input_lengths", lengths[0])
    check_whole("target_lengths", lengths[1])
    tensors = log_probs, targets.detach(), *lengths
    given = tensors, log_probs.shape[1:-1], result_type(log_probs), reduction
    return run_loss(lx.CTCLoss, *given, blank=index(blank), zero_infinity=bool(zero_infinity))
