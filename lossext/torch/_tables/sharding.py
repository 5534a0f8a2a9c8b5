"""The two exchanges of sharded tables: of vectors in a lookup, and of gradients before a step."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from ..._core.arrays import Array, aligned_empty, precision_of
from ..._core.elementwise import scale_into
from ..._embeddings.features import Features, Layout
from ..._kernels import BadElement
from ..._kernels.embedding.bags import Bags, Mode, check_ids
from .._bridge.tensors import to_array, to_tensor
from .exchange import Message, Ranks
from .gradient import LazyGradient, Record
from .partition import Block
from .routes import PADDING, Request, Route, plan_route, split_gradient

_ARRAYS_IN_PIECE = 5  # the table and mode, the ids, the starts, the weights, the gradient


class Sharding:
    """`layout` is that of the whole tables, whose rows lie in `blocks`."""

    def __init__(self, ranks: Ranks, layout: Layout, blocks: list[list[Block]]) -> None:
        self.ranks, self.layout, self.blocks = ranks, layout, blocks
        self.names = layout.names[: len(blocks)]
        self._index_of = {name: index for index, name in enumerate(self.names)}
        widths = {name: each.stop - each.start for name, each in layout.columns.items()}
        paddings = {name: PADDING for name, each in layout.paddings.items() if each is not None}
        # In the replies, each feature has a table of its own.
        self.in_replies = Layout(widths, {}, layout.modes, paddings)
        self._alone = [Layout({name: widths[name]}, {}, "sum", None) for name in self.names]

    def own_block(self, name: str) -> Block | None:
        blocks = self.blocks[self._index_of[name]]
        return next((block for block in blocks if block.owner == self.ranks.own), None)

    def rows_in(self, name: str) -> int:
        return self.blocks[self._index_of[name]][-1].stop

    def fetch(
        self,
        shares: list[Array],
        read_features: Callable[[], tuple[Features, set[str]]],
        facts: list[str],
    ) -> tuple[list[Bags], list[Route]]:
        """Each feature's lookup in the replies, and its route. This is collective.

        `read_features` gives the features, and the names of those that need the rows themselves.
        """
        routes: list[Route] = []

        def ask() -> list[Message]:
            routes.extend(self._plan(shares, *read_features()))
            messages: list[list[Array | None]] = [[] for _ in range(self.ranks.count)]
            for table, route in zip(self.layout.table_of, routes, strict=True):
                for request in route.requests:
                    messages[request.owner] += _as_piece(table, request, None)
            return list(messages)

        def answer() -> list[Message]:
            return [
                [self._alone[table].pool([bags]) for table, bags, _ in _pieces(message, shares)]
                for message in asked
            ]

        asked = self.ranks.exchange(ask, facts)
        replies = [iter(message) for message in self.ranks.exchange(answer)]
        tables = [
            _joined([next(replies[request.owner]) for request in route.requests], shares[table])
            for table, route in zip(self.layout.table_of, routes, strict=True)
        ]
        features = {k: route.in_replies for k, route in zip(self.layout.names, routes, strict=True)}
        return self.in_replies.check(features, tables), routes

    def _plan(self, shares: list[Array], features: Features, need_rows: set[str]) -> list[Route]:
        layout = self.layout
        # Stand-ins that have the whole tables' shapes and no memory.
        whole = [
            np.ndarray((own[-1].stop, each.shape[1]), each.dtype, bytes(8), 0, (0, 0))
            for own, each in zip(self.blocks, shares, strict=True)
        ]
        lookups = layout.check(features, whole)
        try:
            check_ids(lookups)
        except BadElement as bad:
            raise layout.id_error(lookups, bad) from None
        return [
            plan_route(bags, self.blocks[table], needs_rows=name in need_rows)
            for name, table, bags in zip(layout.names, layout.table_of, lookups, strict=True)
        ]

    def send_gradients(self, shares: Mapping[str, Tensor], facts: list[str]) -> None:
        """Bring the gradients of these tables to their owners. This is collective.

        A share then has a gradient if any rank had one for its table: the mean over the ranks.
        """

        def write() -> list[Message]:
            unsent = {self._index_of[name]: _unsent(share) for name, share in shares.items()}
            having = np.array([table for table in unsent if unsent[table]], np.int64)
            start: list[Array | None] = [having] if len(having) else []
            messages: list[list[Array | None]] = [start.copy() for _ in range(self.ranks.count)]
            for table, records in unsent.items():
                for request, gradient in (each for one in records for each in one.pieces(table)):
                    messages[request.owner] += _as_piece(table, request, gradient)
            return list(messages)

        arrays = {self._index_of[name]: to_array(share) for name, share in shares.items()}
        received: dict[int, list[tuple[Bags, Array]]] = {}
        for having, *message in filter(None, self.ranks.exchange(write, facts)):
            assert having is not None
            for table in having.tolist():
                received.setdefault(table, [])
            for table, bags, gradient in _pieces(message, arrays):
                received[table].append((bags, gradient))
        for table, pieces in received.items():
            name = self.names[table]
            _replace_unsent(shares[name], name, self._mean_of(table, arrays[table], pieces))

    def _mean_of(self, table: int, share: Array, pieces: list[tuple[Bags, Array]]) -> Record:
        """One backward pass, in which each piece is a batch."""
        lookups = [bags for bags, _ in pieces]
        lookups = lookups or [_as_bags(share, Mode.SUM, np.empty(0, np.int64), None, None)]
        count, start = sum(bags.count for bags in lookups), 0
        upstream = aligned_empty((count, share.shape[1]), precision_of(share))
        for bags, gradient in pieces:
            scale_into(
                1 / self.ranks.count, gradient, upstream[start : (start := start + bags.count)]
            )
        return Record(self._alone[table], lookups, to_tensor(upstream), [True])


class UnsentRecord(Record):
    """A backward pass on the rank that had the samples. It sends nothing, so it cannot cross DDP's
    collectives, and a rank may skip it."""

    is_local = False

    def __init__(
        self,
        sharding: Sharding,
        lookups: list[Bags],
        routes: list[Route],
        upstream: Tensor,
        wanted: tuple[bool, ...],
    ) -> None:
        table_of = sharding.layout.table_of
        summed = [
            wanted[k] and not route.is_direct for k, route in zip(table_of, routes, strict=True)
        ]
        super().__init__(sharding.in_replies, lookups, upstream, summed)
        self._sharding, self._routes = sharding, routes

    def pieces(self, table: int) -> Iterator[tuple[Request, Array]]:
        """The bags that were asked of the table's owners, and the gradient of their vectors."""
        layout = self._sharding.layout
        for k in (k for k, each in enumerate(layout.table_of) if each == table):
            if (route := self._routes[k]).is_direct:
                yield route.requests[0], self.upstream()[:, layout.columns[layout.names[k]]]
            else:
                yield from split_gradient(route, self.rows_of(k), self._sharding.blocks[table])

    def gradient(self, name: str) -> NoReturn:
        raise RuntimeError(
            f"the gradient of the sharded table {name!r} is still spread over the ranks; only the "
            "module's own optimizer, and lossext.torch.clip_grad_norm_ and clip_grad_value_, "
            "take it"
        )

    def for_autograd(self, name: str, table: Tensor) -> Tensor:
        """Autograd drops it if nothing asks for it, and otherwise meets the error above."""
        return LazyGradient.of(table, name, (self,))


