"""How LightGBM's estimators take an objective, a starting score and a metric."""

import inspect
from typing import Any

from .._core.arrays import Array
from .training import PATIENCE, Estimator, Training, stops_early


def fit(estimator: Estimator, training: Training, options: dict[str, Any]) -> None:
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


def scores(estimator: Estimator, features: Any, start: Array) -> Array:
    found: Array = estimator.predict(features, raw_score=True) + start
    return found
