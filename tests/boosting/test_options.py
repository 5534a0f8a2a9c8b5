"""The libraries' options and `fit` arguments act as with a built-in objective, or are refused."""

import inspect

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import metrics
from sklearn.base import clone
from support.boosters import booster, curves, each_library, real_data

import lossext as lx
from lossext._boosting import with_lightgbm
from lossext.boosting import Classifier, Regressor

X, Y = real_data("diabetes")
SEEN, REST = slice(300), slice(300, None)
LOG_LOSS = lx.CrossEntropyLoss()


def twins(library, y, loss=None, fit=None, kind=None, **options):
    """Ours and the built-in objective, fitted alike. The loss is squared error, or log loss."""
    ours = Regressor if y.dtype.kind == "f" else Classifier
    own = booster(library, kind or ours.__name__, **{"n_estimators": 12} | options)
    fit = {"eval_set": [(X[REST], y[REST])]} | (fit or {})
    model = ours(clone(own), loss or (lx.MSELoss() if ours is Regressor else LOG_LOSS))
    stops = {"early_stopping_rounds", "n_iter_no_change", "callbacks"} & {*options, *fit}
    if fit["eval_set"] and not (stops or kind):
        own.set_params(early_stopping_rounds=20)  # our default
    quiet = {"verbose": False} if library == "XGBoost" else {}
    seen = fit.pop("seen", (X[SEEN], y[SEEN]))
    return model.fit(*seen, **fit), own.fit(*seen, **fit, **quiet)


def best_round(model):
    estimator = getattr(model, "estimator_", model)
    return getattr(estimator, "best_iteration", None) or getattr(estimator, "best_iteration_", 0)


def assert_same_model(ours, theirs, tolerance=1e-4):
    found, expected = (getattr(m, "predict_proba", m.predict)(X) for m in (ours, theirs))
    assert found == pytest.approx(expected, rel=tolerance, abs=1e-4)


pytestmark = pytest.mark.filterwarnings("ignore:.*(eval_set'|XGBRFRegressor`) is deprecated")


@pytest.mark.parametrize(
    ("library", "options"),
    [
        *[
            (library, options)
            for library in ("LightGBM", "XGBoost")
            for options in [
                {"reg_lambda": 30, "reg_alpha": 100, "min_child_weight": 25},
                {"max_delta_step": 5, "scale_pos_weight": 1},
                {"subsample": 0.7, "random_state": 3},
                {"monotone_constraints": (1, -1, *[0] * 8)},
            ]
        ],
        ("LightGBM", {"boost_from_average": False}),
        ("LightGBM", {"min_split_gain": 2e4, "is_unbalance": False, "neg_bagging_fraction": 1}),
        ("LightGBM", {"subsample": 0.5, "subsample_freq": 1, "path_smooth": 9, "eta": 0.05}),
        ("LightGBM", {"early_stopping_min_delta": 150, "n_estimators": 200}),
        ("LightGBM", {"n_iter_no_change": 2, "n_estimators": 200, "objective": "l2"}),
        ("XGBoost", {"gamma": 2e4}),
        ("XGBoost", {"colsample_bytree": 0.3, "eval_metric": "mae"}),
        ("XGBoost", {"early_stopping_rounds": 2, "n_estimators": 200}),
        ("XGBoost", {"kind": "RFRegressor"}),
    ],
    ids=str,
)
def test_an_option_acts_as_on_the_built_in_objective(library, options):
    ours, theirs = twins(library, Y, **options)
    assert_same_model(ours, theirs)
    assert len(*curves(ours)[0].values()) == len(*curves(theirs)[0].values()) < 100


@each_library
@pytest.mark.parametrize("options", [{"reg_lambda": 30}, {"reg_alpha": 3}, {"max_delta_step": 0.1}])
def test_penalties_act_on_refitted_leaves(library, options):
    """Huber's loss is half the squared error for these small targets, but is refitted."""
    ours, theirs = twins(library, Y / 400, lx.HuberLoss(), n_estimators=2, max_depth=2, **options)
    assert_same_model(ours, theirs, 2e-3)


@pytest.mark.parametrize("classes", [[1, 2], ["no", "yes"], ["c", "a", "b"]], ids=str)
@pytest.mark.parametrize("balanced", [False, True])
def test_class_weights_are_lightgbms(classes, balanced):
    y = np.array(classes)[np.digitize(Y, [200, 100][len(classes) - 2 :: -1])]
    class_weight = "balanced" if balanced else {classes[0]: 9}
    fit = {"sample_weight": 1.0 + np.arange(300) % 2}
    options = {"class_weight": class_weight, "early_stopping_rounds": 5, "n_estimators": 40}
    ours, theirs = twins("LightGBM", y, fit=fit, num_leaves=3, **options)
    assert best_round(ours) == best_round(theirs) > 1
    assert_same_model(ours, theirs, 1e-3)
    assert ours.estimator_.class_weight == class_weight


