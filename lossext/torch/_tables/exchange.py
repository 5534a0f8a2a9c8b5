"""What the ranks send each other: each distinct row's id, then its vector or its gradient.

A message is one flat array, whatever the number of tables. It has a part for each rank, and within
that a run for each table. Its vectors are used where they lie: seen through `windows`, a message
is a table in which a vector's id is the place of its first element.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch.distributed as dist

from ..._core.arrays import Array
from ..._kernels.embedding import grouping
from ..._kernels.embedding.bags import Bags
from .._bridge.tensors import to_tensor
from .partition import Partition


class Route(NamedTuple):
    """The rows that one rank asks of the others, or that they ask of it."""

    counts: Array  # by rank and table
    ids: Array  # each in its owner's share

    def runs(self, sizes: Array | int = 1) -> Iterator[tuple[int, slice]]:
        """Each run's table and place, in a message with `sizes` elements for each table's row."""
        ends = (self.counts * sizes).cumsum().tolist()
        for k, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            yield k % self.counts.shape[1], slice(start, end)


def windows(message: Array, width: int) -> Array:
    shape = max(len(message) - width + 1, 0), width
    return np.lib.stride_tricks.as_strided(message, shape, 2 * (message.itemsize,))


def plan_route(
    lookups: list[Bags], table_of: tuple[int, ...], partitions: list[Partition], widths: Array
) -> tuple[Route, list[Array]]:
    """The route of a batch, and for each lookup, where its ids' vectors will lie in the reply."""
    ranks = len(partitions[0].shares)
    counts, found = np.zeros((ranks, len(partitions)), np.int64), []
    for table, partition in enumerate(partitions):
        uses = [k for k, place in enumerate(table_of) if place == table]
        ids = np.concatenate([grouping.as_int64(lookups[k].indices) for k in uses])
        distinct, places = grouping.distinct_rows_and_places(ids, partition.rows)
        owners, local = partition.locate(distinct)
        counts[:, table] = np.bincount(owners, minlength=ranks)
        found.append((uses, places, local, owners.argsort(kind="stable")))
    route, in_reply = Route(counts, np.empty(counts.sum(), np.int64)), {}
    for table, (uses, places, local, by_owner) in enumerate(found):
        route.ids[places_of(counts, table, np.ones_like(widths))] = local[by_owner]
        vector_at = np.empty_like(local)
        vector_at[by_owner] = places_of(counts, table, widths)
        start = 0
        for k in uses:
            shape, size = lookups[k].indices.shape, lookups[k].indices.size
            in_reply[k] = vector_at.take(places[start : start + size]).reshape(shape)
            start += size
    return route, [in_reply[k] for k in range(len(lookups))]


def places_of(counts: Array, table: int, sizes: Array) -> Array:
    """Where each of a table's rows starts, in a message with `sizes` elements for each row."""
    own, ends = counts[:, table], (counts * sizes).cumsum().reshape(counts.shape)[:, table]
    places: Array = (np.arange(own.sum()) * sizes[table]) + (
        ends - own.cumsum() * sizes[table]
    ).repeat(own)
    return places


def join(routes: list[Route], messages: list[Array], widths: Array) -> tuple[Route, Array]:
    """Several routes and their vectors as one of each."""
    if len(routes) == 1:
        return routes[0], messages[0]

    def interleave(arrays: list[Array], sizes: Array | int) -> Array:
        runs = [
            [array[run] for _, run in route.runs(sizes)]
            for array, route in zip(arrays, routes, strict=True)
        ]
        return np.concatenate([run for same in zip(*runs, strict=True) for run in same])

    counts = np.sum([route.counts for route in routes], axis=0)
    return Route(counts, interleave([route.ids for route in routes], 1)), interleave(
        messages, widths
    )


class Ranks:
    """The collectives of a process group. Every rank must make the same calls."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group, self.own, self.count = group, dist.get_rank(group), dist.get_world_size(group)
        self.bytes_sent = 0  # to other ranks

    def announce(self, route: Route, flag: bool) -> tuple[Array, Array]:
        """The counts of the rows that are coming, and every rank's flag."""
        header = np.column_stack([route.counts, np.full(self.count, flag)])
        sizes = np.full(self.count, header.shape[1])
        heard = self.swap(header.ravel(), sizes, sizes).reshape(header.shape)
        return heard[:, :-1], heard[:, -1]

    def send_ids(self, route: Route, coming: Array) -> Route:
        return Route(coming, self.swap(route.ids, route.counts.sum(1), coming.sum(1)))

    def swap(self, message: Array, sent: Array, received: Array) -> Array:
        """Given the number of elements for each rank, and from each."""
        reply = np.empty(received.sum(), message.dtype)
        dist.all_to_all_single(
            to_tensor(reply), to_tensor(message), received.tolist(), sent.tolist(), self.group
        )
        self.bytes_sent += int(sent.sum() - sent[self.own]) * message.itemsize
        return reply

    def gather(self, value: object) -> list[object]:
        values: list[object] = [None] * self.count
        dist.all_gather_object(values, value, self.group)
        return values
