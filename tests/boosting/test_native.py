"""`estimator_` is a whole model of the library's own."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import special
from sklearn.base import clone
from support.boosters import booster, each_library, real_data

import lossext as lx
from lossext.boosting import Classifier, Regressor

X, Y = real_data("diabetes")
TWO, THREE = (Y > 200) * 1, np.digitize(Y, [100, 200])
DECILE = lx.PinballLoss(quantile=0.9)
MODELS = [
    (Regressor, lx.MSELoss(), Y),
    (Regressor, DECILE, Y),
    (Regressor, lx.TweedieLoss(), Y),
    (Regressor, lx.BCEWithLogitsLoss(), Y / 400),
    (Classifier, lx.BCEWithLogitsLoss(pos_weight=3), TWO),
    (Classifier, lx.CrossEntropyLoss(), TWO),
    (Classifier, lx.CrossEntropyLoss(weight=[1, 2, 3]), THREE),
]
OTHER_KINDS = {
    "LightGBM": [
        {"boosting_type": "dart"},
        {"linear_tree": True},
        {"data_sample_strategy": "goss"},
        {"path_smooth": 5},
    ],
    "XGBoost": [
        {"booster": "dart", "rate_drop": 0.1},
        {"booster": "dart"},
        {"booster": "gblinear"},
        {"num_parallel_tree": 2},
        {"tree_method": "exact", "gamma": 1},
    ],
}
SERVE = """
import pickle, sys
sys.modules["lossext"] = None
import lightgbm, numpy, xgboost
x, records = pickle.load(sys.stdin.buffer)
for estimator, path, expected in records:
    if "LGBM" in type(estimator).__name__:
        saved = lightgbm.Booster(model_file=path).predict(x, num_threads=1)
    else:
        saved = xgboost.Booster({"nthread": 1}, model_file=path).predict(xgboost.DMatrix(x))
    pickled = getattr(estimator, "predict_proba", estimator.predict)(x)
    numpy.testing.assert_allclose(pickled, expected, rtol=1e-5)
    second = expected[:, 1] if saved.ndim < expected.ndim else expected
    numpy.testing.assert_allclose(saved, second, rtol=1e-5)
