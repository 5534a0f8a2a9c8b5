"""train_pairs: its steps, against the losses' definitions and the optimizers' own `step`."""

import pickle
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from support.helpers import LAYOUTS, assert_close, assert_same_bits, ctrl_c_once, scratch_bytes
from support.sampled import LOSSES, ROWS, RULES, optimizers, plain_items, state
from support.tables import OPTIMIZERS

import lossext as lx

SUM = lx.NegativeSamplingLoss(reduction="sum")


def only(row, rows=ROWS):
    return lx.Sampler(np.arange(rows) == row)


def train(loss, made, queries, target, sampler, **options):
    return lx.train_pairs(
        loss, made[0], queries, made[1], target, sampler, bias_optimizer=made[2], **options
    )


def by_autograd(name, arrays, queries, target, negatives, weights=1):
    """Each pair's weighted loss, and the gradients of their sum."""
    tensors = [torch.tensor(np.asarray(each, np.float64), requires_grad=True) for each in arrays]
    ids = [torch.tensor(np.asarray(each)) for each in (queries, target, negatives)]
    values = plain_items(name, tensors[0][ids[0]], tensors[1], *ids[1:], tensors[2])
    values = values * torch.tensor(weights)
    return values.detach().numpy(), [
        each.numpy() for each in torch.autograd.grad(values.sum(), tensors)
    ]


def tables(rng, queries, rows, width, lr=0.05, dtype=np.float32, rule=lx.optim.SGD):
    shapes = (queries, width), (rows, width), rows
    return [rule(rng.normal(0, 0.1, shape).astype(dtype), lr=lr) for shape in shapes]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_pair_with_one_negative_is_one_step(name, rule, dtype):
    ours, theirs, sampler = optimizers(rule, dtype), optimizers(rule), only(7)
    for a, b in zip(ours, theirs, strict=True):
        b.weight[...], a.lr, b.lr = a.weight, 0.4, 0.1
    for query, target in [(3, 5), (3, 6), (4, 5)]:
        value = train(
            LOSSES[name](),
            ours,
            [query],
            [target],
            sampler,
            negatives=1,
            sample_weight=[2],
            lr_scale=(0.25, 9),
        )
        values, gradients = by_autograd(name, [a.weight for a in theirs], [query], [target], [7], 2)
        assert_close(value, values[0] / 2)
        for optimizer, gradient, rows in zip(
            theirs, gradients, [[query], *[[target, 7]] * 2], strict=True
        ):
            gradient = gradient.reshape(ROWS, -1)
            optimizer.step(lx.SparseRows(rows, gradient[rows], gradient.shape))
    for a, b in zip(state(ours), state(theirs), strict=True):
        for found, expected in zip(a, b, strict=True):
            if np.ndim(found) and np.asarray(found).dtype == dtype:
                assert_close(found, expected)
    assert [each.state_dict()["step"] for each in ours] == [3, 3, 3]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("width", "negatives", "shared_by"),
    [
        (0, 1, 1),
        (1, 0, 1),
        (3, 1, 3),
        (16, 5, 8),
        (23, 2, 16),
        (100, 5, 1),
        (37, 8, 37),
        (20, 100, 4),
        (5, 300, 10**12),
    ],
)
def test_small_steps_add_up_to_the_gradient(name, dtype, width, negatives, shared_by, rng):
    """The negatives are all one row, so they are known. They also hit some of the targets."""
    made = optimizers("SGD", dtype, width)
    queries, target, weights = *rng.integers(0, ROWS, (2, 300)), rng.integers(0, 3, 300) / 2
    before = [each.weight.astype(float) for each in made]
    lr, tolerance = (1e-3 / (1 + negatives) / 300, 0.05) if dtype == np.float32 else (1e-10, 1e-4)
    for each in made:
        each.lr = lr
    options = {"negatives": negatives, "shared_by": shared_by, "sample_weight": weights}
    found = train(LOSSES[name](reduction="none"), made, queries, target, only(7), **options)
    values, gradients = by_autograd(name, before, queries, target, np.full(negatives, 7), weights)
    assert_close(found, values, tolerance / 10)
    for each, start, gradient in zip(made, before, gradients, strict=True):
        assert each.state_dict()["step"] == np.count_nonzero(weights)
        if dtype == np.float64:
            assert_close((start - each.weight) / lr, gradient, tolerance)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("negatives", [0, 1, 5, 8, 100])
