"""The tables module, with each row held and trained by one rank."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Parameter

from ..._core.arrays import Array, aligned_empty
from ..._embeddings import tables as core
from ..._embeddings.features import Features, Layout
from ..._kernels.embedding.bags import Bags
from .._bridge.internals import parameters_of_running_ddp
from .._bridge.operators import Context
from .._bridge.tensors import to_tensor
from .arguments import (
    Given,
    Optimizers,
    TensorFeatures,
    as_arrays,
    learned_weights,
    numpy_tables,
    numpy_types,
    trains_by_default,
)
from .binding import Group, State, option_names
from .exchange import Message, Ranks
from .gradient import Record
from .module import Tables, check_stored_shape
from .optimizer import LOADED_WITHOUT_STATE, TablesOptimizer
from .partition import Block, TableSize, place_tables
from .sharding import Sharding, UnsentRecord
from .shards import Shard
from .weights import Weights

_ROWS_IN_CHECKSUM = 2**14  # at a time
_NOT_IN_DDP = (
    "DistributedDataParallel would overwrite each rank's rows of ShardedTables with those of "
    "rank 0; wrap only the dense network in it"
)


class ShardedTables(Tables):
    """`lossext.torch.nn.Tables`, with the rows spread over the ranks of a process group.

    A rank holds only its own rows and their optimizer state. It passes its own samples, any number
    of them, and gets their vectors. Gradients are averaged over the ranks, as DDP's are. Making
    the module, calling it, clipping its gradients and `optimizer.step()` are collective: every
    rank must do each, in the same order. A bad feature on one rank, or options that differ between
    the ranks, raise an error on all of them, and change nothing.

    `weights` holds this rank's rows, which for some tables are none. The `state_dict` of the module
    and that of its optimizer are for `torch.distributed.checkpoint`, which loads them on any number
    of ranks, or into a plain `Tables`.

    Parameters
    ----------
    tables, optimizer, shared, mode, dtype, seed, padding_idx
        As for `lossext.torch.nn.Tables`, and the same on every rank. Of a table that is given as
        an array, such as a memory map, each rank copies its own rows.
    process_group : ProcessGroup, optional
        One that runs on the CPU, with gloo. The default is the group of all ranks.

    Examples
    --------
    >>> torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0,
    ...                                      world_size=1)
    >>> tables = ShardedTables({"user": (100, 8)}, optimizer=lossext.optim.Adagrad)
    >>> tables({"user": torch.tensor([7, 9])}).sum().backward()
    >>> tables.optimizer.step()
    >>> torch.distributed.destroy_process_group()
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
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        ranks, facts = Ranks(process_group), ["a call that makes the tables"]

        def make() -> list[Message]:
            given = numpy_tables(tables)
            shapes, dtypes = core.describe_tables(given, numpy_types(dtype))
            widths = {name: width for name, (_, width) in shapes.items()}
            layout = Layout(widths, shared or {}, mode, padding_idx)
            self._sharding = Sharding(ranks, layout, _place(layout, shapes, dtypes, ranks.count))
            shares = {}
            for name, shape in shapes.items():
                block = self._sharding.own_block(name) or Block(ranks.own, 0, 0)
                share = aligned_empty((block.stop - block.start, shape[1]), dtypes[name])
                if isinstance(given[name], np.ndarray):
                    share[...] = given[name][block.start : block.stop]
                    source = f"an array of CRC-32 {_checksum(given[name]):08x}"
                else:
                    core.fill_rows(share, name, seed, block.start)
                    source = f"seed {seed}"
                shares[name] = Parameter(to_tensor(share), trains_by_default(tables[name]))
                facts.append(f"table {name!r} of shape {shape} from {source}")
            how: Any = {"shared": shared, "mode": mode, "seed": seed, "padding_idx": padding_idx}
            Tables.__init__(self, shares, optimizer=optimizer, **how)
            facts.extend(_facts_of_features(layout) + _facts_of_tables(self.weights))
            facts.extend(_facts_of_optimizer(self._optimizer) if self._optimizer else [])
            return [[]] * ranks.count

        ranks.exchange(make, facts)

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            "ShardedTables are saved by giving their state_dict to torch.distributed.checkpoint"
        )

    def _in_torch(self, features: TensorFeatures) -> NoReturn:
        raise TypeError(
            "ShardedTables run only on the CPU's kernels; to trace, export or transform them, "
            "load their checkpoint into plain Tables"
        )

    def _make_weights(self, parameters: dict[str, Parameter], seed: int) -> Weights:
        return Shares(parameters, seed, self._sharding)

    def _make_optimizer(self, rules: Mapping[str, Any]) -> TablesOptimizer:
        return _ShardedOptimizer(self.weights, rules, self._claims)

    def _pool(
        self, tables: list[Tensor], features: TensorFeatures, remember: bool
    ) -> tuple[Array, list[Bags], Any]:
        def read_features() -> tuple[Features, set[str]]:
            if not set(self.weights.parameters()).isdisjoint(parameters_of_running_ddp()):
                raise RuntimeError(_NOT_IN_DDP)
            return as_arrays(features, remember), set(learned_weights(features) if remember else ())

        facts = ["a lookup", *_facts_of_tables(self.weights)]
        lookups, routes = self._sharding.fetch(self._views.of(tables), read_features, facts)
        return self._sharding.in_replies.pool(lookups, remember=remember), lookups, routes

    def _record(self, ctx: Context, upstream: Tensor, wanted: tuple[bool, ...]) -> Record:
        return UnsentRecord(self._sharding, ctx.lookups, ctx.routes, upstream, wanted)

    def _own_rows(self, name: str, stored: Tensor) -> Tensor:
        return _own_rows(self._sharding, name, stored)


