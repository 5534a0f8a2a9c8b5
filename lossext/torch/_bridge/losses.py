"""Any loss's plan as a torch operation."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from ..._core.arrays import FLOAT32, FLOAT64, Array, Scalar, Shape, empty_in_order
from ..._core.kernel import Arrays, Kernel
from ..._core.plan import Plan, Reduction
from ..._core.request import Order
from .autograd import (
    Operation,
    Results,
    Slots,
    Wanted,
    apply,
    apply_gradient,
    apply_hvp,
    apply_jvp,
)
from .gradients import empty_sparse, to_derivative
from .operators import Operator, run_kernel, runs_directly
from .small import SMALL, run_small
from .tensors import DTYPES, maybe_array, to_array, to_tensor

# The slots are a loss's arrays, its `weight` or `pos_weight` option, and the items' weights.
_ARRAYS = 5
_OPTION_WEIGHT, _ITEM_WEIGHT, _SLOTS = _ARRAYS, _ARRAYS + 1, _ARRAYS + 2
_PLAIN = "mean", "sum", "itemmean"


def run_loss(
    kernel: Kernel,
    tensors: tuple[Tensor | None, ...],
    *,
    shape: Shape,
    dtype: torch.dtype,
    reduction: str,
    weight: Tensor | None = None,
    item_weight: Tensor | None = None,
    empty_mean: float = np.nan,
) -> Tensor:
    """`shape` is the items', and `dtype` the result's. `reduction` is a `Reduction`'s value."""
    plan = _plan(kernel, reduction, dtype is torch.float64, empty_mean)
    if weight is None and item_weight is None and len(tensors) == 2 and reduction in _PLAIN:
        small = run_small(kernel, reduction != "sum", dtype, partial(_Loss, plan, ()), *tensors)
        if small is not None:
            return small
    operation = _Loss(plan, shape if reduction == "none" else ())
    if weight is not None or item_weight is not None:
        tensors = *_padded(tensors, _ARRAYS), weight, item_weight
    value = apply(operation, *tensors)
    return value if value.dtype is dtype else value.to(dtype)


@lru_cache(256)
def _plan(kernel: Kernel, reduction: str, in_float64: bool, empty_mean: float) -> Plan:
    return Plan(kernel, Reduction(reduction), empty_mean=empty_mean, in_float64=in_float64)


@dataclass(slots=True)
class _Loss(Operation):
    plan: Plan  # of the value
    shape: Shape  # of the value
    # What the forward pass found of the gradient, for an upstream of 1.
    early_gradient: tuple[Wanted, Arrays] | None = None

    def value(self, tensors: Slots) -> Tensor:
        return self.jvp(tensors, ())

    def jvp(self, tensors: Slots, vectors: Slots) -> Tensor:
        """Without vectors, the value."""
        _check_constant_weights([each is not None for each in vectors])
        if runs_directly((*tensors, *vectors)):
            return run_kernel(_value, self.plan, self.shape, tensors, vectors)
        slots = _operator_slots(tensors, vectors)
        return _value_operator.dispatch(_number_of(self.plan), list(self.shape), *slots)

    def value_before_gradient(self, wanted: Wanted, tensors: Slots) -> Tensor:
        """One pass gives both, which saves a small loss a call and an output layer a product."""
        first = tensors[0]
        assert first is not None
        worth_it = self.plan.kernel.costly_value or first.numel() <= SMALL
        # A loss is scaled up for float16 precisely because its plain gradient would underflow.
        worth_it &= all(each is None or each.dtype is not torch.float16 for each in tensors)
        if self.plan.reduction is Reduction.NONE or not (worth_it and runs_directly(tensors)):
            return self.value(tensors)
        _check_constant_weights(wanted)
        plan = _with_derivatives(self.plan, Order.GRADIENT, wanted, True)
        value, gradients = run_kernel(_run, plan, tensors)
        self.early_gradient = wanted, gradients
        return _scalar(value, plan)

    def gradient(self, wanted: Wanted, upstream: Tensor, tensors: Slots) -> Results:
        early, self.early_gradient = self.early_gradient, None
        if early is not None and early[0] == wanted and runs_directly((upstream,)):
            if (scale := upstream.item()) == 1:
                return _in_slots(wanted, early[1])
            if self.plan.kernel.costly_value and scale and math.isfinite(scale):
                found = _in_slots(wanted, early[1])
                return tuple(None if each is None else each.mul_(scale) for each in found)
        return self.hvp(wanted, upstream, tensors, ())

    def hvp(self, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots) -> Results:
        """Without vectors, the gradient."""
        _check_constant_weights(wanted)
        _check_constant_weights([each is not None for each in vectors])
        if runs_directly((upstream, *tensors, *vectors)):
            return run_kernel(_derivatives, self.plan, wanted, upstream, tensors, vectors)
        flags = sum(needed << place for place, needed in enumerate(wanted))
        slots = _operator_slots(tensors, vectors)
        found = _backward_operator.dispatch(_number_of(self.plan), flags, upstream, *slots)
        return _padded(found, len(tensors))


