"""What an estimator asks of a library."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._core.arrays import Array
from .._losses.base import Loss

Estimator = Any  # of a library that may not be installed
PATIENCE = 20  # rounds without a better held-out loss, unless the estimator has its own


class Rows(NamedTuple):
    features: Any
    labels: Array
    weight: Array | None


class Training(NamedTuple):
    loss: Loss  # with reduction="sum"
    # Both take the labels, the raw scores and the weights.
    objective: Callable[..., tuple[Array, Array]]
    metric: Callable[..., float]
    start: Array  # 0-d, or one score for each class
    rows: Rows
    held_out: list[Rows]

    def start_of(self, rows: Rows) -> Array:
        return np.full((len(rows.labels), *self.start.shape), self.start)


class Library(Protocol):
    """The modules with_lightgbm and with_xgboost."""

    def fit(self, estimator: Estimator, training: Training, options: dict[str, Any]) -> None: ...

    def scores(self, estimator: Estimator, features: Any, start: Array) -> Array: ...


def stops_early(callback: object) -> bool:
    return "EarlyStopping" in type(callback).__name__
