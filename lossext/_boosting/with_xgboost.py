"""How XGBoost's estimators take an objective, a starting score and a metric."""

from typing import Any

import numpy as np

from .._core.arrays import Array
from .curvature import POISSON_STEP, is_poisson
from .refit import Refit, needs_refit
from .training import PATIENCE, Estimator, Training, stops_early
from .xgboost_trees import RefittedTrees, as_matrix, has_free_leaves


def fit(estimator: Estimator, training: Training, options: dict[str, Any]) -> None:
    if not (needs_refit(training.loss) and has_free_leaves(estimator, options)):
        _fit(estimator, training, options)
        return
    trees = RefittedTrees(Refit(training, "weibull"), estimator)
    estimator.set_params(callbacks=[trees, *(estimator.callbacks or ())])
    _fit(estimator, training._replace(objective=trees.terms, metric=trees.loss), options)
    trees.write_leaves(estimator.get_booster())


def scores(estimator: Estimator, features: Any, start: Array) -> Array:
    margin = np.full((np.shape(features)[0], *start.shape), start)
    if estimator.booster != "dart":
        return np.asarray(estimator.predict(features, output_margin=True, base_margin=margin))
    # DART's `predict` would add the margin again for each tree.
    matrix = as_matrix(estimator, features, base_margin=margin)
    rounds = 0, getattr(estimator, "best_iteration", -1) + 1
    booster = estimator.get_booster()
    return np.asarray(booster.predict(matrix, output_margin=True, iteration_range=rounds))


def _fit(estimator: Estimator, training: Training, options: dict[str, Any]) -> None:
    rows, held_out = training.rows, training.held_out
    estimator.set_params(objective=training.objective, disable_default_eval_metric=True)
    if is_poisson(training.loss) and estimator.max_delta_step is None:
        estimator.set_params(max_delta_step=POISSON_STEP)
    if held_out:
        if not (
            estimator.early_stopping_rounds or any(map(stops_early, estimator.callbacks or ()))
        ):
            estimator.set_params(early_stopping_rounds=PATIENCE)
        estimator.set_params(eval_metric=training.metric)
        options = {"verbose": False} | options
        options |= {
            "eval_set": [(each.features, each.labels) for each in held_out],
            "sample_weight_eval_set": [each.weight for each in held_out],
            "base_margin_eval_set": list(map(training.start_of, held_out)),
        }
    start = training.start_of(rows)
    estimator.fit(
        rows.features, rows.labels, sample_weight=rows.weight, base_margin=start, **options
    )
