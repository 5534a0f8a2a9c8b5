"""sampled_step, against the same calls made one by one."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.helpers import LAYOUTS, assert_close, assert_same_bits, ctrl_c_once
from support.sampled import LOSSES, ROWS, draw, optimizers, state
from support.tables import OPTIMIZERS

import lossext as lx
from lossext._sampled.pace import Pace

SUM = lx.NegativeSamplingLoss(reduction="sum")


def step(loss, made, ids, target, negatives, **keywords):
    return lx.sampled_step(
        loss, made[0], ids, made[1], target, negatives, bias_optimizer=made[2], **keywords
    )


def one_by_one(loss, made, bags, target, negatives, batch_size):
    values, each_item = [], type(loss)(**loss._options() | {"reduction": "none"})
    for start in range(0, len(target), batch_size):
        batch = slice(start, start + batch_size)
        lengths = np.array(list(map(len, bags[batch])))
        lookup = np.concatenate(bags[batch]), made[0].weight, lengths.cumsum() - lengths
        wrong = negatives[batch] if negatives.ndim == 2 or negatives is target else negatives
        arrays = lx.embedding_bag(*lookup), made[1].weight, target[batch], wrong, made[2].weight
        values.append(each_item(*arrays))
        grad_query, grad_rows, grad_bias = loss.grad(*arrays, wrt=("query", "weight", "bias"))
        made[0].step(lx.embedding_bag_backward(grad_query, *lookup))
        made[1].step(grad_rows)
        made[2].step(
            lx.SparseRows(grad_rows.indices, grad_bias[grad_rows.indices, None], (ROWS, 1))
        )
    return {"none": np.asarray, "sum": np.sum, "mean": np.mean}[loss.reduction](
        np.concatenate(values)
    )


def check(loss, bags, ids, target, negatives, batch_size, offsets=None, **how):
    ours, theirs = optimizers(**how), optimizers(**how | {"dtype": np.float64})
    for a, b in zip(ours, theirs, strict=True):
        b.weight[...] = a.weight
    value = step(loss, ours, ids, target, negatives, batch_size=batch_size, offsets=offsets)
    assert_close(value, one_by_one(loss, theirs, bags, target, negatives, batch_size))
    for a, b in zip(ours, theirs, strict=True):
        assert_close(a.weight, b.weight)
        assert a.state_dict()["step"] == b.state_dict()["step"]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize(("dtype", "tied"), [(np.float32, False), (np.float64, True)])
def test_equals_the_calls_one_by_one(name, rule, dtype, tied, rng):
    ids, (target, negatives) = rng.integers(0, ROWS, 100), draw(rng, 100)[2:4]
    loss = LOSSES[name](reduction="sum")
    check(loss, ids[:, None], ids, target, negatives, 24, rule=rule, dtype=dtype, tied=tied)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("rule", ["SGD", "Adagrad"])
@pytest.mark.parametrize(("batch_size", "negatives"), [(1, 2), (17, 0), (10**9, 3000)])
def test_bags_and_shared_negatives(reduction, rule, batch_size, negatives, rng):
    loss, (target, shared) = (
        lx.BPRLoss(reduction=reduction),
        draw(rng, 50, negatives, shared=True)[2:4],
    )
    lengths = rng.choice([0, 1, 4, 70], 50)
    ids, offsets = rng.integers(0, ROWS, lengths.sum()), lengths.cumsum() - lengths
    check(loss, np.split(ids, offsets[1:]), ids, target, shared, batch_size, offsets, rule=rule)
    square = rng.integers(0, ROWS, (50, 3))
    check(loss, square, square, target, shared, batch_size, rule=rule, hold=LAYOUTS["strided"])


@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_same_bits_on_any_number_of_threads_and_in_any_calls(rule, dtype, rng, on_threads):
    arrays = rng.integers(0, ROWS, (3000, 2)), *draw(rng, 3000)[2:4]

    def train(*parts):
        made = optimizers(rule, dtype, 100, tied=True)
        values = [
            step(lx.BPRLoss(), made, *(a[part] for a in arrays), batch_size=500) for part in parts
        ]
        return state(made), values

    whole = on_threads(lambda: train(slice(None)))
    assert_same_bits(*whole)
    assert_same_bits(train(slice(1000), slice(1000, None))[0], whole[0][0])


@pytest.mark.parametrize("name", LOSSES)
def test_in_batch_negatives_are_each_batchs_own(name, rng):
    ids, target = rng.integers(0, ROWS, (2, 100))
    check(LOSSES[name](reduction="none"), ids[:, None], ids, target, target, 24)


@pytest.mark.parametrize("rule", ["SGD", "momentum", "SparseAdam"])
@pytest.mark.parametrize("reduction", ["sum", "mean", "none"])
def test_a_weight_repeats_its_item(rule, reduction, rng):
    """One of weight 0 leaves no trace in the optimizers, and its NaN reaches nothing."""
    arrays = rng.integers(1, ROWS, (20, 2)), *draw(rng, 20, 2)[2:4]
    weights, loss = np.append(rng.integers(0, 3, 19), 0), lx.BPRLoss(reduction=reduction)
    ours, theirs = optimizers(rule), optimizers(rule)
    arrays[0][-1], ours[0].weight[0], theirs[0].weight[0] = 0, np.nan, np.nan
    value = step(loss, ours, *arrays, sample_weight=weights)
    expected = step(loss, theirs, *(each.repeat(weights, 0) for each in arrays))
    if reduction == "none":
        expected = np.bincount(np.arange(20).repeat(weights), expected, 20)
    assert_close(value, expected)
    for a, b in zip(ours, theirs, strict=True):
        assert_close(a.weight, b.weight)


def test_weights_and_threads(rng, on_threads):
    arrays, weights = (rng.integers(0, ROWS, 3000), *draw(rng, 3000)[2:4]), rng.integers(0, 3, 3000)
    weights[:1000] = 0

    def train():
        made = optimizers("SGD", np.float32, 100)
        return step(lx.BPRLoss(), made, *arrays, batch_size=700, sample_weight=weights), state(made)

    found = on_threads(train)
    assert np.isfinite(found[0][0])
    assert_same_bits(*found)


@pytest.mark.parametrize("frozen", [[0], [1], [2], [0, 1, 2]])
def test_an_array_is_a_frozen_table(frozen, rng):
    ours, theirs = optimizers("Adagrad"), optimizers("Adagrad")
    for k in frozen:
        ours[k], theirs[k].lr = LAYOUTS["read-only"](ours[k].weight), 0
    arrays = rng.integers(0, ROWS, (600, 2)), *draw(rng, 600)[2:4]
    assert_same_bits(*(step(SUM, made, *arrays) for made in (ours, theirs)))
    assert_same_bits([getattr(a, "weight", a) for a in ours], [b.weight for b in theirs])


@pytest.mark.parametrize("width", [1, 16])
def test_updates_too_small_for_a_row_still_add_up(width):
    """Each item's is 2e-8, where float32 has steps of 1.2e-7."""
    rows, items = lx.optim.SGD(np.full((1, width), 1.5, np.float32), lr=4e-6), 256_000
    queries, ids = np.full((1, width), 0.01, np.float32), np.zeros(items, int)
    lx.sampled_step(SUM, queries, ids, rows, ids, np.zeros((items, 0)), batch_size=256)
    expected = items * 4e-6 * 0.01 / (1 + np.exp(0.015 * width))
    assert_close(rows.weight - 1.5, np.full((1, width), expected), 0.02)


