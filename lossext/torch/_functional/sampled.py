"""The sampled losses as torch functions."""

from torch import Tensor

import lossext as lx

from .any_loss import made, run_any_loss
from .arguments import check_whole, number
from .routing import addition


def _arrays(
    query: Tensor, weight: Tensor, target: Tensor, negatives: Tensor, bias: Tensor | None
) -> tuple[Tensor, ...]:
    check_whole("target", target)
    check_whole("negatives", negatives)
    return query, weight, target, negatives, *(() if bias is None else (bias,))


@addition
def negative_sampling_loss(
    query: Tensor,
    weight: Tensor,
    target: Tensor,
    negatives: Tensor,
    bias: Tensor | None = None,
    reduction: str = "mean",
    *,
    sample_weight: Tensor | None = None,
    sparse: bool = False,
) -> Tensor:
    """`lossext.NegativeSamplingLoss`."""
    tensors = _arrays(query, weight, target, negatives, bias)
    loss = made(lx.NegativeSamplingLoss, reduction)
    return run_any_loss(loss, tensors, sample_weight, sparse=sparse)


@addition
def bpr_loss(
    query: Tensor,
    weight: Tensor,
    target: Tensor,
    negatives: Tensor,
    bias: Tensor | None = None,
    reduction: str = "mean",
    *,
    sample_weight: Tensor | None = None,
    sparse: bool = False,
) -> Tensor:
    """`lossext.BPRLoss`."""
    tensors = _arrays(query, weight, target, negatives, bias)
    return run_any_loss(made(lx.BPRLoss, reduction), tensors, sample_weight, sparse=sparse)


@addition
def sampled_softmax_loss(
    query: Tensor,
    weight: Tensor,
    target: Tensor,
    negatives: Tensor,
    bias: Tensor | None = None,
    reduction: str = "mean",
    *,
    temperature: float = 1.0,
    log_q: Tensor | None = None,
    sample_weight: Tensor | None = None,
    sparse: bool = False,
) -> Tensor:
    """`lossext.SampledSoftmaxLoss`."""
    tensors = _arrays(query, weight, target, negatives, bias)
    loss = made(lx.SampledSoftmaxLoss, reduction, temperature=number("temperature", temperature))
    return run_any_loss(loss, tensors, sample_weight, sparse, log_q=log_q)
