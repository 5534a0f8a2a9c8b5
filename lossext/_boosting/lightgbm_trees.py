"""Refitting the leaves of LightGBM's trees while it trains."""

from itertools import cycle
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._core.arrays import FLOAT64, Array
from .._core.elementwise import in_c_order
from .._kernels.boosting import leaves
from .refit import Refit
from .training import Estimator

# Options under which a leaf's value is not free, with all their aliases.
BOOSTING = "boosting_type", "boosting", "boost"
_LINEAR = "linear_tree", "linear_trees"
_MONOTONE = "monotone_constraints", "monotone_constraint", "monotonic_cst", "mc"


def has_free_leaves(estimator: Estimator) -> bool:
    given = estimator.get_params()
    return (
        all(given.get(name, "gbdt") in ("gbdt", "gbrt", "goss") for name in BOOSTING)
        and not any(given.get(name) for name in _LINEAR)
        and all(given.get(name) is None for name in _MONOTONE)
    )


class _NewTree:
    """A tree as LightGBM grew it.

    To predict with one tree takes about as long as to grow it. But LightGBM's score of a row has
    just changed by the value of the row's leaf, which names that leaf unless another has the same.
    """

    def __init__(self, booster: Any, index: int) -> None:
        (tree,) = booster.dump_model(start_iteration=index, num_iteration=1)["tree_info"]
        self.booster, self.index, self.learning_rate = booster, index, tree["shrinkage"]
        self.values = np.array(
            [booster.get_leaf_output(index, leaf) for leaf in range(tree["num_leaves"])]
        )

    def leaf_of_rows(self, features: Any, scores: Array, moved: Array, rounding: float) -> Array:
        """Also copies `moved` into `scores`. `rounding` bounds the error of a change."""
        order = np.argsort(self.values).astype(np.int32)
        values = self.values[order]
        ties = np.flatnonzero(np.diff(values) <= 2 * rounding)
        order[ties] = order[ties + 1] = -1  # for leaves that a change cannot tell apart
        midpoints = (values[:-1] + values[1:]) / 2
        leaf = leaves.by_change(scores, in_c_order(moved, FLOAT64), midpoints, order)
        if len(ties) and len(unclear := np.flatnonzero(leaf < 0)):
            leaf[unclear] = self._predict_leaves(_safe_indexing(features, unclear))
        return leaf

    def _predict_leaves(self, features: Any) -> Array:
        # A prediction's number of threads would outlast it.
        how = {"pred_leaf": True, "num_threads": self.booster.params["num_threads"]}
        found = self.booster.predict(features, start_iteration=self.index, num_iteration=1, **how)
        return np.ravel(found)


class RefittedTrees:
    """In a round LightGBM grows a tree, calls the metric on each held-out set in turn, and then
    its callbacks. Whichever comes first refits the tree."""

    def __init__(self, refit: Refit) -> None:
        self.refit = refit
        self._held_out = cycle(range(1, len(refit.sets)))
        # Of each set: LightGBM's scores, and how many trees they hold.
        self._scores = [np.zeros(len(rows.labels)) for rows in refit.sets]
        self._trees = [0] * len(refit.sets)
        self._largest_score = 0.0

    def callbacks(self) -> list[Any]:
        def before(environment: Any) -> None:
            self._booster = environment.model

        def after(environment: Any) -> None:
            self._refit_new_tree()

        vars(before).update(before_iteration=True)
        return [before, after]

    def metric(self, scores: Array) -> float:
        self._refit_new_tree()
        if self._trees[place := next(self._held_out)] < self._trees[0]:
            self.refit.add_to_held_out(place, self._leaf_of_rows(place, scores))
        return self.refit.metric(place)

    def _refit_new_tree(self) -> None:
        booster = self._booster
        if booster.num_trees() == self._trees[0]:  # done already, or the round found no split
            return
        tree = self._tree = _NewTree(booster, self._trees[0])
        self._largest_score += abs(tree.values).max()
        leaf_of_row = self._leaf_of_rows(0, _training_scores(booster))
        values = self.refit.add_tree(leaf_of_row, len(tree.values), tree.learning_rate)
        for leaf, value in enumerate(values):
            booster.set_leaf_output(tree.index, leaf, value)

    def _leaf_of_rows(self, place: int, moved: Array) -> Array:
        self._trees[place] += 1
        features, rounding = self.refit.sets[place].features, 1e-15 * self._largest_score
        return self._tree.leaf_of_rows(features, self._scores[place], moved, rounding)


def _training_scores(booster: Any) -> Array:
    """LightGBM shows them only to a metric."""
    seen = []

    def metric(scores: Array, data: Any) -> list[Any]:
        seen.append(scores)
        return []

    booster.eval_train(metric)
    return seen[0]
