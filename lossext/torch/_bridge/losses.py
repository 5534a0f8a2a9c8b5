"""Any loss as a torch operation."""

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, float16, float64, from_numpy
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from ..._core.arrays import FLOAT32, FLOAT64, Array, Arrays, Scalar, empty_in_order
from ..._core.kernel import Kernel
from ..._core.plan import Plan, Reduction
from ..._embeddings.sparse import SparseRows
from ..._kernels.arrays.request import Order
from ..._losses.base import Loss, plan_of
from .autograd import Operation, Results, Slots, Wanted, apply, apply_gradient, apply_hvp, apply_jvp
from .gradients import empty_sparse, from_rows
from .operators import Operator, run_kernel, runs_directly
from .tensors import TORCH_PRODUCTS, maybe_array, recycled_like, to_array, to_tensor

# The slots are a loss's arrays, then its `option` and `sample_weight` if it has either.
_ARRAYS = 8
_OPTION, _SAMPLE_WEIGHT, _SLOTS = _ARRAYS, _ARRAYS + 1, _ARRAYS + 2
_GRADIENT = Order.GRADIENT
_SMALL = 4096  # elements, below which a call's fixed cost is most of its time


@dataclass(eq=False)
class LossOperation(Operation):
    """Made once for a loss's options, and kept with its plans."""

    loss: Loss
    option: str | None = None  # the name of an array option that each call may give as a tensor
    sparse: bool = False  # whether a table's gradient is sparse
    in_float64: bool = False  # even if the first tensor is narrower
    _plans: dict[tuple[Order, Wanted, bool], Plan] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        own = plan_of(self.loss)
        self.kernel, self.reduction = _with_torch_products(own.kernel), own.reduction
        self.is_reduced = self.reduction is not Reduction.NONE
        parts = [part for _, part in self.loss._terms]
        self.promotes_types = any(part._promotes_types for part in parts)
        self.costly_value = any(plan_of(part).kernel.costly_value for part in parts)
        self.value_type = FLOAT64 if self.in_float64 else FLOAT32

    def run(
        self,
        tensors: Slots,
        dtype: torch.dtype,
        option: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """The value in the type `dtype`, from the kernels, with its derivatives."""
        if option is not None or sample_weight is not None:
            tensors = *_padded(tensors, _ARRAYS), option, sample_weight
        value = apply(self._wide if dtype is float64 else self, *tensors)
        return value if value.dtype is dtype else value.to(dtype)

    @cached_property
    def _wide(self) -> "LossOperation":
        return replace(self, in_float64=True)

    @cached_property
    def number(self) -> int:
        """What stands for this object in a graph, which holds only numbers and tensors."""
        OPERATIONS[number := _next_number()] = self
        return number

    def value(self, tensors: Slots) -> Tensor:
        return self.jvp(tensors, ())

    def gradient(self, wanted: Wanted, upstream: Tensor, tensors: Slots) -> Results:
        return self.hvp(wanted, upstream, tensors, ())

    def jvp(self, tensors: Slots, vectors: Slots) -> Tensor:
        """Without vectors, the value."""
        _check_constant_weights([each is not None for each in vectors])
        if runs_directly((*tensors, *vectors)):
            return run_kernel(self._compute_value, tensors, vectors)
        return _value_operator.dispatch(self._recorded(), *_operator_slots(tensors, vectors))

    def hvp(self, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots) -> Results:
        """Without vectors, the gradient."""
        _check_constant_weights(wanted)
        _check_constant_weights([each is not None for each in vectors])
        if runs_directly((upstream, *tensors, *vectors)):
            return run_kernel(self._compute_derivatives, wanted, upstream, tensors, vectors)
        flags = sum(needed << index for index, needed in enumerate(wanted))
        slots = _operator_slots(tensors, vectors)
        found = _backward_operator.dispatch(self._recorded(), flags, upstream, *slots)
        return _padded(found, len(tensors))

    def value_and_gradient(self, wanted: Wanted, tensors: Slots) -> tuple[Tensor, Results] | None:
        """One pass gives both, which saves a small loss a call and an output layer a product."""
        if not (self.is_reduced and runs_directly(tensors)) or True in wanted[_ARRAYS:]:
            return None
        for each in tensors:
            # A loss is scaled up for float16 precisely because its own gradient would underflow.
            if each is not None and each.dtype is float16:
                return None
        if not self.costly_value and tensors[0].numel() > _SMALL:  # type: ignore[union-attr]
            return None
        value, gradients = run_kernel(self._compute, _GRADIENT, wanted, True, tensors)
        return from_numpy(np.array(value, self.value_type)), self._in_slots(wanted, gradients)

    def scaled(self, gradients: Results, upstream: Tensor) -> Results | None:
        if not runs_directly((upstream,)):
            return None
        if (scale := upstream.item()) == 1:
            return gradients
        if self.costly_value and scale and math.isfinite(scale):
            return tuple(None if each is None else each.mul_(scale) for each in gradients)
        return None

    def _recorded(self) -> int:
        if get_proxy_mode() is not None:
            _IN_GRAPHS.add(self)
        return self.number

    def _compute(
        self,
        order: Order,
        wanted: Wanted,
        with_value: bool,
        tensors: Slots,
        vectors: Slots = (),
        grad_output: Array | float | None = None,
        values: Array | None = None,
    ) -> tuple[Scalar | Array, Arrays]:
        operation, sample_weight, arrays = self, None, tensors
        if len(tensors) == _SLOTS:
            arrays = [each for each in tensors[:_ARRAYS] if each is not None]
            sample_weight = maybe_array(tensors[_SAMPLE_WEIGHT])
            if self.option and (option := tensors[_OPTION]) is not None:
                loss = replace(self.loss, **{self.option: to_array(option)})  # type: ignore[arg-type]
                operation = LossOperation(loss, None, self.sparse, self.in_float64)
        plan = operation._plans.get((order, wanted, with_value))
        if plan is None:
            plan = operation._plans[order, wanted, with_value] = Plan(
                operation.kernel,
                self.reduction,
                order,
                wrt=tuple(index for index, needed in enumerate(wanted) if needed),
                with_value=with_value,
                empty_mean=self.loss.empty_mean,
                in_float64=self.in_float64,
            )
        borrowed = tuple(map(to_array, arrays))  # type: ignore[arg-type]
        directions = tuple(map(maybe_array, vectors)) if vectors else ()
        outs = None
        if sys.platform == "win32" and plan.wrt and not operation.kernel.sparse_derivatives:
            outs = recycled_like([arrays[index] for index in plan.wrt])
        return plan.run(borrowed, sample_weight, grad_output, directions, outs, values)

    def _compute_value(self, tensors: Slots, vectors: Slots) -> Tensor:
        order = Order.HVP if vectors else Order.VALUE
        if self.is_reduced:
            value = self._compute(order, (), True, tensors, vectors)[0]
            return from_numpy(np.array(value, self.value_type))
        values = empty_in_order(*self._value_layout(tensors), self.value_type)
        self._compute(order, (), True, tensors, vectors, values=values)
        return to_tensor(values)

    def _compute_derivatives(
        self, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots
    ) -> Results:
        order = Order.HVP if vectors else Order.GRADIENT
        scale = float(upstream.item()) if self.is_reduced else to_array(upstream)
        derivatives = self._compute(order, wanted, False, tensors, vectors, scale)[1]
        return self._in_slots(wanted, derivatives)

    def _in_slots(self, wanted: Wanted, derivatives: Sequence[Any]) -> Results:
        slots: list[Tensor | None] = [None] * len(wanted)
        index = -1
        for each in derivatives:
            index = wanted.index(True, index + 1)
            if type(each) is not SparseRows:
                slots[index] = to_tensor(each)
            elif self.sparse:
                slots[index] = from_rows(each, each.shape, 1)
            else:
                slots[index] = to_tensor(each.to_dense())
        return tuple(slots)

    def _value_layout(self, tensors: Slots) -> tuple[tuple[int, ...], list[int]]:
        """The value's shape, and its axes from the slowest."""
        arrays = [each for each in tensors[:_ARRAYS] if each is not None]
        shape = () if self.is_reduced else tuple(self.kernel.item_shape(arrays))
        if arrays[0].shape == shape and 0 not in arrays[0].stride():
            return shape, _order(arrays[0])
        return shape, list(range(len(shape)))


def _with_torch_products(kernel: Kernel) -> Kernel:
    if plans := getattr(kernel, "plans", None):  # of a sum's parts
        plans = tuple(replace(plan, kernel=_with_torch_products(plan.kernel)) for plan in plans)
        return replace(kernel, plans=plans)  # type: ignore[call-arg]
    if hasattr(kernel, "products"):
        return replace(kernel, products=TORCH_PRODUCTS)  # type: ignore[call-arg]
    return kernel


def _check_constant_weights(differentiated: Sequence[bool]) -> None:
    if any(differentiated[_ARRAYS:]):
        raise RuntimeError("this loss is not differentiable with respect to its weight")


def _padded(slots: Slots, count: int) -> Results:
    return (*slots, *[None] * count)[:count]


def _order(tensor: Tensor) -> list[int]:
    """The axes from the slowest, as numpy.empty_like lays them."""
    strides = tensor.stride()
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


# ---- the operators, which take a LossOperation by its number

OPERATIONS: WeakValueDictionary[int, LossOperation] = WeakValueDictionary()
_IN_GRAPHS: set[LossOperation] = set()  # a traced graph may outlive every other holder
_next_number = itertools.count().__next__


def _operator_slots(tensors: Slots, vectors: Slots) -> Results:
    return *_padded(tensors, _SLOTS), *vectors[:_ARRAYS]


def _split(slots: Slots) -> tuple[Results, Results]:
    """The tensors, and the vectors if there are any. torch leaves out the Nones at the end."""
    vectors = slots[_SLOTS:]
    given = any(each is not None for each in vectors)
    return _padded(slots, _SLOTS), _padded(vectors, _SLOTS) if given else ()


def _flags(bits: int, count: int) -> Wanted:
    return tuple(bool(bits >> index & 1) for index in range(count))


def _value_kernel(number: int, *slots: Tensor | None) -> Tensor:
    return OPERATIONS[number]._compute_value(*_split(slots))


def _fake_value(number: int, *slots: Tensor) -> Tensor:
    operation = OPERATIONS[number]
    dtype = float64 if operation.in_float64 else torch.float32
    shape, order = operation._value_layout(slots)
    return torch.empty_permuted(shape, order, dtype=dtype, device=slots[0].device)


def _differentiable_value(number: int, *slots: Tensor | None) -> Tensor | None:
    operation, (tensors, vectors) = OPERATIONS[number], _split(slots)
    return apply_jvp(operation, tensors, vectors) if vectors else apply(operation, *tensors)


def _backward_kernel(number: int, wanted: int, upstream: Tensor, *slots: Tensor | None) -> Results:
    flags = _flags(wanted, _ARRAYS)
    return OPERATIONS[number]._compute_derivatives(flags, upstream, *_split(slots))


def _fake_backward(number: int, wanted: int, upstream: Tensor, *slots: Tensor) -> Results:
    operation = OPERATIONS[number]

    def derivative(index: int) -> Tensor:
        like, shape = slots[index], slots[index].shape
        if index in operation.kernel.sparse_derivatives:
            return empty_sparse(like, shape) if operation.sparse else like.new_empty(shape)
        return torch.empty_permuted(shape, _order(like), dtype=like.dtype, device=like.device)

    flags = _flags(wanted, _ARRAYS)
    return tuple(derivative(index) if needed else None for index, needed in enumerate(flags))


def _differentiable_backward(
    number: int, wanted: int, upstream: Tensor, *slots: Tensor | None
) -> Results:
    operation, (tensors, vectors) = OPERATIONS[number], _split(slots)
    flags = _flags(wanted, _SLOTS)
    if vectors:
        return apply_hvp(operation, flags, upstream, tensors, vectors)
    return apply_gradient(operation, flags, upstream, tensors)


# Lists of tensors would keep torch from batching these, as jacobian(vectorize=True) needs.
_TENSORS = ", ".join(f"Tensor? slot{index}=None" for index in range(2, _SLOTS + _ARRAYS))
_TENSORS = f"Tensor slot0, Tensor slot1, {_TENSORS}"
_value_operator = Operator(
    "loss",
    f"(int operation, {_TENSORS}) -> Tensor",
    _value_kernel,
    _fake_value,
    _differentiable_value,
)
_backward_operator = Operator(
    "loss_backward",
    f"(int operation, int wanted, Tensor upstream, {_TENSORS}) "
    f"-> ({', '.join(['Tensor'] * _ARRAYS)})",
    _backward_kernel,
    _fake_backward,
    _differentiable_backward,
)
