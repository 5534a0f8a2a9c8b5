"""A feature's pooling in torch's own operators, for export, `torch.func` and other devices.

`embedding_bag` is not among them, since ONNX runs it as a loop over the samples.
"""

import torch
from torch import Tensor

from .._bridge.internals import in_transform


def pool_in_torch(
    table: Tensor,
    mode: str,
    padding: int | None,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
) -> Tensor:
    """(batch, width), in float32 or float64."""
    if weights is not None and mode == "max":
        raise ValueError("per_sample_weights need mode 'sum' or 'mean', not 'max'")
    ids = ids.long()
    is_padding = None if padding is None else ids == padding
    padding_row = padding if padding is not None and 0 <= padding < table.shape[0] else -1
    if is_padding is not None and padding_row < 0:
        ids = ids.masked_fill(is_padding, 0)
    # vmap has no sparse tensors.
    rows = torch.embedding(table, ids, padding_row, sparse=not in_transform())
    rows = rows.to(torch.promote_types(table.dtype, torch.float32))
    if weights is None and padding is None and offsets is None and ids.ndim == 1:
        return rows

    shares = torch.ones_like(ids, dtype=rows.dtype) if weights is None else weights.to(rows.dtype)
    if is_padding is not None:
        shares = shares.masked_fill(is_padding, 0)
        rows = rows.masked_fill(is_padding[..., None], -torch.inf if mode == "max" else 0)
    if weights is not None:
        rows = rows * shares[..., None]
    pooled = _reduce(rows, offsets, mode == "max")
    if mode == "sum":
        return pooled
    total = _reduce(shares[..., None], offsets, False)
    if mode == "max":
        return pooled.masked_fill(total == 0, 0)
    return pooled / total.masked_fill(total == 0, 1)


def _reduce(rows: Tensor, offsets: Tensor | None, by_max: bool) -> Tensor:
    """The sum or the maximum of each bag's rows."""
    if offsets is None:
        if rows.ndim == 2:
            return rows
        return rows.amax(1) if by_max else rows.sum(1)
    # An entry's bag is one less than the number of bags that start at it or before it.
    offsets = offsets.long()
    starting = offsets.new_zeros(rows.shape[0] + 1).scatter_add(
        0, offsets, torch.ones_like(offsets)
    )
    bags = (starting.cumsum(0)[:-1] - 1)[:, None].expand_as(rows)
    shape = offsets.shape[0], rows.shape[1]
    if by_max:
        return rows.new_full(shape, -torch.inf).scatter_reduce(0, bags, rows, "amax")
    return rows.new_zeros(shape).scatter_add(0, bags, rows)