@pytest.mark.parametrize(("width", "rule"), [(3, "SGD"), (64, "decay"), (100, "SGD"), (23, "SGD")])
def test_sgd_in_float32_follows_float64(name, negatives, width, rule, rng):
    """Those have different kernels. Rows are so many that few come twice in a group."""
    pairs, found = rng.integers(0, 2000, (2, 200)), []
    loss = LOSSES[name]() if name != "corrected" else lx.SampledSoftmaxLoss(temperature=0.7)
    for dtype in (np.float32, np.float64):
        made = tables(np.random.default_rng(0), 2000, 2000, width, 0.002, dtype)
        before, sampler = [each.weight.copy() for each in made], lx.Sampler(np.ones(2000))
        for each in made:
            each.weight_decay, each.maximize = (0.5, True) if rule == "decay" else (0, False)
        value = train(loss, made, *pairs, sampler, negatives=negatives, shared_by=1 + width % 5)
        found.append([value, *(a.weight - b for a, b in zip(made, before, strict=True))])
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs, 0.02)


def test_the_rates_go_linearly_through_every_run(rng):
    """Each query is in one pair, whose step shows the rate that it had."""
    count = 300_000
    queries = lx.optim.SGD(np.zeros((count, 1)), lr=2)
    target, sampler = rng.integers(0, 500, count), lx.Sampler(np.ones(500))
    arguments = SUM, queries, np.arange(count), np.ones((500, 1)), target, sampler
    lx.train_pairs(*arguments, negatives=0, lr_scale=(3, 1))
    assert_close(np.sort(queries.weight[:, 0]), np.linspace(1, 3, count), 2e-3)
    assert abs(np.corrcoef(queries.weight[:, 0], np.arange(count))[0, 1]) < 0.01


@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_same_bits_on_any_number_of_threads(rule, dtype, rng, on_threads):
    queries, target, weights = *rng.integers(0, 5000, (2, 40_000)), rng.random(40_000)
    exclude = scipy.sparse.random_array((5000, 5000), density=0.01, rng=rng)

    def run():
        made = tables(np.random.default_rng(0), 5000, 5000, 20, 0.05, dtype, OPTIMIZERS[rule])
        options = {"negatives": 2, "exclude": exclude, "sample_weight": weights}
        value = train(lx.BPRLoss(), made, queries, target, lx.Sampler(np.ones(5000)), **options)
        return value, state(made)

    assert_same_bits(*on_threads(run))


