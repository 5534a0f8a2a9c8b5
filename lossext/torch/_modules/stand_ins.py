"""torch's loss and embedding modules, with a `forward` that calls our functions."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from ..._losses.resized import resized_shape
from .. import functional
from .._bridge.internals import LossModule, WeightedLossModule
from .._bridge.tensors import to_array
from .._functional import rules
from .identity import StandInModule

if TYPE_CHECKING:
    _TorchLinearCrossEntropyLoss = nn.LinearCrossEntropyLoss
else:  # torch has it from 2.13. Before that, lossext.torch.nn leaves ours out.
    _TorchLinearCrossEntropyLoss = getattr(nn, "LinearCrossEntropyLoss", LossModule)


class Counted(WeightedLossModule):
    ignore_index: int

    def total_weight(self, input: Tensor, target: Tensor) -> Tensor:
        """What the mean divides by, in float64, for averaging ranks or micro-batches exactly."""
        axis, shape = getattr(self, "axis", 1), tuple(input.shape)
        if getattr(self, "resize", False):
            shape = resized_shape(axis, shape, target.shape)
        # Only NLLLoss reads a target of the input's shape as labels.
        kind = rules.NLLLoss if isinstance(self, NLLLoss) else rules.CrossEntropyLoss
        weight = None if self.weight is None else to_array(self.weight.detach().cpu())
        loss = kind(weight=weight, ignore_index=self.ignore_index, axis=axis)
        total = loss.total_weight(np.broadcast_to(0.0, shape), to_array(target.cpu()))
        return torch.tensor(total, dtype=torch.float64, device=input.device)


class L1Loss(nn.L1Loss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.l1_loss(input, target, reduction=self.reduction)


class MSELoss(nn.MSELoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(nn.SmoothL1Loss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(nn.HuberLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.huber_loss(input, target, self.reduction, self.delta)


class KLDivLoss(nn.KLDivLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.kl_div(input, target, None, None, self.reduction, self.log_target)


class BCELoss(nn.BCELoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(nn.BCEWithLogitsLoss, StandInModule):
    # For a module that `accelerate` took over.
    label_smoothing, resize, align_corners = 0.0, False, False
    _extra_options = "label_smoothing", "resize", "align_corners"

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        *,
        label_smoothing: float = 0.0,
        resize: bool = False,
        align_corners: bool = False,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction, pos_weight)
        self.label_smoothing = label_smoothing
        self.resize, self.align_corners = resize, align_corners

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        given = input, target, self.weight, None, None, self.reduction, self.pos_weight
        return functional.binary_cross_entropy_with_logits(*given, **self._extras(sample_weight))


class PoissonNLLLoss(nn.PoissonNLLLoss, StandInModule):
    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        given = log_input, target, self.log_input, self.full
        return functional.poisson_nll_loss(*given, eps=self.eps, reduction=self.reduction)


class GaussianNLLLoss(nn.GaussianNLLLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return functional.gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class SoftMarginLoss(nn.SoftMarginLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.soft_margin_loss(input, target, reduction=self.reduction)


class HingeEmbeddingLoss(nn.HingeEmbeddingLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class MarginRankingLoss(nn.MarginRankingLoss, StandInModule):
    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        given = input1, input2, target, self.margin
        return functional.margin_ranking_loss(*given, reduction=self.reduction)


class NLLLoss(nn.NLLLoss, Counted, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        given = input, target, self.weight, None, self.ignore_index
        return functional.nll_loss(*given, reduction=self.reduction)


with warnings.catch_warnings(action="ignore"):  # torch's deprecation is for those who make one

    class NLLLoss2d(NLLLoss, nn.NLLLoss2d):
        pass


class CrossEntropyLoss(nn.CrossEntropyLoss, Counted, StandInModule):
    z_loss, resize, align_corners = 0.0, False, False
    _extra_options = "z_loss", "resize", "align_corners"

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        z_loss: float = 0.0,
        resize: bool = False,
        align_corners: bool = False,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.z_loss, self.resize, self.align_corners = z_loss, resize, align_corners

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        extras = self._extras(sample_weight)
        given = input, target, self.weight, None, self.ignore_index, None, self.reduction
        return functional.cross_entropy(*given, self.label_smoothing, **extras)


class LinearCrossEntropyLoss(_TorchLinearCrossEntropyLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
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


class MultiMarginLoss(nn.MultiMarginLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        given = input, target, self.p, self.margin, self.weight
        return functional.multi_margin_loss(*given, reduction=self.reduction)


class MultiLabelMarginLoss(nn.MultiLabelMarginLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.multilabel_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(nn.MultiLabelSoftMarginLoss, StandInModule):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        given = input, target, self.weight
        return functional.multilabel_soft_margin_loss(*given, reduction=self.reduction)


class CosineEmbeddingLoss(nn.CosineEmbeddingLoss, StandInModule):
    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        given = input1, input2, target, self.margin
        return functional.cosine_embedding_loss(*given, reduction=self.reduction)


class TripletMarginLoss(nn.TripletMarginLoss, StandInModule):
    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        given = anchor, positive, negative, self.margin, self.p, self.eps, self.swap
        return functional.triplet_margin_loss(*given, reduction=self.reduction)


class CTCLoss(nn.CTCLoss, StandInModule):
    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        given = log_probs, targets, input_lengths, target_lengths
        return functional.ctc_loss(*given, self.blank, self.reduction, self.zero_infinity)


class Embedding(nn.Embedding, StandInModule):
    def forward(self, input: Tensor) -> Tensor:
        given = input, self.weight, self.padding_idx, self.max_norm, self.norm_type
        return functional.embedding(*given, self.scale_grad_by_freq, self.sparse)


class EmbeddingBag(nn.EmbeddingBag, StandInModule):
    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        given = input, self.weight, offsets, self.max_norm, self.norm_type, self.scale_grad_by_freq
        how = self.mode, self.sparse, per_sample_weights, self.include_last_offset
        return functional.embedding_bag(*given, *how, self.padding_idx)
