"""Sums and multiples of losses, against their parts."""

import pickle

import numpy as np
import pytest
from support import sampled
from support.helpers import assert_close, flatten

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
    each = [results(part, x, t, u, **keywords) for part in parts]
    for found, a, b, c in zip(results(total, x, t, u, **keywords), *each, strict=True):
        assert found.dtype == dtype
        assert_close(found, 2 * a.astype(float) + 0.5 * b - 3 * c)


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
    with pytest.raises(ValueError, match=r"divide by 3\.0, 6\.0"):
        (lx.DiceLoss() + lx.CrossEntropyLoss()).total_weight(x, labels)
    assert (lx.MSELoss() + lx.L1Loss()).total_weight(x, x) == 18
