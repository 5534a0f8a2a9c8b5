"""Running a kernel: directly in eager mode, and as a torch operator for whatever watches."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from .internals import EXACT_STRIDES, dispatch_modes, has_storage, is_profiling
from .tensors import REAL_TENSORS, follow_threads

_P = ParamSpec("_P")
_R = TypeVar("_R")
Context = Any  # autograd's, which takes any attribute


# The types that torch raises for these faults, and the ones that lossext does.
class BadValue(RuntimeError, ValueError):
    pass


class BadIndex(RuntimeError, IndexError):
    pass


def runs_directly(tensors: Iterable[Tensor | None]) -> bool:
    """Whether nothing needs torch's dispatcher, which takes longer than a small loss."""
    for each in tensors:
        if each is not None and not (type(each) in REAL_TENSORS and has_storage(each)):
            return False
    return not (dispatch_modes() or is_profiling())


def run_kernel(kernel: Callable[_P, _R], *arguments: _P.args, **keywords: _P.kwargs) -> _R:
    """On torch's number of threads, and with torch's types of error."""
    follow_threads()
    try:
        return kernel(*arguments, **keywords)
    except IndexError as error:
        raise BadIndex(error) from None
    except ValueError as error:
        raise BadValue(error) from None


class Operator(Generic[_P, _R]):
    """`lossext::name`, which torch.compile, the profiler and batched gradients see.

    `fake` gives empty results of the right shape and layout. `differentiable` takes the same
    arguments, and computes the same through the bridge to autograd.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        kernel: Callable[_P, _R],
        fake: Callable[..., object],
        differentiable: Callable[..., object] | None = None,
    ) -> None:
        self.kernel, path = kernel, f"lossext::{name}"
        torch.library.define(path, schema, tags=[EXACT_STRIDES])
        torch.library.impl(path, "cpu", lambda *arguments: run_kernel(kernel, *arguments))  # type: ignore[call-arg]
        torch.library.register_fake(path, fake)
        if differentiable is not None:
            _register_autograd(path, differentiable)
        self.dispatch: Callable[_P, _R] = getattr(torch.ops.lossext, name).default

    def __call__(self, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if runs_directly([each for each in arguments if isinstance(each, Tensor)]):
            return run_kernel(self.kernel, *arguments, **keywords)
        return self.dispatch(*arguments, **keywords)


def _register_autograd(path: str, differentiable: Callable[..., object]) -> None:
    """For a graph that holds the bare operator. lossext's own calls never get here."""

    def save(ctx: Context, inputs: tuple[object, ...], output: object) -> None:
        ctx.others = [None if isinstance(each, Tensor) else each for each in inputs]
        ctx.save_for_backward(*[each if isinstance(each, Tensor) else None for each in inputs])

    def backward(ctx: Context, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        needs, create_graph = ctx.needs_input_grad, torch.is_grad_enabled()
        with torch.enable_grad():
            # Views keep apart the gradients of arguments that depend on each other.
            inputs = [
                other if tensor is None else tensor.view_as(tensor)
                for tensor, other in zip(ctx.saved_tensors, ctx.others, strict=True)
            ]
            found = differentiable(*inputs)
        results = found if isinstance(found, tuple) else (found,)
        used = [
            k for k, each in enumerate(upstreams) if each is not None and results[k] is not None
        ]
        gradients = iter(
            torch.autograd.grad(
                [results[k] for k in used],
                [each for each, needed in zip(inputs, needs, strict=False) if needed],
                [upstreams[k] for k in used],
                create_graph=create_graph,
                allow_unused=True,
            )
        )
        return tuple(next(gradients) if needed else None for needed in needs)

    torch.library.register_autograd(path, backward, setup_context=save)
