"""The exported form of a feature of `Tables`."""

from collections.abc import Callable

import torch
from torch import Tensor

from .routing import TORCH


def pool_in_torch(
    table: Tensor, mode: str, ids: Tensor, offsets: Tensor | None, weights: Tensor | None
) -> Tensor:
    """One feature of a `Tables`."""
    table, ids = table.to(torch.promote_types(table.dtype, torch.float32)), ids.long()
    if offsets is None and ids.ndim == 1:
        ids, weights = ids[:, None], None if weights is None else weights[:, None]
    starts = None if offsets is None else offsets.long()
    bag: Callable[..., Tensor] = TORCH.embedding_bag
    if weights is None:
        return bag(ids, table, starts, mode=mode)
    weights = weights.to(table.dtype)
    pooled = bag(ids, table, starts, mode="sum", per_sample_weights=weights)
    if mode == "mean":
        one = table.new_ones(1, 1)
        total = bag(ids * 0, one, starts, mode="sum", per_sample_weights=weights)
        pooled = pooled / torch.where(total == 0, 1, total)
    return pooled
