"""A table's gradient, which is only written out if something other than the fused step reads it.

A backward pass leaves a `Record` of its ids and its upstream gradient, and sets each table's `grad`
to a `LazyGradient`. That is a sparse tensor to torch, and the first operator to touch it computes
its rows. So clipping, scaling, DDP and other optimizers see an ordinary gradient, and
`zero_grad` drops the record with it.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Size, Tensor

from ..._core.arrays import Array
from ..._embeddings.features import Layout
from ..._embeddings.sparse import SparseRows
from ..._kernels.embedding.bags import Bags
from .._bridge.gradients import empty_sparse, from_rows
from .._bridge.internals import has_hooks, map_only, no_torch_function, subclass_of, version_of
from .._bridge.operators import run_kernel
from .._bridge.tensors import to_array

_MOST_RECORDS = 16  # each holds a whole upstream gradient, so further ones are summed
ACCUMULATING = threading.Lock()  # several threads may run backward passes into one table
_aten = torch.ops.aten


class Record:
    """One backward pass: the lookups of `layout`, and the gradient of their pooled result.

    `wanted` says which tables get a gradient from it.
    """

    is_local = True  # whether this process can compute the gradients

    def __init__(
        self, layout: Layout, lookups: list[Bags], upstream: Tensor, wanted: Sequence[bool]
    ) -> None:
        self.layout, self.lookups, self.wanted = layout, lookups, wanted
        # A copy would take a tenth of a step.
        self._upstream, self._version = upstream, version_of(upstream)
        self._gradients: list[SparseRows | None] | None = None

    def upstream(self) -> Array:
        if version_of(self._upstream) != self._version:
            raise RuntimeError(
                "the gradient of the tables' output was changed in place after backward; "
                "pass backward a copy"
            )
        return to_array(self._upstream)

    def copy_upstream(self) -> None:
        """Let the caller reuse the tensor."""
        if version_of(self._upstream) == self._version:
            self._upstream = self._upstream.clone()
            self._version = version_of(self._upstream)

    def rows_of(self, table: int) -> SparseRows:
        """Whatever reads one table's gradient mostly reads them all, so all are found at once."""
        if self._gradients is None:
            arguments = self.wanted, self.lookups, self.upstream()
            self._gradients = run_kernel(self.layout.gradients, *arguments)
        rows = self._gradients[table]
        assert rows is not None
        return rows

    def gradient(self, name: str) -> Tensor:
        """In float32, or float64 for such a table."""
        rows = self.rows_of(self.layout.names.index(name))
        return from_rows(rows, rows.shape, 1)

    def for_autograd(self, name: str, table: Tensor) -> Tensor:
        """The gradient for a hook, for `torch.autograd.grad`, or for what computed the table."""
        return self.gradient(name).to(table.dtype)


class LazyGradient(Tensor):
    """The sum of `written`, if that is a tensor, and of the gradients of `records`."""

    table_name: str
    records: tuple[Record, ...]
    written: Tensor | None
    table_version: int | None  # at the last backward pass, until a step

    __torch_function__ = no_torch_function  # type: ignore[assignment]

    @staticmethod
    def of(table: Tensor, name: str, records: tuple[Record, ...]) -> "LazyGradient":
        lazy: LazyGradient = subclass_of(LazyGradient, _no_rows(table.shape, table.dtype))
        lazy.table_name, lazy.records, lazy.written = name, records, None
        lazy.table_version = version_of(table)
        return lazy

    def write_out(self) -> Tensor:
        """The plain tensor that this one stands for from now on."""
        if self.written is not None and not self.records:
            return self.written
        with torch.inference_mode(False), torch.no_grad():
            parts = [record.gradient(self.table_name) for record in self.records]
            if self.written is not None:
                parts.insert(0, self.written.to(torch.promote_types(self.dtype, torch.float32)))
            first, *others = parts or [_no_rows(self.shape, self.dtype).clone()]
            total = sum(others, first).to(self.dtype)
        self.written, self.records = total, ()
        return total

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first = args[0]
        if func is _aten.zero_.default:
            first.written, first.records = None, ()
            return first
        args, kwargs = map_only(cls, cls.write_out, (args, kwargs or {}))
        if isinstance(first, cls) and _is_clipping(func, args, kwargs):
            first.written = first.write_out().coalesce()
            found = func(first.written.values(), *args[1:], **kwargs)
            return first if func is _aten.clamp_.default else found
        found = func(*args, **kwargs)
        return first if found is args[0] else found

    @property
    def data(self) -> Tensor:
        return self.write_out().data

    @data.setter
    def data(self, value: Tensor) -> None:
        """`Module.to` converts a gradient so. No operator sees it."""
        value = written_out(value)
        Tensor.data.__set__(self, _no_rows(value.shape, value.dtype))  # type: ignore[attr-defined]
        self.written, self.records = value.detach(), ()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.write_out())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.write_out().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.write_out().clone()


def _is_clipping(func: Any, args: Any, kwargs: Any) -> bool:
    """torch's own clipping needs two operators that sparse tensors lack. In these forms, they
    take no account of the zeros."""
    if func is _aten.linalg_vector_norm.default:
        return len(args) == 1 or (len(args) == 2 and args[1] > 0)
    return func is _aten.clamp_.default and len(args) == 3 and (args[1] or 0) <= 0 <= (args[2] or 0)


@lru_cache(maxsize=4096)
def _no_rows(shape: Size, dtype: torch.dtype) -> Tensor:
    return empty_sparse(torch.empty(0, dtype=dtype, device="cpu"), shape)


def written_out(gradient: Tensor) -> Tensor:
    return gradient.write_out() if isinstance(gradient, LazyGradient) else gradient


def accumulate(table: Tensor, name: str, record: Record) -> bool:
    """Add the record's gradient to `table.grad`. False if that must be left to autograd.

    The caller holds ACCUMULATING.
    """
    if not (table.is_leaf and table.requires_grad) or has_hooks(table):
        return False
    before = table.grad
    if before is None:
        table.grad = LazyGradient.of(table, name, (record,))
    elif type(before) is LazyGradient and before.table_name == name:
        before.records += (record,)
        before.table_version = version_of(table)
        if len(before.records) > _MOST_RECORDS and record.is_local:
            before.written = before.write_out().coalesce()
    elif before.is_sparse:
        table.grad = lazy = LazyGradient.of(table, name, (record,))
        lazy.written = written_out(before)
    else:
        return False
    return True
