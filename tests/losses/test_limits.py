"""Hard inputs with their right values: infinities, zeros, corners and ignored items."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy import inf, log, nan

import lossext as lx

BOTH = ("input", "target")
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=3e-6, atol=0)


# kind, options, arrays, value, gradients (None: not looked at)
POINTWISE = [
    (lx.SoftMarginLoss, {}, (2, 1), 0.126928, (-0.1192029, -0.238406)),
    (lx.SoftMarginLoss, {}, (-95, 1), 95, (-1, 95)),
    (lx.SoftMarginLoss, {}, (inf, 1), 0, (0, 0)),
    (lx.SoftMarginLoss, {}, (inf, -1), inf, (1, -inf)),
    (lx.SoftMarginLoss, {}, (inf, 0), log(2), (0, 0)),
    (lx.KLDivLoss, {}, (-0.25, 1), 0.25, (-1, 1.25)),
    (lx.KLDivLoss, {}, (-inf, 0), 0, (0, 0)),
    (lx.KLDivLoss, {}, (-1, 0), 0, (0, 0)),
    (lx.KLDivLoss, {}, (-inf, 0.5), inf, (-0.5, inf)),
    (lx.KLDivLoss, {"log_target": True}, (-1, -inf), 0, (0, 0)),
    (lx.KLDivLoss, {"log_target": True}, (-inf, -inf), 0, (0, 0)),
    (lx.KLDivLoss, {"log_target": True}, (-inf, -2000), inf, (0, inf)),
    (lx.BCEWithLogitsLoss, {}, (-inf, 0), 0, (0, 0)),
    (lx.BCEWithLogitsLoss, {}, (inf, 1), 0, (0, 0)),
    (lx.BCEWithLogitsLoss, {}, (-inf, 1), inf, (-1, inf)),
    (lx.BCEWithLogitsLoss, {}, (-20, 0), 2.061154e-9, (2.061154e-9, 20)),
    (lx.BCEWithLogitsLoss, {}, (45, 1), 2.862519e-20, (-2.862519e-20, -45)),
    (lx.BCEWithLogitsLoss, {"pos_weight": 0}, (-inf, 1), 0, (0, 0)),
    (lx.BCELoss, {}, (0, 1), 100, (-1e12, 100)),
    (lx.BCELoss, {}, (1, 0), 100, (1e12, -100)),
    (lx.BCELoss, {}, (0, 0), 0, (0, 100)),
    (lx.BCELoss, {}, (1, 1), 0, (0, -100)),
    (lx.SigmoidFocalLoss, {"gamma": 0.5}, (40, 1), 2.189128e-27, (-3.283692e-27, None)),
    *(
        (lx.SigmoidFocalLoss, {"gamma": gamma}, arrays, value, gradients)
        for gamma in (0, 0.5, 2)
        for arrays, value, gradients in [
            ((inf, 1), 0, (0, 0)),
            ((-inf, 0), 0, (0, 0)),
            ((3000, 1), 0, (0, None)),
            ((-3000, 1), 750, (-0.25, None)),
            ((inf, 0), inf, (0.75, -inf)),
        ]
    ),
    (lx.PoissonNLLLoss, {}, (-inf, 0), 0, (0, 0)),
    (lx.PoissonNLLLoss, {}, (inf, 2), inf, (inf, -inf)),
    (lx.PoissonNLLLoss, {"full": True}, (1, 0), np.e, (np.e, -1)),
    (lx.PoissonNLLLoss, {"log_input": False, "eps": 0}, (0, 0), 0, (1, 0)),
    (lx.PoissonNLLLoss, {"log_input": False}, (inf, 2), inf, (1, -inf)),
    (lx.TweedieLoss, {}, (0, 0), 2, (1, 0)),
    (lx.TweedieLoss, {}, (-inf, 0), 0, (0, 0)),
    (lx.TweedieLoss, {}, (-inf, 4), inf, (-inf, inf)),
    (lx.TweedieLoss, {}, (inf, 4), inf, (inf, -1)),
    (lx.TweedieLoss, {"power": 1.75}, (0, 0), 4, (1, 0)),
    (lx.TweedieLoss, {"power": 1.75}, (-inf, 0), 0, (0, 0)),
    (lx.TweedieLoss, {"power": 1}, (-inf, 0), 0, (0, 0)),
    (lx.TweedieLoss, {"power": 1}, (-inf, 2), inf, (-2, inf)),
    (lx.TweedieLoss, {"power": 2}, (inf, 2), inf, (1, -0.5)),
    (lx.GaussianNLLLoss, {}, (1, 0, inf), inf, (0, 0, 0)),
    (lx.LogCoshLoss, {}, (-inf, 0), inf, (-1, 1)),
    (lx.LogCoshLoss, {}, (1000, 0), 1000 - log(2), (1, -1)),
    (lx.HuberLoss, {"delta": 2}, (inf, 0), inf, (2, -2)),
    (lx.SmoothL1Loss, {"beta": 1e-50}, (1, 1), 0, (0, 0)),
    (lx.SmoothL1Loss, {"beta": 1e-50}, (3, 1), 2, (1, -1)),
    (lx.PinballLoss, {"quantile": 1}, (inf, 0), 0, (0, 0)),
    (lx.PinballLoss, {"quantile": 0.9}, (1, 1), 0, (0, 0)),
    (lx.HingeEmbeddingLoss, {}, (inf, -1), 0, (0, 0)),
    (lx.MarginRankingLoss, {}, (inf, 0, 1), 0, (0, 0, 0)),
]


@each_type
@pytest.mark.parametrize(("kind", "options", "item", "value", "gradients"), POINTWISE)
def test_pointwise_limits(kind, options, item, value, gradients, dtype):
    loss = kind(reduction="none", **options)
    arrays = [np.full(37, each, dtype) for each in item]
    ours, slopes = loss.value_and_grad(*arrays, wrt=loss._names)
    assert_near(ours, value)
    for slope, expected in zip(slopes, gradients, strict=True):
        assert not np.isnan(slope).any()
        if expected is not None:
            assert_near(slope, expected)
    # In these two, a true second derivative is beyond the type's range.
    if np.isfinite(value) and options != {"beta": 1e-50} and item != (3000, 1):
        ones = tuple(np.ones_like(array) for array in arrays)
        assert np.isfinite(loss.hvp(*arrays, vector=ones, wrt=loss._names)).all()


@pytest.mark.parametrize(
    ("ours", "theirs", "arrays"),
    [
        (lx.L1Loss(), F.l1_loss, ([1], [1])),
        (lx.SmoothL1Loss(), F.smooth_l1_loss, ([1, -1, 0], [0, 0, 0])),
        (lx.HuberLoss(), F.huber_loss, ([1, -1, 0], [0, 0, 0])),
        (lx.HingeEmbeddingLoss(), F.hinge_embedding_loss, ([1, 1, 3, 0], [-1, 0.5, 0, 2])),
        (lx.MarginRankingLoss(), F.margin_ranking_loss, ([2, 2, 1], [2, 2, 3], [1, -1, 0])),
        (lx.GaussianNLLLoss(), F.gaussian_nll_loss, ([1, 1], [0.5, 2], [0, 1e-9])),
    ],
)
def test_corners_are_torchs(ours, theirs, arrays):
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    slopes = torch.autograd.grad(expected, tensors, create_graph=True, materialize_grads=True)
    value, gradients = ours.value_and_grad(*arrays, wrt=ours._names)
    assert_near(value, expected.item())
    assert_near(gradients, [slope.numpy(force=True) for slope in slopes])
    if isinstance(ours, lx.SmoothL1Loss | lx.HuberLoss):
        assert_near(ours.hessian_diagonal(*arrays), [0, 0, 1 / 3])


P = 1 / (1 + np.e)
SOFTMAX = [
    ([2, 1, -inf], [1, 0, 0], 0.3132617, [-P, P, 0]),
    ([2, 1, -inf], 0, 0.3132617, [-P, P, 0]),
    ([2, 1, -inf], 2, inf, [1 - P, P, -1]),
    ([inf, 1, -inf], 0, 0, [0, 0, 0]),
    ([inf, 1, -inf], [1, 0, 0], 0, [0, 0, 0]),
    ([inf, 1, 0], 1, inf, [1, -1, 0]),
    ([-inf, -inf, -inf], 0, nan, [nan] * 3),
    ([inf, inf, 0], [1, 0, 0], nan, [nan] * 3),
    ([7, 7, 7], 1, log(3), [1 / 3, -2 / 3, 1 / 3]),
]


@each_type
@pytest.mark.parametrize("copies", [1, 37])
@pytest.mark.parametrize(("row", "target", "value", "gradient"), SOFTMAX)
def test_cross_entropy_limits(row, target, value, gradient, copies, dtype):
    x, t = np.array([row] * copies, dtype), np.array([target] * copies, dtype)
    loss = lx.CrossEntropyLoss(reduction="none")
    ours, slope = loss.value_and_grad(x, t)
    assert_near(ours, value)
    assert_near(slope, [gradient] * copies)
    if np.isfinite(value):
        wrt = BOTH[: t.ndim]
        assert np.isfinite(loss.grad(x, t, wrt=wrt)).all()
        assert np.isfinite(loss.hvp(x, t, vector=(np.ones_like(x),) * t.ndim, wrt=wrt)).all()


@each_type
@pytest.mark.parametrize(
    ("row", "label", "value", "gradient"),
    [
        ([2, 1, -inf], 0, inf, [0.2 - P, P - 0.1, -0.1]),
        ([inf, 1, 0], 0, inf, [0.2, -0.1, -0.1]),
        ([inf, 1, 0], 1, inf, [0.9, -0.8, -0.1]),
        ([3e38, -3e38, 0], 0, 9e37, [0.2, -0.1, -0.1]),
        ([inf, inf, 0], 0, nan, [nan] * 3),
    ],
)
def test_smoothed_limits(row, label, value, gradient, dtype):
    found = lx.CrossEntropyLoss(label_smoothing=0.3).value_and_grad(np.array([row], dtype), [label])
    assert_near(found[0], value)
    assert_near(found[1], [gradient])


@each_type
@pytest.mark.parametrize("copies", [1, 37])
@pytest.mark.parametrize(
    ("student", "teacher", "value"),
    [
        ([0, 0, 0], [0, -inf, -200], log(3) / 16),
        ([0, -inf, 0], [0, -inf, -200], log(2) / 16),
        ([0, 0, 0], [inf, 0, 1], log(3) / 16),
        ([1, 2, -inf], [1, 2, -inf], 0),
        ([0, -inf, 0], [0, -3000, 0], inf),
    ],
)
def test_distillation_limits(student, teacher, value, copies, dtype):
    arrays = [np.array([row] * copies, dtype) for row in (student, teacher)]
    loss = lx.DistillationLoss(temperature=0.25)
    ours, gradients = loss.value_and_grad(*arrays, wrt=BOTH)
    assert_near(ours, value)
    assert not np.isnan(gradients).any()
    if np.isfinite(value):
        vector = np.ones_like(arrays[0]).cumsum(1)
        assert np.isfinite([gradients, loss.hvp(*arrays, vector=(vector, vector), wrt=BOTH)]).all()


def test_a_sharp_teacher_has_finite_gradients(rng):
    """Logits as spread out as a language model's: most of the softened teacher underflows."""
    x, t = (np.float32(rng.gumbel(-100, 5, (16, 50_257))) for _ in range(2))
    loss = lx.DistillationLoss(temperature=0.25)
    gradients = loss.grad(x, t, wrt=BOTH)
    tensors = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, t)]
    logs = [(4 * tensor).log_softmax(1) for tensor in tensors]
    exact = F.kl_div(*logs, reduction="batchmean", log_target=True) / 16
    for ours, expected in zip(gradients, torch.autograd.grad(exact, tensors), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5 * expected.abs().max().item())


