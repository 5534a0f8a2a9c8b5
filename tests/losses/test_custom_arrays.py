"""CustomLoss with three to eight named arrays."""

import functools
import pickle

import numpy as np
import pytest
import torch
from scipy import special, stats
from support.helpers import assert_close, scratch_bytes

import lossext as lx
from lossext._kernels.arrays.request import Order, Request
from lossext._losses.base import plan_of
from lossext._symbolic import program


def tobit(mean, log_scale, target, censored):
    z = (target - mean) * np.exp(-log_scale)
    return np.where(censored, -special.log_ndtr(z), z**2 / 2 + log_scale)


def eight(m, a, b, c, d, target, f, g, h):
    """Every pair of arrays has a mixed term. `m` is numpy or torch."""
    return m.log1p((a * b + c * m.tanh(d) - target + f * g) ** 2 + m.exp(h) + a**2)


NAMES = "a", "b", "c", "d", "target", "f", "g", "h"
# Whole arrays, scalars, rows and columns, over more than one task.
SHAPES = (37, 501), (), (501,), (37, 1), (37, 501), (1, 1), (37, 501), ()


@pytest.mark.parametrize("wrt", [NAMES, ("a",), ("b",), ("h", "c"), ("g", "a", "d")], ids="-".join)
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_every_method_matches_torchs_autograd(wrt, reduction, dtype, tolerance, rng):
    arrays = [np.asarray(rng.standard_normal(shape), dtype) for shape in SHAPES]
    vectors = tuple(rng.standard_normal(SHAPES[NAMES.index(name)]) for name in wrt)
    weight = rng.random(501) * (rng.random(501) > 0.2)
    upstream = rng.random(SHAPES[0] if reduction == "none" else ())

    leaves = [torch.tensor(each.astype(float), requires_grad=True) for each in (*arrays, upstream)]
    chosen = [leaves[NAMES.index(name)] for name in wrt]
    value = eight(torch, *leaves[:8]) * torch.tensor(weight)
    value = value if reduction == "none" else value.sum() / (37 * weight.sum())
    every = torch.autograd.grad(value, leaves[:8], leaves[8], create_graph=True)
    gradients = [every[NAMES.index(name)] for name in wrt]
    along = list(map(torch.tensor, vectors))
    second = torch.autograd.grad(gradients, [*chosen, leaves[8]], along, retain_graph=True)
    (diagonal,) = torch.autograd.grad(every[0].sum(), leaves[0])

    loss = lx.CustomLoss(functools.partial(eight, np), reduction=reduction)
    options = {"sample_weight": weight, "grad_output": upstream}
    found, found_gradients = loss.value_and_grad(*arrays, wrt=wrt, **options)
    products, jvp = loss.double_backward(*arrays, vector=vectors, wrt=wrt, **options)
    ours = found, *found_gradients, *products, jvp, loss.hessian_diagonal(*arrays, **options)
    for mine, theirs in zip(ours, (value, *gradients, *second, diagonal), strict=True):
        assert mine.shape == theirs.shape
        assert_close(mine, theirs.detach(), tolerance)


def test_results_have_the_same_bits_on_any_threads(rng, on_threads):
    m, y = rng.standard_normal((2, 200_000))
    loss, wrt = lx.CustomLoss(tobit), ("mean", "log_scale")
    first, *others = on_threads(lambda: loss.value_and_grad(m, 0.3, y, y < 0, wrt=wrt))
    for other in others:
        np.testing.assert_equal(other, first)


def test_a_scalar_gives_what_an_array_of_it_gives(rng):
    loss = lx.CustomLoss(lambda x, r, t: special.gammaln(r) * x + np.exp(r) / t, reduction="none")
    x, t = rng.standard_normal((2, 1000))
    np.testing.assert_array_equal(loss(x, 0.3, t), loss(x, np.full(1000, 0.3), t))


@pytest.mark.parametrize(("size", "expected"), [(0, 0), (1, 2), (64, 128), (40_000, 80_000)])
def test_a_scalar_in_first_place_gets_its_sum(size, expected):
    loss = lx.CustomLoss(lambda a, b, target: a * b, reduction="sum")
    assert loss.grad(1.0, np.full(size, 2.0), 0) == expected


def test_tobit_is_scipys_likelihood_with_arrays_by_name(rng):
    m, s, y = rng.standard_normal((3, 100))
    loss, normal = lx.CustomLoss(tobit, reduction="none"), stats.norm(m, np.exp(s))
    expected = -np.where(y < 0, normal.logcdf(y), normal.logpdf(y) + np.log(2 * np.pi) / 2)
    assert_close(loss(m, s, censored=y < 0, target=y), expected)
    assert (loss._predicted, loss._data) == (("mean", "log_scale"), ("censored",))


def test_sums_and_the_hessian_operator(rng):
    m, s, y, v = rng.standard_normal((4, 100))
    ridge = lx.CustomLoss(lambda mean, log_scale, target, censored: mean**2, reduction="sum")
    loss = lx.CustomLoss(tobit, reduction="sum") + 0.5 * ridge
    assert_close(loss.hessian_operator(m, s, y, False) @ v, (np.exp(-2 * s) + 1) * v)
    assert_close(loss.grad(m, 0.0, y, False, wrt="log_scale"), np.sum(1 - (y - m) ** 2))


