"""Losses that score each query against its right row and a few sampled ones."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import FLOAT64, Array, as_array, element
from .._kernels.rowwise import cross_entropy
from .._kernels.sampled import formulas
from .._losses import options
from .._losses.exported import Ops, Tensor, softplus
from .._losses.signatures import OfSamples
from .kernel import SampledKernel


def _exported_scores(
    ops: Ops,
    query: Tensor,
    weight: Tensor,
    target: Tensor,
    negatives: Tensor,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each item's rows and their scores, with the target first."""
    rows = target.new_empty((target.shape[0], 1 + negatives.shape[-1])).long()
    rows[:, 0], rows[:, 1:] = target, negatives
    dots = (query[:, None] * ops.embedding(rows, weight)).sum(-1)
    return rows, dots + (0 if bias is None else bias[rows])


def _split(rows: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The targets' scores, and the negatives', which are -inf for one that equals its target."""
    return scores[:, :1], scores[:, 1:].masked_fill(rows[:, 1:] == rows[:, :1], -math.inf)


class NegativeSamplingLoss(OfSamples):
    r"""word2vec's loss: logistic regression of the target against each negative.

    .. math:: \ell = \operatorname{softplus}(-s_\text{target})
        + \sum_\text{negatives} \operatorname{softplus}(s_\text{negative})

    A score s is a query's dot product with a row of `weight`, plus that row's entry in `bias`. A
    negative that equals the item's target is left out. There are first derivatives only.

    **Arrays.** `query` is (items, width), `weight` is (rows, width), and `target` (items,) holds
    each item's right row. `negatives` holds wrong rows: (items, K), or (K,) if all the items share
    them. `bias` is (rows,), and optional. The gradient with respect to `weight` is a
    `SparseRows`.

    References
    ----------
    Mikolov et al., "Distributed Representations of Words and Phrases and their Compositionality",
    2013.

    Examples
    --------
    >>> loss, table = lossext.NegativeSamplingLoss(), [[0, 0], [1, 0], [0, 0]]
    >>> value, rows = loss.value_and_grad([[0, 2]], table, [1], [[2, 1]], wrt="weight")
    >>> print(value.round(4), rows.indices, rows.values[:, 1])
    1.3863 [1 2] [-1.  1.]
    """

    _link = None

    def _make_kernel(self) -> SampledKernel:
        return SampledKernel(name=type(self).__name__, formula=formulas.negative_sampling())

    def _exported(self, ops: Ops, *tensors: Tensor) -> Tensor:
        right, wrong = _split(*_exported_scores(ops, *tensors))
        return softplus(ops, -right[:, 0]) + softplus(ops, wrong).sum(1)


class BPRLoss(OfSamples):
    r"""Bayesian personalized ranking: the target should score higher than each negative.

    .. math:: \ell = \sum_\text{negatives}
        \operatorname{softplus}(s_\text{negative} - s_\text{target})

    A score s is a query's dot product with a row of `weight`, plus that row's entry in `bias`. A
    negative that equals the item's target is left out. There are first derivatives only.

    **Arrays.** `query` is (items, width), `weight` is (rows, width), and `target` (items,) holds
    each item's right row. `negatives` holds wrong rows: (items, K), or (K,) if all the items share
    them. `bias` is (rows,), and optional. The gradient with respect to `weight` is a
    `SparseRows`.

    References
    ----------
    Rendle et al., "BPR: Bayesian Personalized Ranking from Implicit Feedback", 2009.

    Examples
    --------
    >>> print(lossext.BPRLoss()([[1.0]], [[3.0], [2.0]], [0], [[1]], bias=[0, 1]).round(4))
    0.6931
    """

    _link = None

    def _make_kernel(self) -> SampledKernel:
        return SampledKernel(name=type(self).__name__, formula=formulas.bpr())

    def _exported(self, ops: Ops, *tensors: Tensor) -> Tensor:
        right, wrong = _split(*_exported_scores(ops, *tensors))
        return softplus(ops, wrong - right).sum(1)


def _check_log_q(name: str, value: object) -> Array | None:
    if value is None:
        return None
    array = np.array(as_array(name, value), FLOAT64, order="C")
    if array.ndim != 1:
        raise ValueError(
            f"{name} must be 1-D, with one entry for each row, not of shape {array.shape}"
        )
    if not (array < np.inf).all():
        found, position = element(name, array, (int((array < np.inf).argmin()),))
        raise ValueError(f"{name} must hold logarithms of probabilities, but {position} is {found}")
    array.flags.writeable = False
    return array


class SampledSoftmaxLoss(OfSamples):
    r"""Cross-entropy of the target among itself and the negatives; also known as InfoNCE.

    .. math:: \ell = \log \sum_{\text{target, negatives}} e^{z} - z_\text{target}, \qquad
        z = s / \text{temperature} - \text{log\_q}[\text{row}]

    A score s is a query's dot product with a row of `weight`, plus that row's entry in `bias`. A
    negative that equals the item's target is left out. There are first derivatives only.

    **Arrays.** `query` is (items, width), `weight` is (rows, width), and `target` (items,) holds
    each item's right row. `negatives` holds wrong rows: (items, K), or (K,) if all the items share
    them. `bias` is (rows,), and optional. The gradient with respect to `weight` is a
    `SparseRows`.

    For in-batch negatives, as in a two-tower model, pass ``negatives=target``.

    Parameters
    ----------
    temperature : float
        Above 0. It divides the scores.
    log_q : array of shape (rows,), optional
        The logarithm of each row's probability of being sampled, such as `Sampler.log_q`. It
        corrects for popular rows being negatives more often.

    References
    ----------
    Bengio and Senécal, "Adaptive Importance Sampling to Accelerate Training of a Neural
    Probabilistic Language Model", 2008.

    Examples
    --------
    >>> towers, items = numpy.eye(3), [0, 1, 2]
    >>> print(lossext.SampledSoftmaxLoss(temperature=0.5)(towers, towers, items, items).round(4))
    0.2395
    """

    temperature: float = options.number(1.0, 0, above=True)
    log_q: ArrayLike | None = options.option(None, _check_log_q)

    _link = None

    def _make_kernel(self) -> SampledKernel:
        return SampledKernel(
            name=type(self).__name__,
            formula=cross_entropy.labelled(),
            temperature=self.temperature,
            log_q=options.checked(self.log_q),
        )

    def _exported(self, ops: Ops, *tensors: Tensor, log_q: Tensor | None = None) -> Tensor:
        rows, scores = _exported_scores(ops, *tensors)
        z = scores / self.temperature - (0 if log_q is None else log_q[rows])
        right, wrong = _split(rows, z)
        # The target joins as a first column, whose logit relative to itself is 0.
        logits: Tensor = ops.pad(wrong - right, (1, 0))
        return -logits.log_softmax(1)[:, 0]
