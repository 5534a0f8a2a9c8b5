"""`lossext.Tables` as a torch module."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from itertools import compress
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import Parameter

from ..._core.arrays import Array, aligned_empty
from ..._embeddings import tables as core
from ..._embeddings.bags import weights_gradient
from ..._embeddings.features import Layout, naming, parts_of
from ..._kernels.embedding.bags import Bags
from .._bridge.internals import accumulates_everywhere, has_storage, in_forward_mode, in_transform
from .._bridge.operators import Context, run_kernel
from .._bridge.tensors import to_array, to_tensor
from .._functional.routing import is_capturing
from . import migrations
from .arguments import (
    Given,
    Optimizers,
    TensorFeatures,
    as_arrays,
    as_parameter,
    learned_weights,
    numpy_tables,
    numpy_types,
)
from .claims import Claims
from .gradient import ACCUMULATING, Record, accumulate
from .optimizer import TablesOptimizer
from .portable import pool_in_torch
from .views import Views, can_view
from .weights import Weights


class _NoOptimizer(ValueError, AttributeError):
    """torch's tools read every attribute of a module, and pass over only an AttributeError."""


class Tables(torch.nn.Module):
    """Embedding tables that are looked up together, and can be stepped together.

    The module maps features to a tensor of shape (batch, total width), as `lossext.Tables.lookup`
    does. The tables are its parameters, and get sparse gradients as those of
    `torch.nn.EmbeddingBag(sparse=True)` do. Any optimizer for sparse gradients can train them, and
    the module's own is the fastest.

    Parameters
    ----------
    tables, optimizer, shared, mode, dtype, seed, padding_idx
        As for `lossext.Tables`. A table may also be a tensor, and a type one of torch's. A table
        that is given without an optimizer is frozen, unless it is a tensor that requires a
        gradient. Another optimizer trains a table that is given or loaded only after
        `requires_grad_()`.

    Attributes
    ----------
    optimizer : torch.optim.Optimizer
        It has a parameter group for each table, and its `state_dict` holds their options and state.
        If the tables are loaded without that state, its next step is an error, unless you call its
        `keep_state()`.
    weights : mapping of str to Parameter
        The tables.
    columns : mapping of str to slice
        Each feature's columns in the result.

    Examples
    --------
    >>> tables = nn.Tables({"user": (100, 8), "item": (50, 4)}, optimizer=lossext.optim.Adagrad)
    >>> pooled = tables({"user": torch.tensor([7, 9]), "item": torch.tensor([[1, 2], [2, 3]])})
    >>> pooled.square().sum().backward()
    >>> tables.optimizer.step()
    >>> tables.zero_grad()
    """

    def __init__(
        self,
        tables: Mapping[str, Given],
        *,
        optimizer: Optimizers = None,
        shared: Mapping[str, str] | None = None,
        mode: str | Mapping[str, str] = "sum",
        dtype: object = torch.float32,
        seed: int = 0,
        padding_idx: int | Mapping[str, int | None] | None = None,
    ) -> None:
        super().__init__()
        shapes, dtypes = core.describe_tables(numpy_tables(tables), numpy_types(dtype))
        widths = {name: width for name, (_, width) in shapes.items()}
        self._layout = Layout(widths, shared or {}, mode, padding_idx)
        arrays, parameters = numpy_tables(tables), {}
        for name, given in tables.items():
            if not isinstance(arrays[name], np.ndarray):
                arrays[name] = aligned_empty(shapes[name], dtypes[name])
                core.fill_rows(arrays[name], name, seed)
            with naming("table", name):
                parameters[name] = as_parameter(given, arrays[name])
        made = {} if optimizer is None else core.make_optimizers(optimizer, arrays)
        rules = {name: rule for name, rule in made.items() if rule is not None}
        if optimizer is not None:
            for name, table in parameters.items():
                table.requires_grad_(name in rules)
        self.weights = self._make_weights(parameters, seed)
        unruled = set(parameters if optimizer is None else ())
        frozen = {name for name in unruled if not parameters[name].requires_grad}
        tensors = [name for name, given in tables.items() if isinstance(given, Tensor)]
        self._claims = Claims(self.weights, frozen, by_default=unruled - frozen, loaded=tensors)
        self._optimizer = self._make_optimizer(rules) if rules else None
        self._views = Views()
        self._half_type: torch.dtype | None = None  # of the result, once `to` has asked for one
        self._last_record: Callable[[], Record | None] | None = None

    @property
    def optimizer(self) -> TablesOptimizer:
        if self._optimizer is None:
            raise AttributeError  # which `__getattr__` words
        return self._optimizer

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise _NoOptimizer("these Tables were made without an optimizer")
        return super().__getattr__(name)

    @property
    def columns(self) -> Mapping[str, slice]:
        return MappingProxyType(self._layout.columns)

    def extra_repr(self) -> str:
        """The options that are not the defaults. `weights` shows the shapes."""
        layout = self._layout
        options = {
            "shared": layout.shared,
            "mode": {name: each for name, each in layout.modes.items() if each != "sum"},
            "padding_idx": {k: each for k, each in layout.paddings.items() if each is not None},
        }
        return ", ".join(f"{name}={each}" for name, each in options.items() if each)

    def reset_parameters(self) -> None:
        """Give every table the first values that it has when it is made from a shape."""
        self.weights.reset_parameters()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Choose whether the tables train."""
        self._claims.by_default.clear()
        return super().requires_grad_(requires_grad)

    def forward(self, features: TensorFeatures) -> Tensor:
        pooled: Tensor = self._in_torch(features) if is_capturing() else self._lookup(features)
        return pooled if self._half_type is None else pooled.to(self._half_type)

    @torch.compiler.disable(reason="Tables need a graph break; leave fullgraph off")  # type: ignore[untyped-decorator]
    def _lookup(self, features: TensorFeatures) -> Tensor:
        tables = self.weights.in_order()
        if not can_view(tables) or in_transform() or in_forward_mode():
            return self._in_torch(features)
        if not torch.is_grad_enabled():
            return to_tensor(run_kernel(self._pool, tables, features, False)[0])
        # While gradients accumulate, the caller may reuse the tensor of the last one.
        if self._last_record and not self._claims.is_stepped and (record := self._last_record()):
            record.copy_upstream()
        self._last_record = None
        self._claims.note_lookup()
        learned = learned_weights(features)
        return _record_lookup(self, features, tuple(learned), *tables, *learned.values())

    def _in_torch(self, features: TensorFeatures) -> Tensor:
        layout, tables = self._layout, self.weights.in_order()
        layout.check_names(features)
        pooled = []
        for name, table in zip(layout.names, layout.table_of, strict=True):
            how = tables[table], layout.modes[name], layout.paddings[name]
            pooled.append(pool_in_torch(*how, *parts_of(features[name])))
        return torch.cat(pooled, 1)

    # ---- what ShardedTables do otherwise

    def _make_weights(self, parameters: dict[str, Parameter], seed: int) -> Weights:
        return Weights(parameters, seed)

    def _make_optimizer(self, rules: Mapping[str, Any]) -> TablesOptimizer:
        return TablesOptimizer(self.weights, rules, self._claims)

    def _pool(
        self, tables: list[Tensor], features: TensorFeatures, remember: bool
    ) -> tuple[Array, list[Bags], Any]:
        """The pooled rows, the lookups that gave them, and whatever else `_record` needs."""
        lookups = self._layout.check(as_arrays(features, remember), self._views.of(tables))
        return self._layout.pool(lookups, remember=remember), lookups, None

    def _record(self, ctx: Context, upstream: Tensor, wanted: tuple[bool, ...]) -> Record:
        return Record(self._layout, ctx.lookups, upstream, wanted)

    def _own_rows(self, name: str, stored: Tensor) -> Tensor:
        """The part of a stored table that this process holds."""
        return stored

    # ---- converting, copying and loading

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Tables that were made in a half type give float32. After `to`, they give its type."""
        dtype = fn(torch.empty(0, dtype=self._half_type or torch.float64, device="cpu")).dtype
        self._half_type = dtype if dtype.itemsize == 2 else None
        self._views = Views()  # which would keep the old memory
        if self._optimizer is not None:
            self._optimizer.release_memory()
        return super()._apply(fn, recurse)  # type: ignore[no-any-return]

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError("Tables cannot be scripted; use torch.export or torch.jit.trace")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_record": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            migrations.module_pickle_of_0_2(state) if "_tables" in state else state
        )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Notes the tables that other optimizers are meant to train, so that they can resume."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._optimizer is None and hasattr(destination, "_metadata"):
            trained = {name for name, table in self.weights.items() if table.requires_grad}
            destination._metadata[prefix[:-1]]["trained"] = sorted(
                trained - self._claims.by_default
            )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Checks all the tables, so that none changes after an error. `weights` then loads them
        from `state_dict`, which is a copy of the caller's."""
        unexpected: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected, error_msgs
        )
        migrations.rename_tables_of_0_2(state_dict, prefix, self.weights)
        keys = {f"{prefix}weights.{self.weights.key_of(name)}": name for name in self.weights}
        keys = {key: name for key, name in keys.items() if key in state_dict}
        try:
            for key, name in keys.items():
                with naming("key", key):
                    rows = self._own_rows(name, state_dict[key])
                    state_dict[key] = check_stored_shape(rows, self.weights[name].shape)
            migrations.load_optimizer_of_0_2(state_dict, prefix, self._claims, self._optimizer)
        except (TypeError, ValueError) as error:
            error_msgs.append(str(error))
            state_dict.update({key: self.weights[name] for key, name in keys.items()})
        else:
            self._claims.loaded.update(keys.values())
            self._claims.by_default.difference_update(local_metadata.get("trained", ()))
            if self._optimizer is not None:
                self._optimizer.note_loaded_tables({keys[key]: state_dict[key] for key in keys})
        unexpected_keys += [key for key in unexpected if key in state_dict]


