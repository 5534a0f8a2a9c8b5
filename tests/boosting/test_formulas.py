"""Any loss fits as well as a built-in objective, however it is spelled, and never trains uphill."""

import numpy as np
import pytest
from scipy import optimize
from sklearn import datasets
from support.boosters import booster, curves, each_library, held_out, quantile_booster, real_data

import lossext as lx
from lossext.boosting import Classifier, Regressor

L1, L2 = ("l1", "reg:absoluteerror"), ("l2", "reg:squarederror")


def custom_pinball(q):
    return lx.CustomLoss(lambda x, t: np.maximum(q * (t - x), (q - 1) * (t - x)))


def formulas(unit):
    """Each with its built-in twin, if any: the objective, and the weights that make it the loss.
    `unit` is about the size of a residual."""

    def tukey(x, t):
        return 1 - (1 - np.minimum(((x - t) / (4 * unit)) ** 2, 1)) ** 3

    def relative(power):
        return lambda t: np.maximum(t, unit) ** -power

    losses = {
        "absolute": (lambda x, t: 3 * abs(x - t), L1, None),
        "squared": (lambda x, t: 1e-3 * (x - t) ** 2, L2, None),
        "percentage": (lambda x, t: abs(x - t) / np.maximum(t, unit), L1, relative(1)),
        "squared percentage": (lambda x, t: ((x - t) / np.maximum(t, unit)) ** 2, L2, relative(2)),
        "quantile": (lambda x, t: 1e-6 * np.maximum(0.8 * (t - x), 0.2 * (x - t)), 0.8, None),
        "Poisson": (lambda x, t: 2 * (np.exp(x) - t * x), ("poisson", "count:poisson"), None),
        "symmetric percentage": (lambda x, t: abs(x - t) / (abs(x) + t + unit), None, None),
        "expectile": (lambda x, t: np.where(x < t, 0.95, 0.05) * (x - t) ** 2, None, None),
        "Cauchy": (lambda x, t: np.log1p(((x - t) / unit) ** 2), None, None),
        "Tukey": (tukey, None, None),
        "insensitive": (lambda x, t: np.maximum(abs(x - t) - unit / 4, 0), None, None),
        "quartic": (lambda x, t: ((x - t) / unit) ** 4, None, None),
        "absolute, log link": (lambda x, t: abs(np.exp(x) - t), None, None),
    }
    return {name: (lx.CustomLoss(formula), *twin) for name, (formula, *twin) in losses.items()}


@each_library
@pytest.mark.parametrize("formula", formulas(1))
@pytest.mark.parametrize(
    ("name", "scale", "unit"), [("diabetes", 1e-3, 50), ("diamonds", 1e4, 1000), ("visits", 1, 2)]
)
def test_a_formula_trains_downhill_and_as_well_as_its_twin(library, formula, name, scale, unit):
    x, y = real_data(name)
    y, (loss, twin, weigh) = scale * y, formulas(scale * unit)[formula]
    rest = np.arange(len(y)) % 2 == 0
    seen, link = (x[~rest], y[~rest]), np.log if loss._link == "log" else np.asarray
    options = {"n_estimators": 15, "learning_rate": 0.2, "max_depth": 3}
    model = Regressor(booster(library, **options), loss).fit(*seen, eval_set=[seen])

    constant = loss(lx.boosting_objective(loss).start(seen[1]), seen[1])
    curve = np.array([constant, *curves(model)[0]["loss"]])
    assert (np.diff(curve) <= 1e-9 * abs(constant)).all()
    assert curve[-1] == pytest.approx(loss(link(model.predict(seen[0])), seen[1]), rel=1e-4)
    assert curve[-1] < constant - 0.001 * abs(constant)
    if twin is None:
        return
    if isinstance(twin, float):
        own = quantile_booster(library, twin, **options)
    else:
        own = booster(library, objective=twin[library == "XGBoost"], **options)
    own.fit(*seen, sample_weight=weigh and weigh(seen[1]) / weigh(seen[1]).mean())
    least = loss(link(np.maximum(y[rest], 1e-300)), y[rest])  # not 0 for Poisson's formula
    ours, theirs = (loss(link(m.predict(x[rest]).astype(float)), y[rest]) for m in (model, own))
    assert ours - least < 1.05 * (theirs - least)