def test_balanced_weights_of_a_rare_class_do_not_stop_training():
    y = Y > 290  # 3% of the rows
    ours, theirs = twins("LightGBM", y, class_weight="balanced", n_estimators=40)
    assert min(best_round(ours), best_round(theirs)) > 30
    found, expected = (metrics.log_loss(y, m.predict_proba(X)) for m in (ours, theirs))
    assert found == pytest.approx(expected, rel=0.03)
    assert metrics.recall_score(y, ours.predict(X)) > 0.6


def test_xgboost_stops_early_on_a_small_loss():
    ours, theirs = twins("XGBoost", Y / 1e5, n_estimators=200, early_stopping_rounds=5, eta=0.1)
    assert best_round(ours) == best_round(theirs) > 5
    assert np.sqrt(curves(ours)[0]["loss"]) == pytest.approx(curves(theirs)[0]["rmse"], rel=1e-4)


@each_library
@pytest.mark.parametrize("names", [None, ["all", "rest"]])
def test_the_training_rows_in_eval_set_do_not_decide_when_to_stop(library, names):
    seen = X[SEEN], Y[SEEN]
    fit = {"seen": seen, "eval_set": [seen, (X[REST], Y[REST])]}
    fit |= {"eval_names": names} if library == "LightGBM" else {}
    options = {"early_stopping_min_delta": 60} if library == "LightGBM" else {}
    ours, theirs = twins(library, Y, fit=fit, n_estimators=60, early_stopping_rounds=40, **options)
    assert best_round(ours) == best_round(theirs) < 40
    assert list(ours.estimator_.evals_result_) == list(theirs.evals_result_)


def median_error(labels, predictions):
    return metrics.median_absolute_error(labels, predictions)


