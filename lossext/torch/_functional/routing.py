"""Which code serves a call: the kernels, or torch's own operators."""

from collections.abc import Callable
from functools import wraps
from types import FunctionType, SimpleNamespace
from typing import ParamSpec

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._bridge.internals import STAND_INS, is_functionalizing, is_intercepted
from .._bridge.tensors import kernels_take

_P = ParamSpec("_P")
ORIGINALS = dict(vars(torch.nn.functional))  # as they were at import


def _out_of_reach_of_patch(function: FunctionType) -> FunctionType:
    """torch's functions find themselves and each other by name, as when they tell a tensor subclass
    which one was called. The copy looks among the originals."""
    copy = FunctionType(
        function.__code__, ORIGINALS, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


TORCH = SimpleNamespace(
    **{
        name: _out_of_reach_of_patch(each)
        if getattr(each, "__globals__", None) is vars(torch.nn.functional)
        else each
        for name, each in ORIGINALS.items()
    }
)


class ForTorch(Exception):
    """The call has nothing for a kernel: no floats, no classes, or an order that is no norm's."""


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_capturing() -> bool:
    """Whether a program is being traced or exported. Left to itself, torch.compile in torch 2.8
    would answer that it always is."""
    return bool(torch.jit.is_tracing() or torch.compiler.is_exporting())  # type: ignore[attr-defined]


def needs_torch_operators(arguments: tuple[object, ...]) -> bool:
    """A traced or exported program must run without lossext, and some of torch's tools can only see
    its own functions. The modes that torch.compile enters are not among those."""
    if is_capturing() or is_functionalizing():
        return True
    return is_intercepted() and not any(isinstance(each, STAND_INS) for each in arguments)


def drop_in(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """Send what the kernels cannot take to torch's function of the same name."""
    return drop_in_for(getattr(TORCH, function.__name__))(function)


def drop_in_for(
    theirs: Callable[..., Tensor],
) -> Callable[[Callable[_P, Tensor]], Callable[_P, Tensor]]:
    """`theirs` takes the same arguments, and uses only torch's operators."""

    def decorate(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
        @wraps(function)
        def choose(*arguments: _P.args, **keywords: _P.kwargs) -> Tensor:
            if is_dynamo_compiling():
                return choose(*arguments, **keywords)  # see `_published`
            given = (*arguments, *keywords.values()) if keywords else arguments
            try:
                if kernels_take(given) and not needs_torch_operators(given):
                    return function(*arguments, **keywords)
            except ForTorch:
                pass
            return theirs(*arguments, **keywords)

        if original := ORIGINALS.get(function.__name__):
            vars(choose)["__prepare_scriptable__"] = lambda: original  # for torch.jit.script
        return _published(choose, function)

    return decorate


def addition(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """A function that torch lacks, and that only the CPU's kernels can run."""

    @wraps(function)
    def checked(*arguments: _P.args, **keywords: _P.kwargs) -> Tensor:
        if is_dynamo_compiling():
            return checked(*arguments, **keywords)  # see `_published`
        try:
            if kernels_take((*arguments, *keywords.values())):
                return function(*arguments, **keywords)
        except ForTorch:
            pass
        raise TypeError(f"{function.__name__} needs plain, real, floating tensors on the CPU")

    return _published(checked, function)


def _published(wrapper: Callable[_P, Tensor], inner: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    wrapper.__module__ = "lossext.torch.functional"
    # torch.compile then traces only the operators that they call. It still enters a wrapper that is
    # the very function being compiled, which then calls itself, to be taken whole.
    torch.compiler.allow_in_graph([wrapper, inner])
    return wrapper