@pytest.mark.parametrize("case", ["pairs", "one query", "bags", "ragged bags", "shared negatives"])
def test_the_default_batches_are_stable_on_frequent_rows(case, rng):
    """gensim's vectors have norms of about 1 on this text. Large batches are an error."""
    tokens = rng.integers(0, 4, 1000)
    queries, target = lx.window_pairs(tokens)
    negatives = lx.Sampler(np.bincount(tokens)).draw((len(target), 5))
    queries, negatives, options = {
        "pairs": (queries, negatives, {}),
        "one query": (0 * queries, negatives, {}),
        "bags": (np.stack([queries, target[::-1]], 1), negatives, {}),
        "ragged bags": (queries, negatives, {"offsets": np.arange(len(target)) // 2 * 2}),
        "shared negatives": (queries, [0, 1, 2, 3, 0], {}),
    }[case]

    def train(**size):
        start = rng.uniform(-0.01, 0.01, (4, 100)).astype(np.float32)
        made = [lx.optim.SGD(each, lr=0.025) for each in (start, 0 * start)]
        for _ in range(5):
            step(SUM, [*made, None], queries, target, negatives, **options, **size)
        return max(np.linalg.norm(each.weight, axis=1).max() for each in made)

    assert train() < 4
    with pytest.raises(FloatingPointError, match="exploded"):
        train(batch_size=1024)


def test_the_default_batches_are_large_on_rare_rows(rng):
    made = [lx.optim.SGD(np.zeros((1000, 1))) for _ in range(2)]
    step(SUM, [*made, None], *rng.integers(0, 1000, (2, 2560)), rng.integers(0, 1000, (2560, 5)))
    assert made[0].state_dict()["step"] == 10


def test_the_pace_follows_the_fastest_number_of_threads():
    pace = Pace()
    for fastest in (4, 16, 1):
        chosen = []
        for _ in range(400):
            chosen.append(threads := pace.choose(16))
            pace.record(threads, max(threads / fastest, fastest / threads))
        assert chosen[200:].count(fastest) > 170


def test_ctrl_c_stops_it_soon_after_a_whole_batch():
    """Left alone, it would run for minutes."""
    items = 10**8
    arrays = np.broadcast_to(0, items), np.broadcast_to(1, items), np.arange(2, 22)
    made, twin = optimizers("Adagrad", width=200), optimizers("Adagrad", width=200)

    with ctrl_c_once(lambda: made[0].state_dict()["step"]):
        step(SUM, made, *arrays, batch_size=256)
    done = 256 * made[0].state_dict()["step"]
    assert done < items / 1000
    step(SUM, twin, arrays[0][:done], arrays[1][:done], arrays[2], batch_size=256)
    assert_same_bits(state(made), state(twin))


def test_divergence_is_an_error_that_suggests_a_cure(rng):
    made, arrays = (
        optimizers(dtype=np.float32),
        (rng.integers(0, ROWS, 9000), *draw(rng, 9000)[2:4]),
    )
    made[0].lr = made[1].lr = 100
    with pytest.raises(FloatingPointError, match="smaller lr, or a batch_size below 256") as error:
        step(SUM, made, *arrays)
    assert f"from item {256 * made[1].state_dict()['step']} on" in str(error.value)


def test_bad_input_changes_nothing(rng):
    made, (target, negatives) = optimizers("Adagrad"), draw(rng, 600)[2:4]
    before, last_is_bad = state(made), np.append(target[1:], ROWS)
    good = {"loss": SUM, "query_optimizer": made[0], "queries": target, "row_optimizer": made[1]}
    good |= {"target": target, "negatives": negatives}
    for error, words, change in [
        (IndexError, r"Index 40 .* queries\[599\]", {"queries": last_is_bad}),
        (IndexError, r"target\[599\]", {"target": last_is_bad}),
        (IndexError, r"negatives\[599, 0\]", {"negatives": last_is_bad[:, None]}),
        (ValueError, "target must have shape", {"queries": target[1:]}),
        (ValueError, "width 18.*width 19", {"query_optimizer": optimizers(width=18)[0]}),
        (ValueError, "float32", {"query_optimizer": optimizers(dtype=np.float32)[0]}),
        (ValueError, "overlaps", {"query_optimizer": lx.optim.SGD(made[1].weight[::-1])}),
        (ValueError, "bias, with one entry", {"bias_optimizer": made[0]}),
        (ValueError, "batch_size", {"batch_size": 0}),
        (TypeError, "sampled losses", {"loss": lx.MSELoss()}),
        (TypeError, "row_optimizer must come from", {"row_optimizer": SimpleNamespace(step=print)}),
        (ValueError, r"sample_weight\[1\] is -1", {"sample_weight": 0 - np.arange(600)}),
        (ValueError, r"\(600,\).*\(600, 1\)", {"negatives": negatives[:, 0]}),
        (ValueError, r"offsets has 601 .* 600; .* indptr\[:-1\]", {"offsets": np.arange(601)}),
        (ValueError, r"offsets has 2 entries, but target has 600$", {"offsets": [0, 1]}),
    ]:
        with pytest.raises(error, match=words):
            lx.sampled_step(**good | change)
    assert lx.sampled_step(**good | {"queries": [], "target": [], "negatives": [1]}) == 0
    assert_same_bits(state(made), before)
