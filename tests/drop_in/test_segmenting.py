"""Binary masks, void pixels and masked sums in torch, beside their definitions."""

import pytest
import torch
import torch.nn.functional as theirs
from support.operators import our_operators, run_as
from torch.autograd import grad
from torch.testing import assert_close

import lossext as lx
from lossext.torch import as_module, functional, nn, restore

WAYS = pytest.mark.parametrize("how", ["eager", "compiled", "exported"])
FLOAT64 = {"dtype": torch.float64}


def logits_and_mask(channels=2):
    torch.manual_seed(0)
    x = torch.randn(2, channels, 4, 5, requires_grad=True, **FLOAT64)
    return x, (torch.rand(2, channels, 9, 7) < 0.4).double()


def enlarged(x, align_corners=False):
    return theirs.interpolate(x, (9, 7), mode="bilinear", align_corners=align_corners)


def dice(p, t, kept):
    overlap, sizes = (kept * p * t).sum((0, 2, 3)), (kept * (p + t)).sum((0, 2, 3))
    return 1 - (2 * overlap + 1e-5) / (sizes + 1e-5)


def check(module, how, expected, x, *others, **named):
    value = run_as(how, module, x, *others, **named)
    assert_close(value, expected)
    assert_close(grad(2 * value.sum(), x), grad(2 * expected.sum(), x))


@WAYS
def test_resized_binary_cross_entropy_keeps_torchs_weights(how):
    x, t = logits_and_mask()
    weights = {"weight": torch.rand(9, 7, **FLOAT64), "pos_weight": torch.rand(2, 1, 1, **FLOAT64)}
    expected = theirs.binary_cross_entropy_with_logits(enlarged(x, True), t, **weights)
    check(nn.BCEWithLogitsLoss(resize=True, align_corners=True, **weights), how, expected, x, t)


@WAYS
def test_resized_sigmoid_focal_loss(how):
    x, t = logits_and_mask()
    entropy = theirs.binary_cross_entropy_with_logits(enlarged(x), t, reduction="none")
    expected = (0.75 - 0.5 * t) * (enlarged(x).sigmoid() - t) ** 2 * entropy
    check(nn.SigmoidFocalLoss("none", resize=True), how, expected, x, t.bool())


@WAYS
@pytest.mark.parametrize("resize", [False, True])
def test_binary_losses_mask_void_pixels_and_average_over_the_others(how, resize):
    x, t = logits_and_mask()
    x = x if resize else enlarged(x).detach().requires_grad_()
    kept, factor = torch.rand(t.shape) < 0.8, torch.rand(2, 1, 1, **FLOAT64)
    for module, pos_weight in [
        (nn.BCEWithLogitsLoss(pos_weight=factor, resize=resize), factor),
        (nn.SigmoidFocalLoss(alpha=None, gamma=0, resize=resize), None),
    ]:
        items = theirs.binary_cross_entropy_with_logits(
            enlarged(x), t, reduction="none", pos_weight=pos_weight
        )
        check(module, how, items[kept].mean(), x, t.where(kept, 255).byte(), sample_weight=kept)


@pytest.mark.parametrize(
    "module",
    [
        nn.BCEWithLogitsLoss(resize=True),
        nn.SigmoidFocalLoss(resize=True),
        nn.DiceLoss(sigmoid=True, resize=True),
        as_module(
            lx.DiceLoss(sigmoid=True, resize=True, ignore_index=255)
            + lx.BCEWithLogitsLoss(resize=True)
        ),
    ],
)
def test_an_unmasked_void_pixel_never_gives_a_number(module):
    x, t = logits_and_mask(1)
    t[1, 0, 2, 3] = 255
    with pytest.raises(ValueError, match=r"target\[1, 0, 2, 3\] is 255"):
        module(x, t.byte())
    assert run_as("exported", module, x, t.byte()).isnan()


def test_weights_that_do_not_fit_are_named():
    x, t = logits_and_mask()
    with pytest.raises(ValueError, match="not both"):
        nn.BCEWithLogitsLoss(t, resize=True)(x, t, sample_weight=t)
    with pytest.raises(RuntimeError, match=r"weight must have shape \(2,\)"):
        functional.dice_loss(x, t, resize=True, weight=torch.ones(2, 1))
    with pytest.raises(TypeError, match="weight must be a tensor, not list"):
        functional.dice_loss(x, t, resize=True, weight=[1, 2])
    with pytest.raises(TypeError, match="sample_weight must be a tensor, not ndarray"):
        functional.sigmoid_focal_loss(x, t, resize=True, sample_weight=t.numpy())


