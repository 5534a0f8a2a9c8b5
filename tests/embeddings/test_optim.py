"""The sparse optimizers, step for step against torch and plain float64 rules."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import LAYOUTS, assert_close, assert_same_bits

import lossext as lx
from lossext.optim import SGD, Adagrad, RowwiseAdagrad, SparseAdam

SHAPE = (60, 19)
SETTINGS = [
    (SGD, {}),
    (SGD, {"momentum": 0.9, "dampening": 0.25}),
    (SGD, {"momentum": 0.5, "nesterov": True, "maximize": True}),
    (Adagrad, {}),
    (Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 0.01, "maximize": True}),
    (RowwiseAdagrad, {}),
    (RowwiseAdagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 0.01}),
    (SparseAdam, {}),
    (SparseAdam, {"betas": (0.5, 0.75), "eps": 0.01, "maximize": True}),
]
each_setting = pytest.mark.parametrize(("kind", "options"), SETTINGS)
each_kind = pytest.mark.parametrize("kind", [SGD, Adagrad, RowwiseAdagrad, SparseAdam])


def gradients(rng, dtype=np.float32, shape=SHAPE, steps=8, every_row=False):
    """The fourth holds no rows, unless all must hold every row."""
    for step in range(steps):
        rows = np.flatnonzero((rng.random(shape[0]) < 0.4 * (step != 3)) | every_row)
        yield lx.SparseRows(rows, rng.standard_normal((len(rows), shape[1])).astype(dtype), shape)


def train(optimizer, steps):
    for gradient in steps:
        optimizer.step(gradient)
    return optimizer.weight


@pytest.mark.parametrize(("kind", "options"), [s for s in SETTINGS if s[0] is not RowwiseAdagrad])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_follows_torch(kind, options, dtype, rng):
    table = rng.standard_normal(SHAPE).astype(dtype)
    theirs = torch.tensor(table, requires_grad=True)
    ours, peer = kind(table, **options), getattr(torch.optim, kind.__name__)([theirs], **options)
    # torch's momentum moves absent rows too, so the rules agree only when there are none.
    for step, gradient in enumerate(gradients(rng, dtype, every_row="momentum" in options)):
        if step == 2:
            ours.lr = peer.param_groups[0]["lr"] = 0.25
        with torch.sparse.check_sparse_tensor_invariants():
            theirs.grad = torch.sparse_coo_tensor(gradient.indices[None], gradient.values, SHAPE)
            peer.step()
        ours.step(gradient)
        assert_close(table, theirs.detach())


def plain_step(kind, o, step, w, g, a, b):
    """The change to rows w and their new state."""
    g = (-g if o.get("maximize") else g) + o["weight_decay"] * w
    if kind is SGD:
        momentum = o.get("momentum", 0)
        a = momentum * a + (1 - o.get("dampening", 0) * (step > 1)) * g
        return g + momentum * a if o.get("nesterov") else a, a, b
    if kind is SparseAdam:
        beta1, beta2 = o.get("betas", (0.9, 0.999))
        a, b = beta1 * a + (1 - beta1) * g, beta2 * b + (1 - beta2) * g**2
        correction = np.sqrt(1 - beta2**step) / (1 - beta1**step)
        return correction * a / (np.sqrt(b) + o.get("eps", 1e-8)), a, b
    a = a + (g**2 if kind is Adagrad else (g**2).mean(1, keepdims=True))
    return g / (np.sqrt(a) + o.get("eps", 1e-10)) / (1 + (step - 1) * o.get("lr_decay", 0)), a, b


@each_setting
@pytest.mark.parametrize("weight_decay", [0, 0.125])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_follows_the_plain_rule_on_touched_rows_only(kind, options, weight_decay, dtype, rng):
    options = options | {"weight_decay": weight_decay}
    table = rng.standard_normal(SHAPE).astype(dtype)
    optimizer, w = kind(table, lr=0.1, **options), table.astype(np.float64)
    a, b = np.full(SHAPE, options.get("initial_accumulator_value", 0.0)), np.zeros(SHAPE)
    for step, gradient in enumerate(gradients(rng, dtype), 1):
        at, before = gradient.indices, table.copy()
        g = gradient.values.astype(np.float64)
        change, a[at], b[at] = plain_step(kind, options, step, w[at], g, a[at], b[at])
        w[at] -= 0.1 * change
        optimizer.step(gradient)
        assert_close(table, w)
        assert_same_bits(np.delete(table, at, 0), np.delete(before, at, 0))


@each_setting
def test_same_bits_on_any_number_of_threads(kind, options, rng, on_threads):
    steps = list(gradients(rng, shape=(30_000, 21), steps=3))
    start = rng.standard_normal((30_000, 21), np.float32)
    assert_same_bits(*on_threads(lambda: train(kind(start.copy(), **options), steps)))


@each_kind
def test_any_table_and_any_gradient(kind, rng, tmp_path):
    start, steps = rng.standard_normal(SHAPE, np.float32), list(gradients(rng, np.float16))
    single = [lx.SparseRows(g.indices, g.values.astype(np.float32), SHAPE) for g in steps]
    expected = train(kind(start.copy()), single)
    for name in LAYOUTS.keys() - {"read-only"}:
        np.testing.assert_array_equal(train(kind(LAYOUTS[name](start)), steps), expected)
    np.save(tmp_path / "table.npy", start)
    train(kind(np.load(tmp_path / "table.npy", mmap_mode="r+")), steps).flush()
    assert_same_bits(np.load(tmp_path / "table.npy"), expected)


@pytest.mark.parametrize("kind", [Adagrad, RowwiseAdagrad, SparseAdam])
def test_a_zero_gradient_with_zero_eps_moves_nothing(kind):
    table = np.ones((2, 9), np.float32)
    kind(table, eps=0).step(lx.SparseRows([1], np.zeros((1, 9)), (2, 9)))
    assert (table == 1).all()


@each_kind
def test_a_batch_of_only_padding_moves_nothing(kind):
    table = np.ones((5, 2), np.float32)
    kind(table, weight_decay=1).step(lx.embedding_backward(table[:2], [0, 0], 5, padding_idx=0))
    assert (table == 1).all()


def saved(optimizer):
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **optimizer.state_dict())
    file.seek(0)
    return np.load(file)


@each_setting
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stop", [0, 3])
def test_resumes_bit_for_bit(kind, options, dtype, stop, rng):
    steps = list(gradients(rng, dtype))
    first = kind(rng.standard_normal(SHAPE).astype(dtype), lr=0.3, weight_decay=0.1, **options)
    table = train(first, steps[:stop]).copy()
    states, pickled = (saved(first), first.state_dict()), pickle.dumps(first)
    expected = train(first, steps[stop:])
    for state in states:
        resumed = kind(table.copy())
        resumed.load_state_dict(state)
        assert_same_bits(train(resumed, steps[stop:]), expected)
    assert_same_bits(train(pickle.loads(pickled), steps[stop:]), expected)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SGD, {"momentum": 0.5}),
        (Adagrad, {"lr_decay": 0.5}),
        (RowwiseAdagrad, {"eps": 0.5}),
        (SparseAdam, {"betas": (0.5, 0.75)}),
    ],
)
def test_a_stored_version_1_state_resumes(kind, options):
    """The files hold the state after the first two of these steps, and are never rewritten."""
    steps = [lx.SparseRows([0, k], np.float32([[1, -2], [k, 0.5]]), (4, 2)) for k in (1, 2, 1)]
    whole = kind(np.ones((4, 2), np.float32), lr=0.25, **options)
    resumed = kind(train(whole, steps[:2]).copy())
    with np.load(
        Path(__file__).parents[1] / "compatibility/stored" / f"{kind.__name__}-v1.npz"
    ) as state:
        resumed.load_state_dict(state)
    assert_close(train(resumed, steps[2:]), train(whole, steps[2:]))


def assert_unchanged(optimizer, table, state):
    assert_same_bits(optimizer.weight, table)
    assert_same_bits(list(optimizer.state_dict().values()), list(state.values()))


def test_a_wrong_state_is_refused_whole(rng):
    optimizer = SparseAdam(np.ones(SHAPE, np.float32))
    table, good = train(optimizer, gradients(rng)).copy(), optimizer.state_dict()
    other = SparseAdam(table.copy(), lr=5).state_dict()
    for words, state in [
        ("format_version 2", other | {"format_version": 2}),
        ("lacks 'format_version'", {}),
        ("of Adagrad, not SparseAdam", Adagrad(table).state_dict()),
        (r"\(59, 19\)", SparseAdam(table[1:]).state_dict()),
        ("float64", SparseAdam(table.astype(float)).state_dict()),
        ("exp_avg_sq must have shape", other | {"exp_avg_sq": table[1:]}),
        ("lacks 'exp_avg_sq'", {k: v for k, v in other.items() if k != "exp_avg_sq"}),
        (r"exp_avg_sq\[0, 0\] is -1", other | {"exp_avg_sq": -np.ones(SHAPE, np.float32)}),
        ("step", other | {"step": -1}),
        ("eps", other | {"eps": -1}),
    ]:
        with pytest.raises(ValueError, match=words):
            optimizer.load_state_dict(state)
        assert_unchanged(optimizer, table, good)
    with pytest.raises(ValueError, match="of RowwiseAdagrad, not Adagrad"):
        Adagrad(table).load_state_dict(saved(RowwiseAdagrad(table)))


@each_setting
def test_a_bad_step_changes_nothing(kind, options, rng):
    optimizer = kind(np.ones(SHAPE, np.float32), **options)
    table, state = train(optimizer, gradients(rng)).copy(), optimizer.state_dict()

    def spoiled(**attributes):
        gradient = lx.SparseRows([0, 1, 2], np.ones((3, SHAPE[1])), SHAPE)
        vars(gradient).update(attributes)
        return gradient

    for error, words, gradient in [
        (IndexError, "Index 60", spoiled(indices=np.array([0, 1, 60]))),
        (IndexError, "Index 99", spoiled(indices=np.array([0, 99, 2]))),
        (ValueError, "repeats", spoiled(indices=np.array([0, 1, 1]))),
        (ValueError, "values", spoiled(values=np.ones((2, SHAPE[1])))),
        (ValueError, r"\(61, 19\)", spoiled(shape=(61, 19))),
        (ValueError, "overlaps", spoiled(values=optimizer.weight[1:4])),
        (ValueError, "grad must have shape", table[1:]),
        (ValueError, "overlaps", optimizer.weight),
        (TypeError, "real numbers", None),
    ]:
        with pytest.raises(error, match=words):
            optimizer.step(gradient)
    optimizer.weight.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        optimizer.step(spoiled())
    assert_unchanged(optimizer, table, state)


@each_kind
def test_tables_that_cannot_be_trained(kind):
    for error, words, table in [
        (TypeError, "floats", np.ones(SHAPE, int)),
        (TypeError, "NumPy array", [[1.0]]),
        (ValueError, "2-D", np.ones((3, 2, 2))),
        (ValueError, "read-only", np.broadcast_to(1.0, SHAPE)),
    ]:
        with pytest.raises(error, match=words):
            kind(table)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (SGD, "lr", -1),
        (SGD, "lr", np.nan),
        (SGD, "momentum", -1),
        (SGD, "nesterov", True),
        (Adagrad, "eps", -1),
        (RowwiseAdagrad, "weight_decay", -1),
        (SparseAdam, "betas", (0.9, 1)),
        (SparseAdam, "betas", 0.9),
    ],
)
def test_bad_options(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(np.ones(SHAPE), **{name: value})
    with pytest.raises(ValueError, match=name):
        setattr(kind(np.ones(SHAPE)), name, value)


@each_setting
@pytest.mark.parametrize("shape", [(700, 3), (700,), (2, 5000)])
def test_a_dense_gradient_is_one_that_holds_every_row(kind, options, shape, rng):
    table = rng.standard_normal(shape)
    matrix = table.reshape(len(table), -1)
    dense, sparse = kind(table.copy(), **options), kind(table, **options)
    expected = kind(matrix.copy(), **options)
    for gradient in gradients(rng, float, matrix.shape, 3, every_row=True):
        dense.step(np.asfortranarray(gradient.values).reshape(shape))
        sparse.step(gradient)
        expected.step(gradient)
    assert_same_bits(dense.weight, table, expected.weight.reshape(shape))


@each_setting
def test_growing_equals_having_had_the_rows_all_along(kind, options, rng):
    start = rng.standard_normal((90, SHAPE[1]), np.float32)
    grown, whole = kind(start[:60].copy(), **options), kind(start.copy(), **options)
    for gradient in gradients(rng):
        grown.step(gradient)
        whole.step(lx.SparseRows(gradient.indices, gradient.values, start.shape))
    for wrong in (start[:59], start[:, 1:], start.astype(float)):
        with pytest.raises(ValueError, match="weight must have"):
            grown.grow(wrong)
    grown.grow(np.concatenate([grown.weight, start[60:]]))
    steps = list(gradients(rng, shape=start.shape))
    assert_same_bits(train(grown, steps), train(whole, steps))


def test_saving_while_momentum_is_off_keeps_the_buffer():
    optimizer = SGD(np.zeros(1), lr=1, momentum=0.5)
    optimizer.step([1])
    optimizer.momentum = 0
    for each in (pickle.loads(pickle.dumps(optimizer)), optimizer):
        each.momentum = 0.5
        each.step([0])
        assert each.weight == -1.5


@each_kind
def test_a_mistyped_option_is_refused(kind):
    optimizer = kind(np.ones(SHAPE))
    for name in ("learning_rate", "LR", "betas" if kind is SGD else "momentum", "weight", "steps"):
        with pytest.raises(AttributeError, match=name):
            setattr(optimizer, name, 0.1)
    with pytest.raises(AttributeError, match="lr"):
        lx.Tables({"a": (1, 1)}, optimizer=kind).lr = 0.1

    class Mine(kind):
        def __init__(self, weight):
            self.notes = []
            super().__init__(weight)

    assert Mine(np.ones(SHAPE)).notes == []


@each_setting
def test_moving_and_resuming_keep_the_state(kind, options, rng):
    steps = list(gradients(rng))
    stays, moves = (kind(np.ones(SHAPE, np.float32), **options) for _ in range(2))
    train(stays, steps[:3])
    resumed = kind(train(moves, steps[:3]).copy())
    state = {name: array.copy() for name, array in moves.state.items()}
    resumed.resume(moves.steps, moves.options, state)
    assert all(resumed.state[name] is array for name, array in state.items())
    with pytest.raises(ValueError, match="weight must have shape"):
        moves.move_to(np.ones((3, 3)))
    moves.move_to(moves.weight.astype(np.float64))
    assert_same_bits(train(resumed, steps[3:]), train(stays, steps[3:]))
    assert_close(stays.weight, train(moves, steps[3:]))
