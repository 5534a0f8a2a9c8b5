"""Refitting the leaves of XGBoost's trees while it trains."""

import json
from itertools import cycle
from typing import Any

import numpy as np
import xgboost

from .._core.arrays import Array
from .refit import Refit
from .training import Estimator


def as_matrix(estimator: Estimator, features: Any, **more: Any) -> Any:
    """The features as the estimator would read them."""
    names = "missing", "enable_categorical", "feature_types"
    how = {name: getattr(estimator, name) for name in names}
    return xgboost.DMatrix(features, nthread=estimator.n_jobs, **(how | more))


def has_free_leaves(estimator: Estimator, options: dict[str, Any]) -> bool:
    """A checkpoint would hold the leaves before they are written."""
    given, callbacks = estimator.get_xgb_params(), estimator.callbacks or ()
    return (
        given.get("booster") in (None, "gbtree")
        and given.get("num_parallel_tree") in (None, 1)
        and given.get("monotone_constraints") is None
        and options.get("xgb_model") is None
        and not any(isinstance(each, xgboost.callback.TrainingCheckPoint) for each in callbacks)
    )


class RefittedTrees(xgboost.callback.TrainingCallback):
    """In a round XGBoost grows a tree, calls the metric on each held-out set in turn, and then its
    callbacks. Whichever comes first refits the tree. A leaf can be changed only by loading a whole
    model, so the values are written at the end."""

    def __init__(self, refit: Refit, estimator: Estimator) -> None:
        self._refit, self._held_out = refit, cycle(range(1, len(refit.sets)))
        self._values: list[Array] = []  # of each tree, by node
        seen = as_matrix(estimator, refit.sets[0].features)
        # From XGBoost 3.1 a model recodes a frame's categories as in training. One tree does not.
        coding = {}
        if hasattr(seen, "get_categories") and not (categories := seen.get_categories()).empty():
            coding["feature_types"] = categories
        held_out = [as_matrix(estimator, rows.features, **coding) for rows in refit.sets[1:]]
        self._matrices = [seen, *held_out]

    def before_training(self, model: Any) -> Any:
        self._booster = model
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._refit_new_tree()
        return False

    def terms(self, labels: Array, scores: Array, sample_weight: Any = None) -> tuple[Array, Array]:
        # Read now, since a schedule may set the next round's before our callback runs.
        settings = json.loads(self._booster.save_config())["learner"]["gradient_booster"]
        self._learning_rate = float(settings["tree_train_param"]["eta"])
        return self._refit.terms()

    def loss(self, labels: Array, scores: Array, sample_weight: Any = None) -> float:
        self._refit_new_tree()
        return self._refit.metric(next(self._held_out))

    def write_leaves(self, booster: Any) -> None:
        model = json.loads(booster.save_raw("json"))
        # Early stopping may have dropped the last trees.
        for tree, values in zip(_trees_of(model), self._values, strict=False):
            for node, child in enumerate(tree["left_children"]):
                if child < 0:  # a leaf keeps its value where a split keeps its threshold
                    tree["split_conditions"][node] = tree["base_weights"][node] = values[node]
        booster.load_model(bytearray(json.dumps(model), "utf-8"))

    def _refit_new_tree(self) -> None:
        if self._booster.num_boosted_rounds() == len(self._values):
            return
        tree = self._booster[len(self._values)]
        nodes = len(_trees_of(json.loads(tree.save_raw("json")))[0]["left_children"])
        leaves = [
            np.ravel(tree.predict(matrix, pred_leaf=True)).astype(np.int32)
            for matrix in self._matrices
        ]
        self._values.append(self._refit.add_tree(leaves[0], nodes, self._learning_rate))
        for place, leaf in enumerate(leaves[1:], 1):
            self._refit.add_to_held_out(place, leaf)


def _trees_of(model: dict[str, Any]) -> list[dict[str, Any]]:
    trees: list[dict[str, Any]] = model["learner"]["gradient_booster"]["model"]["trees"]
    return trees
