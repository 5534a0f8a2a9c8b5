"""A rank's rows, as `torch.distributed.checkpoint` reads and writes them: in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from ..._core.arrays import Array
from .._bridge.tensors import to_tensor
from .partition import Block

_DESCRIPTIONS = {"__get__", "size", "dim", "numel", "element_size", "is_floating_point"}


class Shard(Tensor):
    """Has the whole table's shape and type, but only this rank's blocks, and does no arithmetic.

    The three methods below are the checkpoint library's protocol for sharded tensors.
    """

    local: Array
    chunks: dict[Size, Tensor]  # by their offsets in the whole

    @staticmethod
    def of(local: Array, rows: int, blocks: list[Block]) -> "Shard":
        whole = to_tensor(local).new_zeros(()).expand(rows, *local.shape[1:])
        shard = whole.as_subclass(Shard)
        shard.local = local
        shard.chunks = {
            Size([block.start, 0][: local.ndim]): to_tensor(local[block.local :][: block.length])
            for block in blocks
        }
        return shard

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., object], types: Any, args: Any = (), kwargs: Any = None
    ) -> object:
        if func.__name__ not in _DESCRIPTIONS:
            raise RuntimeError(
                f"{func.__name__} cannot take one rank's shard of a table; "
                "save and load it with torch.distributed.checkpoint"
            )
        return super().__torch_function__(func, types, args, kwargs)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"<Shard: {len(self.local)} rows of {tuple(self.shape)}, {self.dtype}>"

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        return [ChunkStorageMetadata(offsets, each.shape) for offsets, each in self.chunks.items()]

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
        assert index.offset is not None
        return self.chunks[index.offset]
