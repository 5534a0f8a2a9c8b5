"""The losses under torch's rules, where those are looser than lossext's.

torch takes any option, weight or target that gives a number, so its functions check for themselves.
Their reduction may also be "itemmean", which divides by the number of items whatever their weights.
"""

import math
from dataclasses import replace
from typing import cast

import torch

import lossext as lx

from ..._core.arrays import Array, Shape
from ..._core.elementwise import ONE, as_float64, dot
from ..._core.kernel import Kernel
from ..._kernels.arrays.domains import Domains
from ..._kernels.arrays.formulas import Domain
from ..._kernels.pointwise import binary
from ..._kernels.pointwise.driver import PointwiseKernel
from ..._kernels.pointwise.formula import PointwiseFormula
from ..._kernels.rowwise import margin
from ..._losses import options
from ..._losses.classification import CrossEntropyKernel, cross_entropy_kernel
from ..._losses.distance import CosineKernel, TripletKernel, cosine_kernel, triplet_kernel
from ..._losses.linear import LinearCrossEntropyKernel
from ..._losses.margin import MultiLabelSoftMarginKernel
from ..._losses.pointwise import PointwiseLoss
from ..._losses.sequence import CTCKernel

# From 2.14, torch's hinges have a gradient of 0 at their corner.
_FLAT_CORNER = torch.__version__ >= "2.14.0.dev"


class _Unchecked(lx.Loss):
    def __post_init__(self) -> None:
        if (weight := vars(self).get("weight")) is not None:
            vars(self)["weight"] = as_float64(weight)


def hold_for(loss: lx.Loss) -> bool:
    return isinstance(loss, _Unchecked)


class _AnyWeightsKernel(PointwiseKernel):
    def total_weight(self, weight: Array, shape: Shape) -> float:
        """Weights may be negative, and count once however they are broadcast."""
        return dot(weight, ONE)


class _Pointwise(_Unchecked, PointwiseLoss):
    def _pointwise_kernel(self) -> PointwiseKernel:
        return _AnyWeightsKernel(**vars(super()._pointwise_kernel()))


class L1Loss(_Pointwise, lx.L1Loss): ...


class MSELoss(_Pointwise, lx.MSELoss): ...


class SmoothL1Loss(_Pointwise, lx.SmoothL1Loss): ...


class HuberLoss(_Pointwise, lx.HuberLoss): ...


class BCELoss(_Pointwise, lx.BCELoss): ...


class GaussianNLLLoss(_Pointwise, lx.GaussianNLLLoss): ...


class BCEWithLogitsLoss(_Pointwise, lx.BCEWithLogitsLoss):
    @property
    def _domains(self) -> Domains:  # type: ignore[override]
        """torch has no `resize`, and a mask's void value must not pass for a target."""
        return lx.BCEWithLogitsLoss._domains if self.resize else ()


class PoissonNLLLoss(_Pointwise, lx.PoissonNLLLoss):
    @property
    def _domains(self) -> Domains:
        return () if self.log_input else (Domain(-self.eps, math.inf, False, "non-negative"),)


class HingeEmbeddingLoss(_Pointwise, lx.HingeEmbeddingLoss):
    def _formula(self) -> PointwiseFormula:
        return binary.hinge_embedding(margin=self.margin, flat_corner=_FLAT_CORNER)


class MarginRankingLoss(_Pointwise, lx.MarginRankingLoss):
    def _formula(self) -> PointwiseFormula:
        return binary.margin_ranking(margin=self.margin, flat_corner=_FLAT_CORNER)


class NLLLoss(_Unchecked, lx.NLLLoss): ...


class MultiMarginLoss(_Unchecked, lx.MultiMarginLoss): ...


def _cross_entropy_kernel(
    loss: lx.CrossEntropyLoss | lx.LinearCrossEntropyLoss, axis: int
) -> CrossEntropyKernel:
    return cross_entropy_kernel(
        axis=axis,
        ignore_index=loss.ignore_index,
        label_smoothing=loss.label_smoothing,
        z_loss=loss.z_loss,
        class_weight=options.checked(loss.weight),
        any_target=True,
    )


class CrossEntropyLoss(_Unchecked, lx.CrossEntropyLoss):
    def _make_kernel(self) -> Kernel:
        return _cross_entropy_kernel(self, self.axis)


class LinearCrossEntropyLoss(_Unchecked, lx.LinearCrossEntropyLoss):
    def _make_kernel(self) -> LinearCrossEntropyKernel:
        on_logits = _cross_entropy_kernel(self, axis=-1)
        return LinearCrossEntropyKernel(on_logits=on_logits, smoothed=self.label_smoothing > 0)


class MultiLabelSoftMarginLoss(_Unchecked, lx.MultiLabelSoftMarginLoss):
    def _make_kernel(self) -> MultiLabelSoftMarginKernel:
        formula, weight = margin.soft_margin(), options.checked(self.weight)
        return MultiLabelSoftMarginKernel(formula=formula, class_weight=weight)


class CosineEmbeddingLoss(_Unchecked, lx.CosineEmbeddingLoss):
    def _make_kernel(self) -> CosineKernel:
        return cosine_kernel(self.margin, _FLAT_CORNER)


class TripletMarginLoss(_Unchecked, lx.TripletMarginLoss):
    def _make_kernel(self) -> TripletKernel:
        return triplet_kernel(self.margin, self.p, self.eps, self.swap, _FLAT_CORNER)


class CTCLoss(_Unchecked, lx.CTCLoss):
    def _make_kernel(self) -> CTCKernel:
        return replace(super()._make_kernel(), takes_blank_label=True)


class SampledSoftmaxLoss(lx.SampledSoftmaxLoss):
    """`log_q` comes with each call, which has no time to copy or scan an entry for every row."""

    log_q: Array | None = options.option(None, lambda name, value: cast(Array | None, value))
