"""Noticing writes to a state dict, by which `torch.distributed.checkpoint` loads a module."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .._bridge.internals import version_of
from .views import can_view


class InPlaceLoads:
    """The tables that were written through a state dict that is newer than the last step.

    A state dict's tensor would share its table's count of changes, which an initialiser or DDP
    raises too. So it gets a count of its own, which an empty tensor shares.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._copied = set(names)  # from the module that this one is a copy of
        self._counters: dict[str, Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return InPlaceLoads, (self.names(),)

    def watched(self, name: str, table: Tensor) -> Tensor:
        """A tensor on the detached table's memory, for a state dict."""
        if not can_view([table]) or table.is_inference() or torch.compiler.is_compiling():
            return table
        with torch.inference_mode(False):
            alias = self._counters.setdefault(name, table.new_empty(0)).detach()
            alias.data = table
        return alias

    def names(self) -> set[str]:
        return self._copied | {name for name, each in self._counters.items() if version_of(each)}

    def clear(self) -> None:
        self._copied, self._counters = set(), {}
