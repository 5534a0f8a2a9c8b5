"""Losses for two classes. In the formulas x is the input and t the target."""

from dataclasses import replace

from numpy.typing import ArrayLike

from .._core.elementwise import ONE
from .._core.kernel import Kernel
from .._kernels.arrays.domains import UNIT_INTERVAL
from .._kernels.pointwise import binary
from .._kernels.pointwise.formula import PointwiseFormula
from . import options
from .exported import Ops, Tensor, binary_cross_entropy, power, resized, softplus
from .pointwise import PointwiseLoss
from .resized import maybe_resized, resized_mask_shape
from .signatures import OfInputAndTarget, OfTwoInputs


def _at_size_of(ops: Ops, x: Tensor, t: Tensor, align_corners: bool) -> Tensor:
    return resized(ops, x, resized_mask_shape(x.shape, t.shape), 1, align_corners)


class BCELoss(PointwiseLoss, OfInputAndTarget):
    r"""Binary cross-entropy of probabilities.

    .. math:: \ell = -t \log x - (1 - t) \log(1 - x)

    Each logarithm is at least -100. With logits, `BCEWithLogitsLoss` is more accurate.

    **Arrays.** `input` (x) holds probabilities, and `target` (t) values from 0 to 1. They may have
    any shapes that broadcast, and each element is an item.

    Examples
    --------
    >>> print(lossext.BCELoss(reduction="none")([0.5, 0.0], [1, 1]).round(4))
    [  0.6931 100.    ]
    """

    _link = "identity"
    _domains = UNIT_INTERVAL, UNIT_INTERVAL

    def _formula(self) -> PointwiseFormula:
        return binary.bce()

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        values: Tensor = ops.binary_cross_entropy(x, t, reduction="none")
        return values


class BCEWithLogitsLoss(PointwiseLoss, OfInputAndTarget):
    r"""Binary cross-entropy of logits, for two classes or for several labels at once.

    .. math:: \ell = -w\, t \log \sigma(x) - (1 - t) \log \sigma(-x)

    Here :math:`\sigma` is the sigmoid.

    **Arrays.** `input` (x) holds logits, and `target` (t) values from 0 to 1. They may have any
    shapes that broadcast, and each element is an item.

    Parameters
    ----------
    pos_weight : array, optional
        w, which broadcasts to the items' shape. It does not enter the mean's divisor.
    label_smoothing : float
        From 0 to 1. It moves t that share of the way to 1/2.
    resize : bool
        Whether to interpolate logits of shape (samples, channels, ...) linearly to the target's 1
        to 3 spatial lengths first, as torch's `interpolate` does, without ever holding the result.
        The items are then the target's elements, and there are first derivatives only.
    align_corners : bool
        With `resize`: whether the centres of the corner pixels coincide, and not the images' edges.

    Examples
    --------
    >>> print(lossext.BCEWithLogitsLoss(pos_weight=2)([0.0], [True]).round(4))
    1.3863
    """

    pos_weight: ArrayLike | None = options.weights()
    label_smoothing: float = options.number(0.0, 0, 1)
    resize: bool = options.flag(False)
    align_corners: bool = options.flag(False)

    _link = "logit"
    _domains = None, UNIT_INTERVAL

    def _formula(self) -> PointwiseFormula:
        weighted = self.pos_weight is not None
        return binary.bce_with_logits(weighted=weighted, label_smoothing=self.label_smoothing)

    def _make_kernel(self) -> Kernel:
        pos_weight = options.checked(self.pos_weight)
        if pos_weight is None and self.label_smoothing:
            pos_weight = ONE
        kernel = replace(self._pointwise_kernel(), pos_weight=pos_weight)
        return maybe_resized(kernel, self.resize, self.align_corners)

    def _exported(
        self, ops: Ops, x: Tensor, t: Tensor, *, pos_weight: Tensor | None = None
    ) -> Tensor:
        x = _at_size_of(ops, x, t, self.align_corners) if self.resize else x
        t = t * (1 - self.label_smoothing) + self.label_smoothing / 2
        return binary_cross_entropy(ops, x, t if pos_weight is None else t * pos_weight, 1 - t)


