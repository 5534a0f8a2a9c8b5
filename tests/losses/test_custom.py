"""CustomLoss, beyond the generic tests that its records in `cases` give it."""

import math
import pickle
import random

import mpmath
import numpy as np
import pytest
import torch
from support.helpers import assert_close, scratch_bytes

import lossext as lx

# Each is smooth, and moderate on moderate values. `m` is numpy or torch.
PIECES = [
    lambda m, a, b: a + b,
    lambda m, a, b: a - 0.7 * b,
    lambda m, a, b: a * m.tanh(b),
    lambda m, a, b: a / (1.5 + m.square(b)),
    lambda m, a, b: -a,
    lambda m, a, b: m.tanh(a) ** 3 + (2 + m.tanh(b)) ** -2,
    lambda m, a, b: (1 + abs(a)) ** 0.7,
    lambda m, a, b: (2 + m.tanh(a)) ** m.tanh(b),
    lambda m, a, b: 2.0 ** m.tanh(a),
    lambda m, a, b: m.sqrt(1 + a * a),
    lambda m, a, b: m.exp(-abs(a)) + m.expm1(2 * m.tanh(b)),
    lambda m, a, b: m.log(0.5 + a**2) - m.log1p(abs(b)),
    lambda m, a, b: m.logaddexp(a, b),
    lambda m, a, b: m.minimum(a, b + 0.1),
    lambda m, a, b: m.maximum(a, b),
    lambda m, a, b: m.clip(a, -0.5, 1.25),
    lambda m, a, b: m.where(a > b + 0.1, a, 2 * b),
    lambda m, a, b: m.where((a <= 0.3) & ~(b >= 1.1) | (a == 7), a * b, b),
    lambda m, a, b: (a != 9) * (b < 0.2) * a,
]


def random_formula(seed):
    draw = random.Random(seed)
    plan = [(draw.choice(PIECES), -1, draw.randrange(k + 1)) for k in range(draw.randint(1, 7))]

    def formula(m, x, t):
        values = [x, t]
        for piece, a, b in plan:
            values.append(piece(m, values[a], values[b]))
        return values[-1] + 0.1 * (x * t) ** 2

    return formula


@pytest.mark.parametrize("seed", range(120))
def test_random_formulas_match_torchs_autograd(seed, rng):
    formula, both = random_formula(seed), ("input", "target")
    x, t, u, v = rng.standard_normal((4, 600)).astype(np.float32).astype(np.float64)
    leaves = torch.tensor(x, requires_grad=True), torch.tensor(t, requires_grad=True)
    items = formula(torch, *leaves)
    gradients = torch.autograd.grad(items.sum(), leaves, create_graph=True)
    products = torch.autograd.grad(gradients, leaves, (torch.tensor(u), torch.tensor(v)))
    loss = lx.CustomLoss(lambda x, t: formula(np, x, t), reduction="none")
    for dtype, tolerance in ((np.float64, 1e-12), (np.float32, 1e-5)):
        arrays = x.astype(dtype), t.astype(dtype)
        found = loss(*arrays), *loss.grad(*arrays, wrt=both)
        found += loss.hvp(*arrays, vector=(u, v), wrt=both)
        for ours, theirs in zip(found, (items, *gradients, *products), strict=True):
            assert_close(ours, theirs.detach(), tolerance)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: np.where(x > 0, np.sqrt(x) * t, 0),
        lambda x, t: np.sqrt(np.where(x > 0, x, 0)) * t,
        lambda x, t: np.where(x > 0, np.exp(np.log(x) / 2), 0) * t,
        lambda x, t: np.clip(x, 0, None) ** 0.5 * t,
    ],
)
def test_the_branch_not_taken_spoils_nothing(formula):
    loss, x = lx.CustomLoss(formula, reduction="sum"), [-1.0, 4.0]
    assert_close(loss.grad(x, [2.0, 2.0]), [0, 0.5])
    assert_close(loss.grad(x, [2.0, 2.0], wrt="target"), [0, 2])
    assert_close(loss.hessian_diagonal(x, [2.0, 2.0]), [0, -1 / 16])


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (np.tanh, mpmath.tanh),
        (np.expm1, mpmath.expm1),
        (lambda x: np.logaddexp(x, 0), lambda x: mpmath.log1p(mpmath.exp(x))),
        (lambda x: abs(x) ** 1.75, lambda x: abs(x) ** 1.75),
        (lambda x: x**-17, lambda x: x**-17),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tails_keep_their_digits(ours, exact, dtype):
    x = np.array([-30, -7, -1 / 32, 1 / 64, 0.75, 9, 30], dtype)
    loss = lx.CustomLoss(lambda x, t: ours(x), reduction="none")
    with mpmath.workdps(60):
        for order, found in enumerate([loss(x, 0), loss.grad(x, 0), loss.hessian_diagonal(x, 0)]):
            expected = [float(mpmath.diff(exact, mpmath.mpf(float(at)), order)) for at in x]
            np.testing.assert_allclose(found, expected, rtol=64 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x, t: x if x > t else t, "`if`"),
        (lambda x, t: max(x, t), "`max`"),
        (lambda x, t: np.sin(x), "np.sin"),
        (lambda x, t: x % 2, "np.remainder"),
        (lambda x, t: x & t, "np.bitwise_and"),
        (lambda x, t: np.mean(x - t), "np.mean"),
        (lambda x, t: (x - t).sum(), r"\.sum"),
        (lambda x, t: np.add.reduce(x), "add.reduce"),
        (lambda x, t: np.log(x, where=t > 0), "where="),
        (lambda x, t: math.exp(x), "`math`"),
        (lambda x, t: np.asarray(x), "np.array"),
        (lambda x, t: x * np.ones(3), "ndarray as a constant"),
        (lambda x, t: x * 1j, "complex as a constant"),
        (lambda x, t: None, "not None"),
        ("x - t", "must be a function"),
    ],
)
def test_anything_else_is_named(formula, words):
    with pytest.raises(TypeError, match=words):
        lx.CustomLoss(formula)


