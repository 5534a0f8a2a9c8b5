"""Whole training steps on a sampled loss, for given negatives in a given order."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, Shape, as_indices
from .._core.checks import check_integer
from .._embeddings.bags import cut_bags
from .._embeddings.lookup import check_ids
from .._embeddings.optimizer import Optimizer
from .._embeddings.sparse import in_int64
from .._kernels.embedding.bags import Bags, Mode
from .._kernels.sampled import step
from .._losses.base import Loss, Result
from .batches import LARGEST_DEFAULT, stable_batch_size
from .model import Parameter, check_model, check_weights, reduced
from .pace import Pace
from .scoring import Scoring

_PACES: WeakKeyDictionary[Optimizer, Pace] = WeakKeyDictionary()


def sampled_step(
    loss: Loss,
    query_optimizer: Parameter,
    queries: ArrayLike,
    row_optimizer: Parameter,
    target: ArrayLike,
    negatives: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    bias_optimizer: Parameter | None = None,
    batch_size: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> Result:
    """Train on consecutive batches of items, with the given negatives.

    For each batch it finds the gradients of `loss`, and steps the queries' optimizer, the rows' and
    the bias's. Unlike `train_pairs`, which is faster, it keeps the order and takes bags as queries.

    Parameters
    ----------
    loss : NegativeSamplingLoss, BPRLoss or SampledSoftmaxLoss
        Its reduction applies to each batch. The rates of word2vec and BPR are meant for "sum".
    query_optimizer, row_optimizer : optimizer or array
        They hold the queries' table and the one that is scored, which may be the same. An array is
        a frozen table.
    queries : array of shape (items,) or (items, n)
        Rows of the first table. With 2-D ids or `offsets`, a query is the mean of a bag of rows.
    target : array of shape (items,)
        Each item's right row.
    negatives : array of shape (items, K) or (K,)
        Each item's wrong rows, or those that all share. `target` itself means each batch's targets.
    offsets : array of shape (items,), optional
        Where each item's bag starts in 1-D `queries`.
    bias_optimizer : optimizer or array, optional
        It holds a 1-D bias, with an entry for each row that is scored.
    batch_size : int, optional
        The default is 256, or fewer where one row would come so often that SGD could diverge.
    sample_weight : array of shape (items,), optional
        It multiplies each item's loss.

    Returns
    -------
    scalar, or ndarray of shape (items,)
        The loss, with each item's as it was before its batch's update.

    Raises
    ------
    FloatingPointError
        If training diverges: a score is not finite, or the loss passes 1,000 for each score.

    Examples
    --------
    >>> words = lossext.optim.SGD(numpy.eye(3), lr=1)
    >>> contexts = lossext.optim.SGD(numpy.zeros((3, 3)), lr=1)
    >>> loss = lossext.NegativeSamplingLoss(reduction="sum")
    >>> print(lossext.sampled_step(loss, words, [0], contexts, [1], [[2]]).round(4))
    1.3863
    >>> print(contexts.weight[:, 0])
    [ 0.   0.5 -0.5]
    """
    model = check_model(loss, query_optimizer, row_optimizer, bias_optimizer)
    ids, target = as_indices("queries", queries), as_indices("target", target)
    negatives = as_indices("negatives", negatives)
    starts, items = _cut_queries(ids, offsets, target)
    scoring = model.kernel.scoring(items, model.rows, target, negatives, model.bias)
    weights, total_weight = check_weights(sample_weight, items)
    bags = Bags(ids, model.queries, starts=starts, count=items, mode=Mode.MEAN)
    model.check_apart_from(
        {"queries": ids, "target": target, "negatives": negatives, "sample_weight": weights}
    )
    check_ids("queries", ids, len(model.queries))
    check_ids("target", target, len(model.rows))
    check_ids("negatives", negatives, len(model.rows))
    if batch_size is None:
        batch_size = stable_batch_size(loss, ids, starts, target, negatives)
    batch_size = max(min(check_integer("batch_size", batch_size, 1), items), 1)

    values = np.zeros(items, model.precision) if loss.reduction == "none" else None
    trained = next(filter(None, model.optimizers), None)
    with model.stepping() as updaters:
        total, diverged = step.train(
            _for_each_item(scoring, batch_size),
            bags,
            updaters,
            in_float64=model.precision.itemsize == 8,
            batch_size=batch_size,
            mean=loss.reduction == "mean",
            weights=weights,
            values=values,
            pace=_PACES.setdefault(trained, Pace()) if trained else Pace(),
        )
    if diverged >= 0:
        raise FloatingPointError(
            f"training diverged: in the batch from item {diverged * batch_size} on, the loss has "
            "exploded, or a score is NaN or infinite; start again with a smaller lr"
            + (f", or a batch_size below {batch_size}" if batch_size > 1 else "")
        )
    return reduced(loss, total, total_weight, model.precision) if values is None else values


def _cut_queries(ids: Array, offsets: ArrayLike | None, target: Array) -> tuple[Array | None, int]:
    """Where the bags start, or None if all have one length; and their number."""
    if ids.ndim == 1 and offsets is None:
        return None, len(ids)
    starts, count = cut_bags(ids, offsets, False)
    if starts is not None and target.ndim == 1 and count != len(target):
        is_indptr = count == len(target) + 1 and starts[count - 1] == len(ids)
        raise ValueError(
            f"offsets has {count} entries, but target has {len(target)}"
            + ("; of a CSR matrix's indptr, pass indptr[:-1]" if is_indptr else "")
        )
    return starts, count


def _for_each_item(scoring: Scoring, batch_size: int) -> Scoring:
    """Broadcast 1-D negatives, so that in C order they are each item's in turn."""
    target, negatives = scoring.target, scoring.negatives
    items = len(target)
    shape: Shape = items, negatives.shape[-1]
    if negatives.shape == target.shape and np.array_equal(in_int64(negatives), in_int64(target)):
        padded = np.append(in_int64(target), np.full(-items % batch_size, -1))
        negatives = padded.reshape(-1, 1, batch_size)
        shape = len(negatives), batch_size, batch_size
    elif negatives.shape == target.shape and items > LARGEST_DEFAULT:
        raise ValueError(
            f"negatives has shape ({items},), so all {items} items would share all of them; "
            f"for one each give it the shape ({items}, 1), or else broadcast it to {shape}"
        )
    return scoring._replace(negatives=np.broadcast_to(negatives, shape))
