"""What is particular to the Dice, margin and distance losses."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import formulas
from support.cases import label_lists
from support.exact import EXACT, assert_relative, exact_terms
from support.helpers import assert_close, assert_same_bits, scratch_bytes

import lossext as lx


def assert_as_torch(loss, function, arrays, wrt=("input",), **options):
    tensors = [
        torch.tensor(a, requires_grad=k < len(wrt)) for k, a in enumerate(map(np.array, arrays))
    ]
    expected = function(*tensors, reduction="none", **options)
    value, gradients = loss(reduction="none", **options).value_and_grad(*arrays, wrt=wrt)
    assert_close(value, expected.detach())
    for ours, theirs in zip(
        gradients, torch.autograd.grad(expected.sum(), tensors[: len(wrt)]), strict=True
    ):
        assert_close(ours, theirs)


@pytest.mark.parametrize("classes", [1, 5, 300, 1500])
@pytest.mark.parametrize("tied", [False, True], ids=["distinct", "ties and corners"])
def test_multilabel_margin_matches_torch_with_few_labels_and_many(classes, tied, rng):
    x = rng.integers(-3, 4, (12, classes)) / 2 if tied else rng.standard_normal((12, classes))
    arrays = x, label_lists(rng, x.shape)
    assert_as_torch(lx.MultiLabelMarginLoss, F.multilabel_margin_loss, arrays)


def test_multilabel_margin_matches_torch_with_few_labels_in_long_rows(rng):
    x, labels = rng.standard_normal((3, 2500)), np.full((3, 2500), -1)
    labels[:, :4] = [2499, 0, 1024, 1023]
    assert_as_torch(lx.MultiLabelMarginLoss, F.multilabel_margin_loss, (x, labels))


def test_multilabel_margin_takes_a_million_classes():
    """Half are labels, so a quadratic method would need 250 billion comparisons."""
    half = 500_000
    x, t = np.repeat([0.0, 2.0], half), np.append(np.arange(half), np.full(half, -1))
    value, gradient = lx.MultiLabelMarginLoss().value_and_grad(x, t)
    assert value == 3 * half / 2
    np.testing.assert_allclose(gradient, np.repeat([-0.5, 0.5], half), rtol=1e-12)


@pytest.mark.parametrize("count", [2, 400])
@pytest.mark.parametrize(
    ("label", "rival", "check"),
    [
        (np.inf, -np.inf, np.isfinite),
        (-np.inf, 0, np.isposinf),
        (0, np.inf, np.isposinf),
        (np.inf, np.inf, np.isnan),
        (-np.inf, -np.inf, np.isnan),
        (np.nan, 0, np.isnan),
        (0, np.nan, np.isnan),
    ],
)
def test_multilabel_margin_at_its_limits(count, label, rival, check):
    x, t = np.zeros(500), np.where(np.arange(500) < count, np.arange(500), -1)
    x[1], x[-1] = label, rival
    assert check(lx.MultiLabelMarginLoss()(x, t))


@pytest.mark.parametrize("p", [1, 2])
def test_multi_margin_matches_torch_at_its_corners(p, rng):
    arrays = rng.integers(-2, 3, (40, 5)).astype(float), rng.integers(0, 5, 40)
    assert_as_torch(lx.MultiMarginLoss, F.multi_margin_loss, arrays, p=p)


@pytest.mark.parametrize("x", [[np.nan, 0, 0], [0, np.nan, 0], [np.nan]])
def test_multi_margin_does_not_swallow_nan(x):
    assert np.isnan(lx.MultiMarginLoss()([x], [0]))


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, math.inf])
@pytest.mark.parametrize("swap", [False, True])
def test_triplet_matches_torch_at_ties_corners_and_zero_distances(p, swap, rng):
    arrays = rng.integers(-1, 2, (3, 200, 2)).astype(float)
    if p in (0.5, 1.5):  # whose roots are rounded, so that a corner may fall on either side
        arrays *= [math.pi, math.e]
    wrt = ("anchor", "positive", "negative")
    assert_as_torch(lx.TripletMarginLoss, F.triplet_margin_loss, arrays, wrt, p=p, swap=swap, eps=0)


def test_cosine_matches_torch_at_zero_vectors_corners_and_odd_targets():
    a, b = [[0.0, 0], [1, 0], [1, 2], [0, 0]], [[1.0, 2], [0, 3], [3, 1], [0, 0]]
    arrays, wrt = (a, b, [1.0, -1, 0, -1]), ("input1", "input2")
    assert_as_torch(lx.CosineEmbeddingLoss, F.cosine_embedding_loss, arrays, wrt)
    assert lx.CosineEmbeddingLoss().grad(*arrays, wrt="target").tolist() == [0] * 4


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("small", [(1, 6), (30, 1)], ids=str)
def test_vectors_broadcast_and_their_gradients_are_summed_back(place, small, rng):
    arrays = list(rng.standard_normal((3, 30, 6)))
    arrays[place] = rng.standard_normal(small)
    wrt = ("anchor", "positive", "negative")
    assert_as_torch(lx.TripletMarginLoss, F.triplet_margin_loss, arrays, wrt)
    if place < 2 and small[0] == 1:
        arrays[2] = rng.choice([-1.0, 1.0], 30)
        wrt = ("input1", "input2")
        assert_as_torch(lx.CosineEmbeddingLoss, F.cosine_embedding_loss, arrays, wrt)


@pytest.mark.parametrize(("dtype", "size"), [("f4", 2.0**100), ("f4", 2.0**-100), ("f8", 2.0**600)])
@pytest.mark.parametrize("rows", [2, 40])
def test_norms_neither_overflow_nor_underflow(dtype, size, rows, rng):
    a, b, c = rng.standard_normal((3, rows, 5)).astype(dtype)
    expected = lx.TripletMarginLoss(eps=0, margin=8).value_and_grad(a, b, c)
    value, gradient = lx.TripletMarginLoss(eps=0, margin=8 * size).value_and_grad(
        a * size, b * size, c * size
    )
    assert_same_bits((value / size, gradient), expected)
    if size > 1:
        scale = np.where(np.arange(rows) % 2, size, 1).astype(dtype)[:, None]
        loss = lx.CosineEmbeddingLoss(reduction="none")
        value, gradient = loss.value_and_grad(a * scale, b, 1)
        assert_close(value, loss(a, b, 1), 1e-6)
        assert_close(gradient * scale, loss.grad(a, b, 1), 1e-6)


def test_cosine_keeps_its_digits_for_vectors_that_nearly_agree():
    point = np.float32([3, -1, 2, 3.0001, -1, 2.0002])

    def item(at):
        return formulas.cosine_embedding(EXACT, np.array(at[:3]), np.array(at[3:]), 1)

    value, gradient, _ = exact_terms(item, point, range(3))
    ours = lx.CosineEmbeddingLoss().value_and_grad(point[:3], point[3:], 1)
    assert value < 1e-8
    assert_relative([ours[0], *ours[1]], [value, *gradient], np.float32, 2)


def test_dice_keeps_its_digits_for_a_good_fit_and_an_absent_class():
    x, t = np.float32([[25, 1, 0], [2, 24, -1]]), np.eye(3)[:2]

    def total(at):
        return formulas.dice(EXACT, np.reshape(at, (2, 3)), t).sum()

    value, gradient, _ = exact_terms(total, x.ravel(), range(6))
    ours = lx.DiceLoss(reduction="sum").value_and_grad(x, [0, 1])
    assert_relative([ours[0], *ours[1].ravel()], [value, *gradient], np.float32, 8)


def test_dice_ignores_whatever_an_ignored_pixel_holds(rng):
    x, t = rng.standard_normal((50, 3)), rng.integers(0, 3, 50)
    expected = lx.DiceLoss().value_and_grad(x[10:], t[10:])
    x[:5], x[5:10], t[:10] = np.nan, -np.inf, 255
    value, gradient = lx.DiceLoss(ignore_index=255).value_and_grad(x, t)
    assert_close(value, expected[0])
    assert_close(gradient[10:], expected[1])
    assert not gradient[:10].any()
    assert np.isnan(lx.DiceLoss()(x, t % 3))


@pytest.mark.parametrize("rows", [0, 4])
@pytest.mark.parametrize("smooth", [0, 1])
def test_dice_over_no_pixels(rows, smooth):
    x, t = np.ones((rows, 3)), np.full(rows, -100)
    value, gradient = lx.DiceLoss(smooth=smooth).value_and_grad(x, t)
    assert value == 0
    assert not gradient.any()
    assert lx.DiceLoss(smooth=smooth, reduction="none")(x, t).tolist() == [0, 0, 0]


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
@pytest.mark.parametrize("target", [[0], [[1.0, 0, 0]]], ids=["label", "probabilities"])
def test_softmax_focal_at_its_limits(gamma, target):
    loss = lx.SoftmaxFocalLoss(gamma=gamma)
    for row in ([200, 0, -np.inf], [np.inf, 0, 1]):
        x = np.float32([row])
        results = *loss.value_and_grad(x, target), loss.hvp(x, target, vector=[[1, 2, 3]])
        assert not any(result.any() for result in (*results, loss.hessian_diagonal(x, target)))
    value, gradient = loss.value_and_grad([[-np.inf, 0, 0]], target)
    assert (value, gradient.tolist()) == (np.inf, [[-1, 0.5, 0.5]])


X = np.zeros((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: lx.MultiMarginLoss()(X, [0, -100]), IndexError, r"Target -100 .* target\[1\]"),
        (lambda: lx.MultiMarginLoss()(X, [0, -1]), IndexError, "Target -1 "),
        (lambda: lx.MultiMarginLoss(p=3), ValueError, "1 or 2"),
        (lambda: lx.MultiLabelMarginLoss()(X, [[0, -1, 3], [0] * 3]), IndexError, r"\[0, 2\]"),
        (lambda: lx.MultiLabelMarginLoss()(X, X + 0.5), ValueError, "whole"),
        (lambda: lx.MultiLabelMarginLoss().grad(X, X, wrt="target"), ValueError, "no gradient"),
        (lambda: lx.MultiLabelSoftMarginLoss()(X, X + 2), ValueError, r"target\[0, 0\] is 2"),
        (lambda: lx.MultiLabelSoftMarginLoss(weight=[1])(X, X), ValueError, "3 classes"),
        (lambda: lx.CosineEmbeddingLoss()(X, X, [[1], [1]]), ValueError, r"\(2, 1\)"),
        (lambda: lx.TripletMarginLoss()(X, X, X.T), ValueError, r"negative \(3, 2\)"),
        (lambda: lx.TripletMarginLoss()(1, 2, 3), ValueError, "vectors"),
        (lambda: lx.TripletMarginLoss(margin=0), ValueError, "margin"),
        (lambda: lx.TripletMarginLoss(p=0), ValueError, "above 0"),
        (lambda: lx.DiceLoss()(X, [0, 3]), IndexError, "Target 3 "),
        (lambda: lx.DiceLoss()(X, X - 1), ValueError, "from 0 to 1"),
        (lambda: lx.DiceLoss()(X, [0, 1], sample_weight=[1, 1]), ValueError, r"\(3,\)"),
        (lambda: lx.SoftmaxFocalLoss()(X, X - 1), ValueError, "non-negative"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("scale", [1e-25, 1, 1e30])
@pytest.mark.parametrize("angle", [1, 1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(("width", "order"), [(131, "C"), (131, "F"), (7, "C")])
def test_float32_vectors_keep_the_digits_that_float64_finds(scale, angle, width, order, rng):
    a, noise, other = rng.standard_normal((3, 500, width))
    a, b, c = ((scale * each).astype(np.float32, order) for each in (a, a + angle * noise, other))
    for loss, arrays in [
        (lx.CosineEmbeddingLoss(reduction="none"), (a, b, np.float32([1, 1, -1, 1, 0] * 100))),
        (lx.TripletMarginLoss(reduction="none", margin=scale, eps=0), (a, c, b)),
    ]:
        wrt = loss._names[: 2 + (len(arrays[2].shape) == 2)]
        value, gradients = loss.value_and_grad(*arrays, wrt=wrt)
        exact, slopes = loss.value_and_grad(*(each.astype(float) for each in arrays), wrt=wrt)
        # A subnormal value can be no nearer than half of float32's smallest step.
        np.testing.assert_allclose(value, exact, rtol=3e-7, atol=2.0**-150)
        for found, expected in zip(gradients, slopes, strict=True):
            bound = 3e-7 * np.abs(expected).max(1, keepdims=True) + 1e-44
            assert (np.abs(found - expected) <= bound).all()


def test_a_very_wide_row_needs_no_work_tiles(rng):
    a, b = rng.standard_normal((2, 1, 4_000_000), np.float32)
    assert scratch_bytes(lambda: lx.CosineEmbeddingLoss().grad(a, b, [1])) < 100_000
    assert scratch_bytes(lambda: lx.TripletMarginLoss().grad(a, b, b)) < 100_000


@pytest.mark.parametrize("shape", [(16, 250_000), (40, 100_000)], ids=str)
def test_wide_rows_in_fortran_order_are_read_where_they_lie(shape, rng):
    a, b = (rng.standard_normal(shape[::-1], np.float32).T for _ in range(2))
    loss, target = lx.CosineEmbeddingLoss(), np.ones(len(a))
    assert scratch_bytes(lambda: loss.grad(a, b, target)) < 100_000
    assert_close(loss.grad(a, b, target), loss.grad(a.astype(float, "C"), b, target))
