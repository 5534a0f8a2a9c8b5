"""Relative accuracy where a loss or a derivative is tiny or huge, against mpmath."""

import numpy as np
import pytest
from support.cases import CLASSWISE, POINTWISE, each
from support.exact import EXACT, assert_relative, exact_terms, grid

import lossext as lx

each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def both_signs(*sizes):
    return [sign * size for size in sizes for sign in (1, -1)]


LOGITS = both_signs(3e-9, 1e-4, 0.3, 5, 20, 45, 80)
DIFFERENCES = grid(both_signs(3e-9, 1e-4, 0.3, 0.9, 1.1, 20, 200, 1e15), [0])
POINTS = {
    **dict.fromkeys(
        [lx.L1Loss, lx.MSELoss, lx.SmoothL1Loss, lx.HuberLoss, lx.PinballLoss], DIFFERENCES
    ),
    lx.LogCoshLoss: DIFFERENCES[:-2],
    lx.CustomLoss: DIFFERENCES[:-2],  # the chain rule meets 1 / d^4, which underflows at 1e15
    lx.KLDivLoss: grid(both_signs(3e-9, 50), [1e-30, 1e-9, 0.125, 1]),
    lx.BCELoss: grid([1e-15, 1e-9, 0.3, 0.5 + 2**-22, 1 - 2**-24], [0, 1, 0.5]),
    lx.BCEWithLogitsLoss: grid(LOGITS, [0, 1, 0.5]),
    lx.SigmoidFocalLoss: grid(LOGITS, [0, 1]) + grid(LOGITS[4:], [0.125]),
    lx.SoftMarginLoss: grid(LOGITS, [1, -1]),
    lx.HingeEmbeddingLoss: grid(LOGITS, [1, -1]),
    lx.MarginRankingLoss: grid(LOGITS, [0], [1, -1]),
    lx.PoissonNLLLoss: grid(LOGITS, [1e-9, 1, 3]),
    lx.GaussianNLLLoss: grid(both_signs(3e-9, 1e-4, 1e5), [0], [1, 1e-5, 1e12]),
    lx.TweedieLoss: grid(LOGITS[:10], [1]) + grid(LOGITS[4:10], [1e-9, 1e6]),
}


@each(POINTWISE)
@each_type
def test_pointwise_tails_keep_their_digits(case, dtype):
    points = np.array(POINTS[case.kind], dtype)
    if case.options.get("log_input") is False:
        points = points[points[:, 0] > 0]
    if case.kind is lx.PoissonNLLLoss and case.options.get("full"):
        points = points[points[:, 1] != 1]  # where Stirling's term jumps in
    places = range(len(case.wrt))
    loss, arrays = case.loss((), reduction="none"), list(points.T)
    values, gradients = loss.value_and_grad(*arrays, wrt=case.wrt)
    diagonal = loss.hessian_diagonal(*arrays)
    for i, point in enumerate(points):
        value, gradient, hessian = exact_terms(lambda at: case.items(EXACT, *at), point, places)
        # An argument of exp that is itself rounded costs roundings in proportion to its size.
        rounded = case.kind is lx.TweedieLoss or case.options.get("gamma") == 0.5
        roundings = 8 + rounded * (abs(float(point[0])) + abs(np.log(abs(float(point[1])) or 1)))
        ours = [values[i], *(g[i] for g in gradients), diagonal[i]]
        assert_relative(ours, [value, *gradient, hessian[0, 0]], dtype, roundings)


def softmax_rows(case):
    """Rows that are confidently right or wrong, or a student very near its teacher."""
    confident = [[25, 2, -1, 0.5], [-30, 50, 1, 2], [1000, 970, 960, 975]]
    if case.labelled:
        return grid(confident, [0, 1])
    if case.kind is not lx.DistillationLoss:
        return grid(confident, [[1, 0, 0, 0], [0, 1, 0, 0]])
    teacher = np.array([1, -0.5, 0.25, 2])
    near = [(teacher + size * np.array([1, -2, 4, 0.5]), teacher) for size in (2**-15, 2**-8)]
    return [*near, (confident[0], [27, 1, 2, -3]), (confident[0], confident[1])]


