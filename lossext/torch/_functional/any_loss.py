"""Running any of lossext's losses on tensors, with lossext's own rules for its arguments."""

from dataclasses import replace
from functools import lru_cache

from torch import Tensor

import lossext as lx

from ..._losses.kernel import Kernel
from ..._losses.linear import LinearCrossEntropyKernel
from ..._losses.pointwise import PointwiseLoss
from ..._losses.sums import SumOfLosses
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
    option: Tensor | None = None,
    sparse: bool = False,
) -> Tensor:
    """`option` takes the place of the loss's own class weights or `log_q`. With `sparse`, a sampled
    loss's table gets a sparse gradient."""
    if isinstance(loss, SumOfLosses):
        if sample_weight is not None or loss.reduction == "none":
            loss._kernel.item_shape(tensors)  # which checks that the parts agree
        first, *others = (
            factor * run_any_loss(part, tensors, sample_weight, sparse=sparse)
            for factor, part in loss.terms
        )
        return sum(others, first)
    check_constant("weight", option)
    check_constant("sample_weight", sample_weight)
    symmetric = isinstance(loss, PointwiseLoss | lx.DistillationLoss)
    dtype = result_type(*tensors if symmetric else tensors[:1])
    if needs_torch_operators(tensors):
        floating = [each.to(dtype) if each.is_floating_point() else each for each in tensors]
        return loss_in_torch(loss, floating, sample_weight, option)
    kernel = _for_torch(loss._kernel, sparse)
    return run_loss(
        kernel,
        tensors,
        shape=kernel.item_shape(tensors),
        dtype=dtype,
        reduction=loss.reduction,
        weight=option,
        item_weight=sample_weight,
        empty_mean=loss.empty_mean,
    )


@lru_cache(256)
def _for_torch(kernel: Kernel, sparse: bool) -> Kernel:
    if isinstance(kernel, SampledKernel | LinearCrossEntropyKernel):
        kernel = replace(kernel, products=TORCH_PRODUCTS)
    return kernel if sparse else replace(kernel, sparse_derivatives=())
