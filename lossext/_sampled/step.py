"""Whole training steps on a sampled loss."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, as_indices, check_apart, precision_of, same_elements
from .._core.checks import check_integer
from .._embeddings.bags import cut_bags
from .._embeddings.lookup import as_table, check_ids
from .._embeddings.optimizer import Optimizer, check_fusable, updater_of
from .._kernels.embedding.bags import Bags, Mode
from .._kernels.sampled import step
from .._losses.base import Loss, Result
from .kernel import SampledKernel
from .pace import Pace

_PACES: WeakKeyDictionary[Optimizer, Pace] = WeakKeyDictionary()


def sampled_step(
    loss: Loss,
    query_optimizer: Optimizer,
    queries: ArrayLike,
    row_optimizer: Optimizer,
    target: ArrayLike,
    negatives: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    bias_optimizer: Optimizer | None = None,
    batch_size: int = 256,
) -> Result:
    """Train on consecutive batches of items, in one call that does not hold the GIL.

    For each batch it looks up the queries, finds the gradients of `loss`, and steps the queries'
    optimizer, then the rows', then the bias's. Each step touches only the rows that the batch used.
    The result has the same bits on any number of threads. Ctrl-C stops it between two batches.

    Parameters
    ----------
    loss : NegativeSamplingLoss, BPRLoss or SampledSoftmaxLoss
        Its reduction applies to each batch. The learning rates of word2vec and of BPR are meant for
        ``reduction="sum"``.
    query_optimizer : optimizer
        It holds the table of the queries' vectors.
    queries : array of shape (items,) or (items, n)
        Rows of that table. With 2-D ids or `offsets`, a query is the mean of a bag of rows, as in
        CBOW and fastText.
    row_optimizer : optimizer
        It holds the table that is scored. It may be `query_optimizer`, which then takes two steps
        for each batch.
    target : array of shape (items,)
        Each item's right row.
    negatives : array of shape (items, K) or (K,)
        Each item's wrong rows, or those that all share.
    offsets : array of shape (items,), optional
        Where each item's bag starts in 1-D `queries`.
    bias_optimizer : optimizer, optional
        It holds a 1-D bias, with an entry for each row that is scored.
    batch_size : int
        The items in a batch. A batch's gradients are added up, so one that is too large makes SGD
        diverge on frequent rows.

    Returns
    -------
    scalar, or ndarray of shape (items,)
        The loss over all the items, each as it was before its batch's update.

    Raises
    ------
    FloatingPointError
        If a score is NaN or infinite. The batches before that one have been applied.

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
    if not (isinstance(loss, Loss) and isinstance(kernel := loss._kernel, SampledKernel)):
        raise TypeError(f"loss must be one of the sampled losses, not {loss!r}")
    named = {"query_optimizer": query_optimizer, "row_optimizer": row_optimizer}
    if bias_optimizer is not None:
        named["bias_optimizer"] = bias_optimizer
    parameters = {name: check_fusable(name, each).weight for name, each in named.items()}
    table, bias = as_table(row_optimizer.weight), parameters.get("bias_optimizer")
    bags = _as_bags(queries, as_table(query_optimizer.weight), offsets)
    target, negatives = as_indices("target", target), as_indices("negatives", negatives)
    scoring = kernel.scoring(bags.count, table, target, negatives, bias)
    batch_size = check_integer("batch_size", batch_size, 1)
    _check_together(parameters, {"queries": bags.indices, "target": target, "negatives": negatives})
    check_ids("queries", bags.indices, len(bags.table))
    check_ids("target", target, len(table))
    check_ids("negatives", negatives, len(table))

    precision = precision_of(table)
    values = np.empty(bags.count, precision) if loss.reduction == "none" else None
    updaters = [updater_of(each) for each in named.values()]
    total, diverged = step.train(
        scoring.per_item(),
        bags,
        updaters[0],
        updaters[1],
        None if bias is None else updaters[2],
        batch_size=batch_size,
        mean=loss.reduction == "mean",
        values=values,
        pace=_PACES.setdefault(row_optimizer, Pace()),
    )
    if diverged >= 0:
        raise FloatingPointError(
            f"training diverged: the batch from item {diverged * batch_size} on has a score that "
            f"is NaN or infinite; start again with a smaller lr, or a batch_size below {batch_size}"
        )
    if loss.reduction == "mean":
        total = total / bags.count if bags.count else loss.empty_mean
    return precision.type(total) if values is None else values


def _as_bags(queries: ArrayLike, table: Array, offsets: ArrayLike | None) -> Bags:
    ids = as_indices("queries", queries)
    starts, count = (
        (None, len(ids)) if ids.ndim == 1 and offsets is None else cut_bags(ids, offsets, False)
    )
    return Bags(ids, table, starts=starts, count=count, mode=Mode.MEAN)


def _check_together(parameters: dict[str, Array], ids: dict[str, Array]) -> None:
    queries, rows = parameters["query_optimizer"], parameters["row_optimizer"]
    if queries.shape[1] != rows.shape[1]:
        raise ValueError(
            f"query_optimizer's table has width {queries.shape[1]}, "
            f"but row_optimizer's has width {rows.shape[1]}"
        )
    for name, array in parameters.items():
        if precision_of(array) is not precision_of(rows):
            raise ValueError(
                f"all the parameters or none must be float64, but {name}'s is {array.dtype} "
                f"and row_optimizer's is {rows.dtype}"
            )
        others = [
            (f"{k}'s", each) for k, each in parameters.items() if not same_elements(each, array)
        ]
        check_apart(f"{name}'s parameter", array, [*others, *ids.items()])
