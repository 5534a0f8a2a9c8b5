"""Sampler and window_pairs: their distributions, and that they repeat."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.stats import binomtest, chisquare
from support.helpers import assert_same_bits

import lossext as lx


def assert_drawn_from(draws, odds):
    seen, odds = np.bincount(draws.ravel(), minlength=len(odds)), np.asarray(odds, float)
    assert not seen[odds == 0].any()
    assert chisquare(seen[odds > 0], odds[odds > 0] / odds.sum() * draws.size).pvalue > 1e-4


@pytest.mark.parametrize("power", [-1.5, 0, 0.75, 1, 2])
@pytest.mark.parametrize("scale", [1, 1e300, 1e-300])
def test_draws_follow_the_counts_to_the_power(power, scale, rng):
    counts = rng.integers(0, 30, 500)
    sampler, odds = lx.Sampler(counts * scale, power), (counts > 0) * counts.clip(1) ** float(power)
    assert_drawn_from(sampler.draw(2_000_000), odds)
    np.testing.assert_allclose(np.exp(sampler.log_q), odds / odds.sum(), rtol=1e-12)


def test_neighbouring_draws_and_seeds_are_independent():
    first, second = (lx.Sampler(np.ones(10), seed=seed).draw(200_001) for seed in (0, 1))
    for a, b in ((first[1:], first[:-1]), (first, second), (first[1:], second[:-1])):
        assert_drawn_from(10 * a + b, np.ones(100))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_matrix, "unsorted"])
def test_exclusion_leaves_the_other_items_in_proportion(kind):
    """The last user has all but a billionth of the mass, which rejection alone would never find."""
    counts = np.array([1, 1e10, 2, 0, 3e9, 4, 1e9])
    owned = np.array([[0, 0, 0, 0, 0, 0, 0], [0, 1, 0, 1, 0, 0, 0], [0, 1, 0, 0, 1, 0, 1]])
    if kind == "unsorted":
        parts = np.ones(6), np.int64([3, 1, 6, 1, 4, 1]), np.int64([0, 0, 2, 6])
        matrix = scipy.sparse.csr_array(parts, shape=(3, 7))
    else:
        matrix = kind(owned)
    users = np.arange(30_000) % 3
    draws = lx.Sampler(counts, 1).draw((len(users), 3), exclude=(matrix, users))
    for user in range(3):
        odds = counts * (1 - owned[user])
        assert_drawn_from(draws[users == user], odds * (odds > 1e-6 * odds.sum()))


def test_the_draws_depend_on_neither_threads_nor_calls_nor_a_pickle(rng, on_threads):
    counts, users = rng.random(300), rng.integers(0, 20, 40_000)
    matrix = scipy.sparse.random_array((20, 300), density=0.9, format="csr", rng=rng)
    whole = on_threads(lambda: lx.Sampler(counts).draw((40_000, 3), (matrix, users)))
    sampler = lx.Sampler(counts)
    start = sampler.draw((1234, 3), (matrix, users[:1234]))
    rest = pickle.loads(pickle.dumps(sampler)).draw((40_000 - 1234, 3), (matrix, users[1234:]))
    assert_same_bits(*whole, np.concatenate([start, rest]))


def test_a_user_with_nearly_every_item_costs_no_pass_for_each_draw():
    """Those passes would be 2e10 steps."""
    items, users = 500_000, np.arange(20_000) % 2
    free = np.array([[3, 250_000, 499_999], [0, 1, 77]])
    owned = np.ones((2, items), bool)
    np.put_along_axis(owned, free, False, 1)
    draws = lx.Sampler(np.ones(items)).draw(len(users), (scipy.sparse.csr_array(owned), users))
    for user in range(2):
        assert np.isin(draws[users == user], free[user]).all()
        assert_drawn_from(free[user].searchsorted(draws[users == user]), np.ones(3))


def test_threads_share_out_a_samplers_draws():
    sampler, whole = lx.Sampler(np.ones(10**5)), lx.Sampler(np.ones(10**5)).draw((40, 50_000))
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(sampler.draw, [50_000] * 40))
    assert sorted(each.tobytes() for each in drawn) == sorted(each.tobytes() for each in whole)


class Negatives:
    def __init__(self):
        self.sampler = lx.Sampler(np.ones(1000))

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return tuple(self.sampler.draw(10).tolist())


needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_a_data_loaders_workers_and_epochs_differ_and_repeat_with_torchs_seed():
    def two_epochs():
        loader = torch.utils.data.DataLoader(
            Negatives(),
            batch_size=None,
            num_workers=2,
            collate_fn=tuple,
            multiprocessing_context="fork",
            generator=torch.Generator().manual_seed(0),
        )
        return [*loader, *loader]

    found = two_epochs()
    assert len(set(found)) == 8
    assert found == two_epochs()


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_copies_differ_but_a_childs_own_sampler_follows_its_seed():
    context, inherited = multiprocessing.get_context("fork"), Negatives()
    queue = context.SimpleQueue()
    for _ in range(2):
        child = context.Process(target=lambda: queue.put((inherited[0], Negatives()[0])))
        child.start()
        child.join()
    (first, own), (second, _), parents = queue.get(), queue.get(), inherited[0]
    assert len({first, second, parents}) == 3
    assert own == parents


def test_bad_sampling():
    for words, counts in [
        (r"counts\[1\] is -1", [1, -1]),
        (r"counts\[0\] is nan", [np.nan]),
        ("all 2 are 0", [0, 0]),
        ("all 0 are 0", []),
        ("1-D", [[1]]),
    ]:
        with pytest.raises(ValueError, match=words):
            lx.Sampler(counts)
    sampler, matrix = lx.Sampler([1, 0, 1]), scipy.sparse.csr_array([[1, 0, 0], [1, 0, 1]])
    for error, words, exclude in [
        (ValueError, r"user 1, at users\[2\], has every item", (matrix, [0, 0, 1])),
        (IndexError, r"users\[1\]", (matrix, [0, 2, 0])),
        (ValueError, r"users must have shape \(3,\)", (matrix, [0])),
        (ValueError, "each of the 3 items", (matrix.T, [0, 0, 0])),
        (TypeError, "sparse matrix", (np.eye(3), [0, 0, 0])),
    ]:
        with pytest.raises(error, match=words):
            sampler.draw((3, 2), exclude)
    assert_same_bits(sampler.draw(50), lx.Sampler([1, 0, 1]).draw(50))


def test_each_centre_reaches_uniformly_far_within_its_sentence(rng):
    """Each token is its own position."""
    length, offsets = 30_000, np.sort(np.append(rng.integers(0, 30_001, 300), [0, 0, 4096, 30_000]))
    centres, contexts = lx.window_pairs(np.arange(length), offsets, window=4)
    reach = np.zeros(length, int)
    np.maximum.at(reach, centres, np.abs(contexts - centres))
    sentence = np.searchsorted(offsets, np.arange(-4, length + 4), "right")
    expected = [
        (i, j)
        for i in range(length)
        for j in range(i - reach[i], i + reach[i] + 1)
        if j != i and sentence[j + 4] == sentence[i + 4]
    ]
    assert list(zip(centres, contexts, strict=True)) == expected
    assert_drawn_from(reach[sentence[:-8] == sentence[8:]], [0, 1, 1, 1, 1])


def test_dropped_tokens_bring_the_rest_together(rng):
    length, offsets = 30_000, np.append(np.arange(0, 30_000, 1000), 30_000)
    keep = np.resize([0, 0.1, 0.5, 7], length)
    centres, contexts = lx.window_pairs(np.arange(length), offsets, window=1, keep=keep)
    kept = np.unique(centres)
    for kind, odds in enumerate([0, 0.1, 0.5, 1]):
        assert binomtest(np.count_nonzero(kept % 4 == kind), length // 4, odds).pvalue > 1e-4
    assert_same_bits((centres, contexts), lx.window_pairs(kept, kept.searchsorted(offsets), 1))


def test_pairs_depend_on_the_seed_and_not_on_the_threads(rng, on_threads):
    tokens, keep = rng.integers(0, 50, 100_000, np.int16), rng.random(50)
    found = on_threads(lambda: lx.window_pairs(tokens, keep=keep))
    assert_same_bits(*found)
    assert len(lx.window_pairs(tokens, keep=keep, seed=1)[0]) != len(found[0][0])


def test_texts_without_pairs_and_bad_ones():
    for tokens, options in [
        ([], {}),
        ([], {"offsets": [], "keep": []}),
        ([3], {}),
        ([0, 0], {"keep": [0]}),
    ]:
        assert [each.shape for each in lx.window_pairs(tokens, **options)] == [(0,), (0,)]
    for error, words, options in [
        (IndexError, r"Index 2 .* tokens\[2\]", {"keep": [1, 1]}),
        (ValueError, r"keep\[1\] is nan", {"keep": [1, np.nan, 1]}),
        (ValueError, r"offsets\[1\] is 4", {"offsets": [0, 4]}),
        (ValueError, "window", {"window": 0}),
    ]:
        with pytest.raises(error, match=words):
            lx.window_pairs([0, 1, 2], **options)
    with pytest.raises(MemoryError, match="limit"):
        lx.window_pairs(np.zeros(2_000_000, int), window=10**9)
