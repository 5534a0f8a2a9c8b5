"""torch's rules for the arguments that its losses share."""

import warnings
from functools import reduce

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..._core.arrays import Shape
from .._bridge.internals import check_in_graph, legacy_reduction, reduction_number
from .._bridge.operators import BadValue
from .routing import ForTorch

Legacy = bool | None
_REDUCTIONS = ("none", "mean", "sum")


def reduction_of(
    reduction: str,
    size_average: bool | None = None,
    reduce: bool | None = None,
    strict: bool = False,
) -> str:
    """With torch's own warnings and errors. `strict` refuses "elementwise_mean"."""
    if size_average is not None or reduce is not None:
        return legacy_reduction(size_average, reduce)
    if reduction in _REDUCTIONS:
        return reduction
    if strict:
        raise BadValue(f"{reduction} is not a valid value for reduction")
    return _REDUCTIONS[reduction_number(reduction)]


def per_item(reduction: str) -> str:
    """For the losses whose mean divides by the number of items, whatever their weights."""
    return "itemmean" if reduction == "mean" else reduction


def number(name: str, value: float | Tensor) -> float:
    """An option, which may come as a tensor but gets no gradient."""
    if isinstance(value, Tensor) and is_differentiated(value):
        raise RuntimeError(f"this loss is not differentiable with respect to {name}")
    return float(value)


def over_temperature(temperature: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Each divided by a temperature that may be learned, in float32 or wider. What is not finite,
    such as a masked logit, stays as it is and adds nothing to the temperature's gradient."""
    if temperature.numel() != 1:
        raise BadValue(f"temperature must be one number, not of shape {tuple(temperature.shape)}")
    divisor = temperature.reshape(())
    check_in_graph((divisor > 0) & divisor.isfinite(), "temperature must be finite and above 0")
    wide = [each.to(torch.promote_types(each.dtype, torch.float32)) for each in tensors]
    return tuple(each / divisor.where(each.isfinite(), 1) for each in wide)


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
    if dtype.itemsize < 4 and autocast:
        device = tensors[0].device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            return torch.float32
    return dtype


def broadcast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The kernels need one of the tensors to have the whole shape, so the first may be expanded."""
    shape = tensors[0].shape
    for tensor in tensors:
        if tensor.shape != shape:
            shape = torch.broadcast_shapes(*(each.shape for each in tensors))
            if all(each.shape != shape for each in tensors):
                return tensors[0].expand(shape), *tensors[1:]
            break
    return tensors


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
    if tensor is None:
        return
    if not hasattr(tensor, "requires_grad"):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"this loss is not differentiable with respect to {name}")


def warn(message: str, callers: int = 4) -> None:
    """At the user's call, which by default is that of a drop-in function whose helper warns."""
    warnings.warn(message, stacklevel=callers + 1)