def _check_constant_weights(differentiated: Sequence[bool]) -> None:
    if any(differentiated[_ARRAYS:]):
        raise RuntimeError("this loss is not differentiable with respect to its weight")


def _padded(slots: Slots, count: int) -> Results:
    return (*slots, *[None] * count)[:count]


# ---- running the plan


@lru_cache(256)
def _with_derivatives(plan: Plan, order: Order, wanted: Wanted, with_value: bool) -> Plan:
    wrt = tuple(place for place, needed in enumerate(wanted) if needed)
    return plan._replace(order=order, wrt=wrt, with_value=with_value)


def _run(
    plan: Plan,
    tensors: Slots,
    vectors: Slots = (),
    grad_output: Array | float | None = None,
    values: Array | None = None,
) -> tuple[Scalar | Array, Arrays]:
    arrays = tuple([to_array(each) for each in tensors[:_ARRAYS] if each is not None])
    item_weight = None
    if len(tensors) == _SLOTS:
        item_weight = maybe_array(tensors[_ITEM_WEIGHT])
        if (weight := tensors[_OPTION_WEIGHT]) is not None:
            plan = plan._replace(kernel=plan.kernel.with_weight(to_array(weight)))
    steps = tuple(map(maybe_array, vectors))
    return plan.run(arrays, item_weight, grad_output, steps, values=values)


def _value_type(plan: Plan) -> torch.dtype:
    return torch.float64 if plan.in_float64 else torch.float32


def _scalar(value: Scalar | Array, plan: Plan) -> Tensor:
    return torch.from_numpy(np.array(value, FLOAT64 if plan.in_float64 else FLOAT32))


def _value(plan: Plan, shape: Shape, tensors: Slots, vectors: Slots) -> Tensor:
    if vectors:
        plan = _with_derivatives(plan, Order.PRODUCT, (), True)
    if plan.reduction is not Reduction.NONE:
        return _scalar(_run(plan, tensors, vectors)[0], plan)
    values = empty_in_order(shape, _value_order(shape, tensors[0]), DTYPES[_value_type(plan)])
    _run(plan, tensors, vectors, values=values)
    return to_tensor(values)


def _derivatives(
    plan: Plan, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots
) -> Results:
    plan = _with_derivatives(plan, Order.PRODUCT if vectors else Order.GRADIENT, wanted, False)
    grad_output = to_array(upstream) if plan.reduction is Reduction.NONE else float(upstream.item())
    return _in_slots(wanted, _run(plan, tensors, vectors, grad_output)[1])


def _in_slots(wanted: Wanted, derivatives: Arrays) -> Results:
    found = iter(derivatives)
    return tuple([to_derivative(next(found)) if needed else None for needed in wanted])


def _order(tensor: Tensor) -> list[int]:
    """The axes from the slowest, as numpy.empty_like lays them."""
    strides = tensor.stride()
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


