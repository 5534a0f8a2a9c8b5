"""Opening the estimators that earlier releases pickled."""

from typing import Any

from .host import library_of
from .problem import Problem


def from_0_2_0(state: dict[str, Any]) -> dict[str, Any]:
    """A fitted estimator kept its start beside a model with no link, and was not calibrated."""
    if "start_" not in state:
        return state
    state = state | {"_calibrated": False}
    link = Problem(state["objective_"], len(state.get("classes_", ()))).native_link(False)
    estimator = state["estimator_"]
    state["estimator_"] = library_of(estimator).finish(estimator, link, state.pop("start_"), {})
    return state
