"""Lookups and bags as a torch operation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._embeddings import bags, lookup
from ..._kernels.embedding.bags import Bags
from .autograd import Operation, Results, Slots, Wanted, apply, apply_gradient
from .gradients import empty_sparse, from_rows
from .operators import Operator, run_kernel, runs_directly
from .tensors import DTYPES, maybe_array, to_array, to_tensor


@dataclass(slots=True)
class Pooling(Operation):
    """The slots are the table, the per-sample weights, the indices and the offsets."""

    mode: str  # a bag's, or "lookup"
    include_last_offset: bool
    padding: int | None
    rows: int
    by_frequency: bool
    sparse: bool

    def value(self, tensors: Slots) -> Tensor:
        return self._run(_pool, _pool_operator, *tensors)

    def kept(self, wanted: Wanted, tensors: Slots) -> Slots:
        return tensors if wanted[1] or self.mode == "max" else (None, *tensors[1:])

    def literal(self) -> "Pooling":
        padding = None if self.mode == "lookup" else self.padding
        return replace(self, padding=padding, by_frequency=False)

    def gradient(self, wanted: Wanted, upstream: Tensor, tensors: Slots) -> Results:
        grad_table = grad_weights = None
        if wanted[0]:
            grad_table = self._run(_table_gradient, _table_operator, upstream, *tensors)
        if wanted[1]:
            grad_weights = self._run(_weights_gradient, _weights_operator, upstream, *tensors)
        return grad_table, grad_weights, None, None

    def jvp(self, tensors: Slots, vectors: Slots) -> Tensor:
        (table, weights, indices, offsets), (step, weights_step) = tensors, vectors[:2]
        terms = []
        if step is not None:
            step = self._edited(step, indices)
            if self.mode == "max":
                rows = self._run(_rows_of_maxima, _maxima_operator, *tensors)
                return step.gather(0, rows.clamp(min=0)).masked_fill(rows < 0, 0)
            terms.append(self.value((step, weights, indices, offsets)))
        if weights_step is not None:
            terms.append(self.value((table, weights_step, indices, offsets)))
        return sum(terms[1:], terms[0])

    def hvp(self, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots) -> Results:
        """The only second derivative is between the table and the weights."""
        (_, weights, indices, offsets), (step, weights_step) = tensors, vectors[:2]
        grad_table = grad_weights = None
        if wanted[0] and weights_step is not None:
            moved: Slots = None, weights_step, indices, offsets
            grad_table = self.gradient((True, False), upstream, moved)[0]
        if wanted[1] and step is not None:
            moved = self._edited(step, indices), weights, indices, offsets
            grad_weights = self.gradient((False, True), upstream, moved)[1]
        return grad_table, grad_weights, None, None

    def _run(
        self,
        kernel: Callable[..., Tensor],
        operator: Operator[..., Tensor],
        *tensors: Tensor | None,
    ) -> Tensor:
        if runs_directly(tensors):
            return run_kernel(kernel, self, *tensors)
        return operator.dispatch(*[getattr(self, name) for name in self.__slots__], *tensors)

    def _edited(self, step: Tensor, indices: Tensor | None) -> Tensor:
        """A step of the table, as the options that edit the gradient weigh it."""
        assert indices is not None
        step = step.to_dense() if step.is_sparse else step
        if self.by_frequency:
            step = step / torch.bincount(indices.ravel(), minlength=self.rows).clamp(min=1)[:, None]
        if self.padding is not None and self.mode == "lookup":
            is_padding = torch.arange(self.rows, device=step.device) == self.padding
            step = step.masked_fill(is_padding[:, None], 0)
        return step


# ---- the kernels. Each takes the Pooling, a backward pass's upstream, and the slots.


def _bags(
    how: Pooling, table: np.ndarray, weights: Tensor | None, indices: Tensor, offsets: Tensor | None
) -> Bags:
    return bags.check_bags(
        to_array(indices),
        table,
        maybe_array(offsets),
        mode=how.mode,
        per_sample_weights=maybe_array(weights),
        include_last_offset=how.include_last_offset,
        padding_idx=how.padding,
    )


def _pool(
    how: Pooling, table: Tensor, weights: Tensor | None, indices: Tensor, offsets: Tensor | None
) -> Tensor:
    if how.mode == "lookup":
        return to_tensor(lookup.embedding(to_array(indices), to_array(table)))
    pooled = bags.embedding_bag(
        to_array(indices),
        to_array(table),
        maybe_array(offsets),
        mode=how.mode,
        per_sample_weights=maybe_array(weights),
        include_last_offset=how.include_last_offset,
        padding_idx=how.padding,
    )
    return to_tensor(pooled)


def _table_gradient(
    how: Pooling,
    upstream: Tensor,
    table: Tensor | None,
    weights: Tensor | None,
    indices: Tensor,
    offsets: Tensor | None,
) -> Tensor:
    if how.mode == "lookup":
        found = lookup.embedding_backward(
            to_array(upstream),
            to_array(indices),
            how.rows,
            padding_idx=how.padding,
            scale_grad_by_freq=how.by_frequency,
        )
    else:
        if (rows := maybe_array(table)) is None:  # only its shape and type are read
            zero = np.zeros((), DTYPES[upstream.dtype])
            rows = np.broadcast_to(zero, (how.rows, upstream.shape[-1]))
        checked = _bags(how, rows, weights, indices, offsets)
        found = bags.table_gradient(checked, to_array(upstream), how.by_frequency)
    return from_rows(found, found.shape, 1) if how.sparse else to_tensor(found.to_dense())


def _weights_gradient(
    how: Pooling,
    upstream: Tensor,
    table: Tensor,
    weights: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
) -> Tensor:
    checked = _bags(how, to_array(table), weights, indices, offsets)
    return to_tensor(bags.weights_gradient(checked, to_array(upstream)))


def _rows_of_maxima(
    how: Pooling, table: Tensor, weights: None, indices: Tensor, offsets: Tensor | None
) -> Tensor:
    return to_tensor(bags.rows_of_maxima(_bags(how, to_array(table), weights, indices, offsets)))


def _renorm(table: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    rows = table.resolve_neg()
    lookup.embedding_renorm(to_array(rows), to_array(indices), max_norm, norm_type)
    if table.is_neg():
        table.copy_(rows)


# ---- the operators, which take a Pooling as its fields


def _fake_pool(
    how: Pooling, table: Tensor, weights: Tensor | None, indices: Tensor, offsets: Tensor | None
) -> Tensor:
    if how.mode == "lookup":
        return table.new_empty((*indices.shape, table.shape[1]))
    count = indices.shape[0] if offsets is None else offsets.shape[0] - how.include_last_offset
    return table.new_empty((count, table.shape[1]))


def _fake_table_gradient(how: Pooling, upstream: Tensor, *slots: Tensor | None) -> Tensor:
    shape = how.rows, upstream.shape[-1]
    return empty_sparse(upstream, shape) if how.sparse else upstream.new_empty(shape)


def _operator(
    name: str, tensors: str, *functions: Callable[..., Tensor | None]
) -> Operator[..., Any]:
    def unpacking(function: Callable[..., Tensor | None]) -> Callable[..., Tensor | None]:
        count = len(Pooling.__slots__)
        return lambda *arguments: function(Pooling(*arguments[:count]), *arguments[count:])

    options = "str mode, bool include_last, int? padding, SymInt rows, bool by_freq, bool sparse"
    schema = f"({options}, {tensors}, Tensor? weights, Tensor indices, Tensor? offsets) -> Tensor"
    return Operator(name, schema, *map(unpacking, functions))


_pool_operator = _operator("embedding", "Tensor table", _pool, _fake_pool, apply)
_table_operator = _operator(
    "embedding_backward",
    "Tensor upstream, Tensor? table",
    _table_gradient,
    _fake_table_gradient,
    lambda how, upstream, *slots: apply_gradient(how, (True, False), upstream, slots)[0],
)
_weights_operator = _operator(
    "embedding_weights_backward",
    "Tensor upstream, Tensor table",
    _weights_gradient,
    lambda how, upstream, table, weights, *bags: weights.new_empty(weights.shape),
    lambda how, upstream, *slots: apply_gradient(how, (False, True), upstream, slots)[1],
)
_maxima_operator = _operator(
    "embedding_rows_of_maxima",
    "Tensor table",
    _rows_of_maxima,
    lambda *arguments: _fake_pool(*arguments).long(),
)
renorm_operator = Operator(
    "embedding_renorm_",
    "(Tensor(a!) table, Tensor indices, float max_norm, float norm_type) -> ()",
    _renorm,
    lambda *_: None,
)
