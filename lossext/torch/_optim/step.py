"""The step that the optimizers share: ours for rows, and torch's for everything else."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.arrays import Array
from ..._embeddings.sparse import SparseRows
from ..._kernels.embedding.updater import Updater
from .._bridge.gradients import is_sparse_here, to_rows
from .._bridge.tensors import follow_threads, kernels_take, to_array
from .._modules.identity import StandIn

Group = dict[str, Any]
HALVES = torch.float16, torch.bfloat16


class Advance(NamedTuple):
    """What a step does to one parameter."""

    direction: SparseRows  # what the kernel's rule is given
    state: dict[str, Tensor | int]  # entries to replace once the rule has run


class RowOptimizer(torch.optim.Optimizer, metaclass=StandIn):
    _takes_dense = False  # gradients, which torch's own rule otherwise gets

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        follow_threads()
        ours: list[tuple[Tensor, Group, Tensor, SparseRows]] = []
        theirs = []
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if (grad := parameter.grad) is None:
                        continue
                    if self._takes(parameter, group, grad):
                        ours.append((parameter, group, grad, to_rows(grad, row_axes(grad))))
                    else:
                        theirs.append(parameter)
            if theirs:
                self._step_others(theirs, [(parameter, grad) for parameter, _, grad, _ in ours])
            for parameter, group, _, rows in ours:
                self._step_rows(parameter, group, rows)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, which would round a half-precision parameter's float32 state."""
        super().load_state_dict(state_dict)
        for stored, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(stored["params"], group["params"], strict=True):
                if parameter.dtype in HALVES and parameter.is_cpu:
                    for name, value in state_dict["state"].get(key, {}).items():
                        if isinstance(value, Tensor) and value.dtype == torch.float32:
                            self.state[parameter][name] = value.to("cpu", copy=True)

    def _takes(self, parameter: Tensor, group: Group, grad: Tensor) -> bool:
        if group.get("fused") or group.get("differentiable") or not kernels_take([parameter]):
            return False
        takes_dense = self._takes_dense or parameter.dtype in HALVES
        is_matrix = parameter.ndim == 2 and row_axes(grad) == 1
        return (
            parameter.is_floating_point()
            and (is_matrix or parameter.is_contiguous() or not grad.is_sparse)
            and (is_sparse_here(grad) or (takes_dense and kernels_take([grad])))
        )

    def _step_others(self, theirs: list[Tensor], hidden: list[tuple[Tensor, Tensor]]) -> None:
        # torch wraps each class's `step` in the user's hooks, which have run for this step already.
        step = inspect.unwrap(super().step.__func__, stop=lambda f: not hasattr(f, "hooked"))  # type: ignore[attr-defined]
        try:
            for parameter, _ in hidden:
                parameter.grad = None
            step(self)
        finally:
            for parameter, grad in hidden:
                parameter.grad = grad

    def _step_rows(self, parameter: Tensor, group: Group, rows: SparseRows) -> None:
        matrix = parameter.resolve_neg().reshape(rows.shape)
        updater = Updater(to_array(matrix))
        updater.steps = steps = int(self.state.get(parameter, {}).get("step", 0))
        decay, maximize = float(group.get("weight_decay", 0)), group.get("maximize", False)
        updater.use_rate(lr=float(group["lr"]), weight_decay=decay, maximize=maximize)
        direction, state = self._use_rule(updater, parameter, group, rows)
        held = self.state[parameter] if state else self.state.get(parameter, {})
        torch.autograd.graph.increment_version([parameter, *filter(torch.is_tensor, held.values())])
        is_copy = matrix.data_ptr() != parameter.data_ptr()  # channels last, for example
        stepped = matrix.view(parameter.shape) if is_copy else None
        # Ctrl-C surfaces after any call, so each call that completes the step has a `finally`.
        try:
            updater.step(direction.indices, direction.values)
        finally:
            if updater.steps > steps:
                try:
                    held.update(state)
                finally:
                    if stepped is not None:
                        parameter.copy_(stepped)

    def _use_rule(
        self, updater: Updater, parameter: Tensor, group: Group, rows: SparseRows
    ) -> Advance:
        raise NotImplementedError

    def _state_array(
        self, parameter: Tensor, name: str, shape: Sequence[int], start: float = 0.0
    ) -> Array:
        """As the kernels need it, whatever a checkpoint left there."""
        state, dtype = self.state[parameter], torch.promote_types(parameter.dtype, torch.float32)
        if name not in state:
            state[name] = parameter.new_full(shape, start, dtype=dtype)
        if state[name].shape != shape:
            raise RuntimeError(f"{name} has shape {state[name].shape}, but must have {shape}")
        state[name] = state[name].to_dense().to("cpu", dtype).resolve_neg().contiguous()
        return to_array(state[name])


def row_axes(grad: Tensor) -> int:
    return grad.sparse_dim() if grad.is_sparse else 1
