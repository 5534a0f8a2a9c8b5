"""Resized losses against torch's `interpolate`, and Dice's family against MONAI."""

import warnings

import numpy as np
import pytest
import torch
from support.helpers import LAYOUTS, assert_close, assert_same_bits, scratch_bytes

import lossext as lx

with warnings.catch_warnings(action="ignore"):
    from monai import losses as monai

LOSSES = {
    "plain": (lx.CrossEntropyLoss, {}),
    "smoothed": (
        lx.CrossEntropyLoss,
        {"label_smoothing": 0.1, "z_loss": 0.01, "weight": [1, 0, 3]},
    ),
    "focal": (lx.SoftmaxFocalLoss, {"weight": [1, 2, 3]}),
    "dice": (lx.DiceLoss, {}),
    "tversky": (lx.DiceLoss, {"per_sample": True, "alpha": 0.2}),
}
SIZES = [
    ((16, 16), (64, 64)),
    ((7, 90), (101, 613)),  # several boxes and strips, at no whole ratio
    ((150, 700), (40, 33)),  # smaller than the logits
    ((1, 5), (9, 1)),
    ((6, 6), (6, 6)),
    ((3000,), (20_000,)),
    ((5, 4, 6), (11, 70, 5)),
    ((9, 2, 2), (2, 3, 3)),
]


def interpolated(x, size, align_corners):
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return torch.nn.functional.interpolate(x, size, mode=mode, align_corners=align_corners)


def in_two_steps(plain, x, target, size, align_corners=False, **keywords):
    """torch resizes, and carries back the gradient of the plain loss, which has its own tests."""
    small = torch.tensor(x.astype(float), requires_grad=True)
    large = interpolated(small, size, align_corners)
    value, gradient = plain.value_and_grad(large.detach().numpy(), target, **keywords)
    return value, torch.autograd.grad(large, small, torch.tensor(gradient))[0]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("small", "large"), SIZES, ids=str)
@pytest.mark.parametrize("align_corners", [False, True])
def test_resizing_is_torchs_interpolate(name, small, large, align_corners, rng):
    kind, options = LOSSES[name]
    x, labels = rng.standard_normal((2, 3, *small), np.float32), rng.integers(0, 4, (2, *large))
    for reduction in ("mean", "none"):
        plain = kind(ignore_index=3, reduction=reduction, **options)
        items = kind(ignore_index=3, reduction="none", **options)._kernel.item_shape(
            [np.broadcast_to(0, (2, 3, *large))]
        )
        keywords = {"sample_weight": rng.integers(0, 3, items) + (kind is lx.DiceLoss)}
        keywords["grad_output"] = rng.random(items if reduction == "none" else ())
        expected = in_two_steps(plain, x, labels, large, align_corners, **keywords)
        loss = kind(**plain._options() | {"resize": True, "align_corners": align_corners})
        for dtype, tolerance in ((np.float32, None), (np.float64, 1e-11)):
            found = loss.value_and_grad(x.astype(dtype), labels, **keywords)
            assert_close(found[0], expected[0], tolerance)
            assert_close(found[1], expected[1], tolerance)


@pytest.mark.parametrize("name", LOSSES)
def test_every_layout_type_and_thread_count(name, rng, on_threads):
    kind, options = LOSSES[name]
    loss = kind(resize=True, **options)
    x, labels = rng.standard_normal((1, 3, 50, 90), np.float32), rng.integers(0, 3, (1, 200, 600))
    results = on_threads(lambda: loss.value_and_grad(x, labels))
    assert_same_bits(*results)
    for hold in LAYOUTS.values():
        assert_same_bits(
            loss.value_and_grad(hold(x), hold(labels[:, None].astype("u1"))), results[0]
        )
    last = kind(resize=True, axis=-1, **options).grad(np.moveaxis(x, 1, -1).copy(), labels)
    assert_same_bits(np.moveaxis(last, -1, 1), results[0][1])
    out = np.full(x.shape, np.nan, np.float16)
    loss.grad(x.astype(np.float16), labels, grad_output=1e4, out=out)
    assert_close(out, loss.grad(x.astype(np.float16).astype(float), labels, grad_output=1e4))


@pytest.mark.parametrize(
    "kind",
    [
        lx.CrossEntropyLoss,
        lx.BCEWithLogitsLoss,
        lx.SigmoidFocalLoss,
        lambda **k: lx.DiceLoss(sigmoid=True, **k),
    ],
)
def test_resizing_to_probabilities_which_have_a_gradient(kind, rng):
    x, t = rng.normal(size=(2, 3, 5, 4)), rng.random((2, 3, 17, 9))
    value, gradients = kind(resize=True).value_and_grad(x, t, wrt=("input", "target"))
    expected = in_two_steps(kind(), x, t, (17, 9))
    assert_close(value, expected[0])
    assert_close(gradients[0], expected[1])
    large = interpolated(torch.tensor(x), (17, 9), False).numpy()
    assert_close(gradients[1], kind().grad(large, t, wrt="target"))


