"""The one bridge to autograd, for every loss and embedding.

An operation has four maps: its value, its gradient (J' g), its Jacobian-vector product or JVP
(J v), and its Hessian-vector product or HVP (g H v). Each one's derivatives are among the others,
up to the third derivative, which raises.

Tensors travel in a fixed number of slots, with None for an empty one.

autograd passes a Function's arguments and results as flat tuples of anything, hence the `Any`s.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from .internals import in_forward_mode, in_transform, set_forward_mode, unwrap_dead_wrappers
from .operators import Context

Slots = Sequence[Tensor | None]
Results = tuple[Tensor | None, ...]
Wanted = tuple[bool, ...]
_T = TypeVar("_T")


class Operation:
    __slots__ = ()

    def value(self, tensors: Slots) -> Tensor:
        raise NotImplementedError

    def gradient(self, wanted: Wanted, upstream: Tensor, tensors: Slots) -> Results:
        raise NotImplementedError

    def jvp(self, tensors: Slots, vectors: Slots) -> Tensor:
        raise NotImplementedError

    def hvp(self, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots) -> Results:
        """None stands for zeros."""
        raise NotImplementedError

    def value_and_gradient(self, wanted: Wanted, tensors: Slots) -> tuple[Tensor, Results] | None:
        """The gradient is for an upstream of 1. None unless finding it early pays."""
        return None

    def scaled(self, gradients: Results, upstream: Tensor) -> Results | None:
        """That gradient for this upstream, or None if it must be found again."""
        raise NotImplementedError

    def kept(self, wanted: Wanted, tensors: Slots) -> Slots:
        """What the backward pass reads. The rest may be changed in place before it runs."""
        return tensors

    def literal(self) -> "Operation":
        """The operation without the options that edit its gradient."""
        return self


def apply(operation: Operation, *tensors: Tensor | None) -> Tensor:
    """The operation's value, with its derivatives."""
    if in_transform() or in_forward_mode():
        value: Tensor = _Value.call(operation, None, *tensors)
        return value
    wanted: Wanted = ()
    for each in tensors:  # a comprehension would add 1% to a small call
        wanted += (each is not None and each.requires_grad,)
    if True in wanted and is_grad_enabled():
        return _record(operation, operation.value_and_gradient(wanted, tensors), *tensors)
    return operation.value(tensors)


def apply_gradient(
    operation: Operation, wanted: Wanted, upstream: Tensor | None, tensors: Slots
) -> Results:
    if upstream is None or not any(wanted):
        return (None,) * len(tensors)
    if not _is_recording():
        return operation.gradient(wanted, upstream, tensors)
    return tuple(_Gradient.call(operation, wanted, upstream, *tensors))


def apply_jvp(operation: Operation, tensors: Slots, vectors: Slots) -> Tensor | None:
    return _Jvp.call(operation, None, *tensors, *vectors) if _given(vectors) else None


def apply_hvp(
    operation: Operation, wanted: Wanted, upstream: Tensor | None, tensors: Slots, vectors: Slots
) -> Results:
    if upstream is None or not any(wanted) or not _given(vectors):
        return (None,) * len(tensors)
    point = [
        _no_third(each) if each is not None and each.is_floating_point() else each
        for each in (upstream, *tensors)
    ]
    return tuple(_Hvp.call(operation, wanted, *point, *vectors))


def _is_recording() -> bool:
    """Whether a result may be differentiated in its turn."""
    return is_grad_enabled() or in_transform() or in_forward_mode()


def _given(slots: Slots) -> bool:
    return any(each is not None for each in slots)


