"""Sums and multiples of losses, against their parts."""

import pickle

import numpy as np
import pytest
import torch
from support import sampled
from support.cases import CASES, SHAPES, each, everything, vectors_for
from support.helpers import LAYOUTS, assert_close, flatten, scratch_bytes

import lossext as lx

BOTH = "input", "target"


def results(loss, x, t, u, **keywords):
    weight = keywords.get("sample_weight")
    return flatten(
        [
            loss(x, t, sample_weight=weight),
            loss.value_and_grad(input=x, target=t, wrt=BOTH, **keywords),
            loss.double_backward(x, t, vector=(u, u), wrt=BOTH, **keywords),
            loss.hessian_diagonal(x, t, **keywords),
            loss.hessian_operator(x, t, sample_weight=weight) @ u,
        ]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("parts", "weighted"),
    [
        ((lx.DiceLoss(), lx.CrossEntropyLoss(), lx.MSELoss(reduction="sum")), False),
        ((lx.LogCoshLoss(), lx.BCEWithLogitsLoss(), lx.KLDivLoss(reduction="batchmean")), True),
        ([kind(reduction="none") for kind in (lx.MSELoss, lx.TweedieLoss, lx.L1Loss)], True),
    ],
)
def test_every_method_is_the_sum_of_the_parts(parts, weighted, dtype, rng):
    x, t, u, weight = rng.uniform(0.1, 0.9, (4, 6, 3, 5)).astype(dtype)
    keywords = {"grad_output": u if parts[0].reduction == "none" else 1.5}
    keywords["sample_weight"] = weight if weighted else None
    total = 2 * (parts[0] + parts[1] * 0.25) + np.float32(-3) * parts[2]
    apart = [results(part, x, t, u, **keywords) for part in parts]
    for found, a, b, c in zip(results(total, x, t, u, **keywords), *apart, strict=True):
        assert found.dtype == dtype
        assert_close(found, 2 * a.astype(float) + 0.5 * b - 3 * c)


@each(CASES)
def test_every_loss_adds_to_the_results_of_another(case, rng):
    for shape, layout in zip(SHAPES, ["read-only", "fortran", "channels-last"], strict=True):
        arrays = [LAYOUTS[layout](array) for array in case.arrays(rng, shape, np.float32)]
        loss, vectors = case.loss(shape), vectors_for(case, rng, arrays)
        found, alone = (everything(case, x, arrays, vectors) for x in (loss + 3 * loss, loss))
        for actual, once in zip(flatten(found), flatten(alone), strict=True):
            assert_close(actual, 4 * once.astype(float))


def test_a_broadcast_array_gets_the_sum_of_its_gradients(rng):
    x, t = rng.normal(size=(700, 3)), rng.normal(size=3)
    found = (lx.MSELoss() + 2 * lx.L1Loss()).grad(x, t, wrt=BOTH)
    exact = (2 * (x - t) + 2 * np.sign(x - t)) / x.size
    assert_close(found[0], exact)
    assert_close(found[1], -exact.sum(0))


def test_a_factor_saves_a_small_half_gradient():
    gradient = (1e4 * lx.MSELoss()).grad(np.full(2**20, 0.01, np.float16), 0)
    assert_close(gradient, np.full(2**20, 1e4 * 2 * float(np.float16(0.01)) / 2**20))