def test_a_formula_past_the_limit_is_refused_while_it_is_traced():
    def nested(depth):
        def formula(x, t):
            for _ in range(depth):
                x = np.tanh(x * t)
            return x

        return formula

    assert np.isfinite(lx.CustomLoss(nested(127)).hessian_diagonal([0.5], [1.5]))
    with pytest.raises(ValueError, match="at most 256"):
        lx.CustomLoss(nested(10**12))


def test_operators_in_place_and_on_conditions_mean_what_they_do_in_numpy(rng):
    def formula(x, t):
        d = alias = x - t
        d *= 2
        return alias.clip(max=1) + ((x > 0) + (t > 0)) + np.float32(2) * +t

    x, t = rng.standard_normal((2, 50))
    assert_close(lx.CustomLoss(formula, reduction="none")(x, t), formula(x, t))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: 0.3 - 0.1 * (x * t),
        lambda x, t: -((x - t) * 0.7 * 1.3 + 0.1) - 0.2,
        lambda x, t: (d := x * t) * 3 + d,
        lambda x, t: np.where(x > t, 3, -0.5) * 0.1 + np.where(x < t, 1e9, 0.1),
        lambda x, t: np.where(np.maximum(x, 0), 3, 1) * t,
    ],
)
def test_steps_that_share_a_pass_round_as_numpys_do(formula, rng):
    x, t = rng.standard_normal((2, 300))
    np.testing.assert_array_equal(lx.CustomLoss(formula, reduction="none")(x, t), formula(x, t))


@pytest.mark.parametrize(
    ("formula", "derivative"),
    [
        (lambda x, t: np.exp(x), np.exp),  # the value's own row
        (lambda x, t: x * x / 2, lambda x: x),  # an argument
        (lambda x, t: 3 * x, lambda x: np.full_like(x, 3)),  # a constant
        (lambda x, t: np.exp(x) + 3 * x, lambda x: np.exp(x) + 3),  # shifted
        (lambda x, t: 3 * abs(x), lambda x: 3 * np.sign(x)),  # scaled
    ],
)
def test_a_mean_scales_the_gradient_alone(formula, derivative, rng):
    x = rng.standard_normal(300)
    value, gradient = lx.CustomLoss(formula).value_and_grad(x, 0)
    assert_close(value, formula(x, 0).mean())
    assert_close(gradient, derivative(x) / 300)


