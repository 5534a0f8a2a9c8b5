"""What passes between a library's rounds and the choice of their steps.

The libraries have no hook for changing a tree while they train. They go on adding up the values
that they first gave it, from a score of 0. So a `Training` keeps the true scores, and the library's
only tell what its newest trees did. The steps and the start are written into the model at the end.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.utils import _safe_indexing

from .._core.arrays import FLOAT64, Array
from .._core.elementwise import in_c_order
from .._kernels.boosting import leaves
from .search import Penalty

Step = float | Array  # a factor on a round's trees, or the values of its one tree's leaves
Steps = Mapping[tuple[int, int], Step]  # by round and output; 1 where there is none


class Host(NamedTuple):
    """How the library has been set up."""

    library: str
    penalty: Penalty
    adds_trees: bool  # and leaves the earlier ones alone, unlike DART and a linear model
    free_leaves: bool  # each round adds one tree for each output, whose leaves may take any value
    first_scores: list[Array]  # the library's, of each set: 0 unless a model is continued


class Trees(Protocol):
    """What a library has grown in the latest round."""

    def learning_rate(self, output: int) -> float: ...

    def leaf_values(self, output: int) -> Array:
        """By the library's numbers for them. A number that is no leaf's has NaN."""

    def leaves_of(self, features: Any) -> Array:
        """Of shape (rows, outputs)."""


class Training(Protocol):
    """The set at index 0 is the training rows, and the rest are held out."""

    @property
    def steps(self) -> Steps: ...

    def objective(self, library_scores: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian from which the library grows its next trees."""

    def add_round(self, index: int, library_scores: Callable[[], Array], trees: Trees) -> None:
        """Given the library's scores of the training rows, choose the round's steps."""

    def follow(self, set_index: int, library_scores: Array) -> None:
        """Move the set at this index by the latest round's steps."""

    def scores(self, set_index: int) -> Array: ...


class Leaves:
    """Finds the rows of one new tree's leaves. To predict with a tree takes about as long as to
    grow it. But the library's score of a row has just changed by its leaf's value, which names the
    leaf unless two are alike."""

    def __init__(self, trees: Trees, output: int) -> None:
        self._trees, self._output, values = trees, output, trees.leaf_values(output)
        self.count = len(values)
        self._order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))].astype(np.int32)
        self._values = values[self._order]

    def of(self, features: Any, before: Array, after: Array) -> Array:
        """Each row's leaf, from the library's scores. `before` is then set to `after`."""
        order, values = self._order.copy(), self._values
        largest = max(after.max(), -after.min()) + abs(values).max()
        ties = np.flatnonzero(np.diff(values) <= 4 * np.finfo(after.dtype).eps * largest)
        order[ties] = order[ties + 1] = -1
        midpoints = (values[:-1] + values[1:]) / 2
        leaf = leaves.by_change(before, in_c_order(after, FLOAT64), midpoints, order)
        if len(ties) and len(unclear := np.flatnonzero(leaf < 0)):
            found = self._trees.leaves_of(_safe_indexing(features, unclear))
            leaf[unclear] = found[:, self._output]
        return leaf