def _halves(slots: Sequence[_T]) -> tuple[tuple[_T, ...], tuple[_T, ...]]:
    return tuple(slots[: len(slots) // 2]), tuple(slots[len(slots) // 2 :])


def _add(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return a if b is None else b if a is None else a + b


def _save(ctx: Context, tensors: Slots) -> None:
    """autograd cannot save a tensor made under inference mode, only a copy of it."""
    ctx.set_materialize_grads(False)
    for each in tensors:
        if each is not None and each.is_inference():
            tensors = [t.clone() if t is not None and t.is_inference() else t for t in tensors]
            break
    ctx.save_for_backward(*tensors)


def _forward_mode(rule: Callable[..., object]) -> Any:
    """torch turns forward mode off in a jvp rule, so that a nested jvp would silently give 0."""

    @wraps(rule)
    def jvp(ctx: Context, _operation: None, _wanted: None, *tangents: Tensor | None) -> object:
        with set_forward_mode(True):
            saved = [
                forward_ad.unpack_dual(each).primal
                if each is not None and each.is_floating_point() and not each.is_sparse
                else each
                for each in ctx.saved_tensors
            ]
            return rule(ctx, saved, tangents)

    return staticmethod(jvp)


class _Map(torch.autograd.Function):
    """Its arguments are the operation, the slots whose derivatives are wanted, and tensors."""

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        """`apply`, whose Python part takes longer than a small loss and serves only torch.func."""
        if in_transform():
            return cls.apply(*arguments)
        if not is_grad_enabled() and not in_forward_mode():
            return cls.forward(*arguments)
        return super(torch.autograd.Function, cls).apply(*unwrap_dead_wrappers(arguments))  # type: ignore[misc]

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: object) -> None:
        ctx.operation, ctx.wanted, *tensors = inputs
        ctx.save_for_forward(*tensors)
        _save(ctx, tensors)
        if isinstance(output, tuple):
            ctx.results = [each if each is None else (each.shape, each.dtype) for each in output]

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[object, ...], *arguments: Any) -> Any:
        def sample(argument: Any, dim: object, index: int) -> Any:
            if not isinstance(dim, int):
                return argument
            # An empty batch takes its results' shapes from a sample of zeros.
            return argument.select(dim, index) if info.batch_size else argument.sum(dim)

        def stack(parts: Sequence[Any]) -> Tensor | None:
            return None if parts[0] is None else torch.stack(list(parts))[: info.batch_size]

        results = [
            cls.call(*(sample(*pair, index) for pair in zip(arguments, in_dims, strict=True)))
            for index in range(max(info.batch_size, 1))
        ]
        if not isinstance(results[0], tuple):
            return stack(results), 0
        stacked = tuple(map(stack, zip(*results, strict=True)))
        return stacked, tuple(None if each is None else 0 for each in stacked)


def _or_zeros(ctx: Context, tangents: Slots) -> Results:
    """torch needs a tangent for every result."""
    return tuple(
        torch.zeros(result[0], dtype=result[1]) if result and tangent is None else tangent
        for tangent, result in zip(tangents, ctx.results, strict=True)
    )


class _Value(_Map):
    """Its second argument is the operation's `value_and_gradient`, if that is known already."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return arguments[1][0] if arguments[1] else arguments[0].value(arguments[2:])

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: object) -> None:
        operation, known, *tensors = inputs
        ctx.operation, ctx.gradients = operation, known and known[1]
        if not known:
            ctx.save_for_forward(*tensors)
            tensors = operation.kept(ctx.needs_input_grad[2:], tensors)
        _save(ctx, tensors)

    @staticmethod
    def backward(ctx: Context, upstream: Tensor | None) -> Results:
        tensors = ctx.saved_tensors  # which raises if they have changed
        known, ctx.gradients = ctx.gradients, None
        if known and upstream is not None and not _is_recording():
            known = ctx.operation.scaled(known, upstream)
            if known:
                return None, None, *known
        wanted = ctx.needs_input_grad[2:]
        return None, None, *apply_gradient(ctx.operation, wanted, upstream, tensors)

    @_forward_mode
    def jvp(ctx: Context, tensors: Slots, tangents: Slots) -> object:
        return apply_jvp(ctx.operation.literal(), tensors, tangents)


# `apply` without its Python part, which serves only torch.func.
_record: Callable[..., Tensor] = super(torch.autograd.Function, _Value).apply


class _Gradient(_Map):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return tuple(arguments[0].gradient(*arguments[1:3], arguments[3:]))

    @staticmethod
    def backward(ctx: Context, *vectors: Tensor | None) -> Results:
        (upstream, *tensors), needs = ctx.saved_tensors, ctx.needs_input_grad
        grad_upstream = apply_jvp(ctx.operation, tensors, vectors) if needs[2] else None
        grad_tensors = apply_hvp(ctx.operation, needs[3:], upstream, tensors, vectors)
        return None, None, grad_upstream, *grad_tensors

    @_forward_mode
    def jvp(ctx: Context, saved: Slots, tangents: Slots) -> object:
        from_upstream = apply_gradient(ctx.operation, ctx.wanted, tangents[0], saved[1:])
        from_tensors = apply_hvp(ctx.operation, ctx.wanted, saved[0], saved[1:], tangents[1:])
        return _or_zeros(ctx, list(map(_add, from_upstream, from_tensors)))


class _Jvp(_Map):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return arguments[0].jvp(*_halves(arguments[2:]))

    @staticmethod
    def backward(ctx: Context, upstream: Tensor | None) -> Results:
        (tensors, vectors), needs = _halves(ctx.saved_tensors), _halves(ctx.needs_input_grad[2:])
        grad_tensors = apply_hvp(ctx.operation, needs[0], upstream, tensors, vectors)
        return (
            None,
            None,
            *grad_tensors,
            *apply_gradient(ctx.operation, needs[1], upstream, tensors),
        )

    @_forward_mode
    def jvp(ctx: Context, saved: Slots, tangents: Slots) -> object:
        tensors, (tensor_tangents, vector_tangents) = _halves(saved)[0], _halves(tangents)
        if _given(tensor_tangents):
            raise NotImplementedError(
                "lossext has no forward-over-forward derivatives; use jvp(grad) or hessian"
            )
        return apply_jvp(ctx.operation, tensors, vector_tangents)


class _Hvp(_Map):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return tuple(arguments[0].hvp(*arguments[1:3], *_halves(arguments[3:])))

    @staticmethod
    def backward(ctx: Context, *vectors: Tensor | None) -> Results:
        upstream, *tensors = ctx.saved_tensors[: 1 + len(vectors)]
        wanted = ctx.needs_input_grad[3 + len(vectors) :]
        grad_vectors = apply_hvp(ctx.operation, wanted, upstream, tensors, vectors)
        return *[None] * (3 + len(vectors)), *grad_vectors

    @_forward_mode
    def jvp(ctx: Context, saved: Slots, tangents: Slots) -> object:
        tensors, vector_tangents = _halves(saved[1:])[0], _halves(tangents[1:])[1]
        return _or_zeros(
            ctx, apply_hvp(ctx.operation, ctx.wanted, saved[0], tensors, vector_tangents)
        )


class _NoThird(torch.autograd.Function):
    """Passes a tensor on, and raises only if autograd comes back through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: object) -> None:
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Context, *_: object) -> None:
        raise NotImplementedError("lossext has no third derivatives")

    jvp = backward


_no_third: Callable[[Tensor], Tensor] = _NoThird.apply