@each_library
@pytest.mark.parametrize(
    "spellings",
    [
        [
            q := lx.PinballLoss(quantile=0.95),
            1.0 * q,
            1e-9 * q,
            0.25 * q + 0.75 * q,
            custom_pinball(0.95),
        ],
        [lx.L1Loss(), lx.PinballLoss(), lx.CustomLoss(lambda x, t: 1e7 * abs(x - t))],
        [lx.MSELoss(), 1e-4 * lx.MSELoss(), lx.CustomLoss(lambda x, t: 50 * (t - x) ** 2)],
        [
            lx.PoissonNLLLoss(),
            lx.TweedieLoss(power=1),
            lx.CustomLoss(lambda x, t: 9 * (np.exp(x) - t * x)),
        ],
    ],
    ids=["quantile", "median", "mean", "Poisson"],
)
def test_equal_losses_fit_equally(library, spellings):
    x, y = real_data("diamonds")
    link = np.log if spellings[0]._link == "log" else np.asarray
    first, *others = (
        spellings[0](
            link(Regressor(booster(library, n_estimators=15), loss).fit(x, y).predict(x)), y
        )
        for loss in spellings
    )
    assert others == pytest.approx([first] * len(others), rel=0.02)


@each_library
def test_equal_classification_losses_fit_equally(library):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    own = booster(library, "Classifier", n_estimators=8)
    expected = own.fit(x, y).predict_proba(x)
    for loss in [
        1e-3 * lx.BCEWithLogitsLoss(),
        40 * lx.CrossEntropyLoss(),
        lx.SoftMarginLoss(),
        lx.CustomLoss(lambda x, t: 2 * (np.logaddexp(0, x) - t * x)),
    ]:
        assert abs(Classifier(own, loss).fit(x, y).predict_proba(x) - expected).mean() < 0.01


@each_library
def test_an_outer_quantile_is_near_the_built_in_with_a_constraint_and_bare(library):
    (x, y), loss = real_data("diamonds"), 1.0 * lx.PinballLoss(quantile=0.95)
    rounds = {"n_estimators": 100 if library == "LightGBM" else 35}
    theirs = loss(held_out(quantile_booster(library, 0.95, **rounds), x, y, folds=2), y)
    constrained = Regressor(booster(library, monotone_constraints=(1, 0, 0, 0), **rounds), loss)
    assert loss(held_out(constrained, x, y, folds=2), y) < 1.05 * theirs
    objective = lx.boosting_objective(loss)
    start = objective.start(y)
    bare = booster(library, objective=objective, **rounds)
    assert loss(start + held_out(bare, x, y - start, folds=2), y) < 1.25 * theirs


def test_percentage_errors_of_costs_with_many_zeros_are_lightgbms():
    x, y = real_data("visits")
    y, loss = 80 * y, lx.CustomLoss(lambda x, t: abs(x - t) / np.maximum(t, 1))
    ours, theirs = (
        loss(model.fit(x, y).predict(x), y)
        for model in (Regressor(booster("LightGBM"), loss), booster("LightGBM", objective="mape"))
    )
    assert ours <= min(1.01 * theirs, (1 + 1e-6) * loss(0, y))


@each_library
@pytest.mark.parametrize("options", [{}, {"monotone_constraints": (0, 0, 1, *[0] * 7)}])
@pytest.mark.parametrize(
    "loss", [lx.MSELoss(), lx.L1Loss(), lx.TweedieLoss(power=2), lx.PoissonNLLLoss(log_input=False)]
)
def test_a_rate_that_would_overshoot_is_shortened(library, options, loss):
    seen = real_data("diabetes")
    model = Regressor(booster(library, learning_rate=5, n_estimators=6, **options), loss)
    curve = curves(model.fit(*seen, eval_set=[seen]))[0]["loss"]
    assert (np.diff([loss(lx.boosting_objective(loss).start(seen[1]), seen[1]), *curve]) < 0).all()
    link = np.log if loss._link == "log" else np.asarray
    assert curve[-1] == pytest.approx(loss(link(model.predict(seen[0])), seen[1]), rel=1e-4)


@each_library
@pytest.mark.parametrize("formula", ["percentage", "expectile", "quartic", "Cauchy"])
def test_a_leaf_minimises_the_loss_of_its_rows(library, formula, rng):
    x, (loss, *_) = rng.integers(0, 3, (600, 1)), formulas(5)[formula]
    y, weight = 30 + 8 * x[:, 0] + rng.gamma(2, 2, 600), rng.random(600)
    estimator = booster(library, n_estimators=1, learning_rate=1, reg_lambda=0)
    found = Regressor(estimator, loss).fit(x, y, weight).predict([[0], [1], [2]])
    for value, rows in zip(found, np.arange(3)[:, None] == x.T, strict=True):

        def of_leaf(value, rows=rows):
            return loss(value, y[rows], sample_weight=weight[rows])

        best = optimize.minimize_scalar(of_leaf, bounds=(20, 70))
        assert of_leaf(value) < 1.001 * best.fun
