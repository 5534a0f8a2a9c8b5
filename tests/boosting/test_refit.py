"""The L1 and pinball losses, whose leaves `Regressor` refits."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import datasets
from support.boosters import booster, each_library, held_out, real_data
from support.helpers import assert_close

import lossext as lx
from lossext._kernels.boosting import quantiles
from lossext.boosting import Regressor

X, Y = datasets.load_diabetes(return_X_y=True)
DECILE = lx.PinballLoss(quantile=0.9)
METHODS = {"LightGBM": "linear", "XGBoost": "weibull"}


def built_in(library, quantile, **options):
    if library == "LightGBM":
        return booster(library, objective="quantile", alpha=quantile, **options)
    return booster(library, objective="reg:quantileerror", quantile_alpha=quantile, **options)


def leaves_of(model, x):
    fitted = model.estimator_
    found = fitted.apply(x) if hasattr(fitted, "apply") else fitted.predict(x, pred_leaf=True)
    return found.reshape(x.shape[0], -1)


@each_library
@pytest.mark.parametrize(
    ("name", "scale", "quantile"),
    [
        *[("diabetes", scale, q) for scale, q in [(1e-3, 0.05), (1, 0.2), (1, 0.9), (1e6, 0.95)]],
        ("grunfeld", 1, 0.5),  # few rows, and a long tail
        ("diamonds", 1e-3, 0.5),
        ("diamonds", 1, 0.95),  # most rows start far below the best constant
        ("anes96", 1, 0.95),  # many labels equal the quantile
    ],
)
def test_quantiles_are_within_5_percent_of_the_built_in_and_cover_as_well(
    library, name, scale, quantile
):
    (x, y), loss = real_data(name), lx.PinballLoss(quantile=quantile)
    y = scale * y
    ours, theirs = (
        held_out(model, x, y)
        for model in (Regressor(booster(library), loss), built_in(library, quantile))
    )
    assert loss(ours, y) < 1.05 * loss(theirs, y)
    ours, theirs = (np.mean(each > y - 1e-3 * scale) for each in (ours, theirs))
    assert abs(ours - quantile) < abs(theirs - quantile) + 0.03


@each_library
@pytest.mark.parametrize("layout", ["array", "sparse", "frame"])
@pytest.mark.parametrize("loss", [lx.L1Loss(), DECILE])
def test_each_leaf_is_a_quantile_of_its_residuals(library, layout, loss, rng):
    """Many of the first leaves hold gradients of one sign, and so have equal first values."""
    x = rng.random((1500, 3))
    y = np.exp(4 * x[:, 0]) + 9 * (x[:, 1] > 0.5) + rng.normal(0, 0.1, 1500)
    x[::7, 2], options = np.nan, {"learning_rate": 0.25, "n_estimators": 8, "subsample": 0.8}
    if layout == "sparse":
        x = sparse.csc_matrix(np.where(x > 0.3, x, 0))
    elif layout == "frame":
        x = pd.DataFrame({"a": x[:, 0], "b": pd.Categorical(x[:, 1] // 0.25 == 3), "c": x[:, 2]})
        x = x.assign(b=x.b.cat.rename_categories(["low", "high"])).set_axis(np.arange(1500)[::-1])
        options |= {"enable_categorical": True} if library == "XGBoost" else {}
    model = Regressor(booster(library, **options), loss).fit(x, y)

    quantile, method = getattr(loss, "quantile", 0.5), METHODS[library]
    scores = np.full(1500, np.quantile(y, quantile, method=method))
    for leaf in leaves_of(model, x).T:
        for rows in leaf == np.unique(leaf)[:, None]:
            scores[rows] += 0.25 * np.quantile((y - scores)[rows], quantile, method=method)
    assert_close(model.predict(x), scores, 1e-12 if library == "LightGBM" else 1e-5)


@each_library
def test_early_stopping_sees_the_refitted_trees(library):
    weight, seen = 1 + np.arange(142) % 3, (X[:300], Y[:300])
    model = Regressor(booster(library, n_estimators=2000, learning_rate=0.05), DECILE)
    model.fit(*seen, eval_set=[(X[250:], Y[250:]), seen, (X[300:], Y[300:], weight)])
    *_, on_seen, curve = (
        next(iter(each.values())) for each in model.estimator_.evals_result_.values()
    )
    best = np.argmin(curve)
    assert 5 < best < len(curve) - 1 < 1000
    expected = DECILE(model.predict(X[300:]), Y[300:], sample_weight=weight)
    assert curve[best] == pytest.approx(expected, rel=1e-5)
    assert on_seen[best] == pytest.approx(DECILE(model.predict(seen[0]), seen[1]), rel=1e-5)


@each_library
def test_held_out_categories_may_be_coded_in_another_order(library, rng):
    names, kinds = np.array(list("abcdef")), rng.integers(0, 6, 600)
    y = 10 * (kinds * 7 % 5) + rng.normal(size=600)
    x, recoded = (
        pd.DataFrame({"kind": pd.Categorical(names[kinds], order), "noise": np.arange(600) % 7})
        for order in (names, names[::-1])
    )
    options = {"enable_categorical": True} if library == "XGBoost" else {}
    model = Regressor(booster(library, **options), DECILE).fit(x, y, eval_set=[(recoded, y)])
    ((curve,),) = (each.values() for each in model.estimator_.evals_result_.values())
    assert min(curve) == pytest.approx(DECILE(model.predict(recoded), y), rel=1e-4)
    assert min(curve) < 0.3


@each_library
def test_a_schedule_of_learning_rates_is_followed(library):
    def fit(rates):
        model = Regressor(booster(library, n_estimators=len(rates)), DECILE)
        if library == "LightGBM":
            return model.fit(X, Y, callbacks=[lightgbm.reset_parameter(learning_rate=rates)])
        # XGBoost's schedule sets the rate of the round that follows.
        schedule = xgboost.callback.LearningRateScheduler([*rates[1:], 0])
        model.set_params(estimator__learning_rate=rates[0], estimator__callbacks=[schedule])
        return model.fit(X, Y)

    first, short, long = (fit(rates).predict(X) for rates in ([0.5], [0.5, 0.1], [0.5, 0.3]))
    assert abs(short - first).max() > 1
    assert long - first == pytest.approx(3 * (short - first), abs=1e-3)


@each_library
def test_a_pickle_holds_neither_the_rows_nor_the_callbacks(library):
    model = Regressor(booster(library, n_estimators=5), DECILE).fit(X, Y, eval_set=[(X, Y)])
    stored = pickle.dumps(model)
    assert b"Refit" not in stored
    assert_close(pickle.loads(stored).predict(X), model.predict(X))


@each_library
def test_rows_with_no_weight_change_nothing(library):
    weight = np.arange(442) % 3
    models = [
        Regressor(booster(library, n_estimators=20), DECILE).fit(X, y, weight)
        for y in (Y, np.where(weight, Y, 1e6))
    ]
    assert_close(*(model.predict(X) for model in models), 1e-6)


@each_library
def test_data_with_no_split_gives_the_quantile(library):
    model = Regressor(booster(library), DECILE).fit(np.ones((442, 2)), Y, eval_set=[(X[:, :2], Y)])
    expected = np.quantile(Y, 0.9, method=METHODS[library])
    assert model.predict(X[:, :2]) == pytest.approx(expected)


@each_library
def test_a_monotone_constraint_holds(library, rng):
    x = np.sort(rng.random((1000, 1)), 0)
    y = x[:, 0] + rng.normal(0, 0.5, 1000)
    model = Regressor(booster(library, monotone_constraints=(1,)), DECILE).fit(x, y)
    assert np.diff(found := model.predict(x)).min() >= 0
    assert found[-50] - found[50] > 0.5


@pytest.mark.parametrize("method", ["linear", "weibull"])
@pytest.mark.parametrize("quantile", [0, 0.05, 0.5, 0.77, 1])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_quantiles_of_leaves_are_numpys(method, quantile, weighted, rng, on_threads):
    sizes = [0, 1, 2, 3, 31, 32, 33, 1000, 0, 70_000]
    leaf = rng.permutation(np.arange(10, dtype=np.int32).repeat(sizes))
    labels, scores = rng.normal(size=(2, len(leaf)))
    labels[::2] = scores[::2] + 0.5  # many equal residuals
    repeats = rng.integers(0, 4, len(leaf)) if weighted else np.ones(len(leaf), int)
    weight = repeats.astype(float) if weighted else None
    found = on_threads(
        lambda: quantiles.by_leaf(leaf, 10, labels, scores, weight, quantile, method)
    )
    assert all(np.array_equal(each, found[0]) for each in found)
    residuals = [(labels - scores).repeat(repeats * (leaf == k)) for k in range(10)]
    expected = [np.quantile(r, quantile, method=method) if len(r) else 0 for r in residuals]
    assert found[0] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e30])
@pytest.mark.parametrize("quantile", [0, 0.3, 1])
def test_any_weights_give_a_weighted_quantile(scale, quantile, rng):
    labels, weight = rng.normal(size=500), scale * rng.random(500)
    leaf = np.zeros(500, np.int32)
    (found,) = quantiles.by_leaf(leaf, 1, labels, np.zeros(500), weight, quantile, "linear")
    place = np.searchsorted(np.sort(labels), found)
    expected = np.quantile(labels, quantile, weights=weight, method="inverted_cdf")
    assert abs(place - np.searchsorted(np.sort(labels), expected)) <= 1
