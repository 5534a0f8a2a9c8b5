"""What the estimators ask of a library, and the checks that the two libraries share."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._core.arrays import Array
from .problem import Problem, Rows
from .rounds import Steps

Estimator = Any  # of a library that may not be installed
PATIENCE = 20  # rounds without a better held-out loss, unless the estimator has its own
OLDEST = {"lightgbm": (4, 6), "xgboost": (2, 1, 4)}  # the first that suit scikit-learn 1.6

# The libraries' arguments of `fit` that have another spelling here.
_INSTEAD = {
    "init_score|base_margin": "offset=",
    "eval_X|eval_y": "eval_set=[(X, y)]",
    "eval_sample_weight|eval_class_weight|sample_weight_eval_set": (
        "eval_set=[(X, y, {'sample_weight': ...})]"
    ),
    "eval_init_score|base_margin_eval_set": "eval_set=[(X, y, {'offset': ...})]",
}


class Fit(NamedTuple):
    problem: Problem
    calibrated: bool
    sets: list[Rows]  # the training rows, and then the held-out ones
    classes: Array | None
    options: dict[str, Any]  # for the estimator's own `fit`

    def start(self, boost_from_average: object) -> Array:
        return (
            self.problem.zero()
            if boost_from_average in (False, "false")
            else self.problem.start(self.sets[0])
        )

    def predictions(self, scores: Array) -> Array:
        """As the libraries give them to a metric: of two classes, the second's probability."""
        found = self.problem.predictions(scores, self.calibrated)
        return found[:, 1].copy() if self.problem.classes == 2 else found

    def for_built_in(self, metric: str, rows: Rows, scores: Array) -> tuple[Array, Array, Any]:
        """The labels, predictions and weights. Each entry of a 2-D target counts as a row."""
        if len(self.problem.predicted) > 1:
            raise ValueError(
                f"the metric {metric!r} cannot judge {', '.join(self.problem.predicted)} against "
                "one target; leave it out to stop on the loss, or give a function"
            )
        predictions, columns = self.predictions(scores), self.problem.columns
        if not columns:
            return rows.labels, predictions, rows.weight
        weight = None if rows.weight is None else rows.weight.repeat(columns)
        return rows.labels.ravel(), predictions.ravel(), weight

    def zeros(self) -> list[Array]:
        """Scores for each set."""
        shape = self.problem.zero().shape
        return [np.zeros((len(rows.labels), *shape), np.float32) for rows in self.sets]

    @property
    def several_outputs(self) -> bool:
        """Of a regression."""
        return not self.problem.classes and self.problem.zero().size > 1


class Library(Protocol):
    """The modules with_lightgbm and with_xgboost."""

    def fit(self, estimator: Estimator, fit: Fit) -> Estimator:
        """A fitted estimator of the library's own. It may change the one that it is given."""

    def finish(
        self, estimator: Estimator, link: str | None, start: Array, steps: Steps
    ) -> Estimator:
        """Write these into the model. With no link, a classifier becomes a regressor."""

    def scores(self, estimator: Estimator, features: Any) -> Array: ...


def library_of(estimator: Estimator) -> Library:
    packages = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
    for name in packages & OLDEST.keys():
        found = import_module(name).__version__
        if tuple(map(int, re.findall(r"\d+", found)[:3])) < OLDEST[name]:
            oldest = ".".join(map(str, OLDEST[name]))
            raise ImportError(f"lossext.boosting needs {name} {oldest} or later, not {found}")
        return import_module(f".with_{name}", __package__)
    raise TypeError(f"estimator must be one of LightGBM's or XGBoost's, not {estimator!r}")


def check_arguments(options: Mapping[str, Any], known: str) -> None:
    for name in options:
        for names, instead in _INSTEAD.items():
            if name in names.split("|"):
                raise TypeError(f"fit does not take {name}; use {instead}")
        if name not in known.split():
            raise TypeError(
                f"fit got an unexpected argument {name!r}; of the estimator's own it takes "
                + ", ".join(known.split())
            )


def refuse(given: Mapping[str, Any], names: str, neutral: object, advice: str) -> None:
    """Options that act inside the library's own objectives, unless they ask for nothing."""
    for name in names.split():
        if given.get(name) is not None and given[name] != neutral:
            raise ValueError(f"{name} does nothing with a custom loss; {advice}")


def constrains(monotone: Any) -> bool:
    """Of a sequence, a mapping or a string of -1, 0 and 1."""
    if isinstance(monotone, str):
        return "1" in monotone
    signs = monotone.values() if isinstance(monotone, Mapping) else monotone
    return signs is not None and any(signs)


def stops_early(callback: object) -> bool:
    return any("EarlyStopping" in kind.__name__ for kind in type(callback).__mro__)


def as_list(metrics: object) -> list[Any]:
    if isinstance(metrics, list | tuple | set):
        return list(metrics)
    return [] if metrics is None else [metrics]
