"""`torch.optim`, with the steps on sparse gradients on lossext's kernels.

`weight_decay` works on a sparse gradient too, and acts on the rows that it holds. A float16 or
bfloat16 parameter on the CPU has float32 state, and is rounded stochastically.
"""

from typing import Any as _Any

import torch as _torch
from torch import Tensor as _Tensor

import lossext as _lossext

from .._core.arrays import FLOAT32 as _FLOAT32
from .._core.elementwise import in_c_order as _in_c_order
from .._embeddings import optimizer as _rules
from .._kernels.embedding.updater import Updater as _Updater
from ._bridge.gradients import from_rows as _from_rows
from ._bridge.gradients import to_rows as _to_rows
from ._bridge.tensors import to_array as _to_array
from ._optim.step import HALVES as _HALVES
from ._optim.step import Advance as _Advance
from ._optim.step import Group as _Group
from ._optim.step import RowOptimizer as _RowOptimizer
from ._optim.step import row_axes as _row_axes
from ._passthrough import stand_in as _stand_in

__all__ = ["SGD", "Adagrad", "RowwiseAdagrad", "SparseAdam"]


class SGD(_RowOptimizer, _torch.optim.SGD):
    """`torch.optim.SGD`, whose steps on sparse gradients run on the kernels.

    It takes torch's arguments. As there, rows with momentum keep moving; the buffer holds each row
    once.

    Examples
    --------
    >>> table = nn.Embedding(9, 4, sparse=True)
    >>> table(torch.tensor([1, 1])).sum().backward()
    >>> optim.SGD(table.parameters(), lr=0.1).step()
    """

    def _step_others(self, theirs: list[_Tensor], hidden: _Any) -> None:
        for parameter in theirs:  # whose gradient may have been sparse in earlier steps
            buffer = self.state.get(parameter, {}).get("momentum_buffer")
            if buffer is not None and buffer.is_sparse and not parameter.grad.is_sparse:  # type: ignore[union-attr]
                self.state[parameter]["momentum_buffer"] = buffer.to_dense()
        super()._step_others(theirs, hidden)

    def _use_rule(
        self, updater: _Updater, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows
    ) -> _Advance:
        updater.use_sgd()
        # The count keys the rounding. For other types, the state stays just what torch's is.
        state: dict[str, _Tensor | int] = (
            {"step": updater.steps + 1} if parameter.dtype in _HALVES else {}
        )
        if group["momentum"]:
            updater.use_rate(lr=float(group["lr"]))
            rows, state["momentum_buffer"] = self._with_momentum(parameter, group, rows)
        return _Advance(rows, state)

    def _with_momentum(
        self, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows
    ) -> tuple[_lossext.SparseRows, _Tensor]:
        """The direction of the step, and the next buffer."""
        momentum, grad = float(group["momentum"]), parameter.grad
        assert grad is not None
        rows = _widened(rows) * (-1.0 if group["maximize"] else 1.0)  # a copy, for the buffer
        if decay := float(group["weight_decay"]):
            held = _lossext.embedding(rows.indices, _to_array(parameter.reshape(rows.shape)))
            rows += _widened(_lossext.SparseRows(rows.indices, held, rows.shape)) * decay
        axes = _row_axes(grad)
        buffer, before = rows, self.state[parameter].get("momentum_buffer")
        if before is not None:
            before = before if before.sparse_dim() == axes else before.to_dense()
            kept = _widened(_to_rows(before, axes)) * momentum
            buffer = kept + rows * (1 - float(group["dampening"]))
        stored = _from_rows(buffer, parameter.shape, axes)
        direction = rows + buffer * momentum if group["nesterov"] else buffer
        return direction, stored if grad.is_sparse else stored.to_dense()


def _widened(rows: _lossext.SparseRows) -> _lossext.SparseRows:
    if rows.values.itemsize > 2:
        return rows
    return _lossext.SparseRows(rows.indices, _in_c_order(rows.values, _FLOAT32), rows.shape)


class Adagrad(_RowOptimizer, _torch.optim.Adagrad):
    """`torch.optim.Adagrad`, whose steps on sparse gradients run on the kernels.

    It takes torch's arguments. `lossext.optim.Adagrad` gives the rule.

    Examples
    --------
    >>> table = nn.Embedding(9, 4, sparse=True)
    >>> table(torch.tensor([1, 1])).sum().backward()
    >>> optim.Adagrad(table.parameters(), lr=0.1).step()
    """

    def _use_rule(
        self, updater: _Updater, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows
    ) -> _Advance:
        return _use_adagrad(self, updater, parameter, group, rows, rowwise=False)


class RowwiseAdagrad(_RowOptimizer):
    """Adagrad with one number of state per row, which sums the mean of the squared gradient.

    The rows lie along a parameter's first axis. It takes real floats on the CPU.

    Parameters
    ----------
    params : iterable of Tensor or of dict
        The parameters, or groups of them.
    lr, lr_decay, weight_decay, initial_accumulator_value, eps, maximize
        As for `lossext.optim.RowwiseAdagrad`, which gives the rule.

    Examples
    --------
    >>> table = nn.Embedding(9, 4, sparse=True)
    >>> table(torch.tensor([1, 1])).sum().backward()
    >>> optim.RowwiseAdagrad(table.parameters(), lr=0.1).step()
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
                "RowwiseAdagrad needs floating-point parameters on the CPU and gradients of "
                f"whole rows, not {parameter.dtype} on {parameter.device}, {grad.layout}"
            )
        return True

    def _use_rule(
        self, updater: _Updater, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows
    ) -> _Advance:
        return _use_adagrad(self, updater, parameter, group, rows, rowwise=True)


def _use_adagrad(
    optimizer: _RowOptimizer,
    updater: _Updater,
    parameter: _Tensor,
    group: _Group,
    rows: _lossext.SparseRows,
    rowwise: bool,
) -> _Advance:
    shape = rows.shape[:1] if rowwise else parameter.shape
    start = optimizer.defaults["initial_accumulator_value"]
    sums = optimizer._state_array(parameter, "sum", shape, start)
    lr_decay, eps = float(group["lr_decay"]), float(group["eps"])
    updater.use_adagrad(sums, rowwise=rowwise, lr_decay=lr_decay, eps=eps)
    step = optimizer.state[parameter].get("step", _torch.zeros((), device="cpu"))
    return _Advance(rows, {"step": step + 1})


class SparseAdam(_RowOptimizer, _torch.optim.SparseAdam):
    """`torch.optim.SparseAdam` on the kernels. A dense gradient counts as one that holds every row.

    It takes torch's arguments and `weight_decay`. `lossext.optim.SparseAdam` gives the rule.

    Examples
    --------
    >>> table = nn.Embedding(9, 4, sparse=True)
    >>> table(torch.tensor([1, 1])).sum().backward()
    >>> optim.SparseAdam(table.parameters(), lr=0.1).step()
    """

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
            raise RuntimeError("SparseAdam's weight_decay needs real floats on the CPU")
        return takes

    def _use_rule(
        self, updater: _Updater, parameter: _Tensor, group: _Group, rows: _lossext.SparseRows
    ) -> _Advance:
        means = self._state_array(parameter, "exp_avg", parameter.shape)
        squares = self._state_array(parameter, "exp_avg_sq", parameter.shape)
        beta1, beta2 = map(float, group["betas"])
        updater.use_adam(means, squares, beta1=beta1, beta2=beta2, eps=float(group["eps"]))
        return _Advance(rows, {"step": updater.steps + 1})


_stand_in(globals(), _torch.optim)
