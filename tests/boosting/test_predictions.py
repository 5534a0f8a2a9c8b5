"""Offsets, and calibrated probabilities."""

import numpy as np
import pytest
from scipy import optimize, special
from support.boosters import booster, curves, each_library, real_data

import lossext as lx
from lossext.boosting import Classifier, Regressor

X, Y = real_data("diabetes")


@each_library
def test_with_an_exposure_the_totals_match_and_the_model_is_the_librarys(library, rng):
    x, exposure = rng.random((3000, 1)), rng.uniform(0.01, 50, 3000)
    y, offset = rng.poisson(exposure * np.exp(x[:, 0] - 3)), np.log(exposure)
    loss = lx.PoissonNLLLoss()
    model = Regressor(booster(library, max_depth=2), loss)
    model.fit(x, y, offset=offset, eval_set=[(x[:500], y[:500], {"offset": offset[:500]})])
    counts = model.predict(x, offset=offset)
    assert counts.sum() == pytest.approx(y.sum(), rel=0.01)
    assert abs(np.log(model.predict(x)) - (x[:, 0] - 3)).mean() < 0.06
    assert exposure * model.estimator_.predict(x) == pytest.approx(counts, rel=1e-5)
    assert min(curves(model)[0]["loss"]) == pytest.approx(
        loss(np.log(counts[:500]), y[:500]), rel=1e-5
    )
    start = lx.boosting_objective(loss).start(y, offset=offset)
    assert start == pytest.approx(np.log(y.sum() / exposure.sum()))


@each_library
@pytest.mark.parametrize("loss", [lx.MSELoss(), lx.PinballLoss(quantile=0.8)])
def test_an_offset_under_the_identity_link_is_a_shift_of_the_targets(library, loss):
    offset, model = 1024.0 * (np.arange(442) % 5), Regressor(booster(library, n_estimators=4), loss)
    expected = model.fit(X, Y).predict(X) + offset
    assert model.fit(X, Y + offset, offset=offset).predict(X, offset) == pytest.approx(
        expected, rel=1e-3
    )


@each_library
@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_starts_from_the_best_constant_beside_its_offset(library, classes, rng):
    logits = 2 * rng.normal(size=(2000, classes))
    y = (logits + np.arange(classes) + rng.gumbel(size=logits.shape)).argmax(1)
    offset, x = logits if classes > 2 else logits[:, 1] - logits[:, 0], np.ones((2000, 1))
    model = Classifier(booster(library, "Classifier", n_estimators=1), lx.CrossEntropyLoss())
    found = model.fit(x, y, offset=offset).predict_proba(x, offset=offset)
    assert found.sum(0) == pytest.approx(np.bincount(y), rel=1e-4)
    assert abs(found - special.softmax(logits + np.arange(classes), 1)).mean() < 0.02
    assert (model.predict(x, offset) == found.argmax(1)).all()


def test_a_bad_offset_is_refused():
    model = Regressor(booster("LightGBM", n_estimators=1), lx.MSELoss())
    with pytest.raises(ValueError, match=r"offset must be finite, but offset\[0\] is -inf"):
        model.fit(X, Y, offset=np.full(442, -np.inf))
    with pytest.raises(ValueError, match="each entry of eval_set needs one"):
        model.fit(X, Y, offset=Y, eval_set=[(X[:9], Y[:9])])
    with pytest.raises(ValueError, match=r"offset must have shape \(442,\), not \(442, 1\)"):
        model.fit(X, Y).predict(X, offset=Y[:, None])


def custom_focal(x, t):
    p = 1 / (1 + np.exp(-x))
    return t * (1 - p) ** 2 * np.logaddexp(0, -x) + (1 - t) * p**2 * np.logaddexp(0, x)


