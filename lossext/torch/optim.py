"""`torch.optim`, with the steps on sparse gradients on lossext's kernels.

`weight_decay` works on a sparse gradient too, and acts on the rows that it holds.
"""

from typing import Any as _Any

import torch as _torch
from torch import Tensor as _Tensor

import lossext as _lossext

from .._embeddings import optimizer as _rules
from ._bridge.gradients import from_rows as _from_rows
from ._bridge.gradients import to_rows as _to_rows
from ._bridge.tensors import to_array as _to_array
from ._optim.step import Group as _Group
from ._optim.step import RowOptimizer as _RowOptimizer
from ._optim.step import apply_update as _apply_update
from ._optim.step import row_axes as _row_axes
from ._passthrough import stand_in as _stand_in

__all__ = ["SGD", "Adagrad", "RowwiseAdagrad", "SparseAdam"]


class SGD(_RowOptimizer, _torch.optim.SGD):
    """torch's SGD. As there, rows with momentum keep moving; the buffer holds each row once."""

    def _step_others(self, theirs: list[_Tensor], hidden: _Any) -> None:
        for parameter in theirs:  # whose gradient may have been sparse in earlier steps
            buffer = self.state.get(parameter, {}).get("momentum_buffer")
            if buffer is not None and buffer.is_sparse and not parameter.grad.is_sparse:  # type: ignore[union-attr]
                self.state[parameter]["momentum_buffer"] = buffer.to_dense()
        super()._step_others(theirs, hidden)

    def _step_rows(self, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows) -> None:
        update = _rules.sgd(float(group["lr"]))
        if group["momentum"]:
            rows, group = self._with_momentum(parameter, group, rows), {}
        _apply_update(parameter, rows, [], update, group)

    def _with_momentum(
        self, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows
    ) -> _lossext.SparseRows:
        """Advance the buffer, and return the direction of the step."""
        momentum, state = float(group["momentum"]), self.state[parameter]
        rows = rows * (-1.0 if group["maximize"] else 1.0)  # a copy, which the buffer may keep
        if decay := float(group["weight_decay"]):
            held = _lossext.embedding(rows.indices, _to_array(parameter.view(rows.shape)))
            rows += _lossext.SparseRows(rows.indices, held, rows.shape) * decay
        axes = _row_axes(parameter.grad)  # type: ignore[arg-type]
        buffer, before = rows, state.get("momentum_buffer")
        if before is not None:
            before = before if before.sparse_dim() == axes else before.to_dense()
            buffer = _to_rows(before, axes) * momentum + rows * (1 - float(group["dampening"]))
        state["momentum_buffer"] = _from_rows(buffer, parameter.shape, axes)
        return rows + buffer * momentum if group["nesterov"] else buffer


class Adagrad(_RowOptimizer, _torch.optim.Adagrad):
    """torch's Adagrad."""

    def _step_rows(self, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows) -> None:
        _step_adagrad(self, parameter, group, rows, rowwise=False)


class RowwiseAdagrad(_RowOptimizer):
    """Adagrad with one number of state per row, which sums the mean of the squared gradient.

    The rows lie along a parameter's first axis. It takes float32 and float64 on the CPU.
    """

    _takes_dense = True

    def __init__(
        self,
        params: _Any,
        lr: float | _Tensor = 0.01,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        names = "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"
        values = lr, lr_decay, weight_decay, initial_accumulator_value, eps
        defaults = dict(zip(names, values, strict=True))
        _rules.check_options({name: float(value) for name, value in defaults.items()})
        super().__init__(params, defaults | {"maximize": maximize})

    def _takes(self, parameter: _Tensor, group: _Group, grad: _Tensor) -> bool:
        if not super()._takes(parameter, group, grad) or _row_axes(grad) != 1:
            raise TypeError(
                "RowwiseAdagrad needs float32 or float64 parameters on the CPU and gradients of "
                f"whole rows, not {parameter.dtype} on {parameter.device}, {grad.layout}"
            )
        return True

    def _step_rows(self, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows) -> None:
        _step_adagrad(self, parameter, group, rows, rowwise=True)


def _step_adagrad(
    self: _RowOptimizer, parameter: _Tensor, group: _Group, rows: _Any, rowwise: bool
) -> None:
    state, start = self.state[parameter], self.defaults["initial_accumulator_value"]
    total = self._state_tensor(
        parameter, "sum", rows.shape[:1] if rowwise else parameter.shape, start
    )
    step = state.setdefault("step", _torch.zeros((), device="cpu"))
    numbers = (float(group[name]) for name in ("lr", "lr_decay", "eps"))
    update = _rules.adagrad(int(step) + 1, rowwise, *numbers)
    _apply_update(parameter, rows, [total], update, group)
    step += 1


class SparseAdam(_RowOptimizer, _torch.optim.SparseAdam):
    """torch's SparseAdam. A dense gradient counts as one that holds every row."""

    _takes_dense = True

    def __init__(
        self,
        params: _Any,
        lr: float | _Tensor = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        _rules.check_options({"weight_decay": weight_decay})
        _torch.optim.SparseAdam.__init__(self, params, lr, betas, eps, maximize)
        if weight_decay:
            self.defaults["weight_decay"] = weight_decay
            for group in self.param_groups:
                group.setdefault("weight_decay", weight_decay)

    def _takes(self, parameter: _Tensor, group: _Group, grad: _Tensor) -> bool:
        takes = super()._takes(parameter, group, grad)
        if not takes and group.get("weight_decay"):
            raise RuntimeError("SparseAdam's weight_decay needs float32 or float64 on the CPU")
        return takes

    def _step_rows(self, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows) -> None:
        names, state = ("exp_avg", "exp_avg_sq"), self.state[parameter]
        moments = [self._state_tensor(parameter, name, parameter.shape) for name in names]
        step, betas = int(state.get("step", 0)) + 1, tuple(map(float, group["betas"]))
        update = _rules.adam(step, float(group["lr"]), betas, float(group["eps"]))
        _apply_update(parameter, rows, moments, update, group)
        state["step"] = step


_stand_in(globals(), _torch.optim)
