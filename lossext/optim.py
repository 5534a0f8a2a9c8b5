"""Optimizers that update only the rows of a sparse gradient, in place."""

from typing import Any as _Any

from ._core.arrays import Array as _Array
from ._embeddings import optimizer as _rules
from ._embeddings.optimizer import Optimizer as _Optimizer
from ._embeddings.optimizer import Update as _Update
from ._kernels.embedding import updates as _updates

__all__ = ["SGD", "Adagrad", "RowwiseAdagrad", "SparseAdam"]


class SGD(_Optimizer):
    """weight -= lr g, or with momentum: b = momentum b + (1 - dampening) g, weight -= lr b.

    Momentum is lazy: a row's buffer decays, and the row moves, only in steps whose gradient holds
    it. `nesterov` steps by g + momentum b. As in torch, the first step is not dampened.

    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.SGD(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.5 -3.5]
    """

    momentum: float
    dampening: float
    nesterov: bool

    def __init__(
        self,
        weight: _Array,
        *,
        lr: float = 0.001,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        maximize: bool = False,
    ) -> None:
        own = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(weight, lr=lr, weight_decay=weight_decay, maximize=maximize, **own)

    def _check_together(self, options: dict[str, _Any]) -> None:
        if options["nesterov"] and (not options["momentum"] or options["dampening"]):
            raise ValueError("nesterov needs a momentum above 0, and no dampening")

    def _state_shapes(self, options: dict[str, _Any]) -> dict[str, tuple[int, ...]]:
        return {"momentum_buffer": self.weight.shape} if options["momentum"] else {}

    def _update(self, step: int) -> _Update:
        if not self.momentum:
            return _rules.sgd(self.lr)
        gain = 1.0 if step == 1 else 1 - self.dampening
        shares = (self.momentum, 1.0) if self.nesterov else (1.0, 0.0)
        return _Update(_updates.Rule.MOMENTUM, self.lr, (self.momentum, gain, *shares))


class Adagrad(_Optimizer):
    """sum += g**2, weight -= lr / (1 + (step - 1) lr_decay) g / (sqrt(sum) + eps).

    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.Adagrad(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.5 -0.5]
    """

    lr_decay: float
    initial_accumulator_value: float
    eps: float

    _rowwise = False

    def __init__(
        self,
        weight: _Array,
        *,
        lr: float = 0.01,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        maximize: bool = False,
    ) -> None:
        own = {"lr_decay": lr_decay, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(
            weight, lr=lr, weight_decay=weight_decay, maximize=maximize, eps=eps, **own
        )
        if self.initial_accumulator_value:
            self._state["sum"].fill(self.initial_accumulator_value)

    def _state_shapes(self, options: dict[str, _Any]) -> dict[str, tuple[int, ...]]:
        return {"sum": self.weight.shape}

    def _update(self, step: int) -> _Update:
        return _rules.adagrad(step, self._rowwise, self.lr, self.lr_decay, self.eps)


class RowwiseAdagrad(Adagrad):
    """Adagrad with one number of state per row: sum += mean(g**2).

    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.RowwiseAdagrad(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.1 -0.7]
    """

    _rowwise = True

    def _state_shapes(self, options: dict[str, _Any]) -> dict[str, tuple[int, ...]]:
        return {"sum": self.weight.shape[:1]}


class SparseAdam(_Optimizer):
    """m += (1 - beta1)(g - m), v += (1 - beta2)(g**2 - v),
    weight -= lr sqrt(1 - beta2**step) / (1 - beta1**step) m / (sqrt(v) + eps).

    As in torch, all rows share the step count, and the moments of other rows do not decay.

    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.SparseAdam(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.5 -0.5]
    """

    betas: tuple[float, float]
    eps: float

    def __init__(
        self,
        weight: _Array,
        *,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            weight, lr=lr, weight_decay=weight_decay, maximize=maximize, betas=betas, eps=eps
        )

    def _state_shapes(self, options: dict[str, _Any]) -> dict[str, tuple[int, ...]]:
        return {"exp_avg": self.weight.shape, "exp_avg_sq": self.weight.shape}

    def _update(self, step: int) -> _Update:
        return _rules.adam(step, self.lr, self.betas, self.eps)
