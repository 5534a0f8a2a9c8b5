"""A rank's rows, as `torch.distributed.checkpoint` reads and writes them: in place."""

from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch import Size, Tensor
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from .._bridge.internals import no_torch_function, wrapper_subclass_of

_aten = torch.ops.aten
# What `async_save` and `copy.deepcopy` copy a state dict with.
_COPYING = {_aten.clone, _aten.detach, _aten._to_copy, _aten.empty_like, _aten.zeros_like}


class Shard(Tensor):
    """Has the whole table's shape and type, but only this rank's rows, and does no arithmetic.

    The last three methods are the checkpoint library's protocol for sharded tensors.
    """

    local: Tensor
    start: int | None  # the first row's number; None if the rank owns no part of the table

    __torch_function__ = no_torch_function  # type: ignore[assignment]

    @staticmethod
    def of(local: Tensor, rows: int, start: int | None) -> "Shard":
        shape = rows, *local.shape[1:]
        shard: Shard = wrapper_subclass_of(Shard, shape, dtype=local.dtype, device=local.device)
        shard.local, shard.start = local, start
        return shard

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kind = args[0], func.overloadpacket
        if kind in _COPYING:
            return cls.of(func(first.local, **(kwargs or {})), len(first), first.start)
        if kind is _aten.new_empty and tuple(args[1]) == first.shape:
            return torch.empty_like(first, **(kwargs or {}))
        if kind is _aten.copy_ and all(isinstance(each, cls) for each in args[:2]):
            first.local.copy_(args[1].local)
            return first
        raise _refusal(func.__name__)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise _refusal("a pickle")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"<Shard: {len(self.local)} rows of {tuple(self.shape)}, {self.dtype}>"

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        if self.start is None:
            return []
        return [ChunkStorageMetadata(Size([self.start, 0][: self.ndim]), self.local.shape)]

    def __create_write_items__(self, key: str, _: object) -> list[WriteItem]:
        properties = TensorProperties(self.dtype, memory_format=torch.contiguous_format)
        return [
            WriteItem(
                MetadataIndex(key, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index: MetadataIndex) -> Tensor:
        return self.local


def _refusal(what: str) -> RuntimeError:
    return RuntimeError(
        f"{what} cannot take one rank's shard of a table; "
        "save and load it with torch.distributed.checkpoint"
    )


# `async_save` may hand the state dict to a process of its own.
ForkingPickler.register(Shard, lambda shard: (Shard.of, (shard.local, len(shard), shard.start)))
