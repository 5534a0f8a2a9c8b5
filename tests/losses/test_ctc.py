"""CTCLoss against a sum over every alignment, finite differences and torch."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.helpers import LAYOUTS, assert_close, assert_same_bits, scratch_bytes

import lossext as lx


def draw(rng, steps=30, batch=6, classes=5, longest=9, blank=0):
    scores = torch.tensor(rng.standard_normal((steps, batch, classes))).log_softmax(2).numpy()
    targets = (rng.integers(1, classes, (batch, longest)) + blank) % classes
    counts = rng.integers(0, longest + 1, batch)
    counts[:2] = longest, 0
    return [scores, targets, rng.integers(2 * longest, steps + 1, batch), counts]


def by_torch(arrays, upstream=None, **options):
    """torch's gradient has an extra exp(log_probs), which cancels behind a log-softmax."""
    scores = torch.tensor(arrays[0].astype(np.float64), requires_grad=True)
    value = F.ctc_loss(scores, *map(torch.tensor, arrays[1:]), **options)
    value.backward(None if upstream is None else torch.tensor(upstream))
    return value.detach().numpy(), scores.grad.numpy()


def behind_softmax(scores, gradient):
    return gradient - np.exp(scores) * gradient.sum(-1, keepdims=True)


@pytest.mark.parametrize("labels", [[], [1], [1, 1], [2, 1, 2], [1, 1, 1]], ids=str)
def test_value_and_gradient_sum_over_every_alignment(labels, rng):
    scores, total, gradient = rng.standard_normal((5, 3)), 0, np.zeros((5, 3))
    for path in itertools.product(range(3), repeat=5):
        if [label for label, _ in itertools.groupby(path) if label] == labels:
            chance = np.exp(scores[range(5), path].sum())
            total += chance
            gradient[range(5), path] -= chance
    value, ours = lx.CTCLoss(reduction="none").value_and_grad(scores, labels, 5, len(labels))
    assert_close(value, -np.log(total))
    assert_close(ours, gradient / total)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("blank", [0, 3])
@pytest.mark.parametrize("longest", [1, 7, 8, 9])
def test_matches_torch_padded_and_concatenated(dtype, reduction, blank, longest, rng):
    arrays = draw(rng, longest=longest, blank=blank)
    upstream = rng.random(6) if reduction == "none" else np.array(1.5)
    expected = by_torch(arrays, upstream, reduction=reduction, blank=blank)
    scores, targets, lengths, counts = arrays
    inside = np.arange(longest) < counts[:, None]
    loss = lx.CTCLoss(reduction=reduction, blank=blank)
    for labels in (np.where(inside, targets, -7), targets[inside]):
        given = scores.astype(dtype), labels, lengths, counts
        value, gradient = loss.value_and_grad(*given, grad_output=upstream)
        assert_same_bits(value, loss(*given))
        assert_close(value, expected[0])
        assert_close(behind_softmax(scores, gradient).astype(dtype), expected[1])


def test_gradient_matches_finite_differences_with_weights(rng):
    scores, *others = draw(rng)
    vector, weight, loss = rng.standard_normal(scores.shape), [1, 2, 0, 0.5, 1, 3], lx.CTCLoss()
    ahead, behind = (
        loss(scores + s * vector, *others, sample_weight=weight) for s in (1e-6, -1e-6)
    )
    value, gradient = loss.value_and_grad(scores, *others, sample_weight=weight)
    assert (gradient * vector).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)
    items = lx.CTCLoss(reduction="none")(scores, *others) / others[2].clip(1)
    assert_close(value, np.average(items, weights=weight))


def test_float32_gradient_holds_at_2000_steps(rng):
    arrays = draw(rng, steps=2000, batch=2, classes=30, longest=300)
    arrays[0], arrays[2][:] = arrays[0].astype(np.float32), 2000
    expected = by_torch(arrays, reduction="sum")[1] - np.exp(arrays[0].astype(np.float64))
    gradient = lx.CTCLoss(reduction="sum").grad(*arrays)
    assert np.abs(gradient - expected).max() < 1e-7
    assert scratch_bytes(lambda: lx.CTCLoss().grad(*arrays)) < 2000 * 601 * 8 / 8


