"""sampled_step, against the same calls made one by one."""

import signal
import time

import numpy as np
import pytest
from support.helpers import LAYOUTS, assert_close, assert_same_bits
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
        wrong = negatives[batch] if negatives.ndim == 2 else negatives
        arrays = lx.embedding_bag(*lookup), made[1].weight, target[batch], wrong, made[2].weight
        values.append(each_item(*arrays))
        by_query, by_rows, by_bias = loss.grad(*arrays, wrt=("query", "weight", "bias"))
        made[0].step(lx.embedding_bag_backward(by_query, *lookup))
        made[1].step(by_rows)
        made[2].step(lx.SparseRows(by_rows.indices, by_bias[by_rows.indices, None], (ROWS, 1)))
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

    def interrupt_once_started(*_):
        if made[0].state_dict()["step"]:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before, start = signal.signal(signal.SIGALRM, interrupt_once_started), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    with pytest.raises(KeyboardInterrupt):
        step(SUM, made, *arrays)
    signal.signal(signal.SIGALRM, before)
    done = 256 * made[0].state_dict()["step"]
    assert done < items / 1000, time.monotonic() - start
    step(SUM, twin, arrays[0][:done], arrays[1][:done], arrays[2])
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
        (TypeError, "row_optimizer must come from", {"row_optimizer": made[1].weight}),
    ]:
        with pytest.raises(error, match=words):
            lx.sampled_step(**good | change)
    assert lx.sampled_step(**good | {"queries": [], "target": [], "negatives": [1]}) == 0
    assert_same_bits(state(made), before)
