"""`lossext.Tables` as a torch module."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.arrays import Array
from ..._embeddings import tables as core
from ..._embeddings.bags import weights_gradient
from ..._embeddings.features import Features, naming, parts_of
from ..._embeddings.optimizer import check_stored_values, describe
from .._bridge.operators import Context, run_kernel
from .._bridge.tensors import DTYPES, kernels_take, to_array, to_tensor
from .._functional.portable import pool_in_torch
from .._functional.routing import is_capturing
from .optimizer import Pooled, TablesOptimizer

TensorFeatures = Mapping[str, Tensor | tuple[Tensor | None, ...]]


class Tables(torch.nn.Module):
    """Embedding tables that are looked up together, and trained by their own optimizer.

    The module maps features to a tensor of shape (batch, total width), as `lossext.Tables.lookup`
    does. `backward` records that tensor's gradient, `optimizer.step()` applies what was recorded,
    and `optimizer.zero_grad()` drops it. The tables are not among the module's `parameters()`, and
    stay on the CPU. Its `state_dict` holds them, and their optimizers' options and state.

    Parameters
    ----------
    tables, optimizer, shared, mode, dtype, seed
        As for `lossext.Tables`. A table may also be a tensor, and a type one of torch's.

    Attributes
    ----------
    optimizer : torch.optim.Optimizer
        It has a parameter group for each table, so schedulers work.
    weights : mapping of str to Tensor
        Views of the tables.
    columns : mapping of str to slice
        Each feature's columns in the result.

    Examples
    --------
    >>> tables = nn.Tables({"user": (100, 8), "item": (50, 4)}, optimizer=lossext.optim.Adagrad)
    >>> pooled = tables({"user": torch.tensor([7, 9]), "item": torch.tensor([[1, 2], [2, 3]])})
    >>> pooled.square().sum().backward()
    >>> tables.optimizer.step()
    >>> tables.optimizer.zero_grad()
    """

    def __init__(
        self,
        tables: Mapping[str, tuple[int, int] | Tensor | Array],
        *,
        optimizer: core.MakeOptimizer | Mapping[str, core.MakeOptimizer] | None = None,
        shared: Mapping[str, str] | None = None,
        mode: str | Mapping[str, str] = "sum",
        dtype: object = torch.float32,
        seed: int = 0,
    ) -> None:
        super().__init__()
        how = {"optimizer": optimizer, "shared": shared, "mode": mode, "dtype": numpy_types(dtype)}
        self._tables = core.Tables(numpy_tables(tables), seed=seed, **how)
        self._optimizer = TablesOptimizer(self._tables) if self._tables.optimizers else None
        # Autograd only visits an operation that has an input which requires a gradient.
        self._anchor = torch.empty(0, device="cpu", requires_grad=True)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        if self._optimizer is None:
            raise ValueError("these Tables were made without an optimizer")
        return self._optimizer

    @property
    def weights(self) -> Mapping[str, Tensor]:
        return MappingProxyType({k: to_tensor(each) for k, each in self._tables.weights.items()})

    @property
    def columns(self) -> Mapping[str, slice]:
        return self._tables.columns

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={each.shape}" for name, each in self._tables.weights.items())

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._optimizer is not None:
            self._optimizer.zero_grad()

    def forward(self, features: TensorFeatures) -> Tensor:
        if is_capturing():
            return self._in_torch(features)
        pooled: Tensor = self._lookup(features)
        return pooled

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _lookup(self, features: TensorFeatures) -> Tensor:
        if not torch.is_grad_enabled():
            return to_tensor(run_kernel(self._pool, features, False)[0])
        learned = _learned_weights(features)
        if self._optimizer is not None:
            self._optimizer._before_lookup()
        anchor = None if self._optimizer is None else self._anchor
        pooled: Tensor = _Lookup.apply(self, features, tuple(learned), anchor, *learned.values())
        return pooled

    def _pool(self, features: TensorFeatures, keep: bool) -> tuple[Array, Pooled]:
        lookups = self._tables._layout.check(
            as_arrays(features, keep), [*self._tables.weights.values()]
        )
        return self._tables._layout.pool(lookups, remember=keep), Pooled(lookups)

    def _in_torch(self, features: TensorFeatures) -> Tensor:
        """The tables are constants of a traced or exported program."""
        layout, tables = self._tables._layout, list(self.weights.values())
        layout.check_names(features)
        pooled = [
            pool_in_torch(tables[place], layout.modes[name], *parts_of(features[name]))
            for name, place in zip(layout.names, layout.table_of, strict=True)
        ]
        return torch.cat(pooled, 1)

    # ---- the state dict

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._optimizer is not None:
            self._optimizer._hand_options_down()
        for key, name, array in self._row_arrays():
            destination[prefix + key] = self._stored(name, array)
        for name, rule in self._tables.optimizers.items():
            for option, value in {"step": rule.steps, **rule.options}.items():
                destination[f"{prefix}optimizers.{name}.{option}"] = to_tensor(np.array(value))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own: dict[str, Tensor] = {}
        self._save_to_state_dict(own, prefix, False)
        missing_keys += [key for key in own if key not in state_dict]
        unused = f"{prefix}optimizers." if self._optimizer is None else ()  # by tables that serve
        unexpected_keys += [
            key
            for key in state_dict
            if key.startswith(prefix) and key not in own and not key.startswith(unused)
        ]
        try:
            self._load(
                {key.removeprefix(prefix): state_dict[key] for key in own if key in state_dict}
            )
        except (TypeError, ValueError) as error:
            error_msgs.append(str(error))

    def _load(self, stored: dict[str, Tensor]) -> None:
        """Everything is checked before anything changes."""
        copies, resumptions = [], []
        for key, name, array in self._row_arrays():
            if key in stored:
                with naming("key", key):
                    copies.append(
                        (to_tensor(array), rows := self._own_rows(name, array, stored[key]))
                    )
                    if not key.startswith("weights."):
                        check_stored_values(key.rpartition(".")[2], to_array(rows))
        for name, rule in self._tables.optimizers.items():
            keys = {
                option: f"optimizers.{name}.{option}" for option in ("step", *rule._option_names)
            }
            numbers = {
                option: stored[key].tolist() for option, key in keys.items() if key in stored
            }
            with naming("table", name):
                steps, options, _ = rule._read_state(describe(rule) | rule._state | numbers)
            resumptions.append((rule, steps, options))
        for ours, theirs in copies:
            if ours.data_ptr() != theirs.data_ptr():  # a checkpoint may have been read in place
                ours.copy_(theirs)
        for rule, steps, options in resumptions:
            rule.resume(steps, options, rule._state)
        if self._optimizer is not None:
            self._optimizer._take_options_up()

    def _row_arrays(self) -> list[tuple[str, str, Array]]:
        """The key, the table's name and the array, for each table and each array of state."""
        arrays = [(f"weights.{name}", name, each) for name, each in self._tables.weights.items()]
        for name, rule in self._tables.optimizers.items():
            arrays += [
                (f"optimizers.{name}.{key}", name, each) for key, each in rule._state.items()
            ]
        return arrays

    def _stored(self, name: str, array: Array) -> Tensor:
        return to_tensor(array)

    def _own_rows(self, name: str, array: Array, stored: Tensor) -> Tensor:
        return check_stored_shape(stored, array.shape)