@each_library
@pytest.mark.parametrize(
    ("loss", "shares"),
    [
        (lx.SigmoidFocalLoss(), [[99, 1], [70, 30]]),
        (lx.CustomLoss(custom_focal), [[99, 1], [70, 30]]),
        (lx.CustomLoss(lambda x, t: np.exp(-t * x)), [[99, 1], [70, 30]]),
        (lx.MSELoss(), [[99, 1], [70, 30]]),
        (lx.SoftmaxFocalLoss(), [[99, 1], [70, 30]]),
        (lx.SoftmaxFocalLoss(gamma=3), [[94, 5, 1], [20, 30, 50]]),
        (lx.CrossEntropyLoss(label_smoothing=0.1), [[94, 5, 1], [20, 30, 50]]),
    ],
)
def test_probabilities_are_the_shares_of_the_classes(library, loss, shares):
    x = np.repeat([[0], [1]], 500, 0)
    y = np.concatenate([np.repeat(np.arange(len(each)), 5 * np.array(each)) for each in shares])
    model = Classifier(booster(library, "Classifier", n_estimators=40, learning_rate=0.5), loss)
    assert 100 * model.fit(x, y).predict_proba([[0], [1]]) == pytest.approx(
        np.array(shares), rel=0.01
    )


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (lx.BCEWithLogitsLoss(pos_weight=9), {}),
        (lx.SoftmaxFocalLoss(weight=[1, 9]), {}),
        (lx.SigmoidFocalLoss(), {"class_weight": {1: 9}}),
    ],
)
def test_class_weights_shift_the_probabilities(loss, options):
    x, y = np.ones((100, 1)), np.arange(100) < 10
    model = Classifier(booster("LightGBM", "Classifier", n_estimators=1, **options), loss)
    assert model.fit(x, y).predict_proba(x) == pytest.approx(0.5, rel=1e-5)


def test_undoing_label_smoothing_gives_no_certainty():
    loss = lx.CrossEntropyLoss(label_smoothing=0.2)
    model = Classifier(booster("LightGBM", "Classifier"), loss).fit(X, Y > 200)
    assert model.predict_proba(X).min() == pytest.approx(1e-4, rel=1e-3)


def test_a_score_is_the_best_one_for_its_probability():
    loss = lx.SigmoidFocalLoss(alpha=0.1, gamma=4)
    model = Classifier(booster("LightGBM", "Classifier"), loss).fit(X, Y > 200)
    for score, p in zip(model.estimator_.predict(X[:5]), model.predict_proba(X[:5]), strict=True):
        best = optimize.minimize_scalar(lambda s, p=p: loss([s, s], [0, 1], sample_weight=p))
        assert best.x == pytest.approx(score, abs=1e-4)


@each_library
@pytest.mark.parametrize(
    "loss",
    [
        lx.BCELoss(),
        lx.BCELoss() + lx.MSELoss(),
        lx.CustomLoss(lambda p, t: -t * np.log(p) - (1 - t) * np.log1p(-p)),
    ],
)
def test_a_loss_of_probabilities_is_refused(library, loss):
    with pytest.raises(ValueError, match=r"takes a probability.*BCEWithLogitsLoss"):
        Classifier(booster(library, "Classifier"), loss).fit(X, np.where(Y > 140, "high", "low"))


@each_library
def test_scores_stay_in_a_losss_domain(library):
    shares = np.where(Y > 140, 0.999, 0.001)
    model = Regressor(booster(library), lx.BCELoss()).fit(X, shares, eval_set=[(X, shares)])
    assert (np.diff(curves(model)[0]["loss"]) <= 0).all()
    assert np.mean((model.predict(X) > 0.5) == (Y > 140)) > 0.8


def test_a_loss_with_neither_a_link_nor_probabilities_is_refused():
    with pytest.raises(ValueError, match="pass link="):
        Classifier(booster("LightGBM", "Classifier"), lx.HingeEmbeddingLoss()).fit(X, Y > 140)


def test_a_loss_whose_scores_tell_no_probability_still_classifies():
    model = Classifier(booster("LightGBM", "Classifier"), lx.L1Loss()).fit(X, Y > 140)
    assert model.score(X, Y > 140) > 0.7  # half are of each class
