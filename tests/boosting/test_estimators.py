"""Regressor and Classifier, and the start, metric and link that `train` gets."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import optimize, special
from sklearn import datasets, metrics
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator
from support.boosters import booster, each_library, held_out, real_data
from support.helpers import assert_close, printed

import lossext as lx
from lossext.boosting import Classifier, Regressor

CAUCHY = lx.CustomLoss(lambda x, t: np.log1p((x - t) ** 2))
NEGATIVE_BINOMIAL = lx.CustomLoss(lambda x, t: (t + 2) * np.logaddexp(x, np.log(2)) - t * x)
X, Y = datasets.load_diabetes(return_X_y=True)


@each_library
@pytest.mark.parametrize(
    "loss", [lx.HuberLoss(), lx.PinballLoss(), lx.CrossEntropyLoss(), lx.BCEWithLogitsLoss()]
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks(library, loss):
    kind = Regressor if isinstance(loss, lx.HuberLoss | lx.PinballLoss) else Classifier
    model = kind(booster(library, kind.__name__, n_estimators=8, learning_rate=0.4), loss)

    def failed(model):
        results = check_estimator(model, on_fail=None)
        return {each["check_name"] for each in results if each["status"] == "failed"}

    # XGBoost sums in float32, which misses these checks' 1e-7 with its own objectives too.
    rounding = {f"check_sample_weight_equivalence_on_{each}_data" for each in ("dense", "sparse")}
    assert failed(model) <= (rounding if (library, kind) == ("XGBoost", Classifier) else set())


@each_library
@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
@pytest.mark.parametrize(
    ("loss", "names"),
    [
        (lx.MSELoss(), ("l2", "reg:squarederror")),
        (lx.L1Loss(), ("l1", "reg:absoluteerror")),
        (lx.HuberLoss(delta=0.9), ("huber", "reg:pseudohubererror")),
        (lx.TweedieLoss(power=1), ("poisson", "count:poisson")),
        (lx.TweedieLoss(), ("tweedie", "reg:tweedie")),
        (lx.TweedieLoss(power=2), ("gamma", "reg:gamma")),
    ],
    ids=lambda each: each[0] if isinstance(each, tuple) else "",
)
def test_regression_is_within_3_percent_of_the_built_in(library, scale, loss, names):
    own = booster(library, objective=names[library == "XGBoost"])
    link = np.log if isinstance(loss, lx.TweedieLoss) else np.asarray
    ours, theirs = (
        loss(link(held_out(model, X, scale * Y).astype(float)), scale * Y)
        for model in (Regressor(booster(library), loss), own)
    )
    assert ours < 1.03 * theirs


@each_library
@pytest.mark.parametrize(("name", "scale"), [("grunfeld", 1), ("anes96", 1e6)])
@pytest.mark.parametrize(
    ("power", "names"), [(1, ("poisson", "count:poisson")), (1.5, ("tweedie", "reg:tweedie"))]
)
def test_long_tails_and_zeros_are_within_3_percent_too(library, name, scale, power, names):
    (x, y), loss = real_data(name), lx.TweedieLoss(power=power)
    own = booster(library, objective=names[library == "XGBoost"])
    ours, theirs = (
        loss(np.log(held_out(model, x, scale * y).astype(float)), scale * y)
        for model in (Regressor(booster(library), loss), own)
    )
    assert ours < 1.03 * theirs


@each_library
@pytest.mark.parametrize(
    ("load", "loss"),
    [
        (datasets.load_breast_cancer, lx.BCEWithLogitsLoss()),
        (datasets.load_breast_cancer, lx.CrossEntropyLoss()),
        (datasets.load_breast_cancer, lx.SoftMarginLoss()),
        (datasets.load_digits, lx.CrossEntropyLoss()),
    ],
)
def test_classification_is_within_3_percent_of_the_built_in(library, load, loss):
    x, y = load(return_X_y=True)
    own = booster(library, "Classifier", n_estimators=8)
    ours, theirs = (
        metrics.log_loss(y, held_out(model, x, y, "predict_proba"))
        for model in (Classifier(own, loss), own)
    )
    assert ours < 1.03 * theirs


@each_library
@pytest.mark.parametrize(
    "loss",
    [
        lx.L1Loss(),
        lx.HuberLoss(),
        lx.LogCoshLoss(),
        lx.PinballLoss(quantile=0.8),
        lx.L1Loss() + 0.5 * lx.HuberLoss(),
        lx.CustomLoss(lambda x, t: np.maximum(x - t, 2 * (t - x))),  # whose Hessian is 0
    ],
    ids=lambda loss: type(loss).__name__,
)
@pytest.mark.parametrize("scale", [1e-3, 1, 1000, 3e5])
def test_any_scale_learns_through_the_bare_objective_too(library, loss, scale, rng):
    x = rng.random((1000, 1))
    y = scale * (1 + 2 * x[:, 0])
    options = {"n_estimators": 35, "learning_rate": 0.3, "max_depth": 4}
    bare = booster(library, objective=lx.boosting_objective(loss), **options)
    for model in (bare, Regressor(booster(library, **options), loss)):
        assert np.abs(model.fit(x, y).predict(x) - y).mean() < 0.06 * scale  # a constant gives 0.5


@each_library
@pytest.mark.parametrize("scale", [1, 3e5])
def test_a_loss_with_a_negative_hessian_trains_and_ignores_outliers(library, scale, rng):
    x = rng.random((2000, 1))
    clean = scale * (1 + 2 * x[:, 0])
    y = clean + scale * np.where(rng.random(2000) < 0.1, 100, rng.normal(0, 0.1, 2000))
    model = Regressor(booster(library), CAUCHY).fit(x, y)
    assert np.median(np.abs(model.predict(x) - clean)) < 0.1 * scale


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_xgboosts_dart_predicts_with_its_best_round():
    estimator = booster("XGBoost", "Classifier", booster="dart", early_stopping_rounds=3)
    model, labels = Classifier(estimator, lx.CrossEntropyLoss()), Y // 120
    model.fit(X[:300], labels[:300], eval_set=[(X[300:], labels[300:])])
    found = metrics.log_loss(labels[300:], model.predict_proba(X[300:]))
    assert found == pytest.approx(model.estimator_.best_score, rel=1e-5)


def test_gamma_starts_at_its_labels(rng):
    x = rng.random((1000, 1))
    model = Regressor(booster("LightGBM"), lx.TweedieLoss(power=2)).fit(x, np.exp(10 + x[:, 0]))
    assert np.abs(np.log(model.predict(x)) - 10 - x[:, 0]).mean() < 0.03


@each_library
def test_a_negative_binomial_predicts_counts(library):
    x, y = real_data("visits")
    model = Regressor(booster(library, n_estimators=100), NEGATIVE_BINOMIAL).fit(x, y)
    assert model.objective_.start(y) == pytest.approx(np.log(y.mean()))
    assert model.predict(x).mean() == pytest.approx(y.mean(), rel=0.05)
    assert model.score(x, y) > 0.25


@each_library
def test_early_stopping_is_on_the_loss_itself(library):
    loss, weight = lx.TweedieLoss(), 1 + np.arange(142) % 3
    model = Regressor(booster(library, n_estimators=2000, learning_rate=0.02), loss)
    model.fit(X[:300], Y[:300], eval_set=[(X[300:], Y[300:], weight)])
    [(_, record)] = model.estimator_.evals_result_.items()
    [curve] = record.values()
    assert 50 < np.argmin(curve) == len(curve) - 21
    expected = loss(np.log(model.predict(X[300:])), Y[300:], sample_weight=weight)
    assert min(curve) == pytest.approx(expected, rel=1e-5)


@each_library
def test_frames_string_classes_grid_search_and_pickles(library):
    x, y = datasets.load_wine(return_X_y=True, as_frame=True)
    x = x.set_axis([f"x{k}" for k in range(13)], axis=1).assign(kind=pd.Categorical(y.index % 3))
    y = np.array(["red", "rosé", "white"])[y]
    options = {"enable_categorical": True} if library == "XGBoost" else {}
    model = Classifier(booster(library, "Classifier", **options), lx.CrossEntropyLoss())
    losses = [lx.SoftmaxFocalLoss(), lx.CrossEntropyLoss() + lx.SoftmaxFocalLoss()]
    grid = {"loss": losses, "estimator__n_estimators": [20]}
    search = GridSearchCV(model, grid, cv=3, error_score="raise").fit(x, y)
    assert min(search.cv_results_["mean_test_score"]) > 0.88
    best = search.best_estimator_.fit(x, y, eval_set=[(x, y)])
    assert_close(pickle.loads(pickle.dumps(best)).predict_proba(x), best.predict_proba(x))
    assert b"estimators" not in pickle.dumps(best).replace(b"n_estimators", b"")
    assert list(best.classes_) == ["red", "rosé", "white"]


def test_train_gets_the_start_the_metric_and_the_link():
    loss = lx.TweedieLoss()
    objective = lx.boosting_objective(loss)
    start = np.full(len(Y), objective.start(Y))
    data, record = lightgbm.Dataset(X, Y, init_score=start), {}
    model = lightgbm.train(
        {"objective": objective, "verbose": -1},
        data,
        20,
        valid_sets=[data],
        feval=objective.metric,
        callbacks=[lightgbm.record_evaluation(record)],
    )
    scores = model.predict(X) + start
    assert record["training"]["loss"][-1] == pytest.approx(loss(scores, Y))
    assert_close(objective.inverse_link(scores), np.exp(scores))

    matrix = xgboost.DMatrix(X, Y, base_margin=start)
    how = {"obj": objective, "custom_metric": objective.metric, "evals_result": record}
    model = xgboost.train({}, matrix, 5, evals=[(matrix, "all")], verbose_eval=False, **how)
    expected = loss(model.predict(matrix, output_margin=True), Y)
    assert record["all"]["loss"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_the_start_is_the_best_constant(scale, rng):
    y, weight = scale * rng.gamma(2, size=1001), rng.integers(0, 4, 1001)
    mean, repeated = np.average(y, weights=weight), y.repeat(weight)
    for loss, expected in [
        (lx.MSELoss(), mean),
        (lx.PinballLoss(quantile=0.9), np.quantile(repeated, 0.9, method="inverted_cdf")),
        (lx.TweedieLoss(), np.log(mean)),
        (lx.PoissonNLLLoss(log_input=False, eps=0), mean),
    ]:
        assert lx.boosting_objective(loss).start(y, weight) == pytest.approx(expected, rel=1e-7)


def test_the_start_of_a_softmax_loss():
    labels, loss = [0, 1, 1, 2, 2, 2], lx.SoftmaxFocalLoss(weight=[3, 1, 2])
    best = optimize.minimize(lambda x: loss(np.tile(x, (6, 1)), labels), np.zeros(3), tol=1e-10).x
    objective = lx.boosting_objective(loss)
    assert_close(objective.inverse_link([objective.start(labels)])[0], special.softmax(best), 1e-5)


def test_a_custom_losss_link_is_found_or_asked_for():
    logistic = lx.CustomLoss(lambda x, t: np.logaddexp(0, x) - t * x)
    for loss, expected in [
        (CAUCHY, 2),
        (NEGATIVE_BINOMIAL, np.exp(2)),
        (logistic, special.expit(2)),
    ]:
        assert lx.boosting_objective(loss).inverse_link(2.0) == pytest.approx(expected)
    shrunk = lx.CustomLoss(lambda x, t: (x - t) ** 2 + x**2)
    with pytest.raises(ValueError, match="pass link="):
        Regressor(booster("LightGBM"), shrunk).fit(X, Y)
    model = Regressor(booster("LightGBM"), shrunk, link="identity").fit(X, Y)
    assert model.predict(X).mean() == pytest.approx(Y.mean() / 2)


def test_bad_input_is_refused():
    loss = lx.BCEWithLogitsLoss()
    with pytest.raises(TypeError, match="needs a classifier, not LGBMRegressor"):
        Classifier(booster("LightGBM"), loss).fit(X, Y > 100)
    with pytest.raises(ValueError, match="target to be positive"):
        Regressor(booster("LightGBM"), lx.TweedieLoss(power=2)).fit(X, Y - 100)
    with pytest.raises(ValueError, match="class 7, which the training rows do not"):
        Classifier(booster("LightGBM", "Classifier"), loss).fit(
            X, Y // 200, eval_set=[(X[:1], [7])]
        )
    with pytest.raises(ValueError, match="on y where training starts"):
        Regressor(booster("LightGBM"), lx.CustomLoss(lambda x, t: abs(x - t) / t)).fit(X, Y - 25)
    with pytest.raises(ValueError, match=r"cannot hold 3\.46e\+42"):
        Regressor(booster("LightGBM"), lx.MSELoss()).fit(X, -1e40 * Y)


@pytest.mark.parametrize(
    "loss",
    [
        lx.PoissonNLLLoss(log_input=False),
        lx.CustomLoss(lambda x, t: x - t * np.log(x)),
        lx.BCELoss(),
    ],
)
def test_labels_on_the_edge_of_a_losss_domain_are_refused(loss):
    with pytest.raises(ValueError, match=r"y holds 0, .* let the score be a logarithm or a logit"):
        Regressor(booster("LightGBM"), loss, link="identity").fit(X, Y > 100)


def test_a_losss_options_can_be_searched():
    model = Classifier(booster("LightGBM", "Classifier"), lx.SigmoidFocalLoss(alpha=0.5))
    assert model.set_params(loss__gamma=3).loss == lx.SigmoidFocalLoss(alpha=0.5, gamma=3)
    with pytest.raises(ValueError, match="no option 'gama'"):
        model.set_params(loss__gama=1)


def test_a_score_takes_the_offset():
    model, offset = Regressor(booster("LightGBM", n_estimators=2), lx.MSELoss()), 1e3 * X[:, 0]
    assert model.fit(X, Y).score(X, Y + offset, offset=offset) == pytest.approx(
        1 - np.mean((model.predict(X) - Y) ** 2) / np.var(Y + offset)
    )


def test_scikit_learn_stays_optional():
    code = "import sys, lossext; lossext.boosting_objective; print('sklearn' in sys.modules)"
    assert printed(code) == ["False"]
