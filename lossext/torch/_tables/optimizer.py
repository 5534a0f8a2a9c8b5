"""The optimizer of a tables module, which steps all the tables at once."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from ..._core.arrays import Array
from ..._embeddings.features import naming
from ..._embeddings.optimizer import Optimizer
from .._bridge.gradients import to_rows
from .._bridge.internals import version_of
from .._bridge.operators import run_kernel
from .._bridge.tensors import to_array
from . import migrations
from .binding import Binding, Group, State, group_of, option_names, state_of
from .claims import Claims
from .gradient import LazyGradient, Record, written_out
from .views import Views, can_view
from .weights import Weights

LOADED_WITHOUT_STATE = (
    "loaded without the state of its optimizer, which the module's state_dict does not hold. To "
    "resume, also save and load tables.optimizer.state_dict(); for a distributed checkpoint of "
    "0.2.0, use lossext.torch.distributed.state_dict_of_0_2. To go on with the present state, "
    "which for a new optimizer is a fresh start, call tables.optimizer.keep_state()"
)


class TablesOptimizer(torch.optim.Optimizer):
    """Has a parameter group for each table, with its "name", its "rule" and that rule's options."""

    def __init__(self, weights: Weights, rules: Mapping[str, Optimizer], claims: Claims) -> None:
        groups = [group_of(name, weights[name], rule) for name, rule in rules.items()]
        first = next(iter(rules.values())).options
        defaults = {key: first[key] for key in first if all(key in each for each in groups)}
        super().__init__(groups[:1], defaults)
        self.param_groups += groups[1:]  # torch would compare each with all before it
        for name, rule in rules.items():
            self.state[weights[name]] = state_of(rule)
        self.weights, self.claims = weights, claims
        # The tables, and those whose state, that were loaded since the last step.
        self._loaded_tables: set[str] = set()
        self._loaded_states: set[str] = set()
        self.release_memory()

    def __getstate__(self) -> dict[str, object]:
        own = "weights", "claims", "_loaded_tables", "_loaded_states"
        return super().__getstate__() | {key: getattr(self, key) for key in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_tables" in state:
            state = migrations.optimizer_pickle_of_0_2(state)
        super().__setstate__(state)
        self.release_memory()

    def release_memory(self) -> None:
        """Drop the kernels' views of the tables. The next step makes new ones."""
        self._bindings: dict[str, Binding] = {}
        self._views = Views()

    def add_param_group(self, param_group: Group) -> None:
        if hasattr(self, "weights"):
            raise TypeError("the Tables' optimizer steps only tables; make another for the rest")
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for table in self._tables():
            if set_to_none:
                table.grad = None
            elif table.grad is not None:
                table.grad = (
                    table.grad.detach().zero_() if table.grad.grad_fn else table.grad.zero_()
                )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Step each table that has a gradient. After an error, none has changed."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        run_kernel(self._step)
        return loss

    def _step(self) -> None:
        names, tables = [group["name"] for group in self.param_groups], self._tables()
        self.claims.check_own_step(names)
        if loaded := self._loaded_without_state():
            raise RuntimeError(f"table {loaded[0]!r} was {LOADED_WITHOUT_STATE}")
        # The tables whose gradients nothing has read, by the backward passes that gave them.
        fused: dict[tuple[Record, ...], dict[str, Optimizer]] = defaultdict(dict)
        written, stepped = [], []
        for group, table, array in zip(
            self.param_groups, tables, self._arrays(tables), strict=True
        ):
            grad: Any = table.grad
            if grad is None:
                continue
            name, state = group["name"], self.state[table]
            rule = self._bind(array, group, state)
            is_unread = type(grad) is LazyGradient and grad.written is None
            if is_unread and grad.table_name == name and _of_one_module(grad.records):
                fused[grad.records][name] = rule
            else:
                written.append((rule, _as_step(name, table, grad)))
            stepped.append((name, table, grad, rule, state))
        upstreams = [[record.upstream() for record in records] for records in fused]
        self.claims.note_own_step([each[0] for each in stepped])
        self._loaded_tables, self._loaded_states = set(), set()
        self.weights.in_place_loads.clear()
        try:
            for (records, rules), parts in zip(fused.items(), upstreams, strict=True):
                _step_fused(records, rules, np.concatenate(parts) if parts[1:] else parts[0])
            for rule, gradient in written:
                rule.step(gradient)
        finally:
            torch.autograd.graph.increment_version([each[1] for each in stepped])
            for _, _, grad, rule, state in stepped:
                state["step"] = rule.steps
                if type(grad) is LazyGradient:
                    grad.table_version = None

    def _tables(self) -> list[Tensor]:
        """Each group's table. It follows the module, in which a parameter may be replaced."""
        groups = self.param_groups
        tables = [group["params"][0] for group in groups]
        if self.weights.holds([group["name"] for group in groups], tables):
            return tables
        held = [self.weights.parameter(group["name"]) for group in groups]
        new = [table if each is None else each for each, table in zip(held, tables, strict=True)]
        parameters = set(self.weights.parameters())
        if lost := [
            group["name"] for group, each in zip(groups, new, strict=True) if each not in parameters
        ]:
            raise ValueError(
                f"table {lost[0]!r} is now computed from other parameters; train those with an "
                "optimizer of torch.optim"
            )
        if len(set(new)) < len(new):
            raise ValueError(
                "two tables are one parameter, and would be stepped twice; use shared="
            )
        states = [self.state.pop(table, {}) for table in tables]
        for group, before, table, state in zip(groups, tables, new, states, strict=True):
            group["params"], self.state[table] = (
                [table],
                state if table.shape == before.shape else {},
            )
        return new

    def _arrays(self, tables: list[Tensor]) -> list[Array]:
        if not can_view(tables):
            raise TypeError(
                "the Tables' optimizer needs plain tensors on the CPU; use one of torch.optim"
            )
        return self._views.of(tables)

    def _bind(self, table: Array, group: Group, state: State) -> Optimizer:
        binding = self._bindings.get(name := group["name"])
        try:
            if binding is None or not binding.follow(table, group, state):
                binding = self._bindings[name] = Binding(table, group, state)
                state.update(binding.state)
        except (TypeError, ValueError):
            self._bindings.pop(name, None)
            with naming("table", name):
                raise
        return binding.rule

    # ---- the state dict

    def keep_state(self) -> None:
        """Let the next step use the present state, though the tables are loaded without theirs.

        For a new optimizer that is a fresh start, as in fine-tuning. Call it before or after the
        module's `load_state_dict`.
        """
        self._loaded_states.update(self.weights)

    def note_loaded_tables(self, stored: Mapping[str, Tensor]) -> None:
        """The module's own state dict loads nothing, beyond what `in_place_loads` has seen."""
        for name, table in stored.items():
            if table.requires_grad or not _is_same_memory(table, self.weights.parameter(name)):
                self._loaded_tables.add(name)

    def _loaded_without_state(self) -> list[str]:
        """The tables that train, and were loaded without a state that they need.

        Plain SGD has none, but a run that resumes from a distributed checkpoint of 0.2.0 would
        lose its stored rate, and nothing tells such a checkpoint from a later one.
        """
        in_place = self.weights.in_place_loads.names()
        if not (names := (self._loaded_tables | in_place) - self._loaded_states):
            return []
        found = []
        for group, table in zip(self.param_groups, self._tables(), strict=True):
            name, has_state = group["name"], group["rule"] != "SGD" or group["momentum"]
            resumes = name in in_place and not self.state[table].get("step")
            if name in names and table.requires_grad and (has_state or resumes):
                found.append(name)
        return found

    @cached_property
    def _given_steps(self) -> WeakSet[Tensor]:
        """The step counts in the dicts that `state_dict` has returned."""
        return WeakSet()

    def _is_given_back(self, stored: State, own: State) -> bool:
        """Whether it is our own state, untouched, which Accelerate's `prepare` loads."""
        return (
            (step := stored.get("step")) in self._given_steps
            and not version_of(step)
            and all(_is_same_memory(stored[key], own.get(key)) for key in stored.keys() - {"step"})
        )

    def state_dict(self) -> dict[str, Any]:
        if can_view(tables := self._tables()):
            arrays = self._arrays(tables)
            for group, table, array in zip(self.param_groups, tables, arrays, strict=True):
                self._bind(array, group, self.state[table])  # which makes any missing state
        stored = super().state_dict()
        # Under a key that is a number, torch.distributed.checkpoint loads only tensors.
        with torch.inference_mode(False):  # whose tensors count no changes
            stored["state"] = {
                index: state | {"step": torch.tensor(int(state.get("step", 0)), device="cpu")}
                for index, state in stored["state"].items()
            }
        self._given_steps.update(state["step"] for state in stored["state"].values())
        return stored

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, but everything is checked first, and the state keeps its precision.

        A table for which the dict has no state keeps its own.
        """
        tables = self._tables()
        states: list[State] = []
        loaded: list[str] = []

        def check(_: object, stored: dict[str, Any]) -> dict[str, Any]:
            if len(stored["param_groups"]) != len(tables):
                count = len(stored["param_groups"])
                raise ValueError(f"the state is of {count} tables, not of {len(tables)}")
            groups = []
            parts = tables, self._arrays(tables), self.param_groups, stored["param_groups"]
            for table, array, own, group in zip(*parts, strict=True):
                with naming("table", own["name"]):
                    groups.append(_checked_group(own, group))
                    state = stored["state"].get(group["params"][0])
                    part = self._own_part(own, state) if state else self.state[table]
                    states.append(Binding(array, groups[-1], part).state)
                    if state and not self._is_given_back(part, self.state[table]):
                        loaded.append(own["name"])
            return {"state": {}, "param_groups": groups}

        def take(_: object) -> None:
            for table, state, before in zip(tables, states, befores, strict=True):
                self.state[table] = {key: _copied(state[key], before.get(key)) for key in state}
            self._loaded_states.update(loaded)

        befores = [self.state[table] for table in tables]
        # As hooks, the two run after the user's pre-hooks and before the user's post-hooks.
        with (
            self.register_load_state_dict_pre_hook(check),
            self.register_load_state_dict_post_hook(take, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _own_part(self, group: Group, stored: State) -> State:
        """The part of a table's stored state that this process holds."""
        return stored


def _is_same_memory(stored: Tensor, own: Tensor | None) -> bool:
    return own is not None and can_view([stored, own]) and stored.is_set_to(own)


def _of_one_module(records: tuple[Record, ...]) -> bool:
    """A parameter may be a table of several."""
    return len(records) == 1 or len({record.layout for record in records}) == 1


def _step_fused(records: tuple[Record, ...], rules: dict[str, Optimizer], upstream: Any) -> None:
    first = records[0]
    lookups = [bags for record in records for bags in record.lookups]
    in_order = [rules.get(name) for name in first.layout.names[: len(first.wanted)]]
    first.layout.step(in_order, lookups, upstream)


def _as_step(name: str, table: Tensor, grad: Any) -> Any:
    """A gradient as `lossext.optim` takes it."""
    was_read = type(grad) is LazyGradient and grad.written is not None
    if was_read and grad.table_version not in (None, version_of(table)):
        raise RuntimeError(
            f"table {name!r} was changed in place after its gradient was read, as if it had been "
            "stepped already; leave it out of that update, or change it after this step"
        )
    grad = written_out(grad).detach()
    if grad.is_sparse and grad.sparse_dim() == 1:
        return to_rows(grad, 1)
    return to_array(grad.to_dense())


def _checked_group(own: Group, stored: Group) -> Group:
    for key in ("name", "rule"):
        if stored.get(key, own[key]) != own[key]:
            raise ValueError(f"the stored {key} is {stored[key]!r}, not {own[key]!r}")
    if missing := [name for name in option_names(own) if name not in stored]:
        raise ValueError(f"this is no state of {own['rule']}: it lacks {missing[0]!r}")
    return stored | {"name": own["name"], "rule": own["rule"]}


def _copied(value: Any, before: Any) -> Any:
    """Into the memory that the state had, so that large tables need no more."""
    if not isinstance(value, Tensor):
        return value
    if before is None or (before.shape, before.dtype) != (value.shape, value.dtype):
        return value.clone()
    return before if before.data_ptr() == value.data_ptr() else before.copy_(value)
