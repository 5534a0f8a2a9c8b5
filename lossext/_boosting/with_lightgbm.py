"""How LightGBM's estimators take an objective, a starting score and a metric."""

import inspect
from typing import Any

import numpy as np

from .._core.arrays import Array
from .lightgbm_trees import BOOSTING, RefittedTrees, has_free_leaves
from .refit import Refit, needs_refit
from .training import PATIENCE, Estimator, Training, stops_early


def fit(estimator: Estimator, training: Training, options: dict[str, Any]) -> None:
    _check_takes_a_start(estimator, options)
    if not (needs_refit(training.loss) and has_free_leaves(estimator)):
        _fit(estimator, training, options)
        return
    trees = RefittedTrees(Refit(training, "linear"))
    # Closures, since LightGBM makes a deep copy of its objective. From a start of 0, its own scores
    # stay small, and their changes keep their digits.
    refitted = training._replace(
        objective=lambda labels, scores: trees.refit.terms(),
        metric=lambda labels, scores, weight: trees.metric(scores),
        start=np.zeros(()),
    )
    callbacks = [*trees.callbacks(), *(options.get("callbacks") or ())]
    _fit(estimator, refitted, options | {"callbacks": callbacks})
    estimator.set_params(objective=training.objective)  # the closure would keep all the rows


def scores(estimator: Estimator, features: Any, start: Array) -> Array:
    found: Array = estimator.predict(features, raw_score=True) + start
    return found


def _check_takes_a_start(estimator: Estimator, options: dict[str, Any]) -> None:
    if options.get("init_model") is not None:
        raise ValueError(
            "LightGBM would put init_model's scores in place of the loss's best constant; "
            "to continue a model, use lossext.boosting_objective"
        )
    if any(estimator.get_params().get(name) in ("rf", "random_forest") for name in BOOSTING):
        raise ValueError("LightGBM's random forests take neither a custom loss nor a start")


def _fit(estimator: Estimator, training: Training, options: dict[str, Any]) -> None:
    rows, held_out, given = training.rows, training.held_out, estimator.get_params()
    # With a custom objective, LightGBM fails on data from which it has dropped every feature.
    estimator.set_params(objective=training.objective, metric="None", feature_pre_filter=False)
    if held_out:
        stops = [name for name in given if name.startswith(("early_stopping", "n_iter_no"))]
        if not (stops or any(map(stops_early, options.get("callbacks") or ()))):
            estimator.set_params(early_stopping_round=PATIENCE)
        features, labels, weights = zip(*held_out, strict=True)
        # LightGBM 4.7 deprecates eval_set.
        if "eval_X" in inspect.signature(estimator.fit).parameters:
            options = options | {"eval_X": features, "eval_y": labels}
        else:
            options = options | {"eval_set": list(zip(features, labels, strict=True))}
        options |= {
            "eval_sample_weight": list(weights),
            "eval_init_score": list(map(training.start_of, held_out)),
            "eval_metric": lambda y, scores, w: ("loss", training.metric(y, scores, w), False),
        }
    start = training.start_of(rows)
    estimator.fit(
        rows.features, rows.labels, sample_weight=rows.weight, init_score=start, **options
    )
