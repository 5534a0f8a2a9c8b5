"""The kernels of torch's losses, under torch's rules where those are looser than lossext's.

torch takes any weight or target that gives a number. Each kernel is kept, and so are its plans.
"""

from collections.abc import Callable
from functools import lru_cache

import torch

from ..._core.arrays import Array, Shape
from ..._core.elementwise import ONE, dot
from ..._kernels.pointwise import binary
from ..._kernels.pointwise.formula import PointwiseFormula
from ..._kernels.rowwise import margin as margin_formulas
from ..._losses.classification import CrossEntropyKernel, NLLKernel, cross_entropy_kernel
from ..._losses.distance import CosineKernel, TripletKernel, cosine_kernel, triplet_kernel
from ..._losses.linear import LinearCrossEntropyKernel
from ..._losses.margin import MultiLabelMarginKernel, MultiLabelSoftMarginKernel, MultiMarginKernel
from ..._losses.pointwise import PointwiseKernel
from ..._losses.sequence import CTCKernel
from .._bridge.tensors import TORCH_PRODUCTS

_kept = lru_cache(256)
# From 2.14, torch's hinges have slope 0 at their corner.
FLAT_CORNER = torch.__version__ >= "2.14.0.dev"


class _WithAnyWeights(PointwiseKernel):
    def total_weight(self, weight: Array | None, shape: Shape) -> float:
        """Weights may be negative, and count once however they are broadcast."""
        return super().total_weight(None, shape) if weight is None else dot(weight, ONE)


@_kept
def pointwise(
    name: str,
    formula: Callable[..., PointwiseFormula],
    names: tuple[str, ...] = ("input", "target"),
    **options: float,
) -> PointwiseKernel:
    return _WithAnyWeights(name=name, names=names, formula=formula(**options))


@_kept
def bce_with_logits(weighted: bool, label_smoothing: float) -> PointwiseKernel:
    formula = binary.bce_with_logits(
        weighted=weighted, label_smoothing=label_smoothing, any_target=True
    )
    pos_weight = ONE if label_smoothing else None
    return _WithAnyWeights(name="BCEWithLogitsLoss", formula=formula, pos_weight=pos_weight)


@_kept
def nll(ignore_index: int, axis: int = 1) -> NLLKernel:
    return NLLKernel(axis=axis, ignore_index=ignore_index)


@_kept
def cross_entropy(
    ignore_index: int, label_smoothing: float = 0.0, z_loss: float = 0.0, axis: int = 1
) -> CrossEntropyKernel:
    return cross_entropy_kernel(
        axis=axis,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        any_target=True,
    )


@_kept
def linear_cross_entropy(ignore_index: int, z_loss: float) -> LinearCrossEntropyKernel:
    on_logits = cross_entropy(ignore_index, z_loss=z_loss, axis=-1)
    return LinearCrossEntropyKernel(on_logits=on_logits, smoothed=False, products=TORCH_PRODUCTS)


@_kept
def multi_margin(p: int, margin: float) -> MultiMarginKernel:
    return MultiMarginKernel(formula=margin_formulas.multi_margin(p=p, margin=margin))


MULTILABEL_MARGIN = MultiLabelMarginKernel()
MULTILABEL_SOFT_MARGIN = MultiLabelSoftMarginKernel(
    formula=margin_formulas.soft_margin(any_target=True)
)


@_kept
def cosine(margin: float) -> CosineKernel:
    return cosine_kernel(margin, FLAT_CORNER)


@_kept
def triplet(margin: float, p: float, eps: float, swap: bool) -> TripletKernel:
    return triplet_kernel(margin, p, eps, swap, FLAT_CORNER)


@_kept
def ctc(blank: int, zero_infinity: bool, per_label: bool) -> CTCKernel:
    return CTCKernel(blank=blank, zero_infinity=zero_infinity, per_label=per_label, as_torch=True)
