"""A pass of sequential training over pairs of a query and its right row."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, as_indices, check_shape, same_elements
from .._core.checks import check_integer, check_number
from .._core.runtime import get_num_threads
from .._embeddings.lookup import check_ids
from .._kernels.sampled.blocks import Run
from .._kernels.sampled.pairs import Trainer
from .._losses.base import Loss, Result
from .losses import NegativeSamplingLoss
from .model import Model, Parameter, check_model, check_weights, reduced
from .sampler import Sampler, SparseMatrix, bundles_of, reserve, sorted_csr
from .schedule import Schedule, count_runs, make_schedule

_MOST_NEGATIVES = 2**20
_MOST_SHARING = 8
_FEWEST_DRAWS = 200  # of a typical negative in a call, by sets that share their negatives
# In elements of rows. A thread takes some tens of milliseconds over the second.
_TASK_WORK = 2**24
_WORK_BETWEEN_SIGNALS = 2**27


def train_pairs(
    loss: Loss,
    query_optimizer: Parameter,
    queries: ArrayLike,
    row_optimizer: Parameter,
    target: ArrayLike,
    sampler: Sampler,
    negatives: int = 5,
    shared_by: int | None = None,
    exclude: SparseMatrix | None = None,
    sample_weight: ArrayLike | None = None,
    bias_optimizer: Parameter | None = None,
    lr_scale: tuple[float, float] = (1.0, 1.0),
) -> Result:
    """Make one pass of training over the pairs ``(queries[i], target[i])``, on every core.

    Each pair is a step on its whole gradient. The order and the negatives follow from the sampler's
    seed and position, and the result has the same bits on any number of threads.

    Parameters
    ----------
    loss : NegativeSamplingLoss, BPRLoss or SampledSoftmaxLoss
        Its reduction only shapes the result.
    query_optimizer, row_optimizer : optimizer or array
        They hold two different tables of one width. An array is a frozen table.
    queries, target : array of shape (pairs,)
        Rows of the first table and of the second.
    sampler : Sampler
        It has a count for each row of the second table, and is moved on.
    negatives : int
        How many are drawn for each pair.
    shared_by : int, optional
        How many pairs use the same negatives, which is faster. The default is 1, which shares none,
        or up to 8 in a long call with `NegativeSamplingLoss`.
    exclude : SciPy sparse matrix of queries by rows, optional
        A negative that is stored for its query is left out, as is one that equals its target.
    sample_weight : array of shape (pairs,), optional
        It multiplies each pair's loss. A pair of weight 0 takes no step.
    bias_optimizer : optimizer or array, optional
        It holds a 1-D bias, with an entry for each row of the second table.
    lr_scale : (float, float)
        The learning rates go linearly from the first of these factors to the second.

    Returns
    -------
    scalar, or ndarray of shape (pairs,)
        The loss, with each pair's as it was before its step.

    Raises
    ------
    FloatingPointError
        If training diverges: a score is not finite, or the loss passes 1,000 for each score.

    Examples
    --------
    >>> words = lossext.optim.SGD(numpy.eye(3), lr=1)
    >>> contexts = lossext.optim.SGD(numpy.zeros((3, 3)), lr=1)
    >>> loss, sampler = lossext.NegativeSamplingLoss(), lossext.Sampler([0, 0, 1])
    >>> print(lossext.train_pairs(loss, words, [0], contexts, [1], sampler, negatives=1).round(4))
    1.3863
    >>> print(contexts.weight[:, 0])
    [ 0.   0.5 -0.5]
    """
    model = check_model(loss, query_optimizer, row_optimizer, bias_optimizer)
    if model.rows.size and same_elements(model.queries, model.rows):
        raise ValueError(
            "query_optimizer and row_optimizer must hold different tables; "
            "sampled_step can train one table in both roles"
        )
    queries, target = as_indices("queries", queries), as_indices("target", target)
    count = len(check_shape("queries", queries, (queries.size,)))
    negatives = check_integer("negatives", negatives, 0, _MOST_NEGATIVES)
    scoring = model.kernel.scoring(
        count, model.rows, target, np.broadcast_to(0, (count, negatives)), model.bias
    )
    _check_sampler(sampler, len(model.rows))
    if shared_by is None:
        shared_by = _harmless_sharing(loss, sampler, count * negatives)
    shared_by = check_integer("shared_by", shared_by, 1)
    scales = _check_lr_scale(lr_scale)
    excluded = () if exclude is None else _check_exclude(exclude, model)
    weights, total_weight = check_weights(sample_weight, count)
    model.check_apart_from({"queries": queries, "target": target, "sample_weight": weights})
    check_ids("queries", queries, len(model.queries))
    check_ids("target", target, len(model.rows))

    values = np.zeros(count, model.precision) if loss.reduction == "none" else None
    work, total = (1 + negatives) * (model.rows.shape[1] + 16), 0.0
    longest_task = _TASK_WORK // work + 1
    with model.stepping() as updaters:
        trainer = Trainer(
            scoring,
            model.queries,
            updaters,
            in_float64=model.precision.itemsize == 8,
            shared_by=shared_by,
            excluded=excluded,
            weights=weights,
            values=values,
        )
        for schedule in schedules(
            queries, target, weights, len(model.queries), sampler, negatives, longest_task
        ):
            total += _train(trainer, schedule, work, scales)
            del schedule  # so that one run's pairs are held at a time
    return reduced(loss, total, total_weight, model.precision) if values is None else values


def schedules(
    queries: Array,
    target: Array,
    weights: Array | None,
    query_rows: int,
    sampler: Sampler,
    negatives: int,
    longest_task: int,
) -> Iterator[Schedule]:
    """One for each run of the checked pairs. It moves the sampler on."""
    rng = np.random.default_rng(reserve(sampler, len(queries) * max(negatives, 1)))
    rows = len(sampler.log_q)
    runs = count_runs(len(queries), rows, longest_task)
    for number in range(runs):
        run = Run(queries, target, weights, query_rows, rows, number, runs)
        yield make_schedule(run, bundles_of(sampler), negatives, longest_task, rng)


def _train(trainer: Trainer, schedule: Schedule, work: int, scales: list[float]) -> float:
    """The tasks run a few at a time, and Ctrl-C can come between those."""
    first_scale, last_scale = np.interp(
        [schedule.run, schedule.run + 1], [0, schedule.runs], scales
    )
    threads = min(get_num_threads(), len(schedule.row_parts.edges) - 1)
    slices = schedule.tasks[:, 0] // (threads * _WORK_BETWEEN_SIGNALS // work + 1)
    totals = np.empty(len(slices))
    for first, end in pairwise([*np.flatnonzero(np.diff(slices, prepend=-1)), len(slices)]):
        totals[first:end] = trainer.train(schedule, first, end, first_scale, last_scale)
        if np.isnan(totals[first:end]).any():
            raise FloatingPointError(
                "training diverged: the loss has exploded, or a score is NaN or infinite; "
                "start again with a smaller lr or smaller weights"
            )
    return math.fsum(totals)


def _harmless_sharing(loss: Loss, sampler: Sampler, draws: int) -> int:
    """Sharing makes each row's steps as a negative fewer and larger. That noise is lost among many
    steps, as in word2vec, but it costs a recommender precision."""
    if not isinstance(loss, NegativeSamplingLoss):
        return 1
    bundles = bundles_of(sampler)
    draws_of_a_row = draws * np.sum(bundles.mass**2 * bundles.repeats)
    return min(max(int(draws_of_a_row / _FEWEST_DRAWS), 1), _MOST_SHARING)


def _check_sampler(sampler: Sampler, rows: int) -> None:
    if not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be a lossext.Sampler, not {type(sampler).__name__}")
    if len(sampler.log_q) != rows:
        raise ValueError(
            f"sampler has {len(sampler.log_q)} counts, but row_optimizer's table has {rows} rows"
        )


def _check_lr_scale(lr_scale: tuple[float, float]) -> list[float]:
    if np.shape(lr_scale) != (2,):
        raise ValueError(f"lr_scale must be a pair of numbers, not {lr_scale!r}")
    return [check_number(f"lr_scale[{k}]", each, 0) for k, each in enumerate(lr_scale)]


def _check_exclude(exclude: SparseMatrix, model: Model) -> tuple[Array, Array]:
    if not hasattr(exclude, "tocsr"):
        raise TypeError(f"exclude must be a SciPy sparse matrix, not {type(exclude).__name__}")
    if exclude.shape != (shape := (len(model.queries), len(model.rows))):
        raise ValueError(f"exclude must have shape {shape}, queries by rows, not {exclude.shape}")
    return sorted_csr(exclude)
