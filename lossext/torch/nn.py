"""`torch.nn`, with its loss and embedding modules on lossext's kernels."""

import warnings as _warnings
from typing import Any as _Any

import torch as _torch
from torch import Tensor as _Tensor
from torch import nn as _nn

from . import functional
from ._bridge.internals import LossModule as _Loss
from ._bridge.internals import WeightedLossModule as _WeightedLoss
from ._functional.classwise import total_weight as _total_weight
from ._passthrough import stand_in as _stand_in
from ._tables.module import Tables

Tables.__module__ = __name__  # which pickles hold


def _extras(module: _nn.Module, name: str) -> dict[str, _Any]:
    """An option that torch lacks is left out when it is off, so that a GPU's call still works."""
    return {name: value} if (value := getattr(module, name)) else {}


class _Counted(_WeightedLoss):
    ignore_index: int

    def total_weight(self, input: _Tensor, target: _Tensor) -> _Tensor:
        """What the mean divides by, in float64, for averaging ranks or micro-batches exactly."""
        axis = getattr(self, "axis", 1)
        labelled = isinstance(self, NLLLoss)
        return _total_weight(input, target, self.weight, self.ignore_index, axis, labelled)


class L1Loss(_nn.L1Loss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.l1_loss(input, target, reduction=self.reduction)


class MSELoss(_nn.MSELoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.mse_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(_nn.SmoothL1Loss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(_nn.HuberLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.huber_loss(input, target, self.reduction, self.delta)


class KLDivLoss(_nn.KLDivLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.kl_div(input, target, None, None, self.reduction, self.log_target)


class BCELoss(_nn.BCELoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_nn.BCEWithLogitsLoss):
    label_smoothing = 0.0  # for a module that `accelerate` took over

    def __init__(
        self,
        weight: _Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: _Tensor | None = None,
        *,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction, pos_weight)
        self.label_smoothing = label_smoothing

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.weight, None, None, self.reduction, self.pos_weight
        extras = _extras(self, "label_smoothing")
        return functional.binary_cross_entropy_with_logits(*given, **extras)


class PoissonNLLLoss(_nn.PoissonNLLLoss):
    def forward(self, log_input: _Tensor, target: _Tensor) -> _Tensor:
        given = log_input, target, self.log_input, self.full
        return functional.poisson_nll_loss(*given, eps=self.eps, reduction=self.reduction)


class GaussianNLLLoss(_nn.GaussianNLLLoss):
    def forward(self, input: _Tensor, target: _Tensor, var: _Tensor | float) -> _Tensor:
        return functional.gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class SoftMarginLoss(_nn.SoftMarginLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.soft_margin_loss(input, target, reduction=self.reduction)


class HingeEmbeddingLoss(_nn.HingeEmbeddingLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class MarginRankingLoss(_nn.MarginRankingLoss):
    def forward(self, input1: _Tensor, input2: _Tensor, target: _Tensor) -> _Tensor:
        given = input1, input2, target, self.margin
        return functional.margin_ranking_loss(*given, reduction=self.reduction)


class NLLLoss(_nn.NLLLoss, _Counted):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.weight, None, self.ignore_index
        return functional.nll_loss(*given, reduction=self.reduction)


with _warnings.catch_warnings(action="ignore"):  # torch's deprecation is for those who make one

    class NLLLoss2d(NLLLoss, _nn.NLLLoss2d):
        pass


class CrossEntropyLoss(_nn.CrossEntropyLoss, _Counted):
    z_loss = 0.0

    def __init__(
        self,
        weight: _Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.z_loss = z_loss

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.weight, None, self.ignore_index, None, self.reduction
        return functional.cross_entropy(*given, self.label_smoothing, **_extras(self, "z_loss"))


class LinearCrossEntropyLoss(_nn.LinearCrossEntropyLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        shape, bias = (self.num_classes, *self.out_features), self.linear.bias
        return functional.linear_cross_entropy(
            input,
            self.linear.weight.reshape(*shape, self.linear.in_features),
            target,
            linear_bias=None if bias is None else bias.reshape(shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )


class MultiMarginLoss(_nn.MultiMarginLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.p, self.margin, self.weight
        return functional.multi_margin_loss(*given, reduction=self.reduction)


class MultiLabelMarginLoss(_nn.MultiLabelMarginLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.multilabel_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(_nn.MultiLabelSoftMarginLoss):
    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.weight
        return functional.multilabel_soft_margin_loss(*given, reduction=self.reduction)


class CosineEmbeddingLoss(_nn.CosineEmbeddingLoss):
    def forward(self, input1: _Tensor, input2: _Tensor, target: _Tensor) -> _Tensor:
        given = input1, input2, target, self.margin
        return functional.cosine_embedding_loss(*given, reduction=self.reduction)


class TripletMarginLoss(_nn.TripletMarginLoss):
    def forward(self, anchor: _Tensor, positive: _Tensor, negative: _Tensor) -> _Tensor:
        given = anchor, positive, negative, self.margin, self.p, self.eps, self.swap
        return functional.triplet_margin_loss(*given, reduction=self.reduction)


class CTCLoss(_nn.CTCLoss):
    def forward(
        self, log_probs: _Tensor, targets: _Tensor, input_lengths: _Tensor, target_lengths: _Tensor
    ) -> _Tensor:
        given = log_probs, targets, input_lengths, target_lengths
        return functional.ctc_loss(*given, self.blank, self.reduction, self.zero_infinity)


class Embedding(_nn.Embedding):
    def forward(self, input: _Tensor) -> _Tensor:
        given = input, self.weight, self.padding_idx, self.max_norm, self.norm_type
        return functional.embedding(*given, self.scale_grad_by_freq, self.sparse)


class EmbeddingBag(_nn.EmbeddingBag):
    def forward(
        self,
        input: _Tensor,
        offsets: _Tensor | None = None,
        per_sample_weights: _Tensor | None = None,
    ) -> _Tensor:
        given = input, self.weight, offsets, self.max_norm, self.norm_type, self.scale_grad_by_freq
        how = self.mode, self.sparse, per_sample_weights, self.include_last_offset
        return functional.embedding_bag(*given, *how, self.padding_idx)


# ---- the losses that torch lacks


class LogCoshLoss(_Loss):
    """`lossext.LogCoshLoss`."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.log_cosh_loss(input, target, self.reduction)


class PinballLoss(_Loss):
    """`lossext.PinballLoss`."""

    def __init__(self, reduction: str = "mean", *, quantile: float = 0.5) -> None:
        super().__init__(reduction=reduction)
        self.quantile = quantile

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.pinball_loss(input, target, self.reduction, quantile=self.quantile)


class TweedieLoss(_Loss):
    """`lossext.TweedieLoss`."""

    def __init__(self, reduction: str = "mean", *, power: float = 1.5) -> None:
        super().__init__(reduction=reduction)
        self.power = power

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        return functional.tweedie_loss(input, target, self.reduction, power=self.power)


class SigmoidFocalLoss(_Loss):
    """`lossext.SigmoidFocalLoss`."""

    def __init__(
        self, reduction: str = "mean", *, alpha: float | None = 0.25, gamma: float = 2.0
    ) -> None:
        super().__init__(reduction=reduction)
        self.alpha, self.gamma = alpha, gamma

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.reduction
        return functional.sigmoid_focal_loss(*given, alpha=self.alpha, gamma=self.gamma)


class SoftmaxFocalLoss(_Counted):
    """`lossext.SoftmaxFocalLoss`."""

    def __init__(
        self,
        weight: _Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        *,
        gamma: float = 2.0,
        axis: int = 1,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index, self.gamma, self.axis = ignore_index, gamma, axis

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.weight, self.ignore_index, self.reduction
        return functional.softmax_focal_loss(*given, gamma=self.gamma, axis=self.axis)


class DiceLoss(_Loss):
    """`lossext.DiceLoss`."""

    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        *,
        smooth: float = 1e-5,
        axis: int = 1,
    ) -> None:
        super().__init__(reduction=reduction)
        self.ignore_index, self.smooth, self.axis = ignore_index, smooth, axis

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.ignore_index, self.reduction
        return functional.dice_loss(*given, smooth=self.smooth, axis=self.axis)


class DistillationLoss(_Loss):
    """`lossext.DistillationLoss`."""

    def __init__(self, reduction: str = "mean", *, temperature: float = 1.0, axis: int = 1) -> None:
        super().__init__(reduction=reduction)
        self.temperature, self.axis = temperature, axis

    def forward(self, input: _Tensor, target: _Tensor) -> _Tensor:
        given = input, target, self.reduction
        return functional.distillation_loss(*given, temperature=self.temperature, axis=self.axis)


class _Sampled(_Loss):
    def __init__(self, reduction: str = "mean", *, sparse: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.sparse = sparse

    def forward(
        self,
        query: _Tensor,
        weight: _Tensor,
        target: _Tensor,
        negatives: _Tensor,
        bias: _Tensor | None = None,
        *,
        sample_weight: _Tensor | None = None,
    ) -> _Tensor:
        given = query, weight, target, negatives, bias, self.reduction
        return self._function(*given, sample_weight=sample_weight, sparse=self.sparse)

    def _function(self, *given: _Any, **keywords: _Any) -> _Tensor:
        raise NotImplementedError


class NegativeSamplingLoss(_Sampled):
    """`lossext.NegativeSamplingLoss`."""

    def _function(self, *given: _Any, **keywords: _Any) -> _Tensor:
        return functional.negative_sampling_loss(*given, **keywords)


class BPRLoss(_Sampled):
    """`lossext.BPRLoss`."""

    def _function(self, *given: _Any, **keywords: _Any) -> _Tensor:
        return functional.bpr_loss(*given, **keywords)


class SampledSoftmaxLoss(_Sampled):
    """`lossext.SampledSoftmaxLoss`."""

    log_q: _Tensor | None

    def __init__(
        self,
        reduction: str = "mean",
        *,
        temperature: float = 1.0,
        log_q: _Tensor | None = None,
        sparse: bool = False,
    ) -> None:
        super().__init__(reduction, sparse=sparse)
        self.temperature = temperature
        self.register_buffer("log_q", log_q)

    def _function(self, *given: _Any, **keywords: _Any) -> _Tensor:
        options = {"temperature": self.temperature, "log_q": self.log_q}
        return functional.sampled_softmax_loss(*given, **keywords | options)


__all__ = [name for name in globals() if not name.startswith("_")]
_stand_in(globals(), _torch.nn)
