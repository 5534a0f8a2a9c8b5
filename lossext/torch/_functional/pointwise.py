"""torch's functions with one item per element."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import lossext as lx

from .._bridge.operators import BadValue
from . import rules
from .any_loss import made, run_anywhere
from .arguments import (
    Legacy,
    broadcast,
    check_constant,
    check_fits,
    is_differentiated,
    number,
    per_item,
    reduced,
    reduction_of,
    result_type,
    warn,
)
from .routing import drop_in


def _of_difference(
    kind: Callable[..., lx.Loss],
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """torch's Huber loss has the input's type, and its mean does not divide by the weights."""
    tensors: Sequence[Tensor] = input, target
    typed, is_huber = tensors, kind is rules.HuberLoss
    if target.shape != input.shape:
        warn(
            f"Using a target size ({target.shape}) that is different to the input size "
            f"({input.shape}), so the two are broadcast. That is rarely what is meant."
        )
        tensors = broadcast(input, target)
        # torch expands both first, so a 0-d tensor takes part in the promotion.
        typed = [each if each.ndim else each[None] for each in tensors]
    if weight is None:
        dtype = result_type(typed[0]) if is_huber else result_type(*typed)
        return made(kind, reduction, **options).run(tensors, dtype)
    if weight.shape != input.shape:
        raise ValueError(f"weight must have the input's shape {input.shape}, not {weight.shape}")
    if is_huber:
        axes = max(input.ndim, target.ndim)
        typed = [input.new_empty((1,) * axes, dtype=result_type(input))]
    dtype = result_type(*typed, weight, autocast=False)
    if not is_differentiated(weight):
        reduction = per_item(reduction) if is_huber else reduction
        return made(kind, reduction, **options).run(tensors, dtype, sample_weight=weight)
    weight = weight.to(torch.promote_types(dtype, torch.float32))
    items = made(kind, "none", **options).run(tensors, weight.dtype) * weight
    if reduction == "mean" and not is_huber:
        return (items.sum() / weight.sum()).to(dtype)
    return reduced(items, reduction).to(dtype)


@drop_in
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce, weight is not None)
    return _of_difference(rules.L1Loss, input, target, reduction, weight)


@drop_in
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce, weight is not None)
    return _of_difference(rules.MSELoss, input, target, reduction, weight)


@drop_in
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    if not beta >= 0:
        raise RuntimeError(f"beta must be at least 0, not {beta}")
    return _of_difference(rules.SmoothL1Loss, input, target, reduction, beta=number("beta", beta))


@drop_in
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    if not delta > 0:
        raise BadValue(f"delta must be above 0, not {delta}")
    reduction = reduction_of(reduction, strict=weight is not None)
    delta = number("delta", delta)
    return _of_difference(rules.HuberLoss, input, target, reduction, weight, delta=delta)


def _kl_reduction(reduction: str, size_average: Legacy, reduce: Legacy) -> str:
    if size_average is None and reduce is None and reduction == "mean":
        warn(
            "reduction: 'mean' divides the total loss by the number of elements. "
            "The KL divergence of each row needs 'batchmean'."
        )
    return reduction_of("sum" if reduction == "batchmean" else reduction, size_average, reduce)


@drop_in
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    chosen = _kl_reduction(reduction, size_average, reduce)
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"kl_div needs floating tensors, not {input.dtype} and {target.dtype}")
    dtype = result_type(input, target)
    held = torch.promote_types(dtype, torch.float32)  # a sum can overflow float16
    operation = made(lx.KLDivLoss, chosen, log_target=bool(log_target))
    value = operation.run(broadcast(input, target), held)
    return (value / input.shape[0] if reduction == "batchmean" and input.ndim else value).to(dtype)


def _check_binary(input: Tensor, target: Tensor, **weights: Tensor | None) -> None:
    if target.shape != input.shape:
        raise ValueError(f"target must have the input's shape {input.shape}, not {target.shape}")
    for name, weight in weights.items():
        check_fits(name, weight, input.shape)
        check_constant(name, weight)


@drop_in
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    _check_binary(input, target, weight=weight)
    operation = made(rules.BCELoss, per_item(reduction))
    return operation.run((input, target), result_type(input), sample_weight=weight)


@drop_in
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    *,
    label_smoothing: float = 0.0,
    resize: bool = False,
    align_corners: bool = False,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """torch's function, with the further options of `lossext.BCEWithLogitsLoss`.

    With `resize` or `sample_weight`, which torch lacks, targets must be from 0 to 1.
    """
    reduction = reduction_of(reduction, size_average, reduce)
    _check_binary(target if resize else input, target, weight=weight, pos_weight=pos_weight)
    dtype = result_type(target if target.is_floating_point() else input)
    if not (label_smoothing or resize or align_corners or sample_weight is not None):
        operation = made(rules.BCEWithLogitsLoss, per_item(reduction), "pos_weight")
        return operation.run((input, target), dtype, pos_weight, weight)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    if weight is not None and sample_weight is not None:
        raise ValueError(
            "give weight or sample_weight, not both: the mean divides by the number of items "
            "with the first, and by the sum of the weights with the second"
        )
    operation = made(
        rules.BCEWithLogitsLoss if sample_weight is None else lx.BCEWithLogitsLoss,
        per_item(reduction) if sample_weight is None else reduction,
        "pos_weight",
        label_smoothing=number("label_smoothing", label_smoothing),
        resize=bool(resize),
        align_corners=bool(align_corners),
    )
    of_items = weight if sample_weight is None else sample_weight
    return run_anywhere(operation, (input, target), pos_weight, of_items, dtype)


@drop_in
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Legacy = None,
    eps: float = 1e-8,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce, strict=True)
    if not input.is_floating_point():
        input = input.to(torch.get_default_dtype())
    operation = made(
        rules.PoissonNLLLoss,
        reduction,
        log_input=bool(log_input),
        full=bool(full),
        eps=number("eps", eps),
    )
    return operation.run(broadcast(input, target), result_type(input, target))


@drop_in
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    if isinstance(var, float):
        var = input.new_full((), var, dtype=torch.result_type(input, var)).expand(input.shape)
    elif not isinstance(var, Tensor):
        raise TypeError(f"var must be a tensor or a float, not {var!r}")
    if var.shape != input.shape:
        differing = [
            own for own, other in zip(var.shape, input.shape, strict=False) if own != other
        ]
        if var.shape == input.shape[:-1]:
            var = var.unsqueeze(-1)
        elif var.ndim != input.ndim or differing != [1]:
            raise ValueError(f"var of shape {var.shape} does not fit input of shape {input.shape}")
    reduction = reduction_of(reduction, strict=True)
    dtype = result_type(input, target, var, autocast=False)
    eps = max(number("eps", eps), 0.0)
    operation = made(rules.GaussianNLLLoss, reduction, full=bool(full), eps=eps)
    return operation.run(broadcast(input, target, var), dtype)


@drop_in
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    if target.shape != input.shape:
        check_fits("target", target, input.shape)
    return made(lx.SoftMarginLoss, reduction).run((input, target), result_type(input))


@drop_in
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(reduction, size_average, reduce)
    operation = made(rules.HingeEmbeddingLoss, reduction, margin=number("margin", margin))
    return operation.run(broadcast(input, target.detach()), result_type(input))


@drop_in
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    reduction, tensors = reduction_of(reduction, size_average, reduce), (input1, input2, target)
    if not input1.ndim == input2.ndim == target.ndim:
        shapes = ", ".join(str(tuple(each.shape)) for each in tensors)
        raise RuntimeError(f"the tensors must have the same number of axes, not shapes {shapes}")
    operation = made(rules.MarginRankingLoss, reduction, margin=number("margin", margin))
    return operation.run(broadcast(*tensors), result_type(*tensors))
