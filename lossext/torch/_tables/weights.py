"""The submodule that holds the tables as parameters."""

from collections.abc import Iterator, Mapping
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..._embeddings.tables import fill_rows
from .._bridge.tensors import to_array
from .in_place import InPlaceLoads


class Weights(torch.nn.EmbeddingBag, Mapping[str, Tensor]):
    """Maps each table's name to its parameter.

    It is an `EmbeddingBag` because DDP expects a sparse gradient from no other kind of module.
    """

    sparse = True
    __eq__, __hash__ = object.__eq__, object.__hash__  # torch keeps modules in sets

    def __init__(self, tables: Mapping[str, Parameter], seed: int) -> None:
        torch.nn.Module.__init__(self)
        self._seed, self.in_place_loads = seed, InPlaceLoads()
        self._attributes: dict[str, str] = {}
        taken = set(dir(self))
        for name, table in tables.items():
            # A parameter's name holds no dot, and is not that of a method, such as `type`.
            key = name.replace(".", "_")
            while not key or key in taken or (key != name and key in tables):
                key += "_"
            taken.add(key)
            self._attributes[name] = key
            self.register_parameter(key, table)

    def __getitem__(self, name: str) -> Tensor:
        """A pruned or parametrized table is computed, and is no parameter."""
        table: Tensor = getattr(self, self._attributes[name])
        return table

    def __setitem__(self, name: str, table: Parameter) -> None:
        setattr(self, self._attributes[name], table)

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)

    def __getattr__(self, name: str) -> Any:
        if name == "weight" and name not in vars(self).get("_attributes", ()):
            raise AttributeError("Tables have no one `weight`; take each from `weights.values()`")
        return super().__getattr__(name)

    def key_of(self, name: str) -> str:
        """The table's name in a state dict and in `named_parameters`."""
        return self._attributes[name]

    def parameter(self, name: str) -> Parameter | None:
        """None for a table that is pruned or parametrized."""
        return self._parameters.get(self._attributes[name])

    def holds(self, names: list[str], tables: list[Tensor]) -> bool:
        """Whether these are the parameters of those names."""
        held = map(self._parameters.get, map(self._attributes.__getitem__, names))
        return all(map(is_, held, tables))

    def in_order(self) -> list[Tensor]:
        """`list(self.values())`, which takes longer than a small lookup."""
        if self._forward_pre_hooks:  # by which pruning computes a table
            self()
        held = self._parameters
        return [
            self[name] if (table := held.get(key)) is None else table
            for name, key in self._attributes.items()
        ]

    def forward(self) -> None:  # type: ignore[override]
        """`Tables` does the lookups."""

    def first_row(self, name: str) -> int:
        """The number of the parameter's first row in the whole table."""
        return 0

    def reset_parameters(self) -> None:
        for name, table in self.items():
            fill_rows(to_array(table), name, self._seed, self.first_row(name))
            torch.autograd.graph.increment_version(table)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, key in self._attributes.items():
            if not keep_vars and (table := destination.get(prefix + key)) is not None:
                destination[prefix + key] = self.in_place_loads.watched(name, table)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={tuple(table.shape)}" for name, table in self.items())
