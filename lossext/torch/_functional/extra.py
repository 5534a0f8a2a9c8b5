"""The losses that torch lacks. They keep lossext's checks of shapes, options and values."""

from operator import index

from torch import Tensor

import lossext as lx

from .any_loss import made, run_any_loss
from .arguments import check_whole, number
from .routing import addition


def _check_target(input: Tensor, target: Tensor) -> None:
    if target.ndim != input.ndim:
        check_whole("target", target)


@addition
def log_cosh_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """`lossext.LogCoshLoss`."""
    return run_any_loss(made(lx.LogCoshLoss, reduction), (input, target))


@addition
def pinball_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", *, quantile: float = 0.5
) -> Tensor:
    """`lossext.PinballLoss`."""
    loss = made(lx.PinballLoss, reduction, quantile=number("quantile", quantile))
    return run_any_loss(loss, (input, target))


@addition
def tweedie_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", *, power: float = 1.5
) -> Tensor:
    """`lossext.TweedieLoss`."""
    loss = made(lx.TweedieLoss, reduction, power=number("power", power))
    return run_any_loss(loss, (input, target))


@addition
def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
) -> Tensor:
    """`lossext.SigmoidFocalLoss`. As in torchvision, an `alpha` of -1 stands for None."""
    balance = None if alpha is None or alpha == -1 else number("alpha", alpha)
    loss = made(lx.SigmoidFocalLoss, reduction, alpha=balance, gamma=number("gamma", gamma))
    return run_any_loss(loss, (input, target))


@addition
def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    gamma: float = 2.0,
    axis: int = 1,
    resize: bool = False,
    align_corners: bool = False,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """`lossext.SoftmaxFocalLoss`."""
    _check_target(input, target)
    loss = made(
        lx.SoftmaxFocalLoss,
        reduction,
        ignore_index=index(ignore_index),
        gamma=number("gamma", gamma),
        axis=index(axis),
        resize=resize,
        align_corners=align_corners,
    )
    return run_any_loss(loss, (input, target), sample_weight, weight=weight)


@addition
def dice_loss(
    input: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    smooth: float = 1e-5,
    axis: int = 1,
    sigmoid: bool = False,
    per_sample: bool = False,
    alpha: float = 0.5,
    beta: float = 0.5,
    resize: bool = False,
    align_corners: bool = False,
    weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """`lossext.DiceLoss`."""
    _check_target(input, target)
    loss = made(
        lx.DiceLoss,
        reduction,
        ignore_index=index(ignore_index),
        smooth=number("smooth", smooth),
        axis=index(axis),
        sigmoid=sigmoid,
        per_sample=per_sample,
        alpha=number("alpha", alpha),
        beta=number("beta", beta),
        resize=resize,
        align_corners=align_corners,
    )
    if weight is not None:  # the classes are the items' last axis
        sample_weight = weight if sample_weight is None else weight * sample_weight
    return run_any_loss(loss, (input, target), sample_weight)


@addition
def distillation_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    temperature: float = 1.0,
    axis: int = 1,
) -> Tensor:
    """`lossext.DistillationLoss`."""
    temperature = number("temperature", temperature)
    loss = made(lx.DistillationLoss, reduction, temperature=temperature, axis=index(axis))
    return run_any_loss(loss, (input, target))
