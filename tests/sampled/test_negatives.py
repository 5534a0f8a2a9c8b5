"""The negatives that train_pairs draws, and its schedule.

With zeros for both tables and a tiny rate, a row's bias counts how often it was a negative, less
how often it was a target.
"""

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import chisquare

import lossext as lx
from lossext._sampled.pairs import schedules

LR = 2.0**-60
QUERIES = 1000


def count_negatives(queries, target, sampler, **options):
    rows = len(sampler.log_q)
    bias = lx.optim.SGD(np.zeros(rows), lr=2 * LR)
    tables = np.zeros((QUERIES, 0)), np.zeros((rows, 0))
    loss, options = lx.NegativeSamplingLoss(), {"bias_optimizer": bias, "shared_by": 1} | options
    lx.train_pairs(loss, tables[0], queries, tables[1], target, sampler, **options)
    return np.bincount(target, minlength=rows) - np.rint(bias.weight / LR)


def zipf(rows, shift=10):
    return 1 / (np.arange(rows) + shift)


def schedule_of(queries, target, counts, longest_task=10**6):
    return next(schedules(queries, target, None, QUERIES, lx.Sampler(counts), 5, longest_task))


# The targets' odds, the sampler's, and the fewest parts that the rows should be dealt to.
CASES = {
    "three rows": ([1, 2, 3], [3, 0, 1], 1),
    "uniform": (np.ones(3000), np.ones(3000), 16),
    "words": (zipf(3000), zipf(3000) ** 0.75, 16),
    "more rows than bundles": (zipf(20_000), zipf(20_000) ** 0.75, 16),
    "popular targets, uniform negatives": (zipf(3000), np.ones(3000), 8),
    "rare targets are common negatives": (zipf(3000), zipf(3000)[::-1], 8),
    "no target is a negative": (np.arange(10_000) < 5000, np.arange(10_000) >= 5000, 1),
    "one row has half the pairs": (np.append(2999, np.ones(2999)), np.ones(3000), 1),
    "one row is the only negative": (np.ones(3000), np.arange(3000) == 5, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_negatives_follow_the_sampler(case, rng):
    """One that equals its target is left out, as often as if they were drawn apart."""
    (of_targets, odds), pairs = (np.divide(each, np.sum(each)) for each in CASES[case][:2]), 300_000
    queries, target = rng.integers(0, QUERIES, pairs), rng.choice(len(odds), pairs, p=of_targets)
    assert len(schedule_of(queries, target, odds).row_parts.edges) - 1 >= CASES[case][2]
    seen = count_negatives(queries, target, lx.Sampler(odds, power=1), negatives=3)
    expected = 3 * odds * (pairs - np.bincount(target, minlength=len(odds)))
    assert not seen[odds == 0].any()
    assert 0.95 < seen.sum() / expected.sum() < 1.005
    seen, expected = seen[odds > 0], expected[odds > 0] * seen.sum() / expected.sum()
    assert len(seen) == 1 or chisquare(seen, expected).pvalue > 1e-4
    likeliest = expected.argsort()[-20:]
    assert (abs(seen - expected) < 0.05 * expected + 4 * np.sqrt(expected))[likeliest].all()


@pytest.mark.parametrize("shared_by", [1, 2, 5, 16, 20, 80])
def test_so_many_pairs_share_their_negatives(shared_by):
    """Rows are so many that no two draws are the same."""
    target, sampler = np.arange(80), lx.Sampler(np.arange(10**6) >= 80)
    seen = count_negatives(target, target, sampler, negatives=1, shared_by=shared_by)
    assert seen[seen > 0].tolist() == [shared_by] * (80 // shared_by)


def test_only_a_long_call_on_word2vecs_loss_shares_by_default(rng):
    table = rng.standard_normal((100, 2))

    def values(loss, pairs, shared_by):
        ids = np.arange(pairs) % 100
        arguments = loss(reduction="none"), table, ids, table.copy(), ids, lx.Sampler(np.ones(100))
        return lx.train_pairs(*arguments, shared_by=shared_by)

    for loss, pairs, expected in [
        (lx.NegativeSamplingLoss, 50_000, 8),
        (lx.NegativeSamplingLoss, 5000, 1),
        (lx.BPRLoss, 50_000, 1),
    ]:
        assert (values(loss, pairs, None) == values(loss, pairs, expected)).all()


@pytest.mark.parametrize("shared_by", [1, 8])
@pytest.mark.parametrize("kind", ["csr", "coo", "long and unsorted"])
def test_what_is_stored_is_never_a_negative_for_its_query(shared_by, kind, rng):
    """Each query is a unit vector, so a row's column counts it as that query's negative."""
    stored = rng.random((30, 600)) < np.linspace(0, 1, 30)[:, None]
    queries, target = rng.integers(0, 30, 100_000), rng.integers(0, 600, 100_000)
    exclude = scipy.sparse.csr_matrix(stored)
    exclude.data[::2] = 0
    if kind == "long and unsorted":
        exclude = exclude[::-1]
        indices, indptr = exclude.indices[::-1].astype(np.int64), exclude.nnz - exclude.indptr[::-1]
        exclude = scipy.sparse.csr_array((exclude.data, indices, np.int64(indptr)), stored.shape)
    rows, sampler = lx.optim.SGD(np.zeros((600, 30)), lr=2 * LR), lx.Sampler(np.ones(600))
    options = {"shared_by": shared_by, "exclude": exclude.tocoo() if kind == "coo" else exclude}
    lx.train_pairs(lx.NegativeSamplingLoss(), np.eye(30), queries, rows, target, sampler, **options)
    seen = -np.rint(rows.weight.T / LR)
    np.add.at(seen, (queries, target), 1)
    assert not seen[stored].any()
    assert (seen[~stored] > 0).mean() > 0.99
    assert seen[~stored].mean() == pytest.approx(5 * 100_000 / stored.size, rel=0.03)


def test_a_schedule_has_each_pair_once_and_orders_all_tasks_that_share_a_row(rng):
    queries, target = rng.integers(0, QUERIES, 100_000), rng.integers(0, 9000, 100_000)
    schedule = schedule_of(queries, target, np.ones(9000), longest_task=300)
    position = schedule.pairs[:, 2]
    assert (np.sort(position) == np.arange(100_000)).all()
    assert (schedule.pairs[:, :2] == np.stack([queries, target], 1)[position]).all()
    assert (np.append(schedule.tasks[:, 0], 100_000) == np.append(0, schedule.tasks[:, 1])).all()

    parts, finished_before = schedule.row_parts, []
    last_use = np.full(QUERIES, -1), np.full(9000, -1)
    for task, (start, end, part, *after) in enumerate(schedule.tasks):
        finished_before.append(set(after).union(*(finished_before[k] for k in after if k >= 0)))
        bundles = parts.bundles[parts.edges[part] : parts.edges[part + 1]]
        rows = np.isin(np.arange(9000) % 4096, bundles)
        assert rows[schedule.pairs[start:end, 1]].all()
        for last, used in zip(last_use, (schedule.pairs[start:end, 0], rows), strict=True):
            assert set(last[used]) - {-1} <= finished_before[task]
            last[used] = task