def test_a_second_call_differs_and_a_resumed_one_repeats(rng):
    made, sampler = tables(rng, 50, 50, 8, lr=0), lx.Sampler(np.ones(50))
    arguments = lx.BPRLoss(reduction="none"), made, *rng.integers(0, 50, (2, 1000))
    first, stored = train(*arguments, sampler), pickle.dumps(sampler)
    second = train(*arguments, sampler)
    assert (first != second).mean() > 0.99
    assert_same_bits(second, train(*arguments, pickle.loads(stored)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(layout, rng):
    hold, pairs, weights = LAYOUTS[layout], rng.integers(0, ROWS, (2, 500)), rng.random(500)
    ours = optimizers("Adagrad", np.float32, hold=np.copy if layout == "read-only" else hold)
    theirs = optimizers("Adagrad", np.float32)
    found = []
    for made, ids, weight in [
        (ours, map(hold, pairs.astype(np.uint8)), hold(weights)),
        (theirs, pairs, weights),
    ]:
        found.append(train(SUM, made, *ids, lx.Sampler(np.ones(ROWS)), sample_weight=weight))
        found.append([each.weight.astype(np.float32) for each in made])
    assert_same_bits(found[:2], found[2:])


@pytest.mark.parametrize("frozen", [[0], [1], [2], [0, 1], [0, 1, 2]])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_an_array_is_a_frozen_table(frozen, dtype, rng):
    ours, theirs = optimizers("Adagrad", np.float32), optimizers("Adagrad", np.float32)
    for k in frozen:
        ours[k] = LAYOUTS["read-only"](ours[k].weight.astype(dtype))
        theirs[k].weight[...], theirs[k].lr = ours[k], 0
    pairs = rng.integers(0, ROWS, (2, 500))
    values = [train(SUM, made, *pairs, lx.Sampler(np.ones(ROWS))) for made in (ours, theirs)]
    assert_same_bits(*values)
    for a, b in zip(ours, theirs, strict=True):
        assert_same_bits(np.float32(getattr(a, "weight", a)), b.weight)


@pytest.mark.parametrize(
    ("name", "queries", "rows"),
    [
        *(
            (name, *sizes)
            for name in list(LOSSES)[:3]
            for sizes in [(3, 3), (1, 2000), (2000, 2000)]
        ),
        ("BPR", 200, 10**7),
    ],
)
def test_it_learns_at_any_size(name, queries, rows, rng):
    """Each query has one right row."""
    made = [
        lx.optim.SGD(rng.normal(0, 0.3, (queries, 4)).astype(np.float32), lr=0.05),
        lx.optim.SGD(np.zeros((rows, 4), np.float32), lr=0.05),
        None,
    ]
    right, ids = rng.choice(rows, queries, replace=False), rng.integers(0, queries, 100_000)
    counts = np.bincount(right, minlength=rows) if rows > 2000 else np.ones(rows)
    sampler, loss = lx.Sampler(counts), LOSSES[name]()
    first = train(loss, made, ids[:1], right[ids[:1]], sampler)
    *_, last = (train(loss, made, ids, right[ids], sampler) for _ in range(3))
    assert last < first / 3


def test_frequent_rows_stay_small(rng):
    """gensim's vectors have norms of about 1 on this text."""
    made, tokens = tables(rng, 4, 4, 100, 0.025), rng.integers(0, 4, 1000)
    for _ in range(5):
        train(SUM, [*made[:2], None], *lx.window_pairs(tokens), lx.Sampler(np.bincount(tokens)))
    assert max(np.linalg.norm(each.weight, axis=1).max() for each in made[:2]) < 2


@pytest.mark.parametrize("rule", ["SGD", "momentum"])
def test_a_loss_that_explodes_is_an_error_while_it_is_finite(rule, rng, on_threads):
    def run():
        made = tables(rng, 2000, 2000, 8, 3, rule=OPTIMIZERS[rule])
        with pytest.raises(FloatingPointError, match="smaller lr"):
            train(SUM, made, *rng.integers(0, 2000, (2, 100_000)), lx.Sampler(np.ones(2000)))
        assert all(abs(each.weight).max() < 1e6 for each in made)

    on_threads(run)
    made = optimizers()
    made[1].weight[7] = np.nan
    with pytest.raises(FloatingPointError, match="NaN"):
        train(SUM, made, [0], [1], only(7))
    assert np.isfinite(made[0].weight).all()


def test_ctrl_c_stops_it_soon_after_whole_steps():
    """Left alone, it would run for minutes. A step adds lr / 2 to its target's bias."""
    count, width = 10**8, 500
    made = [np.zeros((1, width)), lx.optim.SGD(np.zeros((2, width))), lx.optim.SGD(np.zeros(2))]
    made[2].lr = 1e-14

    with ctrl_c_once(lambda: made[2].state_dict()["step"]):
        train(SUM, made, *np.broadcast_to(0, (2, count)), only(1, 2))
    done = made[1].state_dict()["step"]
    assert done < 10**6
    assert_close(made[2].weight, np.array([0.5, -2.5]) * 1e-14 * done, 1e-8)


def test_memory_does_not_grow_with_the_pairs(rng):
    made, sampler = tables(rng, 1000, 1000, 1), lx.Sampler(np.ones(1000))
    pairs = rng.integers(0, 1000, (2, 2_000_000), np.int16)
    options = {"negatives": 1, "sample_weight": 1}
    assert scratch_bytes(lambda: train(SUM, made, *pairs, sampler, **options)) < 4e6


def test_bad_input_changes_nothing(rng):
    made, sampler = optimizers("Adagrad"), lx.Sampler(np.ones(ROWS))
    before, ids = state(made), rng.integers(0, ROWS, 600)
    good = {"loss": SUM, "query_optimizer": made[0], "queries": ids, "row_optimizer": made[1]}
    good |= {"target": ids, "sampler": sampler}
    for error, words, change in [
        (IndexError, r"Index 40 .* queries\[599\]", {"queries": np.append(ids[1:], ROWS)}),
        (IndexError, r"Index -1 .* target\[599\]", {"target": np.append(ids[1:], -1)}),
        (ValueError, r"whole numbers, but target\[0\]", {"target": ids + 0.5}),
        (ValueError, r"target must have shape \(599,\)", {"queries": ids[1:]}),
        (ValueError, r"queries must have shape \(600,\)", {"queries": ids[:, None]}),
        (ValueError, "different tables", {"query_optimizer": made[1]}),
        (ValueError, "different tables", {"query_optimizer": made[1].weight}),
        (ValueError, "overlaps", {"query_optimizer": made[1].weight[::-1]}),
        (
            ValueError,
            "overlaps sample_weight",
            {"sample_weight": made[1].weight[0, made[1].weight[0].argmax(), ...]},
        ),
        (ValueError, "width 18.*width 19", {"query_optimizer": optimizers(width=18)[0]}),
        (ValueError, "float32", {"query_optimizer": optimizers(dtype=np.float32)[0]}),
        (ValueError, "row_optimizer's table must be 2-D", {"row_optimizer": made[2]}),
        (TypeError, "query_optimizer must hold real numbers", {"query_optimizer": None}),
        (TypeError, "lossext.optim", {"query_optimizer": SimpleNamespace(step=print)}),
        (ValueError, "bias, with one entry", {"bias_optimizer": np.ones(3)}),
        (ValueError, "3 counts.*40 rows", {"sampler": lx.Sampler([1, 1, 1])}),
        (TypeError, "sampler must be", {"sampler": np.ones(ROWS)}),
        (TypeError, "negatives must be an integer", {"negatives": ids}),
        (ValueError, "negatives must be from 0", {"negatives": 10**12}),
        (ValueError, "shared_by", {"shared_by": 0}),
        (TypeError, "sparse matrix", {"exclude": np.eye(ROWS)}),
        (ValueError, r"shape \(40, 40\)", {"exclude": scipy.sparse.eye_array(3)}),
        (ValueError, r"sample_weight\[1\] is -1", {"sample_weight": 0 - np.arange(600)}),
        (ValueError, "does not broadcast", {"sample_weight": [1, 1]}),
        (ValueError, "pair of numbers", {"lr_scale": 0.5}),
        (ValueError, r"lr_scale\[1\] must be finite", {"lr_scale": (1, np.nan)}),
        (TypeError, "sampled losses", {"loss": lx.MSELoss()}),
    ]:
        with pytest.raises(error, match=words):
            lx.train_pairs(**good | change)
    made[1].weight.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        lx.train_pairs(**good)
    made[1].weight.flags.writeable = True
    assert lx.train_pairs(**good | {"queries": [], "target": []}) == 0
    assert_same_bits(sampler.draw(9), lx.Sampler(np.ones(ROWS)).draw(9))
    assert lx.train_pairs(**good | {"sample_weight": 0}) == 0
    assert_same_bits(state(made), before)
