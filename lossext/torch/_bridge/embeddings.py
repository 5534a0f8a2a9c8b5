"""Lookups and bags as a torch operation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import lossext

from ..._embeddings.bags import rows_of_maxima
from .autograd import Operation, Slots, Wanted
from .gradients import from_rows
from .tensors import DTYPES, operator, to_array, to_arrays, to_tensor


@dataclass(slots=True)
class Pooling(Operation):
    """The slots are the table, the per-sample weights, the indices and the offsets."""

    mode: str  # a bag's, or "lookup"
    include_last_offset: bool
    padding: int | None
    rows: int
    by_frequency: bool
    sparse: bool

    def _how(self, indices: Any, offsets: Any) -> tuple[Any, ...]:
        return indices, offsets, self.mode, self.include_last_offset, self.padding

    def value(self, tensors: Slots) -> Any:
        return _pool_operator(*tensors[:2], *self._how(*tensors[2:]))

    def kept(self, wanted: Wanted, tensors: Slots) -> Slots:
        return tensors if wanted[1] or self.mode == "max" else (None, *tensors[1:])

    def literal(self) -> "Pooling":
        padding = None if self.mode == "lookup" else self.padding
        return replace(self, padding=padding, by_frequency=False)

    def gradient(self, wanted: Wanted, upstream: Tensor, tensors: Slots) -> Slots:
        given, by_table, by_weights = (upstream, *tensors[:2], *self._how(*tensors[2:])), None, None
        if wanted[0]:
            by_table = _table_operator(self.rows, self.by_frequency, self.sparse, *given)
        if wanted[1]:
            by_weights = _weights_operator(*given)
        return by_table, by_weights, None, None

    def _edited(self, step: Tensor, indices: Any) -> Tensor:
        """A step of the table, as the options that edit the gradient weigh it."""
        step = step.to_dense() if step.is_sparse else step
        if self.by_frequency:
            step = step / torch.bincount(indices.ravel(), minlength=self.rows).clamp(min=1)[:, None]
        if self.padding is not None and self.mode == "lookup":
            step = step.masked_fill(torch.arange(self.rows)[:, None] == self.padding, 0)
        return step

    def slope(self, tensors: Slots, vectors: Slots) -> Any:
        (table, weights, *bags), (step, weights_step) = tensors, vectors[:2]
        step = None if step is None else self._edited(step, bags[0])
        if step is not None and self.mode == "max":
            rows = _maxima_operator(table, *self._how(*bags))
            return step.gather(0, rows.clamp(min=0)).masked_fill(rows < 0, 0)
        pairs = [(step, weights)] * (step is not None)
        pairs += [(table, weights_step)] * (weights_step is not None)
        return sum(self.value((*pair, *bags)) for pair in pairs)

    def product(self, wanted: Wanted, upstream: Tensor, tensors: Slots, vectors: Slots) -> Slots:
        """The only curvature is between the table and the weights."""
        (_, weights, *bags), (step, weights_step) = tensors, vectors[:2]
        by_table = by_weights = None
        if wanted[0] and weights_step is not None:
            by_table = self.gradient((True, False), upstream, (None, weights_step, *bags))[0]
        if wanted[1] and step is not None:
            moved = self._edited(step, bags[0]), weights, *bags
            by_weights = self.gradient((False, True), upstream, moved)[1]
        return by_table, by_weights, None, None


def _bags(table: Any, weights: Any, indices: Tensor, offsets: Any, *how: Any) -> dict[str, Any]:
    """The arguments of lossext.embedding_bag."""
    names = "weight", "per_sample_weights", "indices", "offsets", "mode", "include_last_offset"
    values = *to_arrays([table, weights, indices, offsets]), *how
    return dict(zip((*names, "padding_idx"), values, strict=True))


def _pool(table: Tensor, *others: Any) -> Tensor:
    bags = _bags(table, *others)
    if bags["mode"] == "lookup":
        return to_tensor(lossext.embedding(bags["indices"], bags["weight"]))
    return to_tensor(lossext.embedding_bag(**bags))


def _fake_pool(table: Tensor, weights: Any, indices: Tensor, offsets: Any, *how: Any) -> Tensor:
    if how[0] == "lookup":
        return table.new_empty((*indices.shape, table.shape[1]))
    count = indices.shape[0] if offsets is None else offsets.shape[0] - how[1]
    return table.new_empty((count, table.shape[1]))


def _table(rows: int, by_frequency: bool, sparse: bool, upstream: Tensor, *others: Any) -> Tensor:
    bags, given = _bags(*others), to_array(upstream)
    if bags["mode"] == "lookup":
        how = {"padding_idx": bags["padding_idx"], "scale_grad_by_freq": by_frequency}
        found = lossext.embedding_backward(given, bags["indices"], rows, **how)
    else:
        if bags["weight"] is None:  # only its shape and type are read
            zero = np.zeros((), DTYPES[upstream.dtype])
            bags["weight"] = np.broadcast_to(zero, (rows, upstream.shape[-1]))
        found = lossext.embedding_bag_backward(given, **bags, scale_grad_by_freq=by_frequency)
    return from_rows(found, found.shape, 1) if sparse else to_tensor(found.to_dense())


def _fake_table(rows: int, by_frequency: bool, sparse: bool, upstream: Tensor, *_: Any) -> Tensor:
    shape = (rows, upstream.shape[-1])
    if not sparse:
        return upstream.new_empty(shape)
    parts = upstream.new_empty((1, 0), dtype=torch.int64), upstream.new_empty((0, shape[1]))
    return torch.sparse_coo_tensor(*parts, shape, check_invariants=False)


def _weights(upstream: Tensor, *others: Any) -> Tensor:
    given, bags = to_array(upstream), _bags(*others)
    return to_tensor(lossext.embedding_bag_backward(given, **bags, wrt="per_sample_weights"))


def _renorm(table: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    lossext.embedding_renorm(to_array(table), to_array(indices), max_norm, norm_type)


_HOW = "Tensor indices, Tensor? offsets, str mode, bool include_last_offset, int? padding"
_pool_operator = operator(
    "embedding", f"(Tensor table, Tensor? weights, {_HOW}) -> Tensor", _pool, _fake_pool
)
_table_operator = operator(
    "embedding_backward",
    "(SymInt rows, bool by_frequency, bool sparse, Tensor upstream, Tensor? table, "
    f"Tensor? weights, {_HOW}) -> Tensor",
    _table,
    _fake_table,
)
_weights_operator = operator(
    "embedding_weights_backward",
    f"(Tensor upstream, Tensor table, Tensor weights, {_HOW}) -> Tensor",
    _weights,
    lambda upstream, table, weights, *_: weights.new_empty(weights.shape),
)
_maxima_operator = operator(
    "embedding_rows_of_maxima",
    f"(Tensor table, {_HOW}) -> Tensor",
    lambda table, *others: to_tensor(rows_of_maxima(**_bags(table, None, *others))),
    lambda table, *others: _fake_pool(table, None, *others).long(),
)
renorm_operator = operator(
    "embedding_renorm_",
    "(Tensor(a!) table, Tensor indices, float max_norm, float norm_type) -> ()",
    _renorm,
    lambda *_: None,
)
