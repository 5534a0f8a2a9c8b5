"""The losses that torch lacks. They keep lossext's checks of shapes, options and values."""

from operator import index
from typing import Any

from torch import Tensor

import lossext as lx

from ..._core.arrays import largest
from .._bridge.losses import run_loss
from .arguments import Shape, check_constant, check_whole, drop_in, reduction_of, result_type


def _pointwise(
    kind: type[lx.Loss], input: Tensor, target: Tensor, reduction: str, **options: float | None
) -> Tensor:
    tensors: Any = [input, target]
    given = (input, target), largest(kind._names, tensors).shape, result_type(input, target)
    numbers: Any = {name: each if each is None else float(each) for name, each in options.items()}
    return run_loss(kind, *given, reduction_of(reduction, strict=True), **numbers)


@drop_in
def log_cosh_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """`lossext.LogCoshLoss`."""
    return _pointwise(lx.LogCoshLoss, input, target, reduction)


@drop_in
def pinball_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", *, quantile: float = 0.5
) -> Tensor:
    """`lossext.PinballLoss`."""
    return _pointwise(lx.PinballLoss, input, target, reduction, quantile=quantile)


@drop_in
def tweedie_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", *, power: float = 1.5
) -> Tensor:
    """`lossext.TweedieLoss`."""
    return _pointwise(lx.TweedieLoss, input, target, reduction, power=power)


@drop_in
def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
) -> Tensor:
    """`lossext.SigmoidFocalLoss`."""
    return _pointwise(lx.SigmoidFocalLoss, input, target, reduction, alpha=alpha, gamma=gamma)


def _split(input: Tensor, target: Tensor, axis: int) -> tuple[Shape, Shape]:
    """The shapes of the rows and of the classes."""
    if target.shape != input.shape:
        check_whole("target", target)
    axis = 0 if input.ndim == 1 and axis == 1 else axis
    classes, axis = input.size(axis), axis % input.ndim
    return (*input.shape[:axis], *input.shape[axis + 1 :]), (classes,)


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
) -> Tensor:
    """`lossext.SoftmaxFocalLoss`."""
    check_constant("weight", weight)
    given = (input, target), _split(input, target, axis)[0], result_type(input)
    options: Any = {"ignore_index": index(ignore_index), "gamma": float(gamma), "axis": index(axis)}
    reduction = reduction_of(reduction, strict=True)
    return run_loss(lx.SoftmaxFocalLoss, *given, reduction, weight, **options)


@drop_in
def dice_loss(
    input: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    smooth: float = 1e-5,
    axis: int = 1,
) -> Tensor:
    """`lossext.DiceLoss`."""
    given = (input, target), _split(input, target, axis)[1], result_type(input)
    options: Any = {
        "ignore_index": index(ignore_index),
        "smooth": float(smooth),
        "axis": index(axis),
    }
    return run_loss(lx.DiceLoss, *given, reduction_of(reduction, strict=True), **options)


@drop_in
def distillation_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    temperature: float = 1.0,
    axis: int = 1,
) -> Tensor:
    """`lossext.DistillationLoss`."""
    given = (input, target), _split(input, input, axis)[0], result_type(input, target)
    options: Any = {"temperature": float(temperature), "axis": index(axis)}
    return run_loss(lx.DistillationLoss, *given, reduction_of(reduction, strict=True), **options)
