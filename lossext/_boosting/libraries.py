"""How LightGBM's and XGBoost's estimators take an objective, a starting score and a metric."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array

Estimator = Any  # of a library that may not be installed
_PATIENCE = 20  # rounds without a better held-out loss, unless the estimator has its own


class Rows(NamedTuple):
    features: Any
    labels: Array
    weight: Array | None


class Training(NamedTuple):
    # Both take the labels, the raw scores and the weights.
    objective: Callable[..., tuple[Array, Array]]
    metric: Callable[..., float]
    start: Array  # 0-d, or one score for each class
    rows: Rows
    held_out: list[Rows]

    def start_of(self, rows: Rows) -> Array:
        return np.full((len(rows.labels), *self.start.shape), self.start)


class LightGBM:
    def fit(self, estimator: Estimator, training: Training, options: dict[str, Any]) -> None:
        rows, held_out, given = training.rows, training.held_out, estimator.get_params()
        # With a custom objective, LightGBM fails on data from which it has dropped every feature.
        estimator.set_params(objective=training.objective, metric="None", feature_pre_filter=False)
        if held_out:
            stops = [name for name in given if name.startswith(("early_stopping", "n_iter_no"))]
            if not (stops or any(map(_stops_early, options.get("callbacks") or ()))):
                estimator.set_params(early_stopping_round=_PATIENCE)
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

    def scores(self, estimator: Estimator, features: Any, start: Array) -> Array:
        found: Array = estimator.predict(features, raw_score=True) + start
        return found


class XGBoost:
    def fit(self, estimator: Estimator, training: Training, options: dict[str, Any]) -> None:
        rows, held_out = training.rows, training.held_out
        estimator.set_params(objective=training.objective, disable_default_eval_metric=True)
        if held_out:
            if not (
                estimator.early_stopping_rounds or any(map(_stops_early, estimator.callbacks or ()))
            ):
                estimator.set_params(early_stopping_rounds=_PATIENCE)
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

    def scores(self, estimator: Estimator, features: Any, start: Array) -> Array:
        margin = np.full((np.shape(features)[0], *start.shape), start)
        found: Array = estimator.predict(features, output_margin=True, base_margin=margin)
        return found


def _stops_early(callback: object) -> bool:
    return "EarlyStopping" in type(callback).__name__


def library_of(estimator: Estimator) -> LightGBM | XGBoost:
    packages = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
    if not packages & {"lightgbm", "xgboost"}:
        raise TypeError(f"estimator must be one of LightGBM's or XGBoost's, not {estimator!r}")
    return LightGBM() if "lightgbm" in packages else XGBoost()
