"""Bad input gets an error that names its cause, and changes nothing."""

import re

import numpy as np
import pytest
from support.cases import CASES, REDUCTIONS, each

import lossext as lx

X = np.zeros((4, 3))


def raises(error, *words):
    return pytest.raises(error, match=".*".join(map(re.escape, words)))


@pytest.mark.parametrize("kind", [lx.NLLLoss, lx.CrossEntropyLoss])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("label", "dtype"),
    [(7, "i8"), (3, "u1"), (-1, "i2"), (2**64 - 100, "u8"), (-(2**63), "i8"), (2**70, "f8")],
)
def test_a_label_out_of_bounds(kind, reduction, label, dtype):
    x, t = np.ones((2, 3, 200, 300), np.float32), np.zeros((2, 200, 300), dtype, order="F")
    t[1, 150, 4] = label
    loss, out = kind(reduction=reduction), x.copy()
    for call in [
        lambda: loss(x, t),
        lambda: loss.grad(x, t, out=out),
        lambda: loss.hvp(x, t, vector=x),
        lambda: loss.total_weight(x, t),
    ]:
        with raises(IndexError, f"Target {label} is out of bounds", "target[1, 150, 4]"):
            call()
    assert (out == 1).all()


@pytest.mark.parametrize("label", [0.5, np.nan, np.inf])
def test_a_label_that_is_not_whole(label):
    with raises(ValueError, "whole", f"target[2] is {label}"):
        lx.NLLLoss()(X, [0, 1, label, 2])
    assert lx.NLLLoss()(X, [0, 1, label, 2], sample_weight=[1, 1, 0, 1]) == 0


def test_logits_are_not_overwritten_after_a_bad_target():
    x = np.ones((50_000, 3))
    labels, probabilities = np.zeros(50_000, int), np.full_like(x, 1 / 3)
    labels[-1], probabilities[-1, 1] = 3, -0.5
    with raises(IndexError, "Target 3"):
        lx.CrossEntropyLoss().grad(x, labels, out=x)
    with raises(ValueError, "target[49999, 1] is -0.5"):
        lx.CrossEntropyLoss().grad(x, probabilities, out=x)
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("loss", "name", "bad"),
    [
        (lx.BCELoss(), "input", 1.5),
        (lx.BCELoss(), "input", -0.5),
        (lx.BCELoss(), "target", 2.0),
        (lx.BCEWithLogitsLoss(), "target", 2.0),
        (lx.BCEWithLogitsLoss(pos_weight=2), "target", -1.0),
        (lx.SigmoidFocalLoss(), "target", np.inf),
        (lx.KLDivLoss(), "target", -0.25),
        (lx.PoissonNLLLoss(), "target", -1.0),
        (lx.PoissonNLLLoss(log_input=False), "input", -1.0),
        (lx.GaussianNLLLoss(), "var", -1.0),
        (lx.GaussianNLLLoss(eps=0), "var", 0.0),
        (lx.TweedieLoss(), "target", -1.0),
        (lx.TweedieLoss(power=2), "target", 0.0),
        (lx.CrossEntropyLoss(), "target", -0.25),
    ],
)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(400, 3, 100), (400, 200)], ids=str)
def test_a_value_outside_the_domain(loss, name, bad, order, shape):
    arrays = {each: np.full(shape, 0.5, np.float32, order) for each in loss._names}
    index = (399, 2, 7)[: len(shape)]
    arrays[name][index] = bad
    with raises(ValueError, type(loss).__name__, f"{name}{list(index)} is {bad}"):
        loss.value_and_grad(*arrays.values())
    kept = np.ones(shape[:1] + shape[2:] if isinstance(loss, lx.CrossEntropyLoss) else shape, bool)
    kept[399] = False
    assert np.isfinite(loss(*arrays.values(), sample_weight=kept))


def test_a_bad_value_in_a_broadcast_array_is_named_by_its_own_position():
    with raises(ValueError, "target[2] is 2"):
        lx.BCELoss()(X, [0, 1, 2])


@each(CASES)
def test_bad_arguments_of_every_loss(case, rng):
    loss, arrays = case.loss(X.shape), case.arrays(rng, X.shape)
    x, others, items = arrays[0], arrays[1:], case.item_shape(X.shape)
    frozen = np.zeros_like(x)
    frozen.flags.writeable = False
    for error, words, arguments in [
        (ValueError, ["sample_weight", "-1"], {"sample_weight": np.full(items, -1)}),
        (ValueError, ["sample_weight", "nan"], {"sample_weight": np.nan}),
        (ValueError, ["sample_weight", "inf"], {"sample_weight": np.inf}),
        (ValueError, ["overflow"], {"sample_weight": np.full(items, 1e308)}),
        (ValueError, ["sample_weight", "(5,)", str(items)], {"sample_weight": np.ones(5)}),
        (ValueError, ["grad_output", "(2,)"], {"grad_output": [1, 1]}),
        (ValueError, ["wrt", "'weight'"], {"wrt": "weight"}),
        (ValueError, ["wrt"], {"wrt": ()}),
        (ValueError, ["wrt", "once"], {"wrt": case.names[:1] * 2}),
        (ValueError, ["out", "tuple"], {"wrt": case.names[:1], "out": X.copy()}),
        (ValueError, ["out", "(4, 3)", "(3, 4)"], {"out": np.zeros((3, 4))}),
        (ValueError, ["out", "float64", "float32"], {"out": np.zeros((4, 3), np.float32)}),
        (ValueError, ["out", "read-only"], {"out": frozen}),
        (ValueError, ["out", "overlaps", case.names[0]], {"out": x[::-1]}),
        (ValueError, ["elements overlap"], {"out": np.ndarray((4, 3), float, X.copy(), 0, (8, 8))}),
        (TypeError, ["out", "NumPy array"], {"out": X.tolist()}),
    ]:
        with raises(error, *words):
            loss.grad(*arrays, **arguments)
    with raises(ValueError, "grad_output", str(items), "(1,)"):
        case.loss(X.shape, reduction="none").grad(*arrays, grad_output=[1])
    with raises(ValueError, "vector", "(4, 3)", "(3,)"):
        loss.hvp(*arrays, vector=np.ones(3))
    with raises(ValueError, "vector", "(3, 4)"):
        loss.hessian_operator(*arrays) @ np.ones((3, 4))
    with raises(TypeError, *case.names):
        loss(x)
    for bad in (x.astype(complex), x.astype(str), x.astype(object), x.astype("M8[s]"), None):
        with raises(TypeError, case.names[0], "real numbers"):
            loss(bad, *others)
    with raises(TypeError, "masked", "sample_weight"):
        loss(np.ma.masked_less(x, 0), *others)
    with raises(ValueError, case.names[0], "not an array"):
        loss([[1], [1, 2]], *others)
    if case.kind is not lx.CrossEntropyLoss:
        with raises(ValueError, "overlaps"):
            loss.grad(*arrays, out=x)


