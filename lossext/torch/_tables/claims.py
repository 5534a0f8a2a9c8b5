"""Making sure that one optimizer steps each table: not two, and not none."""

from collections.abc import Iterable
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .weights import Weights

_ALIVE: "WeakSet[Claims]" = WeakSet()


class Claims:
    """Which optimizers have stepped a module's tables since its last lookup.

    `undecided` tables are frozen only because they were given without an optimizer.
    `by_default` ones have no optimizer either, and require a gradient though nobody has said so. If
    their values are `loaded` or given, they may be meant for serving, so the user must choose too.
    """

    def __init__(
        self,
        weights: Weights,
        undecided: Iterable[str] = (),
        by_default: Iterable[str] = (),
        loaded: Iterable[str] = (),
    ) -> None:
        self.weights, self.undecided = weights, set(undecided)
        self.by_default, self.loaded = set(by_default), set(loaded)
        self._by_own: list[str] = []
        self._by_others: dict[str, str] = {}  # the optimizer's class, by the table's name
        self._ever_by_others: set[str] = set()
        self._passed_over: set[str] = set()
        _watch(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Claims, (self.weights, self.undecided, self.by_default, self.loaded)

    @property
    def is_stepped(self) -> bool:
        """Whether the module's own optimizer has stepped."""
        return bool(self._by_own)

    def note_lookup(self) -> None:
        self._by_own, self._by_others = [], {}

    def note_own_step(self, stepped: list[str]) -> None:
        self._by_own = stepped

    def check_own_step(self, trained: Iterable[str]) -> None:
        """`trained` are the tables that the module's optimizer has a rule for."""
        names = set(trained)
        for name, other in self._by_others.items():
            if name in names:
                raise _stepped_twice(name, other)
        if len(names) < len(self.weights):
            self._check_the_rest(names)

    def _check_the_rest(self, trained: set[str]) -> None:
        """Another optimizer may step after this one, so a table may be passed over once."""
        waiting = {
            name
            for name, table in self.weights.items()
            if name not in trained | self._ever_by_others and table.is_leaf
            if table.grad is not None
        }
        if forgotten := sorted(waiting & self._passed_over):
            raise RuntimeError(
                f"table {forgotten[0]!r} has a gradient, but no optimizer steps it, since its own "
                "is None; give it to another optimizer, or freeze it with requires_grad_(False)"
            )
        self._passed_over = waiting

    def note_other_step(self, other: str, parameters: set[int]) -> None:
        """`parameters` has the `id` of each of that optimizer's."""
        for name in self.weights:
            table = self.weights.parameter(name)
            if table is None or id(table) not in parameters:
                continue
            if table.requires_grad:
                self.undecided.discard(name)
            if name in self.undecided:
                raise RuntimeError(
                    f"{other} holds table {name!r}, which is frozen because it was given or loaded "
                    "without an optimizer; call requires_grad_() on the Tables to train it, or "
                    f"make them with optimizer={{{name!r}: None}} to keep it frozen"
                )
            if name in self.by_default and table.requires_grad and self._is_loaded(name):
                raise RuntimeError(
                    f"{other} holds table {name!r}, which was given or loaded without an "
                    "optimizer; call requires_grad_() on the Tables to train it, or "
                    "requires_grad_(False) to keep it fixed"
                )
            self.by_default.discard(name)
            self._ever_by_others.add(name)
            if table.grad is not None:
                if name in self._by_own:
                    raise _stepped_twice(name, other)
                self._by_others[name] = other

    def _is_loaded(self, name: str) -> bool:
        return name in self.loaded or name in self.weights.in_place_loads.names()


def _stepped_twice(name: str, other: str) -> RuntimeError:
    return RuntimeError(
        f"both {other} and the Tables' own optimizer would step table {name!r}, which is among "
        f"the model's parameters(); give {other} only the rest: with own = "
        "set(tables.parameters()), [p for p in model.parameters() if p not in own]"
    )


def _watch(claims: Claims) -> None:
    _register_hook()
    _ALIVE.add(claims)


@cache
def _register_hook() -> None:
    register_optimizer_step_pre_hook(_before_any_step)


def _before_any_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_compiling() or not _ALIVE:
        return
    # A group with a "rule" is one of a module's own optimizer, or of a wrapper around that.
    groups = [group for group in optimizer.param_groups if "rule" not in group]
    if parameters := {id(each) for group in groups for each in group["params"]}:
        for claims in list(_ALIVE):
            claims.note_other_step(type(optimizer).__name__, parameters)
