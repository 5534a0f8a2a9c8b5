"""The losses that torch lacks. They keep lossext's checks of shapes, options and values."""

from operator import index

from torch import Tensor

import lossext as lx

from ..._core.batch import class_axis
from .any_loss import made, run_anywhere
from .arguments import check_whole, number, over_temperature, result_type
from .classwise import check_class_weight
from .routing import drop_in


def _check_target(input: Tensor, target: Tensor) -> None:
    if target.ndim != input.ndim:
        check_whole("target", target)


@drop_in
def log_cosh_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", *, sample_weight: Tensor | None = None
) -> Tensor:
    """`lossext.LogCoshLoss`."""
    return run_anywhere(made(lx.LogCoshLoss, reduction), (input, target), None, sample_weight)


@drop_in
def pinball_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    quantile: float = 0.5,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """`lossext.PinballLoss`."""
    operation = made(lx.PinballLoss, reduction, quantile=number("quantile", quantile))
    return run_anywhere(operation, (input, target), sample_weight=sample_weight)


@drop_in
def tweedie_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    power: float = 1.5,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """`lossext.TweedieLoss`."""
    operation = made(lx.TweedieLoss, reduction, power=number("power", power))
    return run_anywhere(operation, (input, target), sample_weight=sample_weight)


@drop_in
def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
    resize: bool = False,
    align_corners: bool = False,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """`lossext.SigmoidFocalLoss`. As in torchvision, an `alpha` of -1 stands for None."""
    balance = None if alpha is None or alpha == -1 else number("alpha", alpha)
    operation = made(
        lx.SigmoidFocalLoss,
        reduction,
        alpha=balance,
        gamma=number("gamma", gamma),
        resize=resize,
        align_corners=align_corners,
    )
    return run_anywhere(operation, (input, target), sample_weight=sample_weight)


@drop_in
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
    operation = made(
        lx.SoftmaxFocalLoss,
        reduction,
        "weight",
        ignore_index=index(ignore_index),
        gamma=number("gamma", gamma),
        axis=index(axis),
        resize=resize,
        align_corners=align_corners,
    )
    return run_anywhere(operation, (input, target), weight, sample_weight)


@drop_in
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
    operation = made(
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
        check_class_weight(weight, input.shape[class_axis(axis, tuple(input.shape))])
        sample_weight = weight if sample_weight is None else weight * sample_weight
    return run_anywhere(operation, (input, target), sample_weight=sample_weight)


@drop_in
def distillation_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    temperature: float | Tensor = 1.0,
    axis: int = 1,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """`lossext.DistillationLoss`."""
    if isinstance(temperature, Tensor):  # the loss is T^2 times that of x / T at a temperature of 1
        operation = made(lx.DistillationLoss, reduction, axis=index(axis))
        scaled = over_temperature(temperature, input, target)
        value = run_anywhere(operation, scaled, sample_weight=sample_weight)
        return (temperature.reshape(()) ** 2 * value).to(result_type(input, target))
    operation = made(lx.DistillationLoss, reduction, temperature=temperature, axis=index(axis))
    return run_anywhere(operation, (input, target), sample_weight=sample_weight)