@each([case for case in CLASSWISE if case.kind is not lx.NLLLoss])
@each_type
@pytest.mark.parametrize("copies", [1, 40], ids=["along an item", "across items"])
def test_softmax_tails_keep_their_digits(case, dtype, copies):
    loss, vector = case.loss((1, 4), reduction="none"), np.array([1, -2, 0.5, 3], dtype)
    for x, t in softmax_rows(case):
        point = np.array([*x] if case.labelled else [*x, *t], dtype)

        def item(at, t=t):
            target = np.array([t if case.labelled else at[4:]])
            return case.items(EXACT, np.array([at[:4]]), target)[0]

        value, gradient, hessian = exact_terms(item, point, range(len(point)))
        arrays = [
            np.array([row] * copies) for row in (point[:4], t if case.labelled else point[4:])
        ]
        ours, gradients = loss.value_and_grad(*arrays, wrt=case.wrt)
        vectors = np.array([vector] * copies)
        results = [
            (ours[-1], value),
            (np.concatenate([g[-1] for g in gradients]), gradient),
            (loss.hessian_diagonal(*arrays)[-1], hessian.diagonal()[:4]),
            (loss.hvp(*arrays, vector=vectors)[-1], hessian[:4, :4] @ vector),
            ((loss.hessian_operator(*arrays) @ vectors)[-1], hessian[:4, :4] @ vector),
        ]
        for actual, expected in results:
            # A power of 1 - p is an exp of a rounded logarithm, here of up to 100.
            extra = {lx.DistillationLoss: 24, lx.SoftmaxFocalLoss: 100}.get(case.kind, 0)
            assert_relative(actual, expected, dtype, 8 + extra)


def test_long_sums_keep_their_digits():
    x = np.full(2**24 + 3, 0.1, np.float32)
    assert lx.L1Loss()(x, 0) == pytest.approx(0.1, rel=3e-7)
    for shape in [(2, 1_000_003), (1, 100_003, 16)]:
        logits = np.full(shape, -0.1, np.float32)
        logits[:, 0] = 0
        exact = np.log1p((shape[1] - 1) * np.exp(np.float64(logits[0, 1].flat[0])))
        value = lx.CrossEntropyLoss()(logits, np.zeros(shape[:1] + shape[2:], int))
        assert value == pytest.approx(exact, rel=2e-7)


@pytest.mark.parametrize(
    ("loss", "x", "t", "item", "slope"),
    [
        (lx.MSELoss(), 1e20, 0, 1e40, 2e20),
        (lx.L1Loss(), 3e38, -3e38, 6e38, 1),
        (lx.HuberLoss(delta=10), 3e38, 0, 3e39, 10),
        (lx.PoissonNLLLoss(), 92, 0, np.exp(92), np.exp(92)),
        (lx.KLDivLoss(log_target=True), 89, 90, np.exp(90), -np.exp(90)),
        (lx.TweedieLoss(power=2), -92, 1, np.exp(92), -np.exp(92)),
        (lx.SoftMarginLoss(), -1e20, 1e20, 1e40, -1e20),
    ],
)
def test_a_finite_mean_survives_an_item_beyond_float32(loss, x, t, item, slope):
    arrays = np.zeros(1000, np.float32), np.ones(1000, np.float32)
    arrays[0][700], arrays[1][700] = x, t
    value, gradient = loss.value_and_grad(*arrays)
    assert value == pytest.approx(item / 1000, rel=1e-6)
    assert gradient[700] == pytest.approx(slope / 1000, rel=1e-6)


@each_type
def test_a_finite_mean_survives_a_sum_that_overflows(dtype):
    huge = np.finfo(dtype).max / 2
    x = np.tile(np.array([0, -huge], dtype), (5000, 1))
    assert lx.L1Loss()(x, 0) == pytest.approx(huge / 2, rel=1e-6)
    for loss in (lx.NLLLoss(), lx.CrossEntropyLoss()):
        assert loss(x, np.ones(5000, int)) == pytest.approx(huge, rel=1e-6)


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_weights_beyond_float32_give_the_same_mean(size):
    x, weight = np.float32([[1, 2], [4, 3]]), np.array([1.0, 3.0])
    for loss, t, shape in [(lx.MSELoss(), 0, (2, 1)), (lx.CrossEntropyLoss(), [0, 0], (2,))]:
        scaled = loss.value_and_grad(x, t, sample_weight=size * weight.reshape(shape))
        plain = loss.value_and_grad(x, t, sample_weight=weight.reshape(shape))
        for actual, expected in zip(scaled, plain, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)
