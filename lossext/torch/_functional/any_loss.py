"""Running any loss on tensors: on the kernels, or where they cannot serve, in its exported form."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..._losses.base import Loss
from ..._losses.exported import Counted, weighted
from .._bridge.losses import LossOperation
from .._bridge.tensors import kernels_take
from .arguments import check_constant, reduction_of, result_type
from .routing import TORCH, ForTorch, needs_torch_operators


@lru_cache(256)
def made(
    kind: Callable[..., Loss],
    reduction: str,
    option: str | None = None,
    sparse: bool = False,
    **options: object,
) -> LossOperation:
    """The loss with these options. `option` and `sparse` are `LossOperation`'s."""
    if reduction != "itemmean":
        reduction = reduction_of(reduction, strict=True)
    return LossOperation(kind(reduction=reduction, **options), option, sparse)


def run_anywhere(
    operation: LossOperation,
    tensors: tuple[Tensor, ...],
    option: Tensor | None = None,
    sample_weight: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`operation.run`, for a call that no function of torch's could take instead."""
    if option is not None or sample_weight is not None:
        check_constant(operation.option or "", option)
        check_constant("sample_weight", sample_weight)
    dtype = dtype or result_type(*tensors if operation.promotes_types else tensors[:1])
    given = *tensors, option, sample_weight
    if kernels_take(given) and not needs_torch_operators(given):
        return operation.run(tensors, dtype, option, sample_weight)
    if any(
        each is not None and not (torch.is_tensor(each) and not each.is_complex()) for each in given
    ):
        raise ForTorch
    options = {} if option is None or not operation.option else {operation.option: option}
    if sample_weight is not None or not operation.is_reduced:
        operation.kernel.item_shape(tensors)  # which checks that the parts of a sum agree
    first, *others = (
        factor * _exported(part, tensors, dtype, sample_weight, options)
        for factor, part in operation.loss._terms
    )
    return sum(others, first).to(dtype)


def _exported(
    loss: Loss,
    tensors: tuple[Tensor, ...],
    dtype: torch.dtype,
    sample_weight: Tensor | None,
    options: dict[str, Tensor],
) -> Tensor:
    """`options` take the place of the loss's own. As in the kernels, half types are widened."""
    held, device = torch.promote_types(dtype, torch.float32), tensors[0].device
    own = {
        name: torch.tensor(value.tolist(), dtype=held, device=device)
        for name, value in loss._options().items()
        if isinstance(value, np.ndarray)
    }
    options = own | {name: each.to(held) for name, each in options.items()}
    if loss._promotes_types:
        tensors = torch.broadcast_tensors(*(each.to(held) for each in tensors))
    tensors = tuple(each.to(held) if each.is_floating_point() else each for each in tensors)
    found = loss._exported(TORCH, *tensors, **options)
    items, counts = found if isinstance(found, Counted) else (found, torch.ones_like(found))
    if sample_weight is not None:
        items = weighted(sample_weight.to(held), items)
        counts = counts if loss.reduction == "itemmean" else counts * sample_weight
    if loss.reduction in ("none", "sum"):
        return items if loss.reduction == "none" else items.sum()
    if loss.reduction == "batchmean":
        return items.sum() / (items.shape[0] if items.ndim else 1)
    total = counts.sum()
    return torch.where(total == 0, loss.empty_mean, items.sum() / torch.where(total == 0, 1, total))
