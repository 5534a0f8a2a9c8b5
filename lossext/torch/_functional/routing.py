"""Which code serves a call: the kernels, a tensor subclass, or torch's own operators."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from types import FunctionType, SimpleNamespace
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.overrides import TorchFunctionMode, handle_torch_function

from .._bridge.internals import (
    STAND_INS,
    in_function_mode,
    in_transform,
    is_functionalizing,
    is_intercepted,
    is_tracing,
    overriding,
)
from .._bridge.tensors import REAL_TENSORS, kernels_take

_P = ParamSpec("_P")
ORIGINALS = dict(vars(torch.nn.functional))  # as they were at import


def _out_of_reach_of_patch(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__, ORIGINALS, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    return copy


# `patch` replaces the code of the originals. These copies keep it.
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
    return bool(is_tracing() or is_exporting())


def needs_torch_operators(arguments: tuple[object, ...]) -> bool:
    """A traced or exported program must run without lossext, and some of torch's tools can only see
    its own functions. The modes that torch.compile enters are not among those."""
    if is_capturing() or (in_transform() and is_functionalizing()):
        return True
    intercepted = in_function_mode() and is_intercepted()
    return intercepted and not any(isinstance(each, STAND_INS) for each in arguments)


def drop_in(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """Publish a function, and route its calls.

    If torch has the same name, its function takes what the kernels cannot. If it has not, or if the
    call uses an option that lossext adds, the body gets every call, and uses `run_anywhere`.
    """
    theirs = getattr(TORCH, function.__name__, None)
    shared = inspect.signature(theirs).parameters if theirs else ()
    added = [name for name in inspect.signature(function).parameters if name not in shared]

    def torchs_keywords(keywords: dict[str, Any]) -> dict[str, Any] | None:
        """None if torch's function cannot take the call."""
        values = [keywords.get(name) for name in added]
        if not theirs or any(isinstance(each, Tensor) or each for each in values):
            return None
        return {name: each for name, each in keywords.items() if name not in added}

    @wraps(function)
    def route(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values()) if keywords else arguments
        if is_dynamo_compiling():
            if _subclasses(given) and (for_torch := torchs_keywords(keywords)) is not None:
                return theirs(*arguments, **for_torch)  # type: ignore[misc]
            return in_graph(*arguments, **keywords)
        try:
            if kernels_take(given) and not needs_torch_operators(given):
                return function(*arguments, **keywords)
            if (for_torch := torchs_keywords(keywords)) is not None:
                return call_torch(route, *arguments, **for_torch)
            if needs_torch_operators(given) or not (subclasses := _subclasses(given)):
                return function(*arguments, **keywords)
            if overriding(subclasses):
                return handle_torch_function(route, subclasses, *arguments, **keywords)
            return _call_unwrapped(route, arguments, keywords)
        except ForTorch:
            if (for_torch := torchs_keywords(keywords)) is None:
                raise TypeError(
                    f"{function.__name__} needs real tensors, the first of them floating and with "
                    "at least one class"
                ) from None
        return theirs(*arguments, **for_torch)  # type: ignore[misc]

    @wraps(function)
    def in_graph(*arguments: Any, **keywords: Any) -> Any:
        return route(*arguments, **keywords)

    torch.compiler.allow_in_graph(in_graph)  # so that only the operators it calls are traced
    if theirs:
        vars(route)["__prepare_scriptable__"] = lambda: theirs  # for torch.jit.script
    route.__module__ = "lossext.torch.functional"
    return route


# ---- tensor subclasses


def call_torch(ours: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
    """torch's function of the same name, which is the one that a subclass expects to see.

    A subclass that overrides it gives its own result. One that only passes the call on and wraps
    the result, as MONAI's and torchvision's do, passes it back to `ours`.
    """
    theirs: Callable[..., Tensor] = getattr(TORCH, ours.__name__)
    given = *arguments, *keywords.values()
    subclasses = _subclasses(given)
    if not subclasses or needs_torch_operators(given):
        return theirs(*arguments, **keywords)
    if not overriding(subclasses):
        return _call_unwrapped(ours, arguments, keywords)
    with _PassBack(ours, dict(zip(_parameters(theirs), arguments, strict=False)) | keywords):
        return theirs(*arguments, **keywords)


class _PassBack(TorchFunctionMode):
    def __init__(self, ours: Callable[..., Tensor], named: dict[str, Any]) -> None:
        super().__init__()
        self.ours, self.named = ours, named
        self.theirs, self.subclasses_have_seen_it = ORIGINALS[ours.__name__], False

    def __torch_function__(
        self, function: Any, types: object, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is not self.theirs:
            return function(*arguments, **keywords or {})
        if not self.subclasses_have_seen_it:
            self.subclasses_have_seen_it = True
            return NotImplemented
        passed = dict(zip(_parameters(self.ours), arguments, strict=False)) | (keywords or {})
        # torch's l1_loss forgets to pass on its `weight`.
        return self.ours(**self.named | passed)


def _parameters(function: Callable[..., object]) -> tuple[str, ...]:
    """Their names, in order, and then those of its local variables."""
    names: tuple[str, ...] = inspect.unwrap(function).__code__.co_varnames
    return names


def _is_subclass(argument: object) -> bool:
    """Whether it is a tensor of another class that holds its own elements. A class that defines
    `__torch_dispatch__` may hold them anywhere, so only torch's operators can read it."""
    kind = type(argument)
    if kind in REAL_TENSORS or not issubclass(kind, Tensor):
        return False
    return kind.__torch_dispatch__ is Tensor.__torch_dispatch__


def _subclasses(arguments: Iterable[object]) -> list[object]:
    return [each for each in arguments if _is_subclass(each)]


def _call_unwrapped(
    ours: Callable[..., Tensor], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Tensor:
    """For subclasses that override nothing, or that have had their turn."""

    def unwrapped(argument: Any) -> Any:
        return Tensor.as_subclass(argument, Tensor) if _is_subclass(argument) else argument

    return ours(*map(unwrapped, arguments), **{k: unwrapped(v) for k, v in keywords.items()})
