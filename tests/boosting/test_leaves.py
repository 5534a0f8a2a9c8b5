"""Refitted leaves, shown on the L1 and pinball losses, whose minima are known."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import datasets
from support.boosters import booster, each_library, held_out, quantile_booster, real_data
from support.helpers import assert_close

import lossext as lx
from lossext._kernels.boosting import leaves
from lossext.boosting import Regressor

X, Y = datasets.load_diabetes(return_X_y=True)
DECILE = lx.PinballLoss(quantile=0.9)


def leaves_of(model, x):
    fitted = model.estimator_
    if hasattr(fitted, "get_booster"):
        fitted, x = fitted.get_booster(), xgboost.DMatrix(x, enable_categorical=True)
    return fitted.predict(x, pred_leaf=True)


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
    if (library, name, quantile) == ("XGBoost", "diabetes", 0.05) and xgboost.__version__ >= "3.4":
        pytest.xfail("the held-out loss is 7% above that of this version's own objective")
    (x, y), loss = real_data(name), lx.PinballLoss(quantile=quantile)
    y = scale * y
    ours, theirs = (
        held_out(model, x, y)
        for model in (Regressor(booster(library), loss), quantile_booster(library, quantile))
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
    options["reg_lambda"] = 0
    if layout == "sparse":
        x = sparse.csc_matrix(np.where(x > 0.3, x, 0))
    elif layout == "frame":
        x = pd.DataFrame({"a": x[:, 0], "b": pd.Categorical(x[:, 1] // 0.25 == 3), "c": x[:, 2]})
        x = x.assign(b=x.b.cat.rename_categories(["low", "high"])).set_axis(np.arange(1500)[::-1])
        options |= {"enable_categorical": True} if library == "XGBoost" else {}
    model = Regressor(booster(library, **options), loss).fit(x, y)

    quantile = getattr(loss, "quantile", 0.5)
    before = np.full(1500, model.objective_.start(y))
    for index, leaf in enumerate(leaves_of(model, x).T, 1):
        rounds = (
            {"num_iteration": index} if library == "LightGBM" else {"iteration_range": (0, index)}
        )
        after = model.estimator_.predict(x, **rounds)
        for rows in leaf == np.unique(leaf)[:, None]:
            # Any value between two neighbouring residuals can be a minimum.
            levels = [quantile - 1e-9, quantile + 1e-9]
            low, high = np.quantile((y - before)[rows], levels, method="inverted_cdf")
            step = (after - before)[rows].mean() / 0.25
            assert low - 1e-4 <= step + 2e-3 * abs(step)
            assert step - 2e-3 * abs(step) <= high + 1e-4
        before = after


@each_library
def test_early_stopping_sees_the_refitted_trees(library):
    weight, seen = 1 + np.arange(142) % 3, (X[:300], Y[:300])
    model = Regressor(booster(library, n_estimators=2000, learning_rate=0.1), DECILE)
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
    if library == "XGBoost" and xgboost.__version__ < "3.1":
        pytest.skip("XGBoost recodes categories from 3.1")
    names, kinds = np.array(list("abcdef")), rng.integers(0, 6, 600)
    y = 10 * (kinds * 7 % 5) + rng.normal(size=600)
    x, recoded = (
        pd.DataFrame({"kind": pd.Categorical(names[kinds], order), "noise": np.arange(600) % 7})
        for order in (names, names[::-1])
    )
    options = {"enable_categorical": True} if library == "XGBoost" else {}
    model = Regressor(booster(library, learning_rate=0.4, **options), DECILE)
    model.fit(x, y, eval_set=[(recoded, y)])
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
    assert b"_boosting.training" not in stored
    assert X[0].tobytes() not in stored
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
    expected = np.quantile(Y, 0.9, method="inverted_cdf")
    assert model.predict(X[:, :2]) == pytest.approx(expected)


@each_library
def test_a_monotone_constraint_holds(library, rng):
    x = np.sort(rng.random((1000, 1)), 0)
    y = x[:, 0] + rng.normal(0, 0.5, 1000)
    model = Regressor(booster(library, monotone_constraints=(1,)), DECILE).fit(x, y)
    assert np.diff(found := model.predict(x)).min() >= 0
    assert found[-50] - found[50] > 0.5


@each_library
@pytest.mark.parametrize("quantile", [0.5, 0.99])
def test_large_leaves_reach_their_quantiles_through_samples(library, quantile, rng):
    x = np.arange(120_000)[:, None] % 2  # a periodic order
    y, weight = rng.lognormal(2 * x[:, 0]), rng.integers(0, 4, 120_000)
    estimator = booster(library, n_estimators=6, learning_rate=1)
    found = Regressor(estimator, lx.PinballLoss(quantile=quantile)).fit(x, y, weight).predict(x)
    for rows in (slice(0, None, 2), slice(1, None, 2)):
        below = np.average(y[rows] < found[rows], weights=weight[rows])
        assert below == pytest.approx(quantile, abs=2e-4)


@pytest.mark.parametrize("scale", [None, 1e-30, 1, 1e30])
def test_a_sample_has_its_leaves_gradients_and_about_their_weights(scale, rng):
    leaf = rng.permutation(np.arange(5, dtype=np.int32).repeat([0, 1, 150, 3000, 70_000]))
    weight = np.ones(len(leaf)) if scale is None else scale * rng.integers(0, 4, len(leaf)) ** 4.0
    unweighted = rng.uniform(0.5, 1, len(leaf)) * rng.choice([-1, 1], len(leaf), p=[0.1, 0.9])
    rows, new = leaves.sample(leaf, 5, weight * unweighted, scale and weight, 200)
    found = leaves.sums(leaf[rows], 5, unweighted[rows], new)
    assert found == pytest.approx(np.bincount(leaf, weight * unweighted), rel=1e-9, abs=0)
    assert np.bincount(leaf[rows], new) == pytest.approx(np.bincount(leaf, weight), rel=0.05, abs=0)
    assert np.bincount(leaf[rows]).max() < 450
    small = leaf < 3
    assert list(rows[small[rows]]) == list(np.flatnonzero(small & (weight > 0)))


def test_a_fit_has_the_same_bits_on_any_number_of_our_threads(rng, on_threads):
    x = rng.random((70_000, 1))
    y, model = (
        x[:, 0] + rng.normal(size=70_000),
        Regressor(booster("LightGBM", n_estimators=2), DECILE),
    )
    first, *others = on_threads(lambda: model.fit(x, y).predict(x[:100]))
    assert all(np.array_equal(first, each) for each in others)
