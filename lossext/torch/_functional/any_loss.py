"""Running any loss on tensors: on the kernels, or where they cannot serve, in its exported form."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from ..._losses.base import Loss
from .._bridge.losses import LossOperation
from .._bridge.tensors import kernels_take
from .arguments import check_constant, reduction_of, result_type
from .exported import run_exported
from .routing import ForTorch, needs_torch_operators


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
    for each in given:
        if each is not None and (not isinstance(each, Tensor) or each.is_complex()):
            raise ForTorch
    return run_exported(operation, tensors, dtype, option, sample_weight)
