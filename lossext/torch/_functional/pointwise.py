"""torch's functions with one item per element."""

from typing import Any

import torch
from torch import Tensor

import lossext as lx

from .._bridge.losses import run_loss
from .._bridge.tensors import BadValue
from .arguments import (
    broadcast,
    check_constant,
    check_fits,
    drop_in,
    is_differentiated,
    reduced,
    reduction_of,
    result_type,
    warn,
)

Legacy = bool | None


def _of_difference(
    kind: type[lx.Loss],
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None = None,
    **options: Any,
) -> Tensor:
    if target.shape != input.shape:
        warn(
            f"Using a target size ({target.shape}) that is different to the input size "
            f"({input.shape}), so the two are broadcast. That is rarely what is meant."
        )
    tensors, shape = broadcast(input, target)
    # torch expands both first, so a 0-d tensor takes part in the promotion.
    typed = [each if each.ndim or not shape else each[None] for each in tensors]
    if weight is None:
        dtype = result_type(*typed[: 1 if kind is lx.HuberLoss else 2])
        return run_loss(kind, tensors, shape, dtype, reduction, **options)
    if weight.shape != input.shape:
        raise ValueError(f"weight must have the input's shape {input.shape}, not {weight.shape}")
    if kind is lx.HuberLoss:
        typed = [input.new_empty((1,) * len(shape), dtype=result_type(input))]
    dtype = result_type(*typed, weight, autocast=False)
    if not is_differentiated(weight):
        return run_loss(kind, tensors, shape, dtype, reduction, None, weight, **options)
    weight = weight.to(torch.promote_types(dtype, torch.float32))
    items = run_loss(kind, tensors, shape, weight.dtype, "none", **options) * weight
    if reduction == "mean" and kind is not lx.HuberLoss:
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
    return _of_difference(lx.L1Loss, input, target, reduction, weight)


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
    return _of_difference(lx.MSELoss, input, target, reduction, weight)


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
    return _of_difference(lx.SmoothL1Loss, input, target, reduction, beta=float(beta))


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
    return _of_difference(lx.HuberLoss, input, target, reduction, weight, delta=float(delta))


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
    given = broadcast(input, target)
    value = run_loss(lx.KLDivLoss, *given, held, chosen, log_target=bool(log_target))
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
    given = (input, target), input.shape, result_type(input), reduction
    return run_loss(lx.BCELoss, *given, None, weight)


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
) -> Tensor:
    """torch's function. `label_smoothing` moves the target that share of the way to 1/2."""
    reduction = reduction_of(reduction, size_average, reduce)
    _check_binary(input, target, weight=weight, pos_weight=pos_weight)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    dtype = result_type(target if target.is_floating_point() else input)
    given = (input, target), input.shape, dtype, reduction, pos_weight, weight
    weighted, smoothing = pos_weight is not None, float(label_smoothing)
    return run_loss(lx.BCEWithLogitsLoss, *given, pos_weight=weighted, label_smoothing=smoothing)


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
    options: Any = {"log_input": bool(log_input), "full": bool(full), "eps": float(eps)}
    given = *broadcast(input, target), result_type(input, target), reduction
    return run_loss(lx.PoissonNLLLoss, *given, **options)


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
    given = *broadcast(input, target, var), dtype, reduction
    return run_loss(lx.GaussianNLLLoss, *given, full=bool(full), eps=max(float(eps), 0.0))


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
    return run_loss(lx.SoftMarginLoss, (input, target), input.shape, result_type(input), reduction)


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
    given = *broadcast(input, target.detach()), result_type(input), reduction
    return run_loss(lx.HingeEmbeddingLoss, *given, margin=float(margin))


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
    given = *broadcast(*tensors), result_type(*tensors), reduction
    return run_loss(lx.MarginRankingLoss, *given, margin=float(margin))
