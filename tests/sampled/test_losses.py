"""The sampled losses, against their definitions under torch's autograd."""

import pickle

import ml_dtypes
import mpmath
import numpy as np
import pytest
import torch
from support.helpers import LAYOUTS, assert_close, assert_same_bits, scratch_bytes
from support.sampled import LOSSES, ROWS, draw, plain_items

import lossext as lx

WRT = "query", "weight", "bias"
each_loss = pytest.mark.parametrize("name", LOSSES)
either_kind = pytest.mark.parametrize("shared", [False, True])


def results(loss, arrays, **keywords):
    value, (grad_query, by_weight, grad_bias) = loss.value_and_grad(*arrays, wrt=WRT, **keywords)
    return value, grad_query, by_weight.to_dense(), grad_bias


def expected(name, arrays, reduction="mean", sample_weight=1.0, grad_output=1.0):
    tensors = [torch.tensor(a if a.dtype.kind == "i" else a.astype(float)) for a in arrays]
    leaves = [tensors[k].requires_grad_() for k in (0, 1, 4)]
    weights = torch.tensor(sample_weight).expand(len(arrays[0]))
    value = plain_items(name, *tensors) * weights
    if reduction != "none":
        value = value.sum() / (weights.sum() if reduction == "mean" else 1)
    return value.detach(), *torch.autograd.grad((value * torch.tensor(grad_output)).sum(), leaves)


def assert_all_close(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, theirs)


@each_loss
@either_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_values_and_gradients(name, shared, dtype, reduction, rng):
    arrays, loss = draw(rng, shared=shared, dtype=dtype), LOSSES[name](reduction=reduction)
    how = {
        "sample_weight": rng.random(37) * (rng.random(37) < 0.8),
        "grad_output": rng.standard_normal(37 if reduction == "none" else ()),
    }
    found = results(loss, arrays, **how)
    assert_all_close(found, expected(name, arrays, reduction, **how))
    assert {each.dtype for each in found} == {np.dtype(dtype)}
    assert_same_bits(loss(*arrays, sample_weight=how["sample_weight"]), found[0])
    assert_same_bits(loss(*arrays[:4]), loss(*arrays[:4], bias=np.zeros(ROWS)))


@each_loss
@either_kind
@pytest.mark.parametrize(
    ("items", "negatives", "width"),
    [(1, 1, 1), (3, 0, 4), (700, 3, 100), (150, 17_000, 2), (5, 95, 0)],
)
def test_awkward_sizes(name, shared, items, negatives, width, rng):
    arrays = draw(rng, items, negatives, width, shared)
    assert_all_close(results(LOSSES[name](), arrays), expected(name, arrays))


@each_loss
@either_kind
def test_no_items(name, shared, rng):
    value, grad_query, by_weight, grad_bias = results(LOSSES[name](), draw(rng, 0, shared=shared))
    assert np.isnan(value) and grad_query.shape == (0, 19)
    assert not by_weight.any() and not grad_bias.any()


@each_loss
@either_kind
def test_an_item_of_weight_0_adds_nothing_whatever_it_holds(name, shared, rng):
    arrays, mask = draw(rng, shared=shared), np.arange(37) != 5
    before = results(LOSSES[name](), arrays, sample_weight=mask)
    arrays[0][5], arrays[2][5] = np.nan, -1
    assert_same_bits(results(LOSSES[name](), arrays, sample_weight=mask), before)


@either_kind
@pytest.mark.parametrize("gap", [-80.0, -20.0, 20.0, 80.0])
@pytest.mark.parametrize("name", ["NegativeSampling", "BPR", "SampledSoftmax"])
def test_the_tails_keep_their_digits(name, gap, shared):
    """The target scores `gap` and the negative -`gap`, or for the differences, 0."""
    terms = 2 if name == "NegativeSampling" else 1
    table = np.float32([[gap], [-gap * (terms - 1)]])
    value, rows = LOSSES[name]().value_and_grad(
        np.float32([[1]]), table, [0], [1] if shared else [[1]], wrt="weight"
    )
    derivative = float(1 / (1 + mpmath.exp(gap)))
    np.testing.assert_allclose(value, terms * float(mpmath.log1p(mpmath.exp(-gap))), rtol=1e-6)
    np.testing.assert_allclose(rows.values.ravel(), [-derivative, derivative], rtol=1e-6)