def test_a_part_that_overflows_float32_is_added_once():
    x = np.float32([[3e38, -3e38], [0, 0], [0, 0], [0, 0]])
    value, gradient = (lx.DiceLoss() + lx.CrossEntropyLoss()).value_and_grad(x, [1, 0, 0, 0])
    assert_close(value, 1.5e38)
    assert_close(gradient[0], [0.25, -0.25])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("resize", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_a_sum_holds_no_more_than_a_part(dtype, resize, binary, rng):
    x = rng.random((2, 3, 256, 256), np.float32).astype(dtype)
    side, out = 300 if resize else 256, np.empty_like(x)
    t = rng.integers(0, 2, (2, 3, side, side) if binary else (2, side, side), np.uint8)
    dice = lx.DiceLoss(sigmoid=binary, resize=resize)
    pixels = (lx.BCEWithLogitsLoss if binary else lx.CrossEntropyLoss)(resize=resize)
    total, *parts = (
        scratch_bytes(lambda loss=loss: loss.grad(x, t, out=out))
        for loss in (dice + 0.5 * pixels, dice, pixels)
    )
    assert total < max(parts) + 10_000 * lx.get_num_threads()


def torch_dice(p, t, pixel_weight, class_weight):
    overlap, size = ((pixel_weight * each).sum((0, 2, 3)) for each in (p * t, p + t))
    return (class_weight * (1 - (2 * overlap + 1e-5) / (size + 1e-5))).sum() / class_weight.sum()


def assert_as_torch(loss, exact, x, t, sample_weight, rng):
    u, leaf = rng.normal(size=x.shape), torch.tensor(x)
    hessian = torch.autograd.functional.hessian(exact, leaf).reshape(x.size, x.size).numpy()
    value, gradient = loss.value_and_grad(x, t, sample_weight=sample_weight)
    assert_close(value, exact(leaf))
    assert_close(gradient, torch.autograd.functional.jacobian(exact, leaf))
    hvp = loss.hvp(x, t, vector=u, sample_weight=sample_weight)
    assert_close(hvp.ravel(), hessian @ u.ravel())
    diagonal = loss.hessian_diagonal(x, t, sample_weight=sample_weight)
    assert_close(diagonal.ravel(), hessian.diagonal())


@pytest.mark.parametrize("weights", [(2, 3, 4), (2, 1, 1), (4,)], ids=str)
def test_dice_plus_cross_entropy_weighs_pixels_and_classes(weights, rng):
    x, labels = rng.normal(size=(2, 3, 3, 4)), rng.integers(0, 3, (2, 3, 4))
    weight, classes = np.arange(np.prod(weights)).reshape(weights) % 3 * 0.75, [0, 1, 2.0]
    t, w, c = torch.tensor(labels), torch.tensor(weight).expand(2, 3, 4), torch.tensor(classes)

    def exact(x):
        one_hot = torch.nn.functional.one_hot(t, 3).movedim(-1, 1)
        items = torch.nn.functional.cross_entropy(x, t, c.double(), reduction="none")
        pixels = (w * items).sum() / (w * c[t]).sum()
        return torch_dice(x.softmax(1), one_hot, w[:, None], c) + 0.5 * pixels

    loss = lx.DiceLoss(weight=classes) + 0.5 * lx.CrossEntropyLoss(weight=classes)
    assert_as_torch(loss, exact, x, np.where(w.numpy() > 0, labels, 99), weight, rng)


@pytest.mark.parametrize("weights", [(2, 2, 3, 4), (2, 1, 3, 4), (2, 1, 1)], ids=str)
def test_binary_dice_plus_bce_weighs_elements(weights, rng):
    x, mask = rng.normal(size=(2, 2, 3, 4)), rng.random((2, 2, 3, 4))
    weight = np.arange(np.prod(weights)).reshape(weights) % 3 * 0.75
    t, w = torch.tensor(mask), torch.tensor(weight).expand(x.shape)

    def exact(x):
        items = torch.nn.functional.binary_cross_entropy_with_logits(x, t, reduction="none")
        return torch_dice(x.sigmoid(), t, w, torch.ones(2)) + (w * items).sum() / w.sum()

    loss = lx.DiceLoss(sigmoid=True) + lx.BCEWithLogitsLoss()
    assert_as_torch(loss, exact, x, np.where(w.numpy() > 0, mask, np.nan), weight, rng)


def test_a_sum_of_dice_losses_alone_weighs_classes(rng):
    x, labels = rng.normal(size=(2, 3, 5)), rng.integers(0, 3, (2, 5))
    parts = lx.DiceLoss(), lx.DiceLoss(alpha=1, beta=1)
    apart = [part(x, labels, sample_weight=[0, 1, 2]) for part in parts]
    assert_close(sum(parts)(x, labels, sample_weight=[0, 1, 2]), sum(apart))


def test_out_receives_the_gradient_and_labels_have_none(rng):
    x, labels, loss = rng.random((4, 3)), [0, 2, 1, 1], lx.DiceLoss() + lx.CrossEntropyLoss()
    out = np.empty_like(x)
    assert loss.grad(x, labels, out=out) is out
    assert_close(out, lx.DiceLoss().grad(x, labels) + lx.CrossEntropyLoss().grad(x, labels))
    with pytest.raises(ValueError, match="no gradient"):
        loss.grad(x, labels, wrt="target")


def test_sampled_losses_add_their_rows_and_keep_to_first_order(rng):
    arrays, a, b = sampled.draw(rng), lx.BPRLoss(), lx.NegativeSamplingLoss()
    dense = [loss.grad(*arrays, wrt="weight").to_dense() for loss in (a + 2 * b, a, b)]
    assert_close(dense[0], dense[1] + 2 * dense[2])
    with pytest.raises(NotImplementedError, match="BPRLoss has no second"):
        (a + b).hvp(*arrays, vector=arrays[0])


def test_a_sum_is_a_value_that_pickles_by_its_parts():
    for loss in (0.5 * lx.L1Loss(), sum([lx.MSELoss(), 2 * lx.L1Loss(), lx.HuberLoss()])):
        stored = pickle.dumps(loss)
        assert b"lossext._" not in stored
        assert pickle.loads(stored) == loss != 2 * loss
        assert hash(pickle.loads(stored)) == hash(loss)
    assert repr(0.5 * lx.L1Loss()) == "0.5 * L1Loss(reduction='mean', empty_mean=nan)"


def test_what_has_no_meaning_is_refused():
    x, labels = np.ones((3, 3, 2)), np.zeros((3, 2), int)
    with pytest.raises(TypeError, match="same arrays"):
        lx.MSELoss() + lx.TripletMarginLoss()
    with pytest.raises(ValueError, match='"none"'):
        lx.MSELoss() + lx.L1Loss(reduction="none")
    with pytest.raises(ValueError, match="factor must be finite"):
        np.inf * lx.MSELoss()
    with pytest.raises(TypeError):
        lx.MSELoss() + 1
    with pytest.raises(ValueError, match=r"DiceLoss \(3,\), CrossEntropyLoss \(3, 2\)"):
        (lx.DiceLoss(reduction="none") + lx.CrossEntropyLoss(reduction="none"))(x, labels)
    with pytest.raises(ValueError, match="one sample_weight for all the classes"):
        (lx.DiceLoss() + lx.MSELoss())(x, x, sample_weight=x)
    with pytest.raises(ValueError, match=r"shape \(3,\) does not broadcast .*\(3, 2\)"):
        (lx.DiceLoss() + lx.CrossEntropyLoss())(x, labels, sample_weight=[0, 1, 1])
    with pytest.raises(ValueError, match=r"divide by 3\.0, 6\.0"):
        (lx.DiceLoss() + lx.CrossEntropyLoss()).total_weight(x, labels)
    assert (lx.MSELoss() + lx.L1Loss()).total_weight(x, x) == 18
