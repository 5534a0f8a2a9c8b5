"""The sampled losses as torch functions."""

from torch import Tensor

import lossext as lx

from . import rules
from .any_loss import made, run_anywhere
from .arguments import check_whole, over_temperature, result_type
from .routing import drop_in


def _arrays(
    query: Tensor, weight: Tensor, target: Tensor, negatives: Tensor, bias: Tensor | None
) -> tuple[Tensor, ...]:
    check_whole("target", target)
    check_whole("negatives", negatives)
    return query, weight, target, negatives, *(() if bias is None else (bias,))


@drop_in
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
    operation = made(lx.NegativeSamplingLoss, reduction, sparse=sparse)
    return run_anywhere(operation, tensors, sample_weight=sample_weight)


@drop_in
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
    operation = made(lx.BPRLoss, reduction, sparse=sparse)
    return run_anywhere(operation, tensors, sample_weight=sample_weight)


@drop_in
def sampled_softmax_loss(
    query: Tensor,
    weight: Tensor,
    target: Tensor,
    negatives: Tensor,
    bias: Tensor | None = None,
    reduction: str = "mean",
    *,
    temperature: float | Tensor = 1.0,
    log_q: Tensor | None = None,
    sample_weight: Tensor | None = None,
    sparse: bool = False,
) -> Tensor:
    """`lossext.SampledSoftmaxLoss`."""
    dtype = result_type(query)
    if isinstance(temperature, Tensor):  # a score is linear in the query and the bias
        if bias is None:
            (query,) = over_temperature(temperature, query)
        else:
            query, bias = over_temperature(temperature, query, bias)
        temperature = 1.0
    tensors = _arrays(query, weight, target, negatives, bias)
    operation = made(rules.SampledSoftmaxLoss, reduction, "log_q", sparse, temperature=temperature)
    return run_anywhere(operation, tensors, log_q, sample_weight, dtype)
