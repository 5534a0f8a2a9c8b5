"""Whether training can go on from an earlier model."""

import re
from typing import Any

import numpy as np

from .._core.arrays import Array
from .problem import Problem

# The libraries' objectives, by their links. A custom objective's is not known.
_LINKS = {
    "log": "poisson|gamma|tweedie|survival",
    "logit": "binary|cross_entropy$|logistic|multiclassova",
    "softmax": "multi",
    "identity": "reg|huber|fair|quantile|mape",
}


def check_earlier(
    model: Any, objective: str, problem: Problem, calibrated: bool, classes: Array | None
) -> None:
    """Its raw scores must mean what the loss's do. `objective` is the library's name for its."""
    link = next((link for link, names in _LINKS.items() if re.search(names, objective)), None)
    if hasattr(model, "estimator_"):  # one of ours
        link = model._problem().score_link
    elif link == "identity" and problem.native_link(calibrated) is None:
        link = None  # as our own regressors of a classifier's raw scores are
    if link and problem.score_link and link != problem.score_link:
        raise ValueError(
            f"the earlier model has the {link} link, but {problem.loss!r} has the "
            f"{problem.score_link} link, so training cannot go on from it"
        )
    known = getattr(model, "classes_", None)
    if hasattr(model, "get_booster") or known is None or classes is None:
        return  # XGBoost's own classifier only numbers them
    if not np.array_equal(known, classes):
        raise ValueError(f"the earlier model has the classes {known}, but y holds {classes}")


def check_outputs(count: int, problem: Problem) -> None:
    if count != (own := problem.zero().size):
        raise ValueError(f"the earlier model has {count} raw scores a row, but this fit has {own}")


def check_columns(names: list[str], features: Any) -> None:
    """LightGBM would take them by position. It has replaced the spaces in their names."""
    given = [str(name).replace(" ", "_") for name in getattr(features, "columns", ())]
    if given and given != names and names[0] != "Column_0":
        raise ValueError(f"the earlier model has the features {names}, but X has {given}")


def with_categories(features: Any, known: list[list[Any]] | None) -> Any:
    """A pandas frame whose categories have the codes that LightGBM's earlier trees split on."""
    if not (known and hasattr(features, "select_dtypes")):
        return features
    columns = features.select_dtypes("category")
    if columns.shape[1] != len(known):
        raise ValueError(
            f"the earlier model has {len(known)} categorical columns, but X has {columns.shape[1]}"
        )
    features = features.copy(deep=False)
    for (name, column), earlier in zip(columns.items(), known, strict=True):
        new = list(column.cat.categories.difference(earlier, sort=False))
        if new and column.cat.ordered:
            raise ValueError(f"the ordered column {name!r} has {new}, unlike the earlier model's")
        features[name] = column.cat.set_categories([*earlier, *new])
    return features
