"""The tables module, with each row held and trained by one rank."""

from collections.abc import Mapping
from typing import NoReturn

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..._core.arrays import Array, DType, aligned_empty, precision_of
from ..._embeddings import tables as core
from ..._embeddings.features import naming
from ..._embeddings.lookup import check_ids
from ..._embeddings.sparse import Spread, sum_by_row
from ..._kernels.embedding import backward, lookup
from ..._kernels.embedding.bags import Bags
from ..._kernels.embedding.updater import Updater
from .._bridge.tensors import to_array, to_tensor
from .exchange import Ranks, Route, join, places_of, plan_route, windows
from .module import Tables, TensorFeatures, as_arrays, check_stored_shape, numpy_tables, numpy_types
from .optimizer import Pooled, TablesOptimizer
from .partition import Partition
from .shards import Shard


class ShardedTables(Tables):
    """`lossext.torch.nn.Tables`, with the rows spread over the ranks of a process group.

    A rank holds only its own rows and their optimizer state. It passes its own samples, any number
    of them, and gets their vectors. Gradients are averaged over the ranks, as DDP's are. Making
    the module, calling it and `optimizer.step()` are collective: every rank must do each, in the
    same order. A bad feature on one rank raises an error on all of them, and changes nothing.

    `weights` holds this rank's rows. The `state_dict` is for `torch.distributed.checkpoint`, which
    loads it on any number of ranks, or into a plain `Tables`.

    Parameters
    ----------
    tables, optimizer, shared, mode, dtype, seed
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
        tables: Mapping[str, tuple[int, int] | Tensor | Array],
        *,
        optimizer: core.MakeOptimizer | Mapping[str, core.MakeOptimizer] | None = None,
        shared: Mapping[str, str] | None = None,
        mode: str | Mapping[str, str] = "sum",
        dtype: object = torch.float32,
        seed: int = 0,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        given, ranks = numpy_tables(tables), Ranks(process_group)
        shapes, dtypes = core.describe_tables(given, numpy_types(dtype))
        partitions, shares = {}, {}
        for place, (name, (rows, width)) in enumerate(shapes.items()):
            partitions[name] = partition = Partition(rows, ranks.count, first_owner=place)
            shares[name] = share = aligned_empty((partition.shares[ranks.own], width), dtypes[name])
            for start, length, _, local in partition.blocks_of(ranks.own):
                if isinstance(given[name], np.ndarray):
                    share[local : local + length] = given[name][start : start + length]
                else:
                    core.fill_rows(share[local : local + length], name, seed, start)
        super().__init__(shares, optimizer=optimizer, shared=shared, mode=mode)
        _check_same_everywhere(ranks, repr((shapes, dtypes, shared, seed, optimizer is None)))
        self._ranks, self._partitions = ranks, partitions
        self._widths = np.array([width for _, width in shapes.values()])
        # Stand-ins that have the whole tables' shapes and no memory, for checking features.
        self._whole = [np.broadcast_to(np.float32(0), shape) for shape in shapes.values()]
        if self._optimizer is not None:
            self._optimizer = _ShardedOptimizer(self._tables, ranks, self._widths)

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            "ShardedTables are saved by giving their state_dict to torch.distributed.checkpoint"
        )

    def _in_torch(self, features: TensorFeatures) -> NoReturn:
        raise TypeError("to trace or export ShardedTables, load their checkpoint into plain Tables")

    def _pool(self, features: TensorFeatures, keep: bool) -> tuple[Array, Pooled]:
        ranks, failure = self._ranks, None
        try:
            lookups, route, in_reply = self._plan(features, keep)
        except Exception as error:  # the other ranks are waiting for this one
            failure, route = error, _no_route(ranks, self._widths)
        coming, failed = ranks.announce(route, failure is not None)
        if failed.any():
            raise _first_failure(ranks, failure) from failure
        asked = ranks.send_ids(route, coming)
        vectors = ranks.swap(
            self._answer(asked), coming @ self._widths, route.counts @ self._widths
        )
        in_vectors = [
            Bags(
                ids,
                windows(vectors, bags.table.shape[1]),
                starts=bags.starts,
                count=bags.count,
                mode=bags.mode,
                weights=bags.weights,
            )
            for ids, bags in zip(in_reply, lookups, strict=True)
        ]
        return self._tables._layout.pool(in_vectors, remember=keep), Pooled(in_vectors, route)

    def _plan(self, features: TensorFeatures, keep: bool) -> tuple[list[Bags], Route, list[Array]]:
        layout = self._tables._layout
        lookups = layout.check(as_arrays(features, keep), self._whole)
        for name, bags in zip(layout.names, lookups, strict=True):
            with naming("feature", name):
                check_ids("indices", bags.indices, len(bags.table))
        partitions = list(self._partitions.values())
        return lookups, *plan_route(lookups, layout.table_of, partitions, self._widths)

    def _answer(self, asked: Route) -> Array:
        shares = list(self._tables.weights.values())
        vectors = np.empty((asked.counts * self._widths).sum(), _precision(self._tables))
        for (table, ids), (_, run) in zip(asked.runs(), asked.runs(self._widths), strict=True):
            rows = vectors[run].reshape(ids.stop - ids.start, self._widths[table])
            lookup.gather(shares[table], asked.ids[ids], rows)
        return vectors

    def _stored(self, name: str, array: Array) -> Tensor:
        partition = self._partitions[name]
        return Shard.of(array, partition.rows, partition.blocks_of(self._ranks.own))

    def _own_rows(self, name: str, array: Array, stored: Tensor) -> Tensor:
        partition = self._partitions[name]
        if isinstance(stored, Shard):
            if stored.chunks.keys() != self._stored(name, array).chunks.keys():  # type: ignore[attr-defined]
                raise ValueError("it is the shard of another rank, or of another number of ranks")
            return check_stored_shape(to_tensor(stored.local), array.shape)
        whole = check_stored_shape(stored, (partition.rows, *array.shape[1:]))
        blocks = partition.blocks_of(self._ranks.own)
        return torch.cat([whole[:0], *(whole[block.start :][: block.length] for block in blocks)])


class _ShardedOptimizer(TablesOptimizer):
    """`backward` sums the gradient of each distinct row, and `step` sends the sums to their owners.

    Since `backward` sends nothing, it cannot cross DDP's collectives, and a rank may skip it.
    """

    def __init__(self, tables: core.Tables, ranks: Ranks, widths: Array) -> None:
        super().__init__(tables)
        self._ranks, self._widths = ranks, widths

    def _before_lookup(self) -> None:
        pass

    def _as_record(self, pooled: Pooled, upstream: Tensor) -> tuple[Route, Array]:
        """A step of SGD on zeros, at the rate -1 / ranks, leaves this rank's part of the mean."""
        sums = np.zeros((pooled.route.counts * self._widths).sum(), _precision(self._tables))
        updaters = [Updater(windows(sums, width)) for width in self._widths]
        for updater in updaters:
            updater.use_sgd()
            updater.use_rate(lr=-1 / self._ranks.count)
        backward.step(
            [*updaters], self._tables._layout.table_of, pooled.lookups, to_array(upstream)
        )
        return pooled.route, sums

    def _apply(self) -> None:
        ranks, widths = self._ranks, self._widths
        records = self._records or [
            (_no_route(ranks, widths), np.empty(0, _precision(self._tables)))
        ]
        route, sums = join([each[0] for each in records], [each[1] for each in records], widths)
        coming, have_records = ranks.announce(route, bool(self._records))
        if not have_records.any():
            return
        sent = ranks.send_ids(route, coming)
        gradients = ranks.swap(sums, route.counts @ widths, coming @ widths)
        for table, optimizer in enumerate(self._tables.optimizers.values()):
            ids = sent.ids[places_of(coming, table, np.ones_like(widths))]
            spread = Spread(source=places_of(coming, table, widths))
            vectors = windows(gradients, widths[table])
            optimizer.step(sum_by_row(vectors, ids, len(optimizer.weight), spread=spread))


def _precision(tables: core.Tables) -> DType:
    return np.result_type(*map(precision_of, tables.weights.values()))


def _no_route(ranks: Ranks, widths: Array) -> Route:
    return Route(np.zeros((ranks.count, len(widths)), np.int64), np.empty(0, np.int64))


def _first_failure(ranks: Ranks, failure: Exception | None) -> Exception:
    kind = next(
        (k for k in (IndexError, ValueError, TypeError) if isinstance(failure, k)), RuntimeError
    )
    for rank, report in enumerate(ranks.gather(failure and (kind, str(failure)))):
        if isinstance(report, tuple):
            error: Exception = report[0](f"on rank {rank}, {report[1]}")
            return error
    raise AssertionError("no rank has failed")


def _check_same_everywhere(ranks: Ranks, description: str) -> None:
    """Ranks that disagree on a table would misread each other's messages."""
    descriptions = ranks.gather(description)
    for rank, other in enumerate(descriptions):
        if other != descriptions[0]:
            raise ValueError(
                f"every rank must make the same tables, but rank 0 has {descriptions[0]} "
                f"and rank {rank} has {other}"
            )
