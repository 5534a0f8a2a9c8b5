"""Any loss as a torch operation, with torch's rules where they are looser than lossext's."""

import copy
import json
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import lossext

from ..._core.arrays import FLOAT64, Array, empty_in_order
from ..._core.linear import ONE, dot
from ..._core.request import NON_NEGATIVE, Batch, Formula, Order, Request
from .autograd import Operation, Slots, Wanted, apply
from .tensors import DTYPES, operator, to_array, to_arrays, to_tensor

# The slots are a loss's arrays, its `weight` or `pos_weight` option, and the items' weights.
_ARRAYS, _SLOTS = 4, 6


def run_loss(
    kind: type[lossext.Loss],
    tensors: tuple[Tensor | None, ...],
    shape: tuple[int, ...],
    dtype: torch.dtype,
    reduction: str,
    weight: Tensor | None = None,
    item_weight: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """`shape` is the items', and `dtype` the result's."""
    wide = dtype is torch.float64
    spec = _encode(kind.__name__, wide, ("reduction", reduction), *options.items())
    operation = _Loss(spec, shape if reduction == "none" else ())
    value = apply(operation, *tensors, *[None] * (_ARRAYS - len(tensors)), weight, item_weight)
    return value if value.dtype is dtype else value.to(dtype)


@dataclass(slots=True)
class _Loss(Operation):
    spec: str
    shape: tuple[int, ...]  # of the value

    def value(self, tensors: Slots) -> Any:
        return _value_operator(self.spec, self.shape, *tensors)

    def slope(self, tensors: Slots, vectors: Slots) -> Any:
        return _value_operator(self.spec, self.shape, *tensors, *_of_arrays(vectors))

    def gradient(self, wanted: Wanted, upstream: Tensor, tensors: Slots) -> Any:
        return *_gradient_operator(self.spec, _of_arrays(wanted), upstream, *tensors), None, None

    def product(self, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots) -> Any:
        return self.gradient(wanted, upstream, (*tensors, *_of_arrays(vectors)))


def _of_arrays(slots: Any) -> Any:
    for each in slots[_ARRAYS:]:
        if each is not None and each is not False:
            raise RuntimeError("this loss is not differentiable with respect to its weight")
    return slots[:_ARRAYS]


# ---- from a loss to the text that an operator can carry, and back


@lru_cache(256)
def _encode(*description: Any) -> str:
    return json.dumps(description)


class _Plan(NamedTuple):
    loss: lossext.Loss
    dtype: torch.dtype


def _with(loss: lossext.Loss, **attributes: Any) -> lossext.Loss:
    """A copy with attributes that the loss's own checks might refuse."""
    changed = object.__new__(type(loss))
    vars(changed).update(vars(loss), **attributes)
    return changed


def _loosened(formula: Formula, *domains: Any) -> Formula:
    loose = copy.copy(formula)
    loose.domains = domains
    return loose


@lru_cache(256)
def _decode(spec: str) -> _Plan:
    name, wide, *pairs = json.loads(spec)
    kind, options = getattr(lossext, name), dict(pairs)
    # torch's options have had torch's checks, and it takes any target that gives a number.
    loss: Any = _with(kind(), **options) if hasattr(torch.nn, name) else kind(**options)
    match loss:
        case lossext.BCEWithLogitsLoss():
            general = _with(loss, pos_weight=ONE if options.get("pos_weight") else None)
            loss = _with(general, _chosen=_loosened(general._formula()))  # type: ignore[attr-defined]
        case lossext.MultiLabelSoftMarginLoss():
            loss = _with(loss, _chosen=_loosened(loss._chosen))
        case lossext.PoissonNLLLoss():
            rates = None if loss.log_input else NON_NEGATIVE._replace(low=-loss.eps)
            loss = _with(loss, _chosen=_loosened(loss._chosen, rates))
        case lossext.CrossEntropyLoss():
            loss = _with(loss, _general=_loosened(loss._general))
        case lossext.CTCLoss():
            loss = _with(loss, _as_torch=True)
    return _Plan(loss, torch.float64 if wide else torch.float32)


def _weighted(loss: lossext.Loss, weight: Tensor) -> lossext.Loss:
    if isinstance(loss, lossext.BCEWithLogitsLoss):
        return _with(loss, pos_weight=to_array(weight))
    # One keeps lossext's checks, and the other caches a loss that holds its weight.
    if isinstance(loss, lossext.SoftmaxFocalLoss | lossext.LinearCrossEntropyLoss):
        return replace(loss, weight=to_array(weight.double()))
    return _with(loss, weight=to_array(weight.double().contiguous()))


def total_weight(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, axis: int, labels: bool
) -> Tensor:
    """`labels`: whether the target holds them even if it has the input's shape."""
    kind = lossext.NLLLoss if labels else lossext.CrossEntropyLoss
    loss: lossext.Loss = kind(ignore_index=ignore_index, axis=axis)
    loss = loss if weight is None else _weighted(loss, weight.detach().cpu())
    total = loss.total_weight(np.broadcast_to(ONE, input.shape), to_array(target.cpu()))
    return torch.tensor(total, dtype=torch.float64, device=input.device)


# ---- the operators


def _start(
    spec: str, slots: Slots, order: int, upstream: Array | None
) -> tuple[lossext.Loss, Batch, Request]:
    """`slots` go on with a vector for each array, and torch leaves out trailing Nones."""
    loss, dtype = _decode(spec)
    arrays = [to_array(tensor) for tensor in slots[:_ARRAYS] if tensor is not None]
    weight, item_weight = (*slots[_ARRAYS:_SLOTS], None, None)[:2]
    loss = loss if weight is None else _weighted(loss, weight)
    batch = loss._check(tuple(arrays), None)
    if dtype is torch.float64:
        batch.precision = FLOAT64
    if item_weight is not None:
        batch.weight = to_array(item_weight)
        if isinstance(loss, lossext.L1Loss | lossext.MSELoss) and loss.reduction == "mean":
            batch.total = dot(batch.weight, ONE)
    if isinstance(loss, lossext.MultiMarginLoss):
        batch.total = math.prod(batch.shape)
    vectors = slots[_SLOTS:]
    request = loss._request(batch, Order.PRODUCT if vectors else order, upstream)
    if vectors:
        request.vectors = (to_arrays(vectors) + [None] * _ARRAYS)[: len(arrays)]
    return loss, batch, request


def _order(tensor: Tensor) -> list[int]:
    """The axes from the slowest, as numpy.empty_like lays them."""
    strides = tensor.stride()
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


def _value_order(shape: list[int], first: Tensor) -> list[int]:
    follows = list(first.shape) == list(shape) and 0 not in first.stride()
    return _order(first) if follows else list(range(len(shape)))


def _value(spec: str, shape: list[int], *slots: Any) -> Tensor:
    loss, batch, request = _start(spec, slots, Order.VALUE, None)
    dtype = _decode(spec).dtype
    if loss.reduction != "none":
        return torch.from_numpy(np.array(loss._value(batch, request), DTYPES[dtype]))
    request.values = empty_in_order(batch.shape, _value_order(shape, slots[0]), DTYPES[dtype])
    loss._compute(batch, request)
    return to_tensor(request.values)


def _fake_value(spec: str, shape: list[int], *slots: Any) -> Tensor:
    order = _value_order(shape, slots[0])
    return torch.empty_permuted(shape, order, dtype=_decode(spec).dtype, device=slots[0].device)


def _gradient(spec: str, wanted: list[bool], upstream: Tensor, *slots: Any) -> tuple[Any, ...]:
    loss, batch, request = _start(spec, slots, Order.GRADIENT, to_array(upstream))
    results: list[Tensor | None] = [None] * _ARRAYS
    for place, array in enumerate(batch.arrays):
        request.outs.append(out := loss._new_derivative(array) if wanted[place] else None)
        results[place] = None if out is None else to_tensor(out)
    loss._compute(batch, request)
    return tuple(results)


def _fake_gradient(spec: str, wanted: list[bool], upstream: Tensor, *slots: Any) -> tuple[Any, ...]:
    return tuple(
        torch.empty_permuted(each.shape, _order(each), dtype=each.dtype, device=each.device)
        if needed and each is not None
        else None
        for each, needed in zip((*slots, None, None), wanted, strict=False)
    )


# Lists of tensors would keep torch from batching these, as jacobian(vectorize=True) needs.
_TENSORS = ", ".join(f"Tensor? slot{index}=None" for index in range(2, _SLOTS + _ARRAYS))
_TENSORS = f"Tensor slot0, Tensor slot1, {_TENSORS}"
_value_operator = operator(
    "loss", f"(str spec, SymInt[] shape, {_TENSORS}) -> Tensor", _value, _fake_value
)
_gradient_operator = operator(
    "loss_backward",
    f"(str spec, bool[4] wanted, Tensor upstream, {_TENSORS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _gradient,
    _fake_gradient,
)