@WAYS
def test_sigmoid_dice_leaves_out_void_pixels(how):
    x, t = logits_and_mask(1)
    kept = torch.rand(t.shape) < 0.8
    module = nn.DiceLoss(255, sigmoid=True, resize=True)
    expected = dice(enlarged(x).sigmoid(), t, kept).mean()
    check(module, how, expected, x, t.where(kept, 255).byte())


@WAYS
def test_a_binary_sum_masks_pixels(how):
    x, t = logits_and_mask()
    kept = torch.rand(2, 1, 9, 7) < 0.8
    loss = lx.DiceLoss(sigmoid=True, resize=True) + 0.5 * lx.BCEWithLogitsLoss(resize=True)
    entropy = theirs.binary_cross_entropy_with_logits(enlarged(x), t, reduction="none")
    expected = dice(enlarged(x).sigmoid(), t, kept).mean() + 0.5 * entropy[kept.expand_as(t)].mean()
    check(as_module(loss), how, expected, x, t.where(kept, torch.nan), sample_weight=kept)


@WAYS
def test_a_sum_over_classes_masks_pixels_and_leaves_out_the_background(how):
    x = logits_and_mask(3)[0]
    labels, kept = torch.randint(3, (2, 4, 5)), torch.rand(2, 4, 5) < 0.8
    one_hot = theirs.one_hot(labels, 3).movedim(-1, 1)
    expected = dice(x.softmax(1), one_hot, kept[:, None])[1:].mean()
    expected = expected + theirs.cross_entropy(x, labels.where(kept, -100))
    module = as_module(lx.DiceLoss(weight=[0, 1, 1]) + lx.CrossEntropyLoss())
    check(module, how, expected, x, labels.where(kept, 255), sample_weight=kept)


@WAYS
@pytest.mark.parametrize("resize", [False, True])
def test_a_mask_may_have_the_shape_of_labels_with_a_channel_axis(how, resize):
    x = logits_and_mask(3)[0]
    x = x if resize else enlarged(x).detach().requires_grad_()
    labels, kept = torch.randint(3, (2, 1, 9, 7)), torch.rand(2, 1, 9, 7) < 0.8
    large = enlarged(x)
    entropy = theirs.cross_entropy(large, labels.where(kept, -100)[:, 0])
    overlap = dice(large.softmax(1), labels == torch.arange(3)[:, None, None], kept).mean()
    loss = lx.DiceLoss(resize=resize) + lx.CrossEntropyLoss(resize=resize)
    check(as_module(loss), how, overlap + entropy, x, labels.where(kept, 255), sample_weight=kept)


@pytest.mark.parametrize("how", ["eager", "exported"])
def test_weights_that_could_be_of_samples_or_of_channels_are_refused(how):
    x, t = logits_and_mask()
    for module, logits in [
        (as_module(lx.DiceLoss(sigmoid=True) + lx.BCEWithLogitsLoss()), t),
        (nn.BCEWithLogitsLoss(resize=True), x),
        (nn.SigmoidFocalLoss(resize=True), x),
    ]:
        with pytest.raises(ValueError, match=r"weights\[:, None\]"):
            run_as(how, module, logits, t, sample_weight=t[:, 0])


def test_a_sum_is_one_call():
    x, t = logits_and_mask()
    module = as_module(lx.DiceLoss(sigmoid=True, resize=True) + lx.BCEWithLogitsLoss(resize=True))
    assert our_operators(lambda: module(x, t))[1] == {"lossext::loss"}
    assert all(
        each is None or each.variable is x for each, _ in module(x, t).grad_fn.next_functions
    )


def test_a_softmax_over_one_channel_is_an_error_unless_the_call_is_torchs():
    x, t = logits_and_mask(1)
    x = enlarged(x).detach()
    assert functional.cross_entropy(x, t) == theirs.cross_entropy(x, t) == 0
    assert nn.CrossEntropyLoss()(x, 0 * t[:, 0].long()) == 0
    for call in (
        nn.DiceLoss(),
        nn.SoftmaxFocalLoss(),
        nn.CrossEntropyLoss(resize=True),
        as_module(lx.DiceLoss(sigmoid=True) + lx.CrossEntropyLoss()),
    ):
        for how in ("eager", "exported"):
            with pytest.raises(ValueError, match=r"(?i)sigmoid|BCEWithLogits"):
                run_as(how, call, x, t)


def test_resize_is_refused_where_it_would_be_dropped():
    x, t = logits_and_mask()
    with pytest.raises(ValueError, match="uses resize"):
        restore(nn.BCEWithLogitsLoss(resize=True))
    with pytest.raises(ValueError, match="only with resize"):
        functional.binary_cross_entropy_with_logits(x, x, align_corners=True)
    with pytest.raises(ValueError, match="only their spatial lengths"):
        functional.binary_cross_entropy_with_logits(x, t[:1], resize=True)
