"""Running a loss's exported form, which holds only torch's operators."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..._losses.base import Loss
from ..._losses.exported import Counted, weighted
from .routing import TORCH


def loss_in_torch(
    loss: Loss,
    tensors: Sequence[Tensor],
    sample_weight: Tensor | None = None,
    **array_options: Tensor | None,
) -> Tensor:
    """`array_options` take the place of the loss's own."""
    like = tensors[0]
    options = {
        name: torch.tensor(value.tolist(), dtype=like.dtype, device=like.device)
        for name, value in loss._options().items()
        if isinstance(value, np.ndarray)
    }
    options |= {k: each.to(like.dtype) for k, each in array_options.items() if each is not None}
    found = loss._exported(TORCH, *tensors, **options)
    items, counts = found if isinstance(found, Counted) else (found, torch.ones_like(found))
    if sample_weight is not None:
        items, counts = weighted(sample_weight.to(items.dtype), items), counts * sample_weight
    if loss.reduction in ("none", "sum"):
        return items if loss.reduction == "none" else items.sum()
    if loss.reduction == "batchmean":
        return items.sum() / (items.shape[0] if items.ndim else 1)
    total = counts.sum()
    return torch.where(total == 0, loss.empty_mean, items.sum() / torch.where(total == 0, 1, total))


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