def test_outs_may_interleave_but_not_overlap():
    both, pair = ("input", "target"), np.zeros((4, 3, 2))
    lx.MSELoss(reduction="sum").grad(X, X + 1, wrt=both, out=(pair[..., 0], pair[..., 1]))
    assert (pair == [-2, 2]).all()
    with raises(ValueError, "another out"):
        lx.MSELoss().grad(X, X, wrt=both, out=(pair[..., 0], pair[..., 0]))


@pytest.mark.parametrize(
    ("loss", "shapes", "words"),
    [
        (lx.MSELoss(), [(4, 1), (4,)], ["(4, 1)", "(4,)"]),
        (lx.MSELoss(), [(4, 3), (4,)], ["(4, 3)", "(4,)"]),
        (lx.GaussianNLLLoss(), [(4, 3), (4, 3), (4,)], ["var (4,)"]),
        (lx.BCEWithLogitsLoss(pos_weight=[1, 2]), [(4, 3), (4, 3)], ["pos_weight", "(2,)"]),
        (lx.NLLLoss(), [(4, 3), (4, 3)], ["(4,)", "(4, 3)"]),
        (lx.NLLLoss(), [(2, 3, 4, 5), (2, 5, 4)], ["(2, 4, 5)", "(2, 5, 4)"]),
        (lx.NLLLoss(), [(), ()], ["0-d"]),
        (lx.NLLLoss(), [(4, 0), (4,)], ["no classes"]),
        (lx.NLLLoss(axis=2), [(4, 3), (4,)], ["(4, 3)", "axis 2"]),
        (lx.NLLLoss(weight=[1, 2]), [(4, 3), (4,)], ["weight has 2", "3 classes"]),
        (lx.CrossEntropyLoss(weight=[1, 2]), [(4, 3), (4, 3)], ["weight has 2", "3 classes"]),
        (lx.CrossEntropyLoss(), [(4, 3), (4, 2)], ["(4,) or (4, 3)", "(4, 2)"]),
        (lx.CrossEntropyLoss(ignore_index=0), [(4, 3), (4, 3)], ["ignore_index", "probabilities"]),
        (lx.DistillationLoss(), [(4, 3), (3,)], ["target", "(4, 3)", "(3,)"]),
    ],
)
def test_shapes_that_do_not_fit(loss, shapes, words):
    with raises(ValueError, *words):
        loss(*map(np.zeros, shapes))


def test_labels_have_no_gradient():
    with raises(ValueError, "labels"):
        lx.CrossEntropyLoss().grad(X, [0, 0, 0, 0], wrt="target")


@pytest.mark.parametrize(
    ("kind", "name", "value", "error"),
    [
        (lx.MSELoss, "reduction", "batchmean", ValueError),
        (lx.MSELoss, "reduction", None, ValueError),
        (lx.MSELoss, "empty_mean", "0", TypeError),
        (lx.SmoothL1Loss, "beta", -1, ValueError),
        (lx.HuberLoss, "delta", 0, ValueError),
        (lx.HuberLoss, "delta", np.nan, ValueError),
        (lx.KLDivLoss, "log_target", "no", TypeError),
        (lx.PinballLoss, "quantile", 1.5, ValueError),
        (lx.TweedieLoss, "power", 0.5, ValueError),
        (lx.SigmoidFocalLoss, "alpha", -1, ValueError),
        (lx.BCEWithLogitsLoss, "pos_weight", [1, -1], ValueError),
        (lx.NLLLoss, "weight", [[1, 2]], ValueError),
        (lx.NLLLoss, "weight", [1, np.nan], ValueError),
        (lx.NLLLoss, "ignore_index", 1.5, TypeError),
        (lx.NLLLoss, "ignore_index", 2**63, ValueError),
        (lx.CrossEntropyLoss, "label_smoothing", -0.1, ValueError),
        (lx.DistillationLoss, "temperature", 0, ValueError),
    ],
)
def test_options_are_checked_when_the_loss_is_made(kind, name, value, error):
    with raises(error, name):
        kind(**{name: value})
