"""Choosing `sampled_step`'s batch size from the ids.

A batch sums the gradients of a row that it has n times, which is a step at n times the rate. SGD
diverges once that passes 2 over the loss's second derivative. So n is what has to stay small.
"""

import numpy as np

from .._core.arrays import Array
from .._losses.base import Loss
from .losses import SampledSoftmaxLoss

LARGEST_DEFAULT = 256
# Uses of one row in a batch. Skip-gram at a rate of 0.025 diverges from about twice these.
_MOST_AS_ROW = 128
_MOST_AS_QUERY = 64
_SAMPLES = 64  # stretches of the items that are looked at


def stable_batch_size(
    loss: Loss, queries: Array, starts: Array | None, target: Array, negatives: Array
) -> int:
    """`queries` is flat or (items, n), and `starts` has where its bags start if it is cut."""
    size, items = LARGEST_DEFAULT, len(target)
    if loss.reduction == "mean" or not items:
        return size
    # Every item has the shared negatives. Softmax gives all of them together the weight of one.
    if negatives.ndim == 1 and not isinstance(loss, SampledSoftmaxLoss):
        size = _MOST_AS_ROW // 4
    batches = -(-items // size)
    spacing = batches // min(batches, batches // 32 + 4, _SAMPLES)
    chosen = (np.arange(0, items, size * spacing)[:, None] + np.arange(size)).ravel()
    chosen = chosen[chosen < items]
    order = np.arange(len(chosen))

    rows = np.column_stack([target[chosen], *([negatives[chosen]] if negatives.ndim == 2 else [])])
    if starts is None:
        ids = queries[chosen].ravel()
        lengths = np.full(len(chosen), len(ids) // len(chosen))
    else:
        ends = np.where(chosen + 1 < items, starts.take(chosen + 1, mode="clip"), len(queries))
        lengths = ends - starts[chosen]
        shifts = starts[chosen] - (lengths.cumsum() - lengths)
        ids = queries[np.arange(lengths.sum()) + shifts.repeat(lengths)]
    shares = 1 / lengths.repeat(lengths)  # of each id in its bag's mean
    while size > 1 and (
        _most_uses(order[:, None] // size, rows, None) > _MOST_AS_ROW
        or _most_uses(order.repeat(lengths) // size, ids, shares) > _MOST_AS_QUERY
    ):
        size //= 2
    return size


def _most_uses(batches: Array, ids: Array, shares: Array | None) -> float:
    """Of any one id in one batch; or a little more, since a few ids share a counter."""
    if not ids.size:
        return 0
    counters = 2 * (ids.size // (batches.flat[-1] + 1)) + 61  # for each batch
    keys = batches * counters + ids.astype(np.int64) % counters
    return float(np.bincount(keys.ravel(), shares).max())
