"""Real training with LightGBM and XGBoost, beside their own objectives."""

import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import datasets
from support.cases import CLASSWISE, POINTWISE, each
from support.helpers import assert_close, scratch_bytes

import lossext as lx

COMMON = {"learning_rate": 0.1, "max_depth": 3, "n_jobs": 1}
LIGHTGBM = COMMON | {"verbose": -1}


def split(name):
    """As pandas objects: features, labels and weights to train on, then held-out ones."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    x, weight = x.set_axis([f"x{k}" for k in range(x.shape[1])], axis=1), 0.5 + y.index % 3
    held_out = y.index % 4 == 0
    return x[~held_out], y[~held_out], weight[~held_out].to_series(), x[held_out], y[held_out]


def scores(library, interface, objective, data, weighted=True, rounds=40, **options):
    """Raw held-out scores, with every model starting from a score of 0."""
    x, y, weight, held_out, _ = data
    weight, classes = weight if weighted else None, options.pop("classes", 0)
    several = {"num_class": classes} if classes > 2 else {}
    if library == "LightGBM":
        options |= LIGHTGBM | {"objective": objective, "boost_from_average": False}
        if interface == "train":
            model = lightgbm.train(options | several, lightgbm.Dataset(x, y, weight=weight), rounds)
        else:
            kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
            model = kind(n_estimators=rounds, **options).fit(x, y, sample_weight=weight)
        return model.predict(held_out, raw_score=True)
    start, held_start = (np.zeros((len(part), *several.values())) for part in (x, held_out))
    if interface == "train":
        built_in = isinstance(objective, str)
        options |= COMMON | several | ({"objective": objective} if built_in else {})
        matrix = xgboost.DMatrix(x, y, weight=weight, base_margin=start)
        model = xgboost.train(options, matrix, rounds, obj=None if built_in else objective)
        return model.predict(xgboost.DMatrix(held_out, base_margin=held_start), output_margin=True)
    kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    model = kind(n_estimators=rounds, objective=objective, **COMMON, **options)
    model.fit(x, y, sample_weight=weight, base_margin=start)
    return model.predict(held_out, output_margin=True, base_margin=held_start)


def diabetes(scale):
    x, y, weight, held_out, held_y = split("diabetes")
    return x, scale(y), weight, held_out, scale(held_y)


TASKS = {
    "binary": (lx.BCEWithLogitsLoss(), lambda: split("breast_cancer"), 2),
    "multiclass": (lx.CrossEntropyLoss(), lambda: split("digits"), 10),
    "poisson": (lx.PoissonNLLLoss(full=True), lambda: diabetes(lambda y: y // 40), 0),
    "huber": (lx.HuberLoss(delta=0.9), lambda: diabetes(lambda y: (y - 150) / 77), 0),
}
XGBOOST_NAMES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "poisson": "count:poisson",
}
each_interface = pytest.mark.parametrize("interface", ["train", "scikit-learn"])


@each_interface
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("library", "task"),
    [*(("LightGBM", task) for task in TASKS), *(("XGBoost", task) for task in XGBOOST_NAMES)],
)
def test_held_out_loss_is_within_2_percent_of_the_built_in(library, task, interface, weighted):
    loss, load, classes = TASKS[task]
    data, name = load(), task if library == "LightGBM" else XGBOOST_NAMES[task]
    # XGBoost's own Poisson objective turns this limit on a leaf's step on.
    options = {"max_delta_step": 0.7} if name == "count:poisson" else {}
    theirs, ours = (
        loss(scores(library, interface, given, data, weighted, classes=classes, **options), data[4])
        for given in (name, lx.boosting_objective(loss))
    )
    assert ours == pytest.approx(theirs, rel=0.02)


@each_interface
@pytest.mark.parametrize("library", ["LightGBM", "XGBoost"])
def test_focal_losses_learn(library, interface):
    for loss, name, classes in [
        (lx.SigmoidFocalLoss(alpha=None), "breast_cancer", 2),
        (lx.SoftmaxFocalLoss(), "digits", 10),
    ]:
        data = split(name)
        found = scores(library, interface, lx.boosting_objective(loss), data, classes=classes)
        assert np.mean((found > 0 if classes == 2 else found.argmax(1)) == data[4]) > 0.92


@pytest.mark.parametrize("library", ["LightGBM", "XGBoost"])
@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize(
    "loss",
    [lx.PinballLoss(quantile=0.9), lx.PinballLoss(quantile=0.2), lx.L1Loss(), lx.HuberLoss()],
    ids=repr,
)
def test_losses_with_linear_tails_learn_from_zero_at_any_scale(library, scale, loss):
    x, y = datasets.make_friedman1(3000, noise=1.5, random_state=0)
    y, seen, held_out = scale * y, slice(2000), slice(2000, None)
    data = x[seen], y[seen], None, x, y
    # XGBoost's defaults assume a Hessian near 1.
    options = {"min_child_weight": 0, "reg_lambda": 0} if library == "XGBoost" else {}
    found = scores(library, "train", lx.boosting_objective(loss), data, rounds=100, **options)
    quantile = getattr(loss, "quantile", 0.5)
    # The minimum has this share of the training rows below it; overfitting moves a held-out share.
    assert np.mean(found[seen] > y[seen]) == pytest.approx(quantile, abs=0.03)
    constant = np.quantile(y[seen], quantile)
    assert loss(found[held_out], y[held_out]) < 0.5 * loss(constant, y[held_out])


@pytest.mark.parametrize("quantile", [0.2, 0.5])
def test_pinball_is_near_lightgbms_own_on_diabetes(quantile):
    data, loss = split("diabetes"), lx.PinballLoss(quantile=quantile)
    own = lightgbm.LGBMRegressor(objective="quantile", alpha=quantile, **LIGHTGBM)
    theirs = own.fit(data[0], data[1], sample_weight=data[2]).predict(data[3])
    found = scores("LightGBM", "train", lx.boosting_objective(loss), data, rounds=100)
    assert loss(found, data[4]) < 1.1 * loss(theirs, data[4])


def test_poisson_learns_large_counts_from_zero():
    data, loss = split("diabetes"), lx.PoissonNLLLoss(full=True)
    found = scores("LightGBM", "train", lx.boosting_objective(loss), data)
    assert loss(found, data[4]) < 0.85 * loss(np.log(data[1].mean()), data[4])


@each([c for c in POINTWISE + CLASSWISE if len(c.names) == 2 and c.kind is not lx.NLLLoss])
def test_the_gradient_is_summed_and_weighted_and_the_hessian_positive(case, rng):
    x, t = case.arrays(rng, (700, 3))
    x, weight = np.asfortranarray(x), rng.uniform(1, 2, 700)
    objective = pickle.loads(pickle.dumps(lx.boosting_objective(case.loss(x.shape))))
    gradient, hessian = objective(t, x, weight)
    by_row = weight if case.axis else weight[:, None]
    assert_close(gradient, case.loss(x.shape, reduction="sum").grad(x, t, sample_weight=by_row))
    assert gradient.flags.f_contiguous
    assert hessian.flags.f_contiguous
    assert (hessian[gradient != 0] > 0).all()
    assert_close(objective(t, x, 2 * weight)[1], 2 * hessian)


def test_fortran_ordered_scores_are_not_copied(rng):
    x, t = rng.random((10, 100_000)).T, rng.integers(0, 10, 100_000).astype(np.float32)
    objective = lx.boosting_objective(lx.CrossEntropyLoss())
    assert scratch_bytes(lambda: objective(t, x)) < 0.02 * x.nbytes * lx.get_num_threads()
    p = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert_close(objective(t, x)[1], 10 / 9 * p * (1 - p))


def test_what_boosting_cannot_use_is_refused():
    for loss in (lx.DiceLoss(), lx.NLLLoss(), lx.GaussianNLLLoss(), lx.MSELoss, "mse"):
        with pytest.raises(TypeError, match="boosting needs"):
            lx.boosting_objective(loss)
    with pytest.raises(ValueError, match=r"\(rows, classes\), not \(12,\)"):
        lx.boosting_objective(lx.CrossEntropyLoss())(np.zeros(4), np.zeros(12))
    with pytest.raises(ValueError, match="a label for each score"):
        lx.boosting_objective(lx.BCEWithLogitsLoss())(np.zeros(3), np.zeros((3, 3)))
