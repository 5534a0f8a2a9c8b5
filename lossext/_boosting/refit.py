"""Boosting for a quantile, with each leaf set to that quantile of its rows' residuals.

The L1 and pinball losses have no curvature to set the length of a step. So, as in Friedman's
"Greedy function approximation" (2001), a tree is fitted to the gradient alone, and each of its
leaves is then *refitted*: given the value that makes the loss of its rows least.

The libraries have no hook for that. They go on adding up the trees' first values, so the true
scores are kept here.
"""

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, Array
from .._core.elementwise import in_c_order, scaled
from .._kernels.arrays.request import Order, Request
from .._kernels.boosting import leaves, quantiles
from .._kernels.pointwise import driver, newton
from .._losses.base import Loss
from .._losses.regression import L1Loss, PinballLoss
from .training import Training


def needs_refit(loss: Loss) -> bool:
    return isinstance(loss, L1Loss | PinballLoss)


class Refit:
    """The scores of each set of rows: first the training rows, and then the held-out ones.

    `method` is NumPy's name for how the library's own objective interpolates a quantile.
    """

    def __init__(self, training: Training, method: str) -> None:
        loss, weight = training.loss, training.rows.weight
        self.sets = [training.rows, *training.held_out]
        self._training, self._method = training, method
        self._quantile, self._slopes = 0.5, newton.slopes(below=-1, at=0, above=1)
        if isinstance(loss, PinballLoss):
            # As in the libraries, a score on its label counts as above it. Otherwise trees would go
            # on splitting where many labels equal the quantile, as counts and ratings do.
            q = self._quantile = loss.quantile
            self._slopes = newton.slopes(below=-q, at=1 - q, above=1 - q)
        self._labels = in_c_order(training.rows.labels, FLOAT64)
        self._weight = None if weight is None else in_c_order(weight, FLOAT64)
        self._curvature = np.ones(len(self._labels), FLOAT32) if weight is None else weight
        self._scores = [training.start_of(training.rows)]
        # The libraries start from an interpolated quantile, which lies beside the best constant.
        # The first tree makes up the difference, so that our trees are those that they would grow.
        (self._offset,) = self._best_values(np.zeros(len(self._labels), np.int32), 1)
        self._scores = [training.start_of(rows) + self._offset for rows in self.sets]

    def terms(self) -> tuple[Array, Array]:
        """The gradient, and a curvature of 1 for each unit of weight."""
        gradient = np.empty(len(self._labels), FLOAT32)
        request = Request(Order.VALUE, in_float64=True, weight=self._weight, values=gradient)
        driver.evaluate(self._slopes, (self._scores[0], self._labels), gradient, request)
        return gradient, self._curvature

    def add_tree(self, leaf_of_row: Array, count: int, learning_rate: float) -> Array:
        """Given the leaf of each training row, returns the values of the tree's `count` leaves."""
        self._steps = scaled(learning_rate, self._best_values(leaf_of_row, count))
        leaves.add(self._scores[0], leaf_of_row, self._steps)
        offset, self._offset = self._offset, 0.0
        values: Array = self._steps + offset
        return values

    def add_to_held_out(self, place: int, leaf_of_row: Array) -> None:
        """The latest tree, to the scores of the set at this place."""
        leaves.add(self._scores[place], leaf_of_row, self._steps)

    def metric(self, place: int) -> float:
        rows = self.sets[place]
        return self._training.metric(rows.labels, self._scores[place], rows.weight)

    def _best_values(self, leaf_of_row: Array, count: int) -> Array:
        rows = self._labels, self._scores[0], self._weight
        return quantiles.by_leaf(leaf_of_row, count, *rows, self._quantile, self._method)