def _value_order(shape: Sequence[int], first: Tensor | None) -> list[int]:
    if first is not None and list(first.shape) == list(shape) and 0 not in first.stride():
        return _order(first)
    return list(range(len(shape)))


# ---- the operators, whose arguments cannot hold a plan: they carry its number in this process

_NUMBERS: dict[Plan, int] = {}
_PLANS: dict[int, Plan] = {}
_next_number = itertools.count().__next__


def _number_of(plan: Plan) -> int:
    if plan not in _NUMBERS:
        _PLANS[number := _next_number()] = plan
        _NUMBERS[plan] = number
    return _NUMBERS[plan]


def _operator_slots(tensors: Slots, vectors: Slots) -> Results:
    return *_padded(tensors, _SLOTS), *vectors[:_ARRAYS]


def _split(slots: Slots) -> tuple[Results, Results]:
    """The tensors, and the vectors if there are any. torch leaves out the Nones at the end."""
    vectors = slots[_SLOTS:]
    given = any(each is not None for each in vectors)
    return _padded(slots, _SLOTS), _padded(vectors, _SLOTS) if given else ()


def _flags(bits: int, count: int) -> Wanted:
    return tuple(bool(bits >> place & 1) for place in range(count))


def _value_kernel(plan: int, shape: list[int], *slots: Tensor | None) -> Tensor:
    return _value(_PLANS[plan], tuple(shape), *_split(slots))


def _fake_value(plan: int, shape: list[int], *slots: Tensor) -> Tensor:
    order, dtype = _value_order(shape, slots[0]), _value_type(_PLANS[plan])
    return torch.empty_permuted(shape, order, dtype=dtype, device=slots[0].device)


def _differentiable_value(plan: int, shape: list[int], *slots: Tensor | None) -> Tensor | None:
    operation, (tensors, vectors) = _Loss(_PLANS[plan], tuple(shape)), _split(slots)
    return apply_jvp(operation, tensors, vectors) if vectors else apply(operation, *tensors)


def _backward_kernel(plan: int, wanted: int, upstream: Tensor, *slots: Tensor | None) -> Results:
    return _derivatives(_PLANS[plan], _flags(wanted, _ARRAYS), upstream, *_split(slots))


def _fake_backward(plan: int, wanted: int, upstream: Tensor, *slots: Tensor) -> Results:
    sparse = _PLANS[plan].kernel.sparse_derivatives
    return tuple(
        _fake_derivative(slots[place], place in sparse) if needed else None
        for place, needed in enumerate(_flags(wanted, _ARRAYS))
    )


def _fake_derivative(tensor: Tensor, sparse: bool) -> Tensor:
    if sparse:
        return empty_sparse(tensor, tensor.shape)
    return torch.empty_permuted(
        tensor.shape, _order(tensor), dtype=tensor.dtype, device=tensor.device
    )


def _differentiable_backward(
    plan: int, wanted: int, upstream: Tensor, *slots: Tensor | None
) -> Results:
    operation, (tensors, vectors) = _Loss(_PLANS[plan], upstream.shape), _split(slots)
    flags = _flags(wanted, _SLOTS)
    if vectors:
        return apply_hvp(operation, flags, upstream, tensors, vectors)
    return apply_gradient(operation, flags, upstream, tensors)


# Lists of tensors would keep torch from batching these, as jacobian(vectorize=True) needs.
_TENSORS = ", ".join(f"Tensor? slot{index}=None" for index in range(2, _SLOTS + _ARRAYS))
_TENSORS = f"Tensor slot0, Tensor slot1, {_TENSORS}"
_value_operator = Operator(
    "loss",
    f"(int plan, SymInt[] shape, {_TENSORS}) -> Tensor",
    _value_kernel,
    _fake_value,
    _differentiable_value,
)
_backward_operator = Operator(
    "loss_backward",
    f"(int plan, int wanted, Tensor upstream, {_TENSORS}) -> ({', '.join(['Tensor'] * _ARRAYS)})",
    _backward_kernel,
    _fake_backward,
    _differentiable_backward,
)
