"""torch's rules for the arguments that its losses share."""

import warnings
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import _reduction

from .._bridge.tensors import BadValue, kernels_take

_P = ParamSpec("_P")
Shape = tuple[int, ...]
_REDUCTIONS = ("none", "mean", "sum")


class ForTorch(Exception):
    """The call has nothing for a kernel: no floats, no classes, or an order that is no norm's."""


def drop_in(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """Send what the kernels cannot take to torch's function of the same name."""
    theirs = getattr(torch.nn.functional, function.__name__, None)

    @wraps(function)
    def choose(*arguments: _P.args, **keywords: _P.kwargs) -> Any:
        try:
            if all(map(kernels_take, (*arguments, *keywords.values()))):
                return function(*arguments, **keywords)
        except ForTorch:
            pass
        if theirs is None:
            raise TypeError(f"{function.__name__} needs plain, real, floating tensors on the CPU")
        return theirs(*arguments, **keywords)

    choose.__module__ = "lossext.torch.functional"
    choose.__doc__ = function.__doc__ or f"`torch.nn.functional.{function.__name__}`."
    # torch.compile then traces only the operators that they call. It enters `choose` only when
    # that is the function being compiled.
    torch.compiler.allow_in_graph([choose, function])
    return choose


def reduction_of(
    reduction: str,
    size_average: bool | None = None,
    reduce: bool | None = None,
    strict: bool = False,
) -> str:
    """With torch's own warnings and errors. `strict` refuses "elementwise_mean"."""
    if size_average is not None or reduce is not None:
        return _reduction.legacy_get_string(size_average, reduce)
    if reduction in _REDUCTIONS:
        return reduction
    if strict:
        raise BadValue(f"{reduction} is not a valid value for reduction")
    return _REDUCTIONS[_reduction.get_enum(reduction)]


def reduced(items: Tensor, reduction: str) -> Tensor:
    return items if reduction == "none" else items.sum() if reduction == "sum" else items.mean()


def result_type(*tensors: Tensor, autocast: bool = True) -> torch.dtype:
    """As arithmetic on the tensors would promote them. Autocast has losses in float32."""
    dtype = tensors[0].dtype
    for tensor in tensors:
        if tensor.dtype is not dtype:
            # A 0-d tensor counts only if none of the others is floating.
            sized = [each for each in tensors if each.ndim and each.is_floating_point()]
            dtype = reduce(torch.promote_types, [each.dtype for each in sized or tensors])
            break
    if not dtype.is_floating_point:
        raise ForTorch
    if dtype.itemsize < 4 and autocast and torch.is_autocast_enabled("cpu"):
        return torch.float32
    return dtype


def broadcast(*tensors: Tensor) -> tuple[tuple[Tensor, ...], Shape]:
    """The kernels need one of the tensors to have the whole shape, so the first may be expanded."""
    shape = tensors[0].shape
    for tensor in tensors:
        if tensor.shape != shape:
            shape = torch.broadcast_shapes(*(each.shape for each in tensors))
            if all(each.shape != shape for each in tensors):
                return (tensors[0].expand(shape), *tensors[1:]), shape
            break
    return tensors, shape


def check_fits(name: str, tensor: Tensor | None, shape: Shape) -> None:
    if tensor is not None and torch.broadcast_shapes(tensor.shape, shape) != shape:
        raise RuntimeError(
            f"{name} of shape {tuple(tensor.shape)} does not broadcast to {tuple(shape)}"
        )


def check_whole(name: str, tensor: Tensor) -> None:
    if tensor.is_floating_point() or tensor.dtype is torch.bool:
        raise RuntimeError(f"{name} must have an integer type, not {tensor.dtype}")


def is_differentiated(tensor: Tensor) -> bool:
    backward = tensor.requires_grad and torch.is_grad_enabled()
    return backward or forward_ad.unpack_dual(tensor).tangent is not None


def check_constant(name: str, tensor: Tensor | None) -> None:
    if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"this loss is not differentiable with respect to {name}")


def warn(message: str) -> None:
    """At the user's call, from a helper of a drop-in function."""
    warnings.warn(message, stacklevel=5)