def test_one_pass_gives_every_gradient_and_diagonal(rng):
    m, s, y = rng.standard_normal((3, 100))
    kernel, found = plan_of(lx.CustomLoss(tobit)).kernel, np.empty((4, 100))
    request = Request(Order.DIAGONAL, True, gradients=tuple(found[:2]), hessians=tuple(found[2:]))
    kernel.compute(kernel.check((m, s, y, np.array(False)), None), request)
    z = (y - m) / np.exp(s)
    assert_close(found, [-z / np.exp(s), 1 - z**2, np.exp(-2 * s), 2 * z**2])


def test_only_the_derivatives_asked_for_are_computed(monkeypatch):
    written, write = [], program.write_program
    monkeypatch.setattr(program, "write_program", lambda *a: written.append(write(*a)) or write(*a))
    loss = lx.CustomLoss(lambda a, b, target: a**2 * target + special.gammaln(b))
    for wrt in ("a", "b", "a"):
        loss.grad(1.0, 2.0, 3.0, wrt=wrt)
    loss.hvp(1.0, 2.0, 3.0, vector=1.0, wrt="b")
    names = [{each.operation.name for each in one.instructions} for one in written]
    assert [sorted(name for name in each if "GAMMA" in name) for each in names] == [
        ["GAMMALN"],
        ["DIGAMMA", "GAMMALN"],
        ["DIGAMMA", "TRIGAMMA"],
    ]


@pytest.mark.parametrize("index", range(7))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_nan_in_any_array_spoils_its_item_unless_that_has_no_weight(index, dtype):
    loss, arrays = lx.CustomLoss(lambda a, b, c, d, e, f, g: a * b), np.ones((7, 3), dtype)
    arrays[index, 1] = np.nan
    value, gradient = loss.value_and_grad(*arrays, wrt="b")
    assert_close(gradient, [1 / 3, np.nan, 1 / 3])
    assert np.isnan(value)
    value, gradient = loss.value_and_grad(*arrays, wrt="b", sample_weight=[1, 0, 1])
    assert_close([value, *gradient], [1, 0.5, 0, 0.5])


def test_no_whole_array_is_held(rng):
    m, y = rng.random((2, 1 << 20))
    loss, censored = lx.CustomLoss(tobit), y < 0.5
    used = scratch_bytes(lambda: loss.value_and_grad(m, 0.0, y, censored, wrt="log_scale"))
    assert used < 250_000 * lx.get_num_threads()


def passes_on(function):
    return functools.wraps(function)(lambda *arrays: function(*arrays))


def product(a, b, c):
    return a * b * c


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        (lambda a, b, delta=2: a * b * delta, "input target"),
        (lambda a, b=0: 2 * a * b, "input target"),
        (lambda *arrays: 2 * arrays[0] * arrays[1], "input target"),
        (functools.partial(product, c=2), "input target"),
        (functools.wraps(product)(lambda x, t: product(x, t, 2)), "input target"),
        (passes_on(product), "a b c"),
        (lambda a, b, *, c: a * b * c, "a b c"),
        (functools.partial(lambda a, k, b, c: a * b * c * k, k=1), "a b c"),
        (lambda constant, exp, array: constant * exp * array, "constant exp array"),
    ],
)
def test_the_arrays_are_the_parameters_without_defaults(formula, names):
    loss = pickle.loads(pickle.dumps(lx.CustomLoss(formula)))
    assert loss(**dict(zip(names.split(), (3, 5, 2), strict=False))) == 30


def test_a_ufunc_is_a_formula_of_two_arrays():
    assert lx.CustomLoss(np.subtract)(input=3, target=1) == 2


def test_losses_differ_by_their_arrays_names_and_order():
    first, second = lx.CustomLoss(lambda a, b, c: a - b), lx.CustomLoss(lambda b, a, c: a - b)
    assert first != second
    assert first == lx.CustomLoss(lambda a, b, c: a - b)
    assert "<a, b, c: subtract(a, b)>" in repr(first)


@pytest.mark.parametrize(
    ("formula", "error", "words"),
    [
        (lambda a, b, c, d, e, f, g, h, i: a, ValueError, "at most 8 arrays, not 9"),
        (lambda a: a, TypeError, r"from 2 to 8 arrays, not \(a\)"),
        (lambda a, target, sample_weight: a, ValueError, "'sample_weight'. It may have any name"),
        (lambda x, t: x[:, 0] - t, TypeError, "indexing.*give each column a parameter"),
        (lambda x, t: max(*x), TypeError, "one item at a time"),
        (lambda x, t: x / len(t), TypeError, "`len`"),
        (lambda x, t: x * [1, 2][t], TypeError, "as an index"),
        (lambda x, t: x * np.ones(2)[t], TypeError, "index"),
        (lambda x, t: special.betaln(x, t), TypeError, "use betaln. It may use.*gammaln"),
        (lambda x, t: stats.norm.logcdf(x), TypeError, "It may use.*log_ndtr"),
    ],
)
def test_a_bad_formula_is_named(formula, error, words):
    with pytest.raises(error, match=words):
        lx.CustomLoss(formula)


@pytest.mark.parametrize(
    ("named", "error", "words"),
    [
        ({}, TypeError, r"4 arrays \(mean, log_scale, target, censored\)"),
        ({"censor": 0}, TypeError, "'censor'"),
        ({"censored": [0, 1]}, ValueError, r"target \(3,\), censored \(2,\)"),
        ({"censored": 0, "wrt": "input"}, ValueError, "'mean', 'log_scale'.*not 'input'"),
    ],
)
def test_a_bad_array_is_named(named, error, words):
    with pytest.raises(error, match=words):
        lx.CustomLoss(tobit).grad(np.ones(3), 0.0, np.ones(3), **named)