BINARY = {
    "bce": (lx.BCEWithLogitsLoss, {}),
    "smoothed": (lx.BCEWithLogitsLoss, {"label_smoothing": 0.1}),
    "weighted": (lx.BCEWithLogitsLoss, {"pos_weight": 3}),
    "focal": (lx.SigmoidFocalLoss, {}),
    "any gamma": (lx.SigmoidFocalLoss, {"gamma": 0.5, "alpha": None}),
}


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize(("small", "large"), SIZES, ids=str)
def test_resized_binary_losses_are_torchs_interpolate(name, small, large, rng):
    kind, options = BINARY[name]
    for channels, reduction, align_corners in ((1, "mean", False), (2, "none", True)):
        x, t = rng.standard_normal((2, channels, *small)), rng.random((2, channels, *large))
        if "pos_weight" in options:
            options = {"pos_weight": rng.random((channels, 1, 1, 1)[: len(small) + 1])}
        keywords = {"sample_weight": rng.integers(0, 3, t.shape)}
        keywords["grad_output"] = rng.random(t.shape if reduction == "none" else ())
        plain = kind(reduction=reduction, **options)
        expected = in_two_steps(plain, x, t, large, align_corners, **keywords)
        loss = kind(reduction=reduction, resize=True, align_corners=align_corners, **options)
        for dtype, tolerance in ((np.float32, None), (np.float64, 1e-11)):
            found = loss.value_and_grad(x.astype(dtype), t, **keywords)
            assert_close(found[0], expected[0], tolerance)
            assert_close(found[1], expected[1], tolerance)


def test_resized_dice_plus_bce_is_monais_on_any_layout_and_thread_count(rng, on_threads):
    x, t = rng.standard_normal((2, 1, 40, 150), np.float32), rng.random((2, 1, 160, 600)) < 0.3
    loss = lx.DiceLoss(sigmoid=True, per_sample=True, resize=True)
    loss += lx.BCEWithLogitsLoss(resize=True)
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    large = interpolated(leaf, t.shape[2:], False)
    expected = monai.DiceCELoss(sigmoid=True)(large, torch.tensor(t).double())
    results = on_threads(lambda: loss.value_and_grad(x, t))
    assert_close(results[0][0], expected.detach())
    assert_close(results[0][1], torch.autograd.grad(expected, leaf)[0])
    assert_same_bits(*results, *(loss.value_and_grad(h(x), h(t)) for h in LAYOUTS.values()))


def test_what_resized_binary_losses_refuse():
    loss, x = lx.BCEWithLogitsLoss(resize=True), np.ones((2, 3, 4, 4))
    for shape in [(2, 8, 8), (2, 1, 8, 8), (1, 3, 8, 8)]:
        with pytest.raises(ValueError, match=rf"{shape}.* does not fit .*\(2, 3, 4, 4\)"):
            loss(x, np.zeros(shape))
    with pytest.raises(ValueError, match=r"target\[1, 2, 7, 0\] is 255"):
        loss(x, np.pad([[[[255]]]], [(1, 0), (2, 0), (7, 0), (0, 7)]))
    with pytest.raises(NotImplementedError, match="resize=True has no second"):
        loss.hvp(x, np.zeros((2, 3, 8, 8)), vector=x)


@pytest.mark.parametrize("shape", [(2, 1, 700), (3, 4, 50), (2, 130)], ids=str)
def test_void_pixels_of_a_binary_mask_are_left_out(shape, rng):
    x, u, mask = rng.normal(size=shape), rng.normal(size=shape), rng.integers(0, 2, shape, "u1")
    kept = rng.random(shape) < 0.8
    pixels = (0, *range(2, len(shape)))

    def exact(x):
        p, t = x.sigmoid() * torch.tensor(kept), torch.tensor(mask * kept)
        return (1 - (2 * (p * t).sum(pixels) + 0.5) / ((p + t).sum(pixels) + 0.5)).mean()

    value, hvp = torch.autograd.functional.hvp(exact, torch.tensor(x), torch.tensor(u))
    gradient = torch.autograd.functional.jacobian(exact, torch.tensor(x))
    loss = lx.DiceLoss(sigmoid=True, ignore_index=255, smooth=0.5)
    arrays = np.where(kept, x, np.nan), np.where(kept, mask, 255)
    assert_close(loss(*arrays), value)
    assert_close(loss.grad(*arrays), gradient)
    assert_close(loss.grad(*arrays, wrt=("input", "target"))[0], gradient)
    assert_close(loss.hvp(*arrays, vector=u), hvp)