class SigmoidFocalLoss(PointwiseLoss, OfInputAndTarget):
    r"""Binary cross-entropy that discounts the easy items, for rare positives.

    .. math:: \ell = (\alpha t + (1 - \alpha)(1 - t))\, m^\gamma\, c, \qquad
        m = t\, \sigma(-x) + (1 - t)\, \sigma(x)

    Here c is `BCEWithLogitsLoss`, :math:`\sigma` is the sigmoid, and m is the probability of being
    wrong.

    **Arrays.** `input` (x) holds logits, and `target` (t) values from 0 to 1. They may have any
    shapes that broadcast, and each element is an item.

    Parameters
    ----------
    alpha : float or None
        From 0 to 1: the positives' weight. None drops the first factor.
    gamma : float
        At least 0. The larger it is, the less an easy item counts.
    resize : bool
        Whether to interpolate logits of shape (samples, channels, ...) linearly to the target's 1
        to 3 spatial lengths first, as torch's `interpolate` does, without ever holding the result.
        The items are then the target's elements, and there are first derivatives only.
    align_corners : bool
        With `resize`: whether the centres of the corner pixels coincide, and not the images' edges.

    References
    ----------
    Lin et al., "Focal Loss for Dense Object Detection", 2017.

    Examples
    --------
    >>> print(lossext.SigmoidFocalLoss(reduction="none")([-2, 0, 2], 1).round(4))
    [0.4125 0.0433 0.0005]
    """

    alpha: float | None = options.number_or_none(0.25, 0, 1)
    gamma: float = options.number(2.0, 0)
    resize: bool = options.flag(False)
    align_corners: bool = options.flag(False)

    _link = "logit"
    _domains = None, UNIT_INTERVAL

    def _formula(self) -> PointwiseFormula:
        return binary.focal(alpha=self.alpha, gamma=self.gamma)

    def _make_kernel(self) -> Kernel:
        return maybe_resized(self._pointwise_kernel(), self.resize, self.align_corners)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        x = _at_size_of(ops, x, t, self.align_corners) if self.resize else x
        wrong = t * (-x).sigmoid() + (1 - t) * x.sigmoid()
        values = power(wrong, self.gamma) * binary_cross_entropy(ops, x, t, 1 - t)
        if self.alpha is None:
            return values
        return (self.alpha * t + (1 - self.alpha) * (1 - t)) * values


class SoftMarginLoss(PointwiseLoss, OfInputAndTarget):
    r"""The logistic loss for labels of 1 and -1.

    .. math:: \ell = \log(1 + e^{-t x})

    **Arrays.** `input` (x) holds logits, and `target` (t) 1 or -1. They may have any shapes that
    broadcast, and each element is an item.

    Examples
    --------
    >>> print(lossext.SoftMarginLoss(reduction="none")([-95, 0], 1).round(4))
    [95.      0.6931]
    """

    _link = "logit"
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return binary.soft_margin()

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        return softplus(ops, -x * t)


class HingeEmbeddingLoss(PointwiseLoss, OfInputAndTarget):
    r"""A loss on distances that draws similar pairs together and pushes others apart.

    .. math:: \ell = \begin{cases} x & t = 1 \\ \max(0, \text{margin} - x) & t = -1 \end{cases}

    For any other t it is the sum of the two.

    **Arrays.** `input` (x) holds distances, and `target` (t) 1 for a similar pair or -1. They may
    have any shapes that broadcast, and each element is an item.

    Parameters
    ----------
    margin : float
        The distance beyond which a dissimilar pair costs nothing.

    Examples
    --------
    >>> print(lossext.HingeEmbeddingLoss(reduction="none")(0.25, [1, -1]))
    [0.25 0.75]
    """

    margin: float = options.number(1.0)

    _link = None
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return binary.hinge_embedding(margin=self.margin)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        values: Tensor = ops.hinge_embedding_loss(x, t, self.margin, reduction="none")
        return values


class MarginRankingLoss(PointwiseLoss, OfTwoInputs):
    r"""A hinge on which of two scores should be the higher.

    .. math:: \ell = \max(0, \text{margin} - t (x_1 - x_2))

    **Arrays.** `input1` and `input2` hold scores, and `target` (t) is 1 where the first should be
    higher and -1 where the second should. They may have any shapes that broadcast, and each element
    is an item.

    Parameters
    ----------
    margin : float
        The lead beyond which a pair costs nothing.

    Examples
    --------
    >>> print(lossext.MarginRankingLoss(reduction="none")(3, 1, [1, -1]))
    [0. 2.]
    """

    margin: float = options.number(0.0)

    _link = None
    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return binary.margin_ranking(margin=self.margin)

    def _exported(self, ops: Ops, x1: Tensor, x2: Tensor, t: Tensor) -> Tensor:
        return (self.margin - t * (x1 - x2)).clamp(min=0)