print(len(records))
"""


def fitted(library, kind, loss, y, **options):
    model = kind(booster(library, kind.__name__, **{"n_estimators": 8} | options), loss)
    return model.fit(X[:350], y[:350], eval_set=[(X[350:], y[350:])])


def predictions(model):
    return getattr(model, "predict_proba", model.predict)(X)


def raw_scores(estimator, x=X):
    raw = "output_margin" if isinstance(estimator, xgboost.XGBModel) else "raw_score"
    return estimator.predict(x, **{raw: True})


def save(estimator, path):
    getattr(estimator, "booster_", estimator).save_model(path)
    return str(path)


def test_a_process_without_lossext_gives_our_predictions(tmp_path):
    records = []
    for library in OTHER_KINDS:
        for case in MODELS:
            model = fitted(library, *case, early_stopping_rounds=0)
            path = save(model.estimator_, tmp_path / f"{len(records)}.json")
            records.append((model.estimator_, path, predictions(model)))
    given = pickle.dumps((X, records))
    served = subprocess.run([sys.executable, "-c", SERVE], input=given, capture_output=True)
    assert served.stdout.split() == [b"14"], served.stderr.decode()


@pytest.mark.parametrize("loss", [lx.MSELoss(), DECILE])
@pytest.mark.parametrize(
    ("library", "options"), [(name, each) for name, kinds in OTHER_KINDS.items() for each in kinds]
)
@pytest.mark.filterwarnings("ignore:.*(is deprecated|has been deprecated)")
def test_other_kinds_of_model_hold_what_they_learned(library, options, loss):
    model = Regressor(booster(library, n_estimators=30, **options), loss)
    model.fit(X, Y, eval_set=[(X, Y)])
    found = loss(model.estimator_.predict(X), Y)
    assert found < 0.8 * loss(lx.boosting_objective(loss).start(Y), Y)
    (curve,) = next(iter(model.estimator_.evals_result_.values())).values()
    assert found == pytest.approx(curve[getattr(model.estimator_, "best_iteration", -1)], rel=1e-4)


@pytest.mark.skipif(xgboost.__version__ < "3.3", reason="dropout needs booster='dart'")
def test_xgboosts_dropout_needs_no_dart():
    model = Regressor(booster("XGBoost", rate_drop=0.5, early_stopping_rounds=0), DECILE)
    (curve,) = model.fit(X, Y, eval_set=[(X, Y)]).estimator_.evals_result_.values()
    assert DECILE(model.predict(X), Y) == pytest.approx(curve["loss"][-1], rel=1e-4)


def test_xgboosts_trees_with_a_vector_in_each_leaf_hold_the_start():
    options = {"multi_strategy": "multi_output_tree", "early_stopping_rounds": 0}
    model = fitted("XGBoost", Classifier, loss := lx.CrossEntropyLoss(), THREE, **options)
    (curve,) = model.estimator_.evals_result_.values()
    found = loss(np.log(model.estimator_.predict_proba(X[350:])), THREE[350:])
    assert found == pytest.approx(curve["loss"][-1], rel=1e-4)


@each_library
@pytest.mark.parametrize(
    ("kind", "loss", "y"), [*MODELS, (Classifier, lx.SoftmaxFocalLoss(), THREE)]
)
def test_shap_values_add_up_to_the_raw_scores(library, kind, loss, y):
    model = fitted(library, kind, loss, y, early_stopping_rounds=0)
    if library == "LightGBM":
        parts = model.estimator_.predict(X, pred_contrib=True)
    else:
        parts = model.estimator_.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    scores = raw_scores(model.estimator_)
    assert parts.reshape(*scores.shape, 11).sum(-1) == pytest.approx(scores, rel=1e-5, abs=1e-5)
    if kind is Regressor:
        inverse = {"log": np.exp, "logit": special.expit}.get(loss._link, np.asarray)
        assert inverse(scores) == pytest.approx(model.predict(X), rel=1e-5)


@each_library
@pytest.mark.parametrize(
    ("loss", "y"),
    [(lx.SigmoidFocalLoss(), TWO), (lx.MSELoss(), TWO), (lx.SoftmaxFocalLoss(), THREE)],
)
def test_with_no_native_link_the_model_gives_raw_scores(library, loss, y):
    model = fitted(library, Classifier, loss, y, early_stopping_rounds=0)
    estimator = pickle.loads(stored := pickle.dumps(model.estimator_))
    assert b"lossext" not in stored
    (curve,) = estimator.evals_result_.values()
    assert loss(estimator.predict(X[350:]), y[350:]) == pytest.approx(curve["loss"][-1], rel=1e-4)


@each_library
@pytest.mark.parametrize(("kind", "loss", "y"), MODELS)
def test_training_continues_from_where_it_was(library, kind, loss, y, tmp_path):
    argument = "init_model" if library == "LightGBM" else "xgb_model"
    first = fitted(library, kind, loss, y, early_stopping_rounds=0)
    rows = np.argsort(Y)[np.r_[:20, 250:442]]  # with another best constant
    barely = booster(library, kind.__name__, n_estimators=1, learning_rate=1e-9)
    for earlier in (first, first.estimator_, save(first.estimator_, tmp_path / "model.json")):
        second = kind(barely, loss).fit(X[rows], y[rows], **{argument: earlier})
        assert predictions(second) == pytest.approx(predictions(first), rel=1e-5)

    whole = fitted(library, kind, loss, y, n_estimators=11, early_stopping_rounds=0)
    rest = kind(booster(library, kind.__name__, n_estimators=3, early_stopping_rounds=0), loss)
    rest.fit(X[:350], y[:350], eval_set=[(X[350:], y[350:])], **{argument: first})
    tolerance = 0.02 if loss is DECILE else 1e-4  # where rounding decides a residual's sign
    assert predictions(rest) == pytest.approx(predictions(whole), rel=tolerance)
    ours, expected = (
        next(iter(m.estimator_.evals_result_.values()))["loss"] for m in (rest, whole)
    )
    assert ours == pytest.approx(expected[-3:], rel=tolerance)


@each_library
def test_training_continues_from_the_best_round(library):
    argument = "init_model" if library == "LightGBM" else "xgb_model"
    first = fitted(library, Regressor, lx.MSELoss(), Y, n_estimators=99, early_stopping_rounds=9)
    for rate, stays in [(1e-9, True), (0.5, False)]:
        second = Regressor(booster(library, n_estimators=1, learning_rate=rate), lx.MSELoss())
        found = second.fit(X, Y, **{argument: first}).predict(X)
        assert np.allclose(found, first.predict(X), rtol=1e-5) == stays


@each_library
def test_we_and_the_library_continue_each_others_models(library):
    argument = "init_model" if library == "LightGBM" else "xgb_model"
    name, loss = "poisson" if library == "LightGBM" else "count:poisson", lx.PoissonNLLLoss()
    start = {"base_score": 150} if library == "XGBoost" else {}
    barely = booster(library, objective=name, n_estimators=1, learning_rate=1e-9)
    theirs = booster(library, objective=name, n_estimators=5, **start).fit(X, Y)
    continued = Regressor(barely, loss).fit(X[:99], Y[:99], **{argument: theirs})
    assert continued.predict(X) == pytest.approx(theirs.predict(X), rel=1e-5)
    ours = Regressor(booster(library, n_estimators=5), loss).fit(X, Y)
    barely.fit(X[:99], Y[:99], **{argument: ours.estimator_})
    assert barely.predict(X) == pytest.approx(ours.predict(X), rel=1e-5)


def continued(model, x, y, earlier):
    """With one more round, which barely moves."""
    model = clone(model).set_params(estimator__n_estimators=1, estimator__learning_rate=1e-9)
    is_lightgbm = hasattr(model.estimator, "num_leaves")
    return model.fit(x, y, **{"init_model" if is_lightgbm else "xgb_model": earlier})


@each_library
def test_a_model_whose_scores_mean_something_else_is_not_continued(library, tmp_path):
    few = booster(library, n_estimators=2)
    squares, counts = (Regressor(few, x).fit(X, Y) for x in (lx.MSELoss(), lx.PoissonNLLLoss()))
    for model, other in [(squares, counts), (counts, squares)]:
        for earlier in (other, other.estimator_, save(other.estimator_, tmp_path / "model.json")):
            with pytest.raises(ValueError, match=r"earlier model has the (log|identity) link"):
                continued(model, X, Y, earlier)
    with pytest.raises(ValueError, match="1 raw scores a row, but this fit has 2"):
        continued(squares, X, np.c_[Y, Y], squares)
    frame = pd.DataFrame(X).add_prefix("a ")
    with pytest.raises(ValueError, match="feature"):
        continued(squares, frame.iloc[:, ::-1], Y, squares.fit(frame, Y))
    assert continued(squares, frame, Y, squares).predict(frame) == pytest.approx(
        squares.predict(frame), rel=1e-5
    )
    model = Classifier(booster(library, "Classifier", n_estimators=2), lx.BCEWithLogitsLoss())
    with pytest.raises(ValueError, match=r"classes \[0 1\], but y holds \[1 2\]"):
        continued(model, X, 2 - TWO, model.fit(X, TWO))


@each_library
def test_a_regressor_of_several_logits_is_continued(library):
    model = Classifier(booster(library, "Classifier", n_estimators=3), lx.SoftmaxFocalLoss())
    for earlier in (model.fit(X, THREE), model.estimator_):
        found = continued(model, X, THREE, earlier).predict_proba(X)
        assert found == pytest.approx(model.predict_proba(X), rel=1e-4)


def test_continuing_keeps_the_codes_of_categories():
    def frame(names):
        return pd.DataFrame({"kind": pd.Categorical(np.repeat(list(names), 200))})

    y = np.repeat([0.0, 10, 20], 200)
    model = Regressor(booster("LightGBM", learning_rate=0.5), lx.MSELoss()).fit(frame("bcd"), y)
    later = frame("acd")
    assert continued(model, later, y, model).predict(frame("bcd")) == pytest.approx(y, abs=1e-3)
    assert list(later.kind.cat.categories) == list("acd")


@each_library
def test_a_model_with_nothing_to_split_predicts_its_start(library):
    model, x = Regressor(booster(library, n_estimators=2), lx.MSELoss()), 0 * X
    assert model.fit(x, Y).predict(x) == pytest.approx(Y.mean())
    assert model.fit(x, np.c_[Y, -Y]).predict(x)[0] == pytest.approx([Y.mean(), -Y.mean()])
    with pytest.raises(ValueError, match=r"n_estimators|boosting rounds"):
        model.set_params(estimator__n_estimators=0).fit(X, Y)


@each_library
def test_columns_and_categories_may_have_any_names(library):
    kinds = pd.Categorical(np.array(["groß", "小"])[TWO])
    x = pd.DataFrame({"größe": X[:, 2], "長さ": X[:, 8], "é\\u00e9": X[:, 3], "kind": kinds})
    options = {"enable_categorical": True} if library == "XGBoost" else {}
    model = Regressor(booster(library, **options), lx.L1Loss()).fit(x, Y)
    assert abs(model.estimator_.predict(x) - Y).mean() < 30
    assert list(model.estimator_.feature_names_in_) == list(x.columns)


def test_lightgbms_model_knows_the_classes():
    names = np.array(["low", "middle", "high"])[THREE]
    model = fitted("LightGBM", Classifier, lx.CrossEntropyLoss(), names)
    assert list(model.estimator_.predict(X)) == list(model.predict(X))
