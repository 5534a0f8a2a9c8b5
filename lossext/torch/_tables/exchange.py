"""Sending lists of arrays between the ranks, so that a fault on one is an error on all."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from ..._core.arrays import Array

Message = Sequence[Array | None]  # of arrays with one or two axes
_ALIGNMENT = 64


class Ranks:
    """The collectives of a process group. Every rank must make the same calls."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group, self.own, self.count = group, dist.get_rank(group), dist.get_world_size(group)
        self.bytes_sent = 0  # to other ranks

    def exchange(
        self, write: Callable[[], Sequence[Message]], facts: Sequence[str] = ()
    ) -> list[Message]:
        """Send each rank its message of those that `write` returns, and return each rank's to us.

        If `write` raises an error on any rank, or the `facts` then differ, every rank raises one.
        The first all-to-all tells that, and the sizes. The second, if any, holds the messages.
        """
        failure = None
        try:
            messages = list(write())
            own, messages[self.own] = messages[self.own], []
            sent, sizes = _pack(messages)
        except Exception as error:  # the other ranks are waiting for this one
            failure, sizes = error, [0] * self.count
        digest = hashlib.blake2b("\n".join(facts).encode(), digest_size=7).digest()
        flags = failure is not None, int.from_bytes(digest), any(sizes)
        header = np.array([(size, *flags) for size in sizes], np.int64)
        ones = [1] * self.count
        coming, failed, digests, sending = self._all_to_all(header, ones, ones).T.tolist()
        if any(failed):
            raise self._first_failure(failure) from failure
        if len(set(digests)) > 1:
            raise self._first_difference(facts)
        received = self._all_to_all(sent, sizes, coming) if any(sending) else sent
        parts = np.split(received, list(accumulate(coming))[:-1])
        return [own if rank == self.own else _unpack(part) for rank, part in enumerate(parts)]

    def share(self, numbers: list[torch.Tensor]) -> list[torch.Tensor]:
        """Every rank's numbers, in float32 unless one is float64."""
        own = [each.to(torch.promote_types(each.dtype, torch.float32)) for each in numbers]
        messages = self.exchange(lambda: [[each.numpy()[None] for each in own]] * self.count)
        return [torch.tensor(each).reshape(()) for message in messages for each in message]

    def _all_to_all(self, sent: Array, sizes: list[int], coming: list[int]) -> Array:
        received = np.empty((sum(coming), *sent.shape[1:]), sent.dtype)
        tensors = torch.from_numpy(received), torch.from_numpy(sent)
        dist.all_to_all_single(*tensors, coming, sizes, self.group)
        self.bytes_sent += sent.nbytes
        return received

    def _gather(self, value: object) -> list[Any]:
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, self.group)
        return values

    def _first_failure(self, failure: Exception | None) -> Exception:
        kinds = IndexError, ValueError, TypeError
        kind = next((each for each in kinds if isinstance(failure, each)), RuntimeError)
        reports: list[tuple[type[Exception], str]] = self._gather(
            None if failure is None else (kind, str(failure))
        )
        rank, (first, words) = next((k, each) for k, each in enumerate(reports) if each)
        return first(f"on rank {rank}, {words}")

    def _first_difference(self, facts: Sequence[str]) -> Exception:
        first, *others = self._gather(facts)
        rank, theirs = next((k, each) for k, each in enumerate(others, 1) if each != first)
        pairs = zip_longest(first, theirs, fillvalue="nothing")
        ours, other = next(pair for pair in pairs if pair[0] != pair[1])
        return ValueError(
            f"every rank must have the same tables and make the same calls, but rank 0 has {ours} "
            f"and rank {rank} has {other}"
        )


# A packed message is bytes: the number of its arrays; each one's type, length and width, or -1 for
# a 1-D array; and then the arrays.


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _pack(messages: Sequence[Message]) -> tuple[Array, list[int]]:
    """All the messages end to end, and their sizes."""
    arrays, sizes = [], []
    for message in messages:
        contents = [len(message)]
        for each in message:
            contents += [0, 0, 0] if each is None else [ord(each.dtype.char), *each.shape, -1][:3]
        parts = [np.array(contents, np.int64), *(each for each in message if each is not None)]
        arrays += parts if message else []
        sizes.append(sum(_padded(part.nbytes) for part in parts) if message else 0)
    packed, start = np.empty(sum(sizes), np.uint8), 0
    for array in arrays:
        np.ndarray(array.shape, array.dtype, packed, start)[...] = array
        packed[start + array.nbytes : (start := start + _padded(array.nbytes))] = 0
    return packed, sizes


def _unpack(packed: Array) -> Message:
    """Views of its arrays."""
    if not len(packed):
        return []
    count = int(packed[:8].view(np.int64)[0])
    contents = np.ndarray((count, 3), np.int64, packed, 8)
    message: list[Array | None] = []
    start = _padded(8 + contents.nbytes)
    for code, length, width in contents.tolist():
        if not code:
            message.append(None)
            continue
        array: Array = np.ndarray((length, width)[: 1 + (width >= 0)], chr(code), packed, start)
        message.append(array)
        start += _padded(array.nbytes)
    return message
