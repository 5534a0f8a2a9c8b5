"""The optimizer of a tables module, which applies the gradients that `backward` recorded."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._embeddings.features import naming
from ..._embeddings.tables import Tables
from ..._kernels.embedding.bags import Bags
from .._bridge.internals import version_of
from .._bridge.operators import run_kernel
from .._bridge.tensors import to_array


class Pooled(NamedTuple):
    """What a forward pass leaves for its backward pass."""

    lookups: list[Bags]
    route: Any = None  # of a sharded lookup


class _Record(NamedTuple):
    lookups: list[Bags]
    upstream: Tensor
    version: int

    def checked(self) -> Tensor:
        if version_of(self.upstream) != self.version:
            raise RuntimeError(
                "the gradient of the tables' output was changed in place after backward; "
                "pass backward a copy"
            )
        return self.upstream


class TablesOptimizer(torch.optim.Optimizer):
    """Has a parameter group for each table, which holds its "name" and its options."""

    def __init__(self, tables: Tables) -> None:
        # A group needs a parameter. The table is none, or other optimizers and DDP would take it.
        groups = [
            {"params": [torch.empty(0, device="cpu")], "name": name, **each.options}
            for name, each in tables.optimizers.items()
        ]
        first = next(iter(tables.optimizers.values())).options
        super().__init__(groups, {k: first[k] for k in first if all(k in each for each in groups)})
        self._tables = tables
        self._records: list[Any] = []
        self._applied = False

    def __getstate__(self) -> dict[str, object]:
        """As with a parameter's gradient, a copy starts without records."""
        return super().__getstate__() | {"_tables": self._tables, "_records": [], "_applied": False}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Apply the sum of the gradients that were recorded since `zero_grad`."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._hand_options_down()
        run_kernel(self._apply)
        self._applied = bool(self._records)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the recorded gradients."""
        self._records, self._applied = [], False

    def _hand_options_down(self) -> None:
        """Schedulers set the groups' options."""
        for group, (name, rule) in zip(
            self.param_groups, self._tables.optimizers.items(), strict=True
        ):
            held = vars(rule)
            for option in rule._option_names:
                if group[option] != held[option]:
                    with naming("table", name):
                        setattr(rule, option, _plain(group[option]))

    def _take_options_up(self) -> None:
        for group, rule in zip(self.param_groups, self._tables.optimizers.values(), strict=True):
            group.update(rule.options)

    def _record(self, pooled: Pooled, upstream: Tensor) -> None:
        if self._applied:
            self._applied = False
            warnings.warn(
                "this gradient adds to one that the tables' optimizer has already applied; call "
                "that optimizer's zero_grad, which a parent module's zero_grad does not do",
                stacklevel=1,
            )
        self._records.append(self._as_record(pooled, upstream))

    # ---- what a sharded optimizer does otherwise

    def _as_record(self, pooled: Pooled, upstream: Tensor) -> object:
        """A copy of the gradient would take a tenth of the step."""
        return _Record(pooled.lookups, upstream, version_of(upstream))

    def _before_lookup(self) -> None:
        """While gradients accumulate, the caller may reuse the tensor of the last one."""
        if self._records:
            copy = self._records[-1].checked().clone()
            self._records[-1] = _Record(self._records[-1].lookups, copy, version_of(copy))

    def _apply(self) -> None:
        if self._records:
            upstreams = [to_array(record.checked()) for record in self._records]
            lookups = [bags for record in self._records for bags in record.lookups]
            joined = np.concatenate(upstreams) if len(upstreams) > 1 else upstreams[0]
            self._tables._layout.step([*self._tables.optimizers.values()], lookups, joined)


def _plain(option: object) -> object:
    return option.item() if isinstance(option, Tensor) else option
