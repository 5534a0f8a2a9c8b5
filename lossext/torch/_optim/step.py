"""The step that the optimizers share: ours for rows, and torch's for everything else."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._embeddings.optimizer import Update
from ..._embeddings.sparse import SparseRows
from ..._kernels.embedding import updates
from .._bridge.gradients import is_sparse_here, to_rows
from .._bridge.tensors import follow_threads, kernels_take, to_array

Group = dict[str, Any]


class RowOptimizer(torch.optim.Optimizer):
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

    def _takes(self, parameter: Tensor, group: Group, grad: Tensor) -> bool:
        if group.get("fused") or group.get("differentiable") or not kernels_take([parameter]):
            return False
        is_matrix = parameter.ndim == 2 and row_axes(grad) == 1
        return (
            parameter.dtype in (torch.float32, torch.float64)
            and (is_matrix or parameter.is_contiguous() or not grad.is_sparse)
            and (is_sparse_here(grad) or (self._takes_dense and kernels_take([grad])))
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
        raise NotImplementedError

    def _state_tensor(self, parameter: Tensor, name: str, shape: Any, start: float = 0.0) -> Tensor:
        """As the kernels need it, whatever a checkpoint left there."""
        state = self.state[parameter]
        if name not in state:
            state[name] = parameter.new_full(shape, start)
        if state[name].shape != shape:
            raise RuntimeError(f"{name} has shape {state[name].shape}, but must have {shape}")
        held: Tensor = state[name].to_dense().to(parameter).contiguous()
        state[name] = held
        return held


def row_axes(grad: Tensor) -> int:
    return grad.sparse_dim() if grad.is_sparse else 1


def apply_update(
    parameter: Tensor, rows: SparseRows, state: list[Tensor], update: Update, group: Group
) -> None:
    matrix = parameter.reshape(rows.shape)
    arrays = to_array(matrix), rows.indices, rows.values, list(map(to_array, state))
    how = group.get("maximize", False), float(group.get("weight_decay", 0))
    updates.step(update.rule, *arrays, *how, update.rate, update.options)
    if matrix.data_ptr() != parameter.data_ptr():  # a channels-last kernel, for example
        parameter.copy_(matrix.view(parameter.shape))
    torch.autograd.graph.increment_version([parameter, *state])