def check_stored_shape(stored: Tensor, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(stored, Tensor):
        raise TypeError(f"it must be a tensor, not a {type(stored).__name__}")
    if stored.shape != shape:
        raise ValueError(f"its shape is {tuple(stored.shape)}, but the model's is {tuple(shape)}")
    return stored


class _Lookup(torch.autograd.Function):
    """Its tensors are the tables, and then the per-id weights of the `learned` features."""

    @staticmethod
    def forward(
        ctx: Context,
        module: Tables,
        features: TensorFeatures,
        learned: tuple[str, ...],
        *tensors: Tensor,
    ) -> Tensor:
        layout, tables = module._layout, list(tensors[: len(tensors) - len(learned)])
        ctx.module, ctx.tables = module, tables
        ctx.learned = [layout.names.index(name) for name in learned]
        if learned:  # whose gradient reads the rows, so these must not change
            ctx.save_for_backward(*[tables[layout.table_of[k]] for k in ctx.learned])
        pooled, ctx.lookups, ctx.routes = run_kernel(module._pool, tables, features, True)
        return to_tensor(pooled)

    @staticmethod
    def backward(ctx: Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises torch's errors for changed rows, or for a freed graph
        if not has_storage(upstream):
            raise NotImplementedError("Tables take no batched gradients; use torch.func")
        if not torch.is_grad_enabled():
            return _backward(ctx, upstream, may_defer=accumulates_everywhere())
        if ctx.learned:
            raise NotImplementedError(
                "the per-id weights of Tables have no second derivatives by create_graph; "
                "use torch.func"
            )
        gradients: tuple[Tensor | None, ...] = once_differentiable(_backward)(ctx, upstream)
        return gradients


# `apply` without its Python part, which serves only torch.func.
_record_lookup: Callable[..., Tensor] = super(torch.autograd.Function, _Lookup).apply


def _backward(ctx: Context, upstream: Tensor, may_defer: bool = False) -> tuple[Tensor | None, ...]:
    """With `may_defer`, a gradient that would only go to a table's `grad` is put there lazily."""
    module, upstream = ctx.module, upstream.detach()
    layout, wanted = module._layout, ctx.needs_input_grad[3 : 3 + len(ctx.tables)]
    record = module._record(ctx, upstream, wanted)
    module._last_record = weakref.ref(record)
    gradients: list[Tensor | None] = [None] * (3 + len(wanted))
    with ACCUMULATING:
        for k, table in compress(enumerate(ctx.tables), wanted):
            if not (may_defer and accumulate(table, layout.names[k], record)):
                gradients[3 + k] = record.for_autograd(layout.names[k], table)
    for k in ctx.learned:
        columns = to_array(upstream)[:, layout.columns[layout.names[k]]]
        gradients.append(to_tensor(run_kernel(weights_gradient, ctx.lookups[k], columns)))
    return tuple(gradients)