@pytest.mark.parametrize("sigmoid", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_dice_names_a_target_that_is_no_probability(sigmoid, reduction):
    x, t = np.zeros((2, 2, 3, 600))
    t[0, 0, 5], t[1, 2, 7] = -1, 254
    loss = lx.DiceLoss(sigmoid=sigmoid, reduction=reduction, ignore_index=255 if sigmoid else -100)
    with pytest.raises(ValueError, match=r"target\[0, 0, 5\] is -1"):
        loss.grad(x, t)
    with pytest.raises(ValueError, match=r"target\[1, 2, 7\] is 254"):
        loss(x, t, sample_weight=[0, 1, 1])
    with pytest.raises(ValueError, match="mask's own 1"):
        lx.DiceLoss(sigmoid=True, ignore_index=1)(x, x)


@pytest.mark.parametrize("kind", [lx.NLLLoss, lx.CrossEntropyLoss, lx.SoftmaxFocalLoss])
@pytest.mark.parametrize("axis", [1, -1])
def test_weights_may_have_a_class_axis_of_length_one_like_labels(kind, axis, rng):
    x, labels = rng.normal(size=(3, 3, 3, 3)), rng.integers(0, 3, (3, 3, 3))
    loss, weight = kind(axis=axis), rng.random(labels.shape)
    expected = np.average(kind(axis=axis, reduction="none")(x, labels), weights=weight)
    found = loss(x, np.expand_dims(labels, axis), sample_weight=np.expand_dims(weight, axis))
    assert_close(found, expected)


def test_monai_divides_weighted_classes_by_their_number(rng):
    x, t = torch.tensor(rng.normal(size=(3, 3, 6))), torch.tensor(rng.integers(0, 3, (3, 1, 6)))
    weight = np.array([1.0, 2, 4])
    theirs = monai.DiceLoss(softmax=True, to_onehot_y=True, weight=torch.tensor(weight))(x, t)
    assert_close(weight.mean() * lx.DiceLoss(per_sample=True, weight=weight)(x, t), theirs, 1e-10)


def test_the_large_logits_are_never_held(rng):
    x, labels = rng.random((1, 150, 64, 64), np.float32), np.zeros((1, 512, 512), np.uint8)
    row = 150 * 512 * 4
    for loss in (lx.CrossEntropyLoss(resize=True), lx.DiceLoss(resize=True)):
        used = scratch_bytes(lambda loss=loss: loss.grad(x, labels))
        assert used < 2 * row * lx.get_num_threads()


def test_a_resized_loss_over_nothing():
    value, gradient = lx.CrossEntropyLoss(resize=True).value_and_grad(
        np.ones((2, 3, 4)), np.zeros((2, 0), int)
    )
    assert np.isnan(value) and not gradient.any()


def test_what_resizing_cannot_do_is_refused():
    loss, x = lx.CrossEntropyLoss(resize=True), np.ones((2, 3, 4, 4))
    for shape in [(3, 8, 8), (2, 8), (2, 2, 8, 8), (2, 1, 1, 8, 8)]:
        with pytest.raises(ValueError, match=rf"{shape}.* does not fit .*\(2, 3, 4, 4\)"):
            loss(x, np.zeros(shape, int))
    with pytest.raises(ValueError, match="1 to 3 spatial axes"):
        loss(x[:, :, 0, 0], [0, 1])
    with pytest.raises(IndexError, match=r"Target 3 .* target\[1, 7, 0\]"):
        loss(x, np.pad([[[3]]], [(1, 0), (7, 0), (0, 7)]))
    with pytest.raises(ValueError, match="overlaps input"):
        loss.grad(x, np.zeros((2, 8, 8)), out=x)
    with pytest.raises(NotImplementedError, match="resize=True has no second"):
        loss.hvp(x, np.zeros((2, 8, 8)), vector=x)
    with pytest.raises(ValueError, match="only with resize"):
        lx.DiceLoss(align_corners=True)(x, x)


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("sigmoid", [False, True])
def test_dices_family_is_monais(per_sample, sigmoid, rng):
    x = torch.tensor(rng.normal(size=(3, 4, 6, 5)), requires_grad=True)
    t = torch.tensor(rng.random(x.shape) < 0.4 if sigmoid else rng.integers(0, 4, (3, 1, 6, 5)))
    how = {"sigmoid": sigmoid, "softmax": not sigmoid, "to_onehot_y": not sigmoid}
    how |= {"batch": not per_sample}
    halved = {"smooth_nr": 0.5e-5, "smooth_dr": 0.5e-5}  # MONAI's Tversky has no factors of 2
    for theirs, options, weight in [
        (monai.DiceLoss(**how), {}, None),
        (monai.DiceLoss(include_background=False, **how), {}, [0, 1, 1, 1]),
        (monai.DiceLoss(jaccard=True, **how), {"alpha": 1, "beta": 1}, None),
        (
            monai.TverskyLoss(alpha=0.3, beta=0.7, **halved, **how),
            {"alpha": 0.3, "beta": 0.7},
            None,
        ),
    ]:
        loss = lx.DiceLoss(sigmoid=sigmoid, per_sample=per_sample, **options)
        value, gradient = loss.value_and_grad(x.detach(), t, sample_weight=weight)
        expected = theirs(x, t.double())
        assert_close(value, expected.detach(), 1e-10)
        assert_close(gradient, torch.autograd.grad(expected, x)[0], 1e-10)


@pytest.mark.parametrize("shape", [(3, 1, 700), (3, 4, 700), (2, 200, 16), (5, 130)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_binary_dices_gradient_alone_is_monais(shape, layout, rng):
    x, mask = rng.standard_normal(shape, np.float32), rng.random(shape) < 0.3
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    theirs = monai.DiceLoss(sigmoid=True, batch=True)
    theirs(leaf[..., None], torch.tensor(mask)[..., None].double()).backward()
    assert_close(lx.DiceLoss(sigmoid=True).grad(LAYOUTS[layout](x), mask), leaf.grad)


@pytest.mark.parametrize("shape", [(3, 700, 16), (1, 700, 16), (2, 3, 256), (2, 700, 32)], ids=str)
@pytest.mark.parametrize("smoothing", [0, 0.1, 1])
def test_samples_that_lie_as_tiles_match_torch(shape, smoothing, rng):
    x = rng.standard_normal(shape, np.float32)
    labels = rng.integers(0, shape[1], shape[::2])
    labels[0, 3] = -100
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    exact = torch.nn.functional.cross_entropy(leaf, torch.tensor(labels), label_smoothing=smoothing)
    exact.backward()
    for out in (None, x):
        value, gradient = lx.CrossEntropyLoss(label_smoothing=smoothing).value_and_grad(
            x, labels, out=out
        )
        assert_close(value, exact.detach())
        assert_close(gradient, leaf.grad)


def test_smoothing_many_classes_takes_less_than_the_input_on_a_thread(rng, on_threads):
    x, labels = rng.standard_normal((2, 50257, 32), np.float32), np.ones((2, 32), int)
    loss = lx.CrossEntropyLoss(label_smoothing=0.1)
    on_one, *on_more = on_threads(lambda: scratch_bytes(lambda: loss.grad(x, labels)))
    assert on_one < x.nbytes
    assert max(on_more) < 2 * x.nbytes + 4096  # the tiles, and a few numbers for each task


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (lx.DiceLoss, r"DiceLoss\(sigmoid=True\)"),
        (lx.SoftmaxFocalLoss, "SigmoidFocalLoss"),
        (lx.CrossEntropyLoss, "BCEWithLogitsLoss"),
        (lx.DistillationLoss, "BCEWithLogitsLoss"),
        (lambda: lx.CrossEntropyLoss(resize=True), "BCEWithLogitsLoss"),
        (lambda: lx.DiceLoss(sigmoid=True) + lx.CrossEntropyLoss(), "BCEWithLogitsLoss"),
    ],
)
def test_a_softmax_over_one_class_is_refused(kind, words):
    with pytest.raises(ValueError, match=f"softmax over one class.*{words}"):
        kind().grad(np.ones((2, 1, 8, 8)), np.ones((2, 1, 8, 8)))


def test_the_sigmoid_form_trains_on_one_channel():
    x, t = [[[-4.0, 4.0]]], [[[1, 0]]]
    assert np.sign(lx.DiceLoss(sigmoid=True).grad(x, t)).tolist() == [[[-1, 1]]]
    with pytest.raises(ValueError, match=r"mask of the input's shape \(1, 1, 2\)"):
        lx.DiceLoss(sigmoid=True)(x, [[1, 0]])


def test_dice_holds_a_few_numbers_for_each_class(rng):
    x = rng.random((1, 500_000), np.float32)
    assert scratch_bytes(lambda: lx.DiceLoss().grad(x, [3])) < 7 * 8 * x.size  # sums, and a tile