def check_stored_shape(stored: Tensor, shape: tuple[int, ...]) -> Tensor:
    if stored.shape != shape:
        raise ValueError(f"its shape is {tuple(stored.shape)}, but the model's is {shape}")
    return stored.detach().cpu()


class _Lookup(torch.autograd.Function):
    """Its inputs are the anchor, and the per-id weights that need a gradient."""

    @staticmethod
    def forward(
        ctx: Context, module: Tables, features: TensorFeatures, names: tuple[str, ...], *_: Tensor
    ) -> Tensor:
        pooled, ctx.pooled = run_kernel(module._pool, features, True)
        ctx.module, ctx.names = module, names
        return to_tensor(pooled)

    @staticmethod
    def backward(ctx: Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() and ctx.names:
            raise NotImplementedError("the per-id weights of Tables have no second derivatives")
        module, upstream, by_weights = ctx.module, upstream.detach(), []
        for name in ctx.names:
            bags = ctx.pooled.lookups[list(module.columns).index(name)]
            own = to_array(upstream)[:, module.columns[name]]
            by_weights.append(to_tensor(run_kernel(weights_gradient, bags, own)))
        if module._optimizer is not None:
            run_kernel(module._optimizer._record, ctx.pooled, upstream)
        return None, None, None, None, *by_weights


def _learned_weights(features: TensorFeatures) -> dict[str, Tensor]:
    return {
        name: each[2]
        for name, each in (features.items() if isinstance(features, Mapping) else ())
        if type(each) is tuple
        and len(each) == 3
        and isinstance(each[2], Tensor)
        and each[2].requires_grad
    }


def as_arrays(features: TensorFeatures, keep: bool) -> Features:
    """With `keep` they are copies, since a loader may reuse its tensors before the step."""
    if not isinstance(features, Mapping):
        raise TypeError(f"features must map names to ids, not be a {type(features).__name__}")
    return {
        name: tuple([_as_array(name, part, keep) for part in each])
        if isinstance(each, tuple)
        else _as_array(name, each, keep)
        for name, each in features.items()
    }


def _as_array(name: str, part: object, keep: bool) -> Any:
    if isinstance(part, Tensor):
        if not kernels_take((part,)):
            raise TypeError(f"{name!r} needs plain, real tensors on the CPU, not {part.type()}")
        part = to_array(part)
    return part.copy() if keep and isinstance(part, np.ndarray) else part


def numpy_tables(tables: Mapping[str, tuple[int, int] | Tensor | Array]) -> Any:
    if not isinstance(tables, Mapping):
        return tables  # for lossext.Tables to refuse
    return {name: _as_array(name, each, False) for name, each in tables.items()}


def numpy_types(dtype: object) -> Any:
    if isinstance(dtype, Mapping):
        return {name: numpy_types(each) for name, each in dtype.items()}
    return DTYPES.get(dtype, dtype) if isinstance(dtype, torch.dtype) else dtype
