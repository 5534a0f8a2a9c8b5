"""Losses for two classes. In the formulas x is the input and t the target."""

from numpy.typing import ArrayLike

from .._core.linear import ONE
from .._kernels.pointwise import binary
from .._kernels.pointwise.formula import PointwiseFormula
from . import options
from .pointwise import PointwiseKernel, PointwiseLoss
from .signatures import OfInputAndTarget, OfTwoInputs


class BCELoss(PointwiseLoss, OfInputAndTarget):
    """-t log(x) - (1 - t) log(1 - x), each logarithm at least -100.

    Arrays: input (probabilities), target; both from 0 to 1.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.BCELoss(reduction="none")([0.5, 0.0], [1, 1]).round(4))
    [  0.6931 100.    ]
    """

    def _formula(self) -> PointwiseFormula:
        return binary.bce()


class BCEWithLogitsLoss(PointwiseLoss, OfInputAndTarget):
    """-pos_weight t log(sigmoid(x)) - (1 - t) log(sigmoid(-x)).

    Arrays: input (logits), target (from 0 to 1). `pos_weight` broadcasts to the items' shape and
    does not enter the mean's divisor. `label_smoothing` moves t that share of the way to 1/2.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.BCEWithLogitsLoss(pos_weight=2)([0.0], [True]).round(4))
    1.3863
    """

    pos_weight: ArrayLike | None = options.weights()
    label_smoothing: float = options.number(0.0, 0, 1)

    def _formula(self) -> PointwiseFormula:
        weighted = self.pos_weight is not None
        return binary.bce_with_logits(weighted=weighted, label_smoothing=self.label_smoothing)

    def _make_kernel(self) -> PointwiseKernel:
        kernel = super()._make_kernel()
        if (pos_weight := options.checked(self.pos_weight)) is not None:
            return kernel.with_weight(pos_weight)
        return kernel.with_weight(ONE) if self.label_smoothing else kernel


class SigmoidFocalLoss(PointwiseLoss, OfInputAndTarget):
    """(alpha t + (1 - alpha)(1 - t)) miss**gamma times the cross-entropy of BCEWithLogitsLoss,
    where miss = t sigmoid(-x) + (1 - t) sigmoid(x).

    Arrays: input (logits), target (from 0 to 1). `alpha=None` drops the first factor.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.SigmoidFocalLoss(reduction="none")([-2, 0, 2], 1).round(4))
    [0.4125 0.0433 0.0005]
    """

    alpha: float | None = options.number_or_none(0.25, 0, 1)
    gamma: float = options.number(2.0, 0)

    def _formula(self) -> PointwiseFormula:
        return binary.focal(alpha=self.alpha, gamma=self.gamma)


class SoftMarginLoss(PointwiseLoss, OfInputAndTarget):
    """log(1 + exp(-t x)). Arrays: input, target (usually 1 or -1).

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.SoftMarginLoss(reduction="none")([-95, 0], 1).round(4))
    [95.      0.6931]
    """

    def _formula(self) -> PointwiseFormula:
        return binary.soft_margin()


class HingeEmbeddingLoss(PointwiseLoss, OfInputAndTarget):
    """x where t = 1, max(0, margin - x) where t = -1, and their sum for any other t.

    Arrays: input (distances), target.

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.HingeEmbeddingLoss(reduction="none")(0.25, [1, -1]))
    [0.25 0.75]
    """

    margin: float = options.number(1.0)

    def _formula(self) -> PointwiseFormula:
        return binary.hinge_embedding(margin=self.margin)


class MarginRankingLoss(PointwiseLoss, OfTwoInputs):
    """max(0, margin - t (input1 - input2)). Arrays: input1, input2, target (usually 1 or -1).

    Shapes: any that broadcast; each element is an item.

    >>> print(lossext.MarginRankingLoss(reduction="none")(3, 1, [1, -1]))
    [0. 2.]
    """

    margin: float = options.number(0.0)

    def _formula(self) -> PointwiseFormula:
        return binary.margin_ranking(margin=self.margin)