def _unsent(share: Tensor) -> list[UnsentRecord]:
    records = share.grad.records if isinstance(share.grad, LazyGradient) else ()
    return [record for record in records if isinstance(record, UnsentRecord)]


def _replace_unsent(share: Tensor, name: str, received: Record) -> None:
    before, share.grad = share.grad, (lazy := LazyGradient.of(share, name, (received,)))
    if isinstance(before, LazyGradient):
        lazy.records = (*(record for record in before.records if record.is_local), received)
        lazy.written = before.written
    else:
        lazy.written = before


def _as_piece(table: int, request: Request, gradient: Array | None) -> list[Array | None]:
    return [np.array([table, request.mode]), request.ids, request.starts, request.weights, gradient]


def _pieces(
    message: Any, shares: list[Array] | dict[int, Array]
) -> Iterator[tuple[int, Bags, Array]]:
    for start in range(0, len(message), _ARRAYS_IN_PIECE):
        about, ids, starts, weights, gradient = message[start : start + _ARRAYS_IN_PIECE]
        table, mode = about.tolist()
        yield table, _as_bags(shares[table], Mode(mode), ids, starts, weights), gradient


def _as_bags(
    share: Array, mode: Mode, ids: Array, starts: Array | None, weights: Array | None
) -> Bags:
    count = len(ids if starts is None else starts)
    return Bags(ids, share, starts=starts, count=count, mode=mode, weights=weights)


def _joined(replies: list[Any], share: Array) -> Array:
    if len(replies) == 1:
        reply: Array = replies[0]
        return reply
    return np.concatenate([np.empty((0, share.shape[1]), precision_of(share)), *replies])