@pytest.mark.parametrize(("factor", "x", "upstream"), [(1e-36, 1e9, 1e-9), (1e30, 1e-9, 1e12)])
def test_an_extreme_factor_and_grad_output_do_not_meet(factor, x, upstream):
    loss = lx.CustomLoss(lambda x, t: factor * x**4, reduction="sum")
    found = loss.grad(np.float32([x]), np.float32(0), grad_output=upstream)
    assert_close(found, [4 * factor * x**3 * upstream])


def test_a_formula_may_be_one_of_its_arguments():
    assert_close(lx.CustomLoss(lambda x, t: t).grad([1.0, 2.0], 0.0, wrt="target"), 1)


def test_no_whole_array_is_held(rng):
    x, t = rng.random((2, 1 << 22), np.float32)
    loss = lx.CustomLoss(lambda x, t: np.log1p((x - t) ** 2))
    assert scratch_bytes(lambda: loss.value_and_grad(x, t)) < 200_000 * lx.get_num_threads()


def test_the_function_is_called_once_and_a_pickle_needs_none():
    calls = []
    loss = lx.CustomLoss(lambda x, t: calls.append(1) or (d := x - t) * abs(d))
    assert pickle.loads(pickle.dumps(loss))(3.0, 1.0) == loss(3.0, 1.0) == 4
    assert calls == [1]
    assert "<v0 = subtract(x, t); multiply(v0, absolute(v0))>" in repr(loss)


@pytest.mark.parametrize("step", [("add", (0, 5), 0.0), ("add", (0,), 0.0), ("sin", (0,), 0.0)])
def test_a_damaged_pickle_is_refused(step):
    loss = lx.CustomLoss(lambda x, t: x - t)
    state = loss.__getstate__()
    state["options"]["formula"]["steps"][2] = step
    with pytest.raises(ValueError, match="damaged"):
        loss.__setstate__(state)


def added_in_place(x, t):
    either = x > 0
    either |= t > 0
    either += t > 1
    return either + (x > 1)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: (x > 0) + True,
        lambda x, t: ((x > 0) & np.True_) + (t > 0),
        lambda x, t: np.where(x > 0, True, False) + (t > 0),
        lambda x, t: np.where(x, x > 0, t > 0) + (t > 0),
        lambda x, t: np.where(x > 0, t > 0, 1) + (t > 0),
        lambda x, t: abs(x > 0) + (t > 0),
        lambda x, t: np.fabs(x > 0) + (t > 0),
        lambda x, t: np.clip(x > 0, False, t > 0) + (t > 0),
        lambda x, t: np.square(x > 0) + (t > 0),
        lambda x, t: sum([x > 0, t > 0]),
        added_in_place,
    ],
)
def test_conditions_add_as_numpys_do(formula, rng):
    x, t = rng.standard_normal((2, 50))
    np.testing.assert_array_equal(lx.CustomLoss(formula, reduction="none")(x, t), formula(x, t))


UNARY = "negative square sqrt absolute exp expm1 log log1p tanh"
BINARY = "add subtract multiply divide power minimum maximum logaddexp less equal not_equal"


@pytest.mark.parametrize(
    "function",
    [
        *(lambda a, b, name=name: getattr(np, name)(a) for name in UNARY.split()),
        *(getattr(np, name) for name in BINARY.split()),
        *(lambda a, b, power=power: a**power for power in (0, -3, 0.5, 2.5, 17, np.inf)),
        lambda a, b: 1**b,
        lambda a, b: a / 2.0**-140,
        lambda a, b: np.where(a, b, 7),
        lambda a, b: np.clip(a, b, 1),
        lambda a, b: np.clip(a, None, b),
        lambda a, b: np.clip(a, np.nan, 1),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_give_what_numpy_gives(function, dtype):
    def formula(x, t):  # a NaN argument would give NaN whatever the formula, so 99 stands for it
        return function(np.where(x == 99, np.nan, x), np.where(t == 99, np.nan, t))

    values = np.array([-np.inf, -3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, np.inf, 99], dtype)
    x, t = (each.copy() for each in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = formula(x, t)
    found = lx.CustomLoss(formula, reduction="none")(x, t)
    np.testing.assert_allclose(found, expected.astype(dtype), rtol=16 * np.finfo(dtype).eps)
