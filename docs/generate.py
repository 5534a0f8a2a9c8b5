"""The parts of the manual that come from the code: a page for each name, and the losses table."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lossext
from lossext._kernels.arrays.request import Order
from lossext._losses.base import plan_of

_MODULES = "", ".optim", ".models", ".boosting"
_TORCH_MODULES = ".torch", ".torch.functional", ".torch.nn", ".torch.optim", ".torch.distributed"
_METHODS = {
    "lossext.Loss": ":members:\n   :special-members: __call__",
    "lossext.SparseRows": ":members:\n   :undoc-members:",
    "lossext.Sampler": ":members: draw",
    "lossext.Tables": ":members: lookup, step, save, load",
    "lossext.optim": ":members: step, grow, move_to, resume, state_dict, load_state_dict",
    "lossext.models.Word2Vec": ":members: fit, partial_fit, nearest, save",
    "lossext.models.Recommender": ":members: fit, partial_fit, recommend",
    "lossext.boosting.Regressor": ":members: fit, predict, score",
    "lossext.boosting.Classifier": ":members: fit, predict, predict_proba",
}
_OBJECTIVE = """
.. autoclass:: lossext._boosting.BoostingObjective()
   :members: start, metric, inverse_link
"""


def public_names() -> Iterator[tuple[str, str, Any]]:
    """The module, the name and the object, for all that is ours and not passed on from torch."""
    for path in (f"lossext{suffix}" for suffix in _MODULES + _TORCH_MODULES):
        module = importlib.import_module(path)
        for name in module.__all__:
            thing = vars(module).get(name)
            if callable(thing) and thing.__module__.startswith("lossext"):
                yield path, name, thing


def _page(path: str, name: str, thing: Any) -> str:
    directive = "autoclass" if inspect.isclass(thing) else "autofunction"
    methods = _METHODS.get(f"{path}.{name}") or _METHODS.get(path, "")
    extra = _OBJECTIVE if name == "boosting_objective" else ""
    return f"{name}\n{'=' * len(name)}\n\n.. {directive}:: {path}.{name}\n   {methods}\n{extra}"


def _works(call: Any, argument: object) -> str:
    try:
        call(argument)
    except (NotImplementedError, TypeError):
        return ""
    return "yes"


def _features(name: str) -> list[str]:
    kind = getattr(lossext, name)
    loss = kind(lambda x, t: x - t) if kind is lossext.CustomLoss else kind()
    options = loss._options()
    return [
        f"[{name}](generated/lossext/{name}.rst)",
        ", ".join(loss._names),
        *(_works(plan_of(loss).kernel.check_order, order) for order in (Order.HVP, Order.DIAGONAL)),
        *("yes" * (option in options) for option in ("ignore_index", "resize")),
        _works(lossext.boosting_objective, loss),
    ]


def _table_of_losses() -> str:
    titles = ["Loss", "Arrays", "`hvp`", "Hessian diagonal", "Ignored label", "Resize", "Boosting"]
    names = [name for name in lossext.__all__ if name.endswith("Loss") and name != "Loss"]
    rows = [titles, ["---"] * len(titles), *map(_features, names)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def write_all(folder: Path) -> None:
    for path, name, thing in public_names():
        (folder / path).mkdir(parents=True, exist_ok=True)
        (folder / path / f"{name}.rst").write_text(_page(path, name, thing))
    (folder / "losses.txt").write_text(_table_of_losses())
