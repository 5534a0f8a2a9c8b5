"""Optimizers that update a table in place: only the rows of a sparse gradient, or all of them."""

from __future__ import annotations

from ._core.arrays import Array as _Array
from ._core.arrays import Shape as _Shape
from ._embeddings.optimizer import Optimizer as _Optimizer
from ._embeddings.optimizer import Options as _Options
from ._kernels.embedding.updater import Updater as _Updater

__all__ = ["SGD", "Adagrad", "RowwiseAdagrad", "SparseAdam"]


class SGD(_Optimizer):
    r"""Stochastic gradient descent, with optional momentum.

    .. math:: b \leftarrow \mu b + (1 - d) g, \qquad w \leftarrow w - \eta b

    Here g is a row of the gradient, negated if `maximize`, plus `weight_decay` times the table's
    row w. A step changes only the rows that its gradient holds.

    So momentum is lazy: a row's buffer b decays, and the row moves, only in such steps.

    Parameters
    ----------
    weight : ndarray of shape (rows, width) or (rows,)
        The table, which is updated in place.
    lr : float
        The learning rate :math:`\eta`.
    momentum : float
        :math:`\mu`, at least 0.
    dampening : float
        d. As in torch, the first step is not dampened.
    nesterov : bool
        Whether to step by :math:`g + \mu b`.
    weight_decay : float
        At least 0.
    maximize : bool
        Whether to go up the gradient.

    Examples
    --------
    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.SGD(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.5 -3.5]
    """

    momentum: float
    dampening: float
    nesterov: bool

    _state_names = ("momentum_buffer",)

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

    def _check_together(self, options: _Options) -> None:
        if options["nesterov"] and (not options["momentum"] or options["dampening"]):
            raise ValueError("nesterov needs a momentum above 0, and no dampening")

    def _needs_state(self, options: _Options) -> bool:
        return bool(options["momentum"])

    def _use_rule(self, updater: _Updater) -> None:
        if not self.momentum:
            updater.use_sgd()
            return
        buffer = self._state_array("momentum_buffer")
        updater.use_momentum(
            buffer, momentum=self.momentum, dampening=self.dampening, nesterov=self.nesterov
        )


class Adagrad(_Optimizer):
    r"""Gradient descent whose rate falls for each element as its gradients add up.

    .. math:: s \leftarrow s + g^2, \qquad
        w \leftarrow w - \frac{\eta}{1 + (\text{step} - 1) d}\, \frac{g}{\sqrt{s} + \text{eps}}

    Here g is a row of the gradient, negated if `maximize`, plus `weight_decay` times the table's
    row w. A step changes only the rows that its gradient holds.

    Parameters
    ----------
    weight : ndarray of shape (rows, width) or (rows,)
        The table, which is updated in place.
    lr : float
        The learning rate :math:`\eta`.
    lr_decay : float
        d, at least 0.
    initial_accumulator_value : float
        What s starts from.
    eps : float
        At least 0.
    weight_decay : float
        At least 0.
    maximize : bool
        Whether to go up the gradient.

    References
    ----------
    Duchi et al., "Adaptive Subgradient Methods for Online Learning and Stochastic Optimization",
    2011.

    Examples
    --------
    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.Adagrad(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.5 -0.5]
    """

    lr_decay: float
    initial_accumulator_value: float
    eps: float

    _state_names = ("sum",)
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

    def _fresh_state(self, name: str, weight: _Array) -> _Array:
        sums = super()._fresh_state(name, weight)
        if self.initial_accumulator_value:
            sums.fill(self.initial_accumulator_value)
        return sums

    def _use_rule(self, updater: _Updater) -> None:
        sums = self._state_array("sum")
        updater.use_adagrad(sums, rowwise=self._rowwise, lr_decay=self.lr_decay, eps=self.eps)


class RowwiseAdagrad(Adagrad):
    r"""Adagrad with one number of state for each row, which suits very large tables.

    .. math:: s \leftarrow s + \operatorname{mean}(g^2), \qquad
        w \leftarrow w - \frac{\eta}{1 + (\text{step} - 1) d}\, \frac{g}{\sqrt{s} + \text{eps}}

    Here g is a row of the gradient, negated if `maximize`, plus `weight_decay` times the table's
    row w. A step changes only the rows that its gradient holds.

    Parameters
    ----------
    weight : ndarray of shape (rows, width) or (rows,)
        The table, which is updated in place.
    lr : float
        The learning rate :math:`\eta`.
    lr_decay : float
        d, at least 0.
    initial_accumulator_value : float
        What s starts from.
    eps : float
        At least 0.
    weight_decay : float
        At least 0.
    maximize : bool
        Whether to go up the gradient.

    Examples
    --------
    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.RowwiseAdagrad(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.1 -0.7]
    """

    _rowwise = True

    def _state_shape(self, weight: _Array) -> _Shape:
        return weight.shape[:1]


class SparseAdam(_Optimizer):
    r"""Adam on the rows that a gradient holds.

    .. math:: m \leftarrow \beta_1 m + (1 - \beta_1) g, \quad
        v \leftarrow \beta_2 v + (1 - \beta_2) g^2, \quad
        w \leftarrow w - \eta \frac{\sqrt{1 - \beta_2^k}}{1 - \beta_1^k}
        \frac{m}{\sqrt{v} + \text{eps}}

    Here g is a row of the gradient, negated if `maximize`, plus `weight_decay` times the table's
    row w. A step changes only the rows that its gradient holds.

    As in torch, all rows share the step count k, and the moments of other rows do not decay.

    Parameters
    ----------
    weight : ndarray of shape (rows, width) or (rows,)
        The table, which is updated in place.
    lr : float
        The learning rate :math:`\eta`.
    betas : (float, float)
        The decay of m and of v, each from 0 to below 1.
    eps : float
        At least 0.
    weight_decay : float
        At least 0.
    maximize : bool
        Whether to go up the gradient.

    References
    ----------
    Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015.

    Examples
    --------
    >>> table, rows = numpy.zeros((2, 2)), lossext.SparseRows([1], [[1, 7]], (2, 2))
    >>> lossext.optim.SparseAdam(table, lr=0.5).step(rows)
    >>> print(table[1].round(4))
    [-0.5 -0.5]
    """

    betas: tuple[float, float]
    eps: float

    _state_names = ("exp_avg", "exp_avg_sq")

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

    def _use_rule(self, updater: _Updater) -> None:
        means, squares = map(self._state_array, self._state_names)
        updater.use_adam(means, squares, beta1=self.betas[0], beta2=self.betas[1], eps=self.eps)
