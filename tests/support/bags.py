"""The reference for bags: a plain float64 loop under autograd."""

import numpy as np
import torch

MODES = ["sum", "mean", "max"]


def plain_bags(upstream, indices, table, offsets, mode, weights, padding):
    """The pooled rows, and the gradients of the table and the weights."""
    upstream, table = (torch.tensor(a.astype(np.float64)) for a in (upstream, table))
    weights = torch.tensor(np.ones(len(indices)) if weights is None else weights.astype(float))
    leaves, pooled = (table.requires_grad_(), weights.requires_grad_()), []
    for at in np.split(np.arange(len(indices)), offsets[1:]):
        at = at[indices[at] != padding]
        rows = table[indices[at]]
        if mode == "max" and len(at):
            pooled.append(rows.max(0).values)
        else:
            divisor = weights[at].sum() if mode == "mean" and len(at) else 1
            pooled.append(weights[at] @ rows / divisor)
    out = torch.stack(pooled)
    return out.detach(), *torch.autograd.grad(out, leaves, upstream, materialize_grads=True)