def test_same_bits_on_any_threads_layout_and_out(rng, on_threads):
    arrays, loss = draw(rng, steps=200, batch=9, longest=40), lx.CTCLoss()
    results = on_threads(lambda: loss.value_and_grad(*arrays))
    results += [loss.value_and_grad(*map(layout, arrays)) for layout in LAYOUTS.values()]
    results.append(loss.value_and_grad(*arrays, out=np.full_like(arrays[0], np.nan, order="F")))
    results.append(loss.value_and_grad(*(array.tolist() for array in arrays)))
    assert_same_bits(*results)
    half = arrays[0].astype(np.float16)
    assert_close(loss.grad(half, *arrays[1:]), loss.grad(half.astype(float), *arrays[1:]))


def test_labels_that_no_alignment_fits(rng):
    arrays = rng.standard_normal((3, 4, 3)), [[1, 1]] * 4, [3, 2, 0, 0], [2, 2, 1, 0]
    value, gradient = lx.CTCLoss(reduction="none").value_and_grad(*arrays)
    assert value[1:].tolist() == [np.inf, np.inf, 0]
    assert np.isnan(gradient[:2, 1]).all()
    zeroed = lx.CTCLoss(reduction="none", zero_infinity=True).value_and_grad(*arrays)
    assert zeroed[0].tolist() == [value[0], 0, 0, 0]
    assert_same_bits(zeroed[1][:, 0], gradient[:, 0])
    assert not zeroed[1][:, 1:].any()


def test_impossible_classes_masks_and_nan():
    with np.errstate(divide="ignore"):
        scores = np.log([[[0, 1.0]] * 2, [[0.5, 0]] * 2])
    loss, others = lx.CTCLoss(reduction="none"), ([[1], [1]], [2, 2], [1, 1])
    scores[1, 1, 1] = np.nan
    value, gradient = loss.value_and_grad(scores, *others)
    assert_close(value, [np.log(2), np.nan])
    assert_close(gradient[:, 0], [[0, -1], [-1, 0]])
    assert np.isnan(gradient[:, 1]).all()
    value, gradient = loss.value_and_grad(scores, [[1], [9]], *others[1:], sample_weight=[1, 0])
    assert value[1] == 0
    assert not gradient[:, 1].any()
    assert np.isnan(lx.CTCLoss()(np.ones((3, 0, 2)), np.ones((0, 2)), [], []))


@pytest.mark.parametrize(
    ("place", "bad", "error", "words"),
    [
        (0, np.ones(3), ValueError, "log_probs must be"),
        (1, [[1, 3], [1, 1]], IndexError, r"Target 3 is out of bounds .* targets\[0, 1\]"),
        (1, [1, 2, -1], IndexError, r"Target -1 .* targets\[2\]"),
        (1, [[1, 2], [0, 1]], ValueError, r"blank, but targets\[1, 0\]"),
        (1, [[1, 1.5], [1, 1]], ValueError, "whole numbers"),
        (1, [1, 2], ValueError, "sum to 3"),
        (1, [[1, 2]], ValueError, "targets must be"),
        (2, [4, 5], ValueError, r"0 to 4, but input_lengths\[1\] is 5"),
        (2, [4], ValueError, r"shape \(2,\)"),
        (3, [3, 1], ValueError, r"0 to 2, but target_lengths\[0\] is 3"),
        (3, [-1, 1], ValueError, "is -1"),
    ],
)
def test_labels_and_lengths_are_checked(place, bad, error, words):
    arrays = [np.zeros((4, 2, 3)), [[1, 2], [1, 0]], [4, 4], [2, 1]]
    arrays[place] = bad
    with pytest.raises(error, match=words):
        lx.CTCLoss()(*arrays)


def test_what_ctc_lacks_is_an_error(rng):
    arrays, loss = draw(rng), lx.CTCLoss()
    for method in (loss.hvp, loss.double_backward):
        with pytest.raises(NotImplementedError, match="CTCLoss has no second"):
            method(*arrays, vector=arrays[0])
    for method in (loss.hessian_diagonal, loss.hessian_operator):
        with pytest.raises(NotImplementedError, match="CTCLoss has no"):
            method(*arrays)
    with pytest.raises(ValueError, match="no gradient"):
        loss.grad(*arrays, wrt="targets")
    with pytest.raises(ValueError, match="blank is 5"):
        lx.CTCLoss(blank=5)(*arrays)