@each_loss
@either_kind
def test_arrays_as_users_hold_them(name, shared, rng):
    arrays, loss = draw(rng, shared=shared, dtype=np.float32), LOSSES[name]()
    clean = results(loss, arrays)
    for hold in LAYOUTS.values():
        assert_same_bits(results(loss, list(map(hold, arrays))), clean)
    ids = [*arrays[:2], arrays[2].tolist(), arrays[3].astype(np.uint8), arrays[4]]
    assert_same_bits(results(pickle.loads(pickle.dumps(loss)), ids), clean)
    for half in (np.float16, ml_dtypes.bfloat16):
        halves = [a.astype(half) if a.dtype.kind == "f" else a for a in arrays]
        assert_all_close(results(loss, halves), expected(name, halves))


@either_kind
def test_out_receives_the_dense_gradients(shared, rng):
    arrays, loss = draw(rng, shared=shared), lx.BPRLoss()
    out = np.ones((19, 37)).T, None, np.ones(ROWS)
    found = loss.grad(*arrays, wrt=WRT, out=out)
    assert_same_bits([out[0], found[1].to_dense(), out[2]], results(loss, arrays)[1:])
    with pytest.raises(ValueError, match="its out must be None"):
        loss.grad(*arrays, wrt="weight", out=np.empty_like(arrays[1]))


@each_loss
def test_same_bits_on_any_number_of_threads(name, rng, on_threads):
    arrays = draw(rng, 5000, dtype=np.float32)
    assert_same_bits(*on_threads(lambda: results(LOSSES[name](), arrays)))


def test_neither_all_the_rows_nor_all_the_scores_are_held(rng):
    loss, own = lx.SampledSoftmaxLoss(), draw(rng, 2000, 20, 256, dtype=np.float32)
    assert scratch_bytes(lambda: loss.grad(*own, wrt=WRT)) < 2000 * 20 * 256 * 4 / 8
    shared = draw(rng, 4000, 4000, 8, True, np.float32)
    assert scratch_bytes(lambda: loss.grad(*shared, wrt=WRT)) < 4000 * 4000 * 4 / 8


@either_kind
def test_bad_input(shared, rng):
    good = dict(
        zip(
            ("query", "weight", "target", "negatives", "bias"),
            draw(rng, shared=shared),
            strict=True,
        )
    )
    for error, words, change in [
        (ValueError, r"\(items, 19\).*\(37, 18\)", {"query": good["query"][:, 1:]}),
        (ValueError, r"target must have shape \(37,\)", {"target": [0]}),
        (ValueError, r"negatives must have shape \(37, K\)", {"negatives": [[0]]}),
        (ValueError, "bias, with one entry", {"bias": [0]}),
        (IndexError, r"Index 40 .* target\[0\]", {"target": np.full(37, ROWS)}),
        (IndexError, r"Index -1 .* negatives\[0", {"negatives": good["negatives"] * 0 - 1}),
        (ValueError, "negatives must hold whole", {"negatives": good["negatives"] + 0.5}),
    ]:
        with pytest.raises(error, match=words):
            lx.BPRLoss()(**good | change)
    with pytest.raises(ValueError, match="log_q, with one entry"):
        lx.SampledSoftmaxLoss(log_q=[0])(**good)
    with pytest.raises(ValueError, match=r"log_q\[1\] is nan"):
        lx.SampledSoftmaxLoss(log_q=[0, np.nan])
    with pytest.raises(NotImplementedError, match="second"):
        lx.BPRLoss().hvp(**good, vector=good["query"])
