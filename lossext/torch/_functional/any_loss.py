"""Running any of lossext's losses on tensors, with lossext's own rules for its arguments."""

from torch import Tensor

import lossext as lx

from ..._losses.pointwise import PointwiseLoss
from .._bridge.losses import run_loss
from .arguments import check_constant, result_type
from .portable import loss_in_torch
from .routing import needs_torch_operators


def run_any_loss(
    loss: lx.Loss,
    tensors: tuple[Tensor, ...],
    sample_weight: Tensor | None = None,
    class_weight: Tensor | None = None,
) -> Tensor:
    """`class_weight` takes the place of the loss's own."""
    check_constant("weight", class_weight)
    check_constant("sample_weight", sample_weight)
    symmetric = isinstance(loss, PointwiseLoss | lx.DistillationLoss)
    dtype = result_type(*tensors if symmetric else tensors[:1])
    if needs_torch_operators(tensors):
        floating = [each.to(dtype) if each.is_floating_point() else each for each in tensors]
        return loss_in_torch(loss, floating, sample_weight, class_weight)
    return run_loss(
        loss._kernel,
        tensors,
        shape=loss._kernel.item_shape(tensors),
        dtype=dtype,
        reduction=loss.reduction,
        weight=class_weight,
        item_weight=sample_weight,
        empty_mean=loss.empty_mean,
    )
