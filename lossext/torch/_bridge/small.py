"""A short way for the commonest small call, whose time would otherwise be the bridge's own.

It serves a sum or a mean over an input that needs a gradient and a target that does not. The
forward pass finds the gradient too, and anything but a plain `backward()` takes the general way.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..._core.arrays import Array, Scalar
from ..._core.kernel import Kernel
from .autograd import Operation, Results, apply_gradient
from .internals import in_forward_mode, in_transform
from .operators import Context, runs_directly
from .tensors import follow_threads, to_array

SMALL = 4096  # elements, below which a call's fixed cost is most of its time
_from_numpy, _is_grad_enabled = torch.from_numpy, torch.is_grad_enabled


def run_small(
    kernel: Kernel,
    mean: bool,
    dtype: torch.dtype,
    general: Callable[[], Operation],
    x: Tensor | None,
    t: Tensor | None,
) -> Tensor | None:
    """None if the call is not of that kind."""
    if x is None or t is None or not x.requires_grad or t.requires_grad or x.dtype is not dtype:
        return None
    if not _is_grad_enabled() or in_transform() or in_forward_mode() or not runs_directly((x, t)):
        return None
    if x.numel() > SMALL or t.is_inference() or x.is_inference():
        return None
    follow_threads()
    found = kernel.compute_plain((to_array(x), to_array(t)), mean, True, 1.0)
    return found and _record(x, t, (general, *found))


class _Small(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Context, x: Tensor, t: Tensor, found: tuple[Callable[[], Operation], Scalar, Array]
    ) -> Tensor:
        ctx.general, value, ctx.gradient = found
        ctx.save_for_backward(x, t)
        return _from_numpy(np.array(value))

    @staticmethod
    def backward(ctx: Context, *upstream: Tensor) -> Results:
        tensors = ctx.saved_tensors  # which raises if they have changed
        gradient, ctx.gradient = ctx.gradient, None
        general = gradient is None or _is_grad_enabled() or in_transform() or in_forward_mode()
        if general or not runs_directly(upstream) or upstream[0].item() != 1:
            return *apply_gradient(ctx.general(), (True, False), upstream[0], tensors), None
        return _from_numpy(gradient), None, None


# `apply` without its Python part, which serves only torch.func.
_record: Callable[..., Tensor] = super(torch.autograd.Function, _Small).apply
