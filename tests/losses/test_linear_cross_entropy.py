"""LinearCrossEntropyLoss against torch's linear layer and cross-entropy."""

import numpy as np
import pytest
import torch
from support import formulas
from support.helpers import LAYOUTS, assert_close, assert_same_bits, flatten, scratch_bytes

import lossext as lx
from lossext._losses import linear

ALL = ("input", "linear_weight", "linear_bias")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(linear, "_SMALL", 1)
    monkeypatch.setattr(linear, "_BLOCK", 20)


def draw(rng, items=(4, 7), dtype=np.float64):
    x, table, bias = (rng.standard_normal(s).astype(dtype) for s in [(*items, 6), (11, 6), 11])
    return [x, table, rng.integers(0, 11, items), bias]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft", [False, True], ids=["labels", "probabilities"])
@pytest.mark.parametrize("items", [(), (23,), (4, 7)], ids=str)
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1, "z_loss": 0.01}], ids=str)
def test_matches_torch(dtype, reduction, soft, items, options, rng):
    arrays, classes = draw(rng, items, dtype), rng.uniform(1, 2, 11)
    arrays[2].flat[1::4] = -100
    if soft:
        arrays[2] = rng.dirichlet(np.ones(11), items).astype(dtype)
    weight = rng.integers(not items, 3, items) / 2
    upstream = np.asarray(rng.uniform(1, 2, items if reduction == "none" else ()))
    wrt = (*ALL, "target") if soft else ALL
    loss = lx.LinearCrossEntropyLoss(reduction=reduction, weight=classes, **options)
    value, gradients = loss.value_and_grad(
        *arrays, sample_weight=weight, wrt=wrt, grad_output=upstream
    )

    x, table, t, bias = (
        torch.tensor(a.astype(float), requires_grad=True) if a.dtype == dtype else torch.tensor(a)
        for a in arrays
    )
    logits, flat = (x @ table.T + bias).reshape(-1, 11), t.reshape((-1, 11) if soft else -1)
    expected = formulas.torch_cross_entropy(
        logits, flat, weight=torch.tensor(classes), reduction="none", **options
    ).reshape(items) * torch.tensor(weight)
    total = np.sum(weight * (1 if soft else np.where(t < 0, 0, classes[t.numpy() % 11])))
    if reduction != "none":
        expected = expected.sum() / (total if reduction == "mean" else 1)
    assert_close(value, expected.detach())
    assert loss.total_weight(*arrays, sample_weight=weight) == pytest.approx(total)
    leaves = [x, table, bias, t][: len(wrt)]
    wanted = torch.autograd.grad(expected, leaves, torch.tensor(upstream))
    for ours, theirs in zip(gradients, wanted, strict=True):
        assert ours.dtype == dtype
        assert_close(ours, theirs)


@pytest.mark.usefixtures("small_chunks")
def test_bias_by_keyword_or_left_out_any_layout_and_out(rng):
    *arrays, bias = draw(rng)
    loss = lx.LinearCrossEntropyLoss()
    expected = loss.value_and_grad(*arrays, bias, wrt=ALL)
    assert_same_bits(expected, loss.value_and_grad(*arrays, linear_bias=bias, wrt=ALL))
    assert_same_bits(expected[0], loss(*arrays, linear_bias=bias))
    assert_same_bits(loss(*arrays), loss(*arrays, None), loss(*arrays, 0 * bias))
    outs = tuple(np.full_like(gradient, np.nan) for gradient in expected[1])
    assert_same_bits(loss.grad(*arrays, bias, wrt=ALL, out=outs), expected[1])
    for layout in LAYOUTS.values():
        results = loss.value_and_grad(*map(layout, [*arrays, bias]), wrt=ALL)
        for actual, wanted in zip(flatten(results), flatten(expected), strict=True):
            assert_close(actual, wanted)


def test_an_ignored_item_adds_zero_to_the_layers_gradient_even_if_it_is_nan(rng):
    x, table, t, bias = draw(rng, (9,))
    t[:], t[:3] = 1, [-100, 0, 1]
    loss, weight = lx.LinearCrossEntropyLoss(weight=np.arange(11)), np.arange(9) != 2
    expected = loss.value_and_grad(x, table, t, bias, sample_weight=weight, wrt=ALL)
    x[:3] = np.nan
    assert_same_bits(
        loss.value_and_grad(x, table, t, bias, sample_weight=weight, wrt=ALL), expected
    )
    value, gradients = loss.value_and_grad(x, table, t, bias, sample_weight=0, wrt=ALL)
    assert np.isnan(value)
    assert not any(gradient.any() for gradient in gradients)


def test_scratch_is_under_a_quarter_of_the_logits(rng):
    x, table = rng.random((2048, 32), np.float32), rng.random((20_000, 32), np.float32)
    arrays, loss = (x, table, np.zeros(2048, int), table[:, 0]), lx.LinearCrossEntropyLoss()
    assert scratch_bytes(lambda: loss.grad(*arrays, wrt=ALL)) < 2048 * 20_000 * 4 / 4


@pytest.mark.usefixtures("small_chunks")
def test_errors_name_their_cause(rng):
    x, table, t, bias = draw(rng)
    loss, soft = lx.LinearCrossEntropyLoss(), np.ones((4, 7, 11))
    soft[3, 2, 1] = -1
    for call, error, words in [
        (lambda: loss(x, table.T, t), ValueError, r"\(4, 7, 6\) and \(6, 11\)"),
        (lambda: loss(x, table, t, bias[1:]), ValueError, "linear_bias must have shape"),
        (lambda: loss(x, table, t * 0 + 11), IndexError, "Target 11 "),
        (lambda: loss(x, table, soft), ValueError, r"target\[3, 2, 1\] is -1"),
        (lambda: loss.grad(x, table, t, wrt="linear_bias"), ValueError, "none was given"),
        (lambda: loss.grad(x, table, t, wrt="target"), ValueError, "no gradient"),
        (lambda: loss.hvp(x, table, t, vector=x), NotImplementedError, "no second"),
        (lambda: loss.hessian_operator(x, table, t), NotImplementedError, "no second"),
    ]:
        with pytest.raises(error, match=words):
            call()
