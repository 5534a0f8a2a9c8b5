"""Modules for the losses that torch lacks."""

from typing import Any

from torch import Tensor

from .. import functional
from .._bridge.internals import LossModule
from .migrations import add_later_options
from .stand_ins import Counted


class _Addition(LossModule):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        add_later_options(self)


class LogCoshLoss(_Addition):
    """`lossext.LogCoshLoss`."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        return functional.log_cosh_loss(input, target, self.reduction, sample_weight=sample_weight)


class PinballLoss(_Addition):
    """`lossext.PinballLoss`."""

    def __init__(self, reduction: str = "mean", *, quantile: float = 0.5) -> None:
        super().__init__(reduction=reduction)
        self.quantile = quantile

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        return functional.pinball_loss(
            input, target, self.reduction, quantile=self.quantile, sample_weight=sample_weight
        )


class TweedieLoss(_Addition):
    """`lossext.TweedieLoss`."""

    def __init__(self, reduction: str = "mean", *, power: float = 1.5) -> None:
        super().__init__(reduction=reduction)
        self.power = power

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        return functional.tweedie_loss(
            input, target, self.reduction, power=self.power, sample_weight=sample_weight
        )


class SigmoidFocalLoss(_Addition):
    """`lossext.SigmoidFocalLoss`."""

    def __init__(
        self,
        reduction: str = "mean",
        *,
        alpha: float | None = 0.25,
        gamma: float = 2.0,
        resize: bool = False,
        align_corners: bool = False,
    ) -> None:
        super().__init__(reduction=reduction)
        self.alpha, self.gamma = alpha, gamma
        self.resize, self.align_corners = resize, align_corners

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        return functional.sigmoid_focal_loss(
            input,
            target,
            self.reduction,
            alpha=self.alpha,
            gamma=self.gamma,
            resize=self.resize,
            align_corners=self.align_corners,
            sample_weight=sample_weight,
        )


class SoftmaxFocalLoss(Counted, _Addition):
    """`lossext.SoftmaxFocalLoss`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        *,
        gamma: float = 2.0,
        axis: int = 1,
        resize: bool = False,
        align_corners: bool = False,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index, self.gamma, self.axis = ignore_index, gamma, axis
        self.resize, self.align_corners = resize, align_corners

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        return functional.softmax_focal_loss(
            input,
            target,
            self.weight,
            self.ignore_index,
            self.reduction,
            gamma=self.gamma,
            axis=self.axis,
            resize=self.resize,
            align_corners=self.align_corners,
            sample_weight=sample_weight,
        )


class DiceLoss(_Addition):
    """`lossext.DiceLoss`."""

    weight: Tensor | None

    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        *,
        smooth: float = 1e-5,
        axis: int = 1,
        sigmoid: bool = False,
        per_sample: bool = False,
        alpha: float = 0.5,
        beta: float = 0.5,
        resize: bool = False,
        align_corners: bool = False,
        weight: Tensor | None = None,
    ) -> None:
        super().__init__(reduction=reduction)
        self.ignore_index, self.smooth, self.axis = ignore_index, smooth, axis
        self.sigmoid, self.per_sample, self.alpha, self.beta = sigmoid, per_sample, alpha, beta
        self.resize, self.align_corners = resize, align_corners
        self.register_buffer("weight", weight)

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        return functional.dice_loss(
            input,
            target,
            self.ignore_index,
            self.reduction,
            smooth=self.smooth,
            axis=self.axis,
            sigmoid=self.sigmoid,
            per_sample=self.per_sample,
            alpha=self.alpha,
            beta=self.beta,
            resize=self.resize,
            align_corners=self.align_corners,
            weight=self.weight,
            sample_weight=sample_weight,
        )


class DistillationLoss(_Addition):
    """`lossext.DistillationLoss`."""

    def __init__(
        self, reduction: str = "mean", *, temperature: float | Tensor = 1.0, axis: int = 1
    ) -> None:
        super().__init__(reduction=reduction)
        self.temperature, self.axis = temperature, axis

    def forward(
        self, input: Tensor, target: Tensor, *, sample_weight: Tensor | None = None
    ) -> Tensor:
        given = input, target, self.reduction
        return functional.distillation_loss(
            *given, temperature=self.temperature, axis=self.axis, sample_weight=sample_weight
        )


class _Sampled(_Addition):
    def __init__(self, reduction: str = "mean", *, sparse: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.sparse = sparse

    def forward(
        self,
        query: Tensor,
        weight: Tensor,
        target: Tensor,
        negatives: Tensor,
        bias: Tensor | None = None,
        *,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        given = query, weight, target, negatives, bias, self.reduction
        return self._function(*given, sample_weight=sample_weight, sparse=self.sparse)

    def _function(self, *given: Any, **keywords: Any) -> Tensor:
        raise NotImplementedError


class NegativeSamplingLoss(_Sampled):
    """`lossext.NegativeSamplingLoss`."""

    def _function(self, *given: Any, **keywords: Any) -> Tensor:
        return functional.negative_sampling_loss(*given, **keywords)


class BPRLoss(_Sampled):
    """`lossext.BPRLoss`."""

    def _function(self, *given: Any, **keywords: Any) -> Tensor:
        return functional.bpr_loss(*given, **keywords)


class SampledSoftmaxLoss(_Sampled):
    """`lossext.SampledSoftmaxLoss`."""

    log_q: Tensor | None

    def __init__(
        self,
        reduction: str = "mean",
        *,
        temperature: float | Tensor = 1.0,
        log_q: Tensor | None = None,
        sparse: bool = False,
    ) -> None:
        super().__init__(reduction, sparse=sparse)
        self.temperature = temperature
        self.register_buffer("log_q", log_q)

    def _function(self, *given: Any, **keywords: Any) -> Tensor:
        options: dict[str, Any] = {"temperature": self.temperature, "log_q": self.log_q}
        return functional.sampled_softmax_loss(*given, **keywords | options)
