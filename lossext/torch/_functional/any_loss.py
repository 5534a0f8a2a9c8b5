"""Running any of lossext's losses on tensors, with lossext's own rules for its arguments."""

from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

import lossext as lx

from ..._core.kernel import Kernel
from ..._losses.linear import LinearCrossEntropyKernel
from ..._sampled.kernel import SampledKernel
from .._bridge.losses import run_loss
from .._bridge.tensors import TORCH_PRODUCTS
from .arguments import check_constant, reduction_of, result_type
from .portable import loss_in_torch
from .routing import needs_torch_operators


@lru_cache(256)
def made(kind: type[lx.Loss], reduction: str, **options: object) -> lx.Loss:
    """A kept loss keeps its kernel, and so its plans."""
    return kind(reduction=reduction_of(reduction, strict=True), **options)  # type: ignore[arg-type]


def run_any_loss(
    loss: lx.Loss,
    tensors: tuple[Tensor, ...],
    sample_weight: Tensor | None = None,
    sparse: bool = False,
    **array_options: Tensor | None,
) -> Tensor:
    """`array_options` take the place of the loss's own. With `sparse`, a sampled loss's table gets
    a sparse gradient."""
    if loss._terms[0][1] is not loss:
        if sample_weight is not None or loss.reduction == "none":
            loss._kernel.item_shape(tensors)  # which checks that the parts agree
        first, *others = (
            factor * run_any_loss(part, tensors, sample_weight, sparse=sparse)
            for factor, part in loss._terms
        )
        return sum(others, first)
    for name, option in array_options.items():
        check_constant(name, option)
    check_constant("sample_weight", sample_weight)
    dtype = result_type(*tensors if loss._promotes_types else tensors[:1])
    if needs_torch_operators(tensors):
        if loss._promotes_types:
            tensors = torch.broadcast_tensors(*(each.to(dtype) for each in tensors))
        floating = [each.to(dtype) if each.is_floating_point() else each for each in tensors]
        return loss_in_torch(loss, floating, sample_weight, **array_options)
    kernel = _for_torch(loss._kernel, sparse)
    return run_loss(
        kernel,
        tensors,
        shape=kernel.item_shape(tensors),
        dtype=dtype,
        reduction=loss.reduction,
        weight=next(iter(array_options.values()), None),
        item_weight=sample_weight,
        empty_mean=loss.empty_mean,
    )


@lru_cache(256)
def _for_torch(kernel: Kernel, sparse: bool) -> Kernel:
    if isinstance(kernel, SampledKernel | LinearCrossEntropyKernel):
        kernel = replace(kernel, products=TORCH_PRODUCTS)
    return kernel if sparse else replace(kernel, sparse_derivatives=())