CLASS_LOSSES = [
    (lx.NLLLoss, {}),
    (lx.CrossEntropyLoss, {}),
    (lx.CrossEntropyLoss, {"label_smoothing": 0.1, "z_loss": 0.01}),
]


@pytest.mark.parametrize(("kind", "options"), CLASS_LOSSES)
@pytest.mark.parametrize("poison", [-inf, inf, nan])
@pytest.mark.parametrize("ignored", [-100, 0, 255])
def test_an_ignored_row_adds_nothing(kind, options, poison, ignored):
    loss = kind(ignore_index=ignored, **options)
    x = np.float32([[poison] * 3, [2, 1, 0]])
    value, gradient = loss.value_and_grad(x, [ignored, 1])
    alone, its_gradient = loss.value_and_grad(x[1:], [1])
    assert value == alone
    assert gradient.tolist() == [[0, 0, 0], *its_gradient.tolist()]
    assert loss.hvp(x, [ignored, 1], vector=x)[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize(("kind", "options"), CLASS_LOSSES)
def test_every_label_ignored(kind, options):
    x, t = np.ones((2, 3, 4), np.float32), np.full((2, 4), -100)
    value, gradient = kind(**options).value_and_grad(x, t)
    assert np.isnan(value)
    assert not gradient.any()
    assert kind(**options).total_weight(x, t) == 0
    assert kind(empty_mean=0, **options)(x, t) == 0


@pytest.mark.parametrize(
    ("kind", "options"), [*CLASS_LOSSES[:2], (lx.CrossEntropyLoss, {"z_loss": 1})]
)
def test_a_class_of_weight_zero_adds_nothing(kind, options):
    loss, x = kind(weight=[0, 2], **options), np.array([[nan, inf], [1, 2]])
    value, gradient = loss.value_and_grad(x, [0, 1])
    assert value == loss(x[1:], [1])
    assert gradient[0].tolist() == [0, 0]


def test_total_weight_joins_batches_exactly(rng):
    x, t = rng.standard_normal((50, 3)), rng.choice([0, 1, 2, -100], 50)
    loss = lx.CrossEntropyLoss(weight=[1, 2, 5])
    parts = [(x[:7], t[:7]), (x[7:], t[7:])]
    joined = np.average([loss(*p) for p in parts], weights=[loss.total_weight(*p) for p in parts])
    assert joined == pytest.approx(loss(x, t), rel=1e-14)