class Shares(Weights):
    """This rank's rows of each table."""

    def __init__(self, tables: Mapping[str, Parameter], seed: int, sharding: Sharding) -> None:
        self.sharding = sharding
        super().__init__(tables, seed)

    @property
    def sparse(self) -> bool:  # type: ignore[override]
        """DDP asks this before it copies the parameters."""
        raise RuntimeError(_NOT_IN_DDP)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        super().register_parameter(name, param)
        table = next(table for table in self if self.key_of(table) == name)
        param.share_of = self.sharding, table  # type: ignore[union-attr]  # for clipping

    def first_row(self, name: str) -> int:
        block = self.sharding.own_block(name)
        return block.start if block else 0

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, share in self.items():
            own_rows = self.in_place_loads.watched(name, share.detach())
            destination[prefix + self.key_of(name)] = _as_shard(self.sharding, name, own_rows)


class _ShardedOptimizer(TablesOptimizer):
    weights: Shares

    def _step(self) -> None:
        # All the ranks must refuse the step, though one may own no rows of what was loaded.
        call = "a step"
        if self._loaded_without_state():
            call += f" of a table that was {LOADED_WITHOUT_STATE}"
        self.weights.sharding.send_gradients(self.weights, [call, *_facts_of_optimizer(self)])
        super()._step()

    def state_dict(self) -> dict[str, Any]:
        stored, sharding = super().state_dict(), self.weights.sharding
        for group in stored["param_groups"]:
            (index,), name = group["params"], group["name"]
            stored["state"][index] = {
                key: value if key == "step" else _as_shard(sharding, name, value)
                for key, value in stored["state"][index].items()
            }
        return stored

    def _own_part(self, group: Group, stored: State) -> State:
        return {
            key: value if key == "step" else _own_rows(self.weights.sharding, group["name"], value)
            for key, value in stored.items()
        }


def _place(
    layout: Layout, shapes: Mapping[str, tuple[int, int]], dtypes: Mapping[str, Any], ranks: int
) -> list[list[Block]]:
    features = np.bincount(layout.table_of).tolist()
    sizes = [
        TableSize(rows, rows * width * dtypes[name].itemsize, work=width * count)
        for (name, (rows, width)), count in zip(shapes.items(), features, strict=True)
    ]
    return place_tables(sizes, ranks)


def _as_shard(sharding: Sharding, name: str, own_rows: Tensor) -> Shard:
    block = sharding.own_block(name)
    return Shard.of(own_rows.detach(), sharding.rows_in(name), block.start if block else None)


def _own_rows(sharding: Sharding, name: str, stored: Tensor) -> Tensor:
    """Of a shard or of a whole table, or of an array of its state."""
    check_stored_shape(stored, (sharding.rows_in(name), *np.shape(stored)[1:]))
    block = sharding.own_block(name)
    if not isinstance(stored, Shard):
        return stored[block.start : block.stop] if block else stored[:0]
    if (stored.start, len(stored.local)) != (
        (block.start, block.stop - block.start) if block else (None, 0)
    ):
        raise ValueError("it is the shard of another rank, or of another number of ranks")
    return stored.local


# ---- what the ranks must agree on, in words for the error


def _checksum(table: Array) -> int:
    checksum = 0
    for start in range(0, len(table), _ROWS_IN_CHECKSUM):
        checksum = zlib.crc32(table[start : start + _ROWS_IN_CHECKSUM].tobytes(), checksum)
    return checksum


def _facts_of_features(layout: Layout) -> list[str]:
    return [
        f"feature {name!r} of table {layout.names[table]!r} with mode {layout.modes[name]!r} "
        f"and padding_idx {layout.paddings[name]}"
        for name, table in zip(layout.names, layout.table_of, strict=True)
    ]


def _facts_of_tables(weights: Weights) -> list[str]:
    return [
        f"table {name!r} in {share.dtype} with requires_grad={share.requires_grad}"
        for name, share in zip(weights, weights.in_order(), strict=True)
    ]


def _facts_of_optimizer(optimizer: TablesOptimizer) -> list[str]:
    facts = []
    for group in optimizer.param_groups:
        options = {name: np.array(group[name], float).tolist() for name in option_names(group)}
        steps = int(optimizer.state[group["params"][0]].get("step", 0))
        facts.append(f"table {group['name']!r} after {steps} steps of {group['rule']} {options}")
    return facts