@pytest.mark.parametrize(
    ("library", "y", "loss", "options", "asked"),
    [
        ("LightGBM", Y, None, {"metric": "l1,quantile", "alpha": 0.2}, None),
        (
            "LightGBM",
            Y,
            None,
            {"metrics": ["mape"]},
            lambda y, p: ("mine", median_error(y, p), False),
        ),
        ("LightGBM", Y, lx.TweedieLoss(), {"objective": "tweedie", "metric": "None"}, "rmse"),
        ("LightGBM", Y > 200, None, {"metric": "auc", "first_metric_only": True}, ["logloss"]),
        ("LightGBM", Y.astype(int) // 120, None, {"metric": "auc_mu"}, ["error", "multi_logloss"]),
        ("XGBoost", Y, None, {"eval_metric": ["mape", "mae"]}, None),
        ("XGBoost", Y, None, {"eval_metric": ["rmse", median_error]}, None),
        (
            "XGBoost",
            Y,
            lx.TweedieLoss(),
            {"objective": "reg:tweedie", "eval_metric": "tweedie-nloglik@1.2"},
            None,
        ),
        ("XGBoost", Y > 200, None, {"eval_metric": ["logloss", "error@0.3", "auc"]}, None),
        (
            "XGBoost",
            Y.astype(int) // 120,
            None,
            {"eval_metric": ["merror", "auc", "mlogloss"]},
            None,
        ),
    ],
)
def test_metrics_are_those_of_our_predictions(library, y, loss, options, asked):
    if (
        library == "XGBoost"
        and xgboost.__version__ < "3"
        and (loss or median_error in options["eval_metric"])
    ):
        pytest.skip("its own Tweedie starts elsewhere, and it takes no function in a list")
    fit = {"eval_metric": asked} if asked else {}
    ours, theirs = twins(library, y, loss, fit, early_stopping_rounds=3, n_estimators=40, **options)
    (found,), (expected,) = curves(ours), curves(theirs)
    assert list(found) == list(expected)
    if library == "LightGBM" or y.dtype.kind == "f":
        assert best_round(ours) == best_round(theirs)
        for name in expected:
            assert found[name] == pytest.approx(expected[name], rel=1e-3)
    else:  # XGBoost's own start differs between its versions
        name, p = "logloss" if y.dtype == bool else "mlogloss", ours.predict_proba(X[REST])
        assert found[name][best_round(ours)] == pytest.approx(
            metrics.log_loss(y[REST], p), rel=1e-5
        )
        auc = metrics.roc_auc_score(
            y[REST], p[:, 1] if y.dtype == bool else p, multi_class="ovr", average="weighted"
        )
        assert found["auc"][best_round(ours)] == pytest.approx(auc, rel=1e-5)
        assert best_round(ours) == (
            np.argmax(found["auc"]) if y.dtype == bool else np.argmin(found[name])
        )


@each_library
def test_a_metric_sees_the_refitted_leaves_and_the_held_out_weights(library):
    estimator = booster(
        library, n_estimators=5, **{"metric" if library == "LightGBM" else "eval_metric": "mae"}
    )
    weight = np.arange(142) % 3
    model = Regressor(estimator, lx.PinballLoss(quantile=0.3))
    model.fit(X[SEEN], Y[SEEN], eval_set=[(X[REST], Y[REST], {"sample_weight": weight})])
    expected = metrics.mean_absolute_error(Y[REST], model.predict(X[REST]), sample_weight=weight)
    assert min(*curves(model)[0].values()) == pytest.approx(expected, rel=1e-5)


def test_callbacks_stop_early_as_on_the_built_in_objective():
    fit = {"callbacks": [lightgbm.early_stopping(3, verbose=False, min_delta=30.0)]}
    assert_same_model(*twins("LightGBM", Y, fit=fit, n_estimators=99))
    stop = xgboost.callback.EarlyStopping(rounds=3, save_best=True)
    ours, theirs = twins("XGBoost", Y, callbacks=[stop], n_estimators=99)
    assert_same_model(ours, theirs)
    assert ours.estimator_.get_booster().num_boosted_rounds() == best_round(theirs) + 1


def test_xgboost_prints_the_true_metric_when_asked(capsys):
    model = Regressor(booster("XGBoost", n_estimators=1), lx.L1Loss())
    (curve,) = curves(model.fit(X, Y, eval_set=[(X, Y)], verbose=True))
    assert capsys.readouterr().out.split() == ["[0]", f"validation_0-loss:{curve['loss'][0]:.5f}"]


def test_features_are_described_as_for_the_built_in_objective():
    seen = np.column_stack([X[SEEN, 1:], Y[SEEN] // 50 % 3]), Y[SEEN]
    fit = {
        "seen": seen,
        "eval_set": None,
        "categorical_feature": [9],
        "feature_name": list("abcdefghij"),
    }
    ours, theirs = twins("LightGBM", Y, fit=fit)
    assert ours.estimator_.feature_name_ == theirs.feature_name_
    assert list(ours.feature_importances_) == list(theirs.feature_importances_)


@pytest.mark.parametrize(
    ("library", "options"),
    [
        *[
            ("LightGBM", {name: 0.5})
            for name in [
                "scale_pos_weight",
                "neg_bagging_fraction",
                "pos_subsample",
                "sigmoid",
                "alpha",
                "fair_c",
                "tweedie_variance_power",
            ]
        ],
        *[
            ("LightGBM", {name: True})
            for name in ["is_unbalance", "unbalance", "unbalanced_sets", "reg_sqrt"]
        ],
        *[("LightGBM", {name: "l1"}) for name in ["application", "app", "loss", "objective_type"]],
        ("LightGBM", {"num_classes": 4}),
        *[
            ("XGBoost", {name: 0.5})
            for name in ["scale_pos_weight", "base_score", "quantile_alpha", "huber_slope"]
        ],
        ("XGBoost", {"base_score": 0}),
        ("XGBoost", {"process_type": "update"}),
    ],
    ids=str,
)
def test_an_option_that_would_do_nothing_is_refused(library, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Classifier(booster(library, "Classifier", **options), LOG_LOSS).fit(X, Y > 100)


def test_what_cannot_hold_a_start_is_refused(tmp_path):
    with pytest.raises(ValueError, match="random forests"):
        Regressor(booster("LightGBM", boosting="rf"), lx.MSELoss()).fit(X, Y)
    saving = booster("XGBoost", callbacks=[xgboost.callback.TrainingCheckPoint(tmp_path)])
    with pytest.raises(ValueError, match="TrainingCheckPoint would lack the start"):
        Regressor(saving, lx.MSELoss()).fit(X, Y)


@each_library
@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_every_other_argument_of_the_librarys_fit_is_refused(library, kind):
    model = kind(booster(library, kind.__name__), lx.MSELoss())
    honoured = {"X", "y", "sample_weight", "eval_set", "verbose", "xgb_model", "feature_weights"}
    names = inspect.signature(model.estimator.fit).parameters.keys() - honoured
    for name in names - set(with_lightgbm.ARGUMENTS.split()):
        with pytest.raises(TypeError, match=f"does not take {name}; use"):
            model.fit(X, Y > 100, **{name: [1]})
    with pytest.raises(TypeError, match="unexpected argument 'eval_sets'"):
        model.fit(X, Y > 100, eval_sets=[])
    with pytest.raises(ValueError, match="data holds 'censored'"):
        model.fit(X, Y > 100, data={"censored": Y})
    with pytest.raises(ValueError, match="not 'weight'"):
        model.fit(X, Y > 100, eval_set=[(X, Y > 100, {"weight": Y})])
    assert not hasattr(model, "n_features_in_")


def test_the_aliases_are_lightgbms():
    for name, aliases in with_lightgbm.ALIASES.items():
        assert [name, *aliases.split()] == lightgbm.basic._ConfigAliases.get_sorted(name)


def test_a_library_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(xgboost, "__version__", "2.0.3")
    with pytest.raises(ImportError, match=r"needs xgboost 2\.1\.4 or later, not 2\.0\.3"):
        Regressor(booster("XGBoost"), lx.MSELoss()).fit(X, Y)


def test_a_link_against_the_loss_is_refused():
    for make in (
        lx.boosting_objective,
        lambda loss, link: Regressor(booster("LightGBM"), loss, link=link).fit(X, Y),
    ):
        with pytest.raises(ValueError, match="has the identity link, not link='log'"):
            make(lx.MSELoss(), link="log")
