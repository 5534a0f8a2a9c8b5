"""An optimizer of `lossext.optim` on the memory of a parameter and of its state in torch."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ... import optim
from ..._core.arrays import Array
from ..._embeddings.optimizer import Optimizer
from .._bridge.tensors import to_array, to_tensor

Group = dict[str, Any]  # of a torch optimizer: the table, its "name", its "rule" and the options
State = dict[str, Any]  # "step", and a tensor for each array of the rule


def group_of(name: str, table: Tensor, rule: Optimizer) -> Group:
    kind = next(each for each in optim.__all__[::-1] if isinstance(rule, getattr(optim, each)))
    return {"params": [table], "name": name, "rule": kind, **rule.options}


def state_of(rule: Optimizer) -> State:
    return {"step": rule.steps} | {key: to_tensor(array) for key, array in rule.state.items()}


def option_names(group: Group) -> list[str]:
    return list(getattr(optim, group["rule"]).__init__.__kwdefaults__)


class Binding:
    """The group and the state are the truth, and torch's tools change them without notice. So a
    binding is used only while `follow` finds that it fits them.

    Making one checks the options and the state. `self.state` is then the state as the kernels
    need it: the same tensors, unless those had another type or layout or were missing.
    """

    def __init__(self, table: Array, group: Group, state: Mapping[str, Any]) -> None:
        self._read_options = itemgetter(*(names := option_names(group)))
        options = {name: _as_number(group[name]) for name in names}
        self.rule: Optimizer = getattr(optim, group["rule"])(table, **options)
        precision = torch.float64 if table.itemsize == 8 else torch.float32
        tensors = {
            key: value.detach().to("cpu", precision).contiguous()
            for key, value in state.items()
            if key != "step"
        }
        if state:
            arrays = {key: to_array(tensor.detach()) for key, tensor in tensors.items()}
            if group["rule"] == "SGD":  # whose momentum may have been turned on since
                arrays = self.rule.state | arrays
            self.rule.resume(int(state.get("step", 0)), self.rule.options, arrays)
        self._options = tuple(options.values())
        self.state = state_of(self.rule) | tensors
        self._addresses = [(k, v, v.data_ptr()) for k, v in self.state.items() if k != "step"]

    def follow(self, table: Array, group: Group, state: State) -> bool:
        """Take the options that a scheduler has set. False if a new binding is needed."""
        if table is not self.rule.weight or state.get("step") != self.rule.steps:
            return False
        for key, tensor, address in self._addresses:
            if tensor.data_ptr() != address or state.get(key) is not tensor:
                return False
        options = self._read_options(group)
        if options == self._options:
            return True
        for name, value, before in zip(option_names(group), options, self._options, strict=True):
            if value != before:
                if name not in ("lr", "betas") and not (name == "momentum" and before):
                    return False  # it may depend on another option, or need new state
                setattr(self.rule, name, _as_number(value))
        self._options = tuple(map(_as_number, options))
        return True


def _as_number(option: Any) -> Any:
    return option.item() if isinstance(option, Tensor) else option
