"""How one feature of one batch gets its vectors from the owners of its table.

A rank asks an owner for bags of its rows, and gets a vector for each bag. End to end, the replies
are a small table, in which the rank then looks up its samples. It asks for whichever is less:

- a vector for each sample, pooled by each owner from the ids that it holds; or
- each distinct row, as a bag of one.
"""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, precision_of
from ..._core.elementwise import in_c_order
from ..._embeddings.bags import starts_of
from ..._embeddings.sparse import SparseRows, in_int64
from ..._kernels.embedding.bags import Bags, Mode
from ..._kernels.embedding.grouping import distinct_rows_and_inverse
from .partition import Block

PADDING = -1  # among the ids into the replies


class Request(NamedTuple):
    """Bags of one owner's rows. Without `starts`, each row of `ids` is a bag."""

    owner: int
    mode: Mode
    ids: Array  # into the owner's block
    starts: Array | None = None
    weights: Array | None = None


class Route(NamedTuple):
    requests: list[Request]
    in_replies: tuple[Array, Array | None, Array | None]  # the samples' ids, offsets and weights
    rows: Array | None = None  # of the table, if the replies are its rows

    @property
    def is_direct(self) -> bool:
        """Whether the one reply is the feature's columns of the result."""
        return self.rows is None and len(self.requests) == 1


def plan_route(bags: Bags, blocks: list[Block], needs_rows: bool) -> Route:
    """`bags.table` has the whole table's shape, and the ids have been checked."""
    rows, width = bags.table.shape
    ids = in_int64(bags.indices)
    if (kept := None if bags.padding is None else ids != bags.padding) is not None:
        ids = ids[kept]
    pooled_size = len(blocks) * bags.count * width + len(ids)
    if needs_rows or bags.mode == Mode.MAX or min(len(ids), rows) * (width + 1) <= pooled_size:
        return _route_of_rows(bags, ids, kept, blocks)
    return _route_of_bags(bags, ids, kept, blocks)


def _route_of_rows(bags: Bags, ids: Array, kept: Array | None, blocks: list[Block]) -> Route:
    rows = len(bags.table)
    # To ask for all of a small table saves a sort.
    is_small = rows <= min(bags.count, len(ids))
    distinct, found = (np.arange(rows), ids) if is_small else distinct_rows_and_inverse(ids, rows)
    if kept is not None:
        found, unpadded = np.full(len(kept), PADDING), found
        found[kept] = unpadded
    offsets = None if bags.starts is None else starts_of(bags)
    in_replies = found.reshape(bags.indices.shape), offsets, bags.weights
    return Route(_ask_for_rows(distinct, blocks), in_replies, distinct)


def _ask_for_rows(sorted_rows: Array, blocks: list[Block]) -> list[Request]:
    cuts = np.searchsorted(sorted_rows, [block.start for block in blocks[1:]])
    return [
        Request(block.owner, Mode.SUM, _into(block, rows))
        for block, rows in zip(blocks, np.split(sorted_rows, cuts), strict=True)
        if len(rows)
    ]


def _route_of_bags(bags: Bags, ids: Array, kept: Array | None, blocks: list[Block]) -> Route:
    starts, count, weights = starts_of(bags), bags.count, bags.weights
    if weights is not None:
        weights = in_c_order(weights, precision_of(bags.table)).ravel()
    if kept is None and len(blocks) == 1:
        request = Request(blocks[0].owner, bags.mode, _into(blocks[0], ids), starts, weights)
        return Route([request], (np.arange(count), None, None))

    samples = np.arange(count).repeat(np.diff(starts, append=bags.indices.size))
    if kept is not None:
        samples, weights = samples[kept], _chosen(weights, kept)
    requests, totals = [], []
    for block in blocks:
        is_here = (block.start <= ids) & (ids < block.stop)
        own_samples, own_weights = samples[is_here], _chosen(weights, is_here)
        lengths = np.bincount(own_samples, minlength=count)
        own = _into(block, ids[is_here]), lengths.cumsum() - lengths, own_weights
        requests.append(Request(block.owner, bags.mode, *own))
        totals.append(lengths if weights is None else np.bincount(own_samples, own_weights, count))
    # A sum is the sum of its parts, and a mean the mean of its parts' means, weighted.
    parts = np.arange(len(blocks) * count).reshape(len(blocks), count).T
    is_mean = bags.mode == Mode.MEAN and len(blocks) > 1
    return Route(requests, (parts, None, np.array(totals, float).T if is_mean else None))


def _chosen(array: Array | None, mask: Array) -> Array | None:
    return None if array is None else array[mask]


def _into(block: Block, ids: Array) -> Array:
    """In as few bytes as the block allows."""
    local = ids - block.start if block.start else ids
    return local.astype(np.int32 if block.stop - block.start < 2**31 else np.int64)


def split_gradient(
    route: Route, gradient: SparseRows, blocks: list[Block]
) -> list[tuple[Request, Array]]:
    """Given the gradient of the replies, each owner's bags and the gradient of their vectors."""
    if route.rows is None:
        parts = np.split(gradient.to_dense(), len(route.requests))
        return list(zip(route.requests, parts, strict=True))
    requests = _ask_for_rows(route.rows[gradient.indices], blocks)
    ends = np.cumsum([len(request.ids) for request in requests], dtype=int)
    return list(zip(requests, np.split(gradient.values, ends), strict=False))
