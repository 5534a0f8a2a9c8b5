"""What the sparse optimizers share: checked options, the step, and checkpoints."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import (
    Array,
    Shape,
    aligned_zeros,
    as_array,
    check_apart,
    check_shape,
    precision_of,
)
from .._core.checks import check_flag, check_integer, check_number
from .._kernels.embedding import updates
from .lookup import as_writable_table
from .sparse import SparseRows

_FORMAT_VERSION = 1


def _check_betas(name: str, value: Any) -> tuple[float, ...]:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a pair of numbers, not {value!r}")
    betas = tuple(check_number(name, beta, 0, 1) for beta in value)
    if 1 in betas:
        raise ValueError(f"{name} must be below 1, not {betas}")
    return betas


_non_negative = partial(check_number, low=0)
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "lr": _non_negative,
    "lr_decay": _non_negative,
    "weight_decay": _non_negative,
    "momentum": _non_negative,
    "dampening": partial(check_number, low=0, high=1),
    "initial_accumulator_value": _non_negative,
    "eps": _non_negative,
    "betas": _check_betas,
    "nesterov": check_flag,
    "maximize": check_flag,
}


def check_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _CHECKS[name](name, value) for name, value in options.items()}


class Update(NamedTuple):
    rule: int
    rate: float
    options: tuple[float, ...]


def sgd(lr: float) -> Update:
    return Update(updates.Rule.SGD, lr, ())


def adagrad(step: int, rowwise: bool, lr: float, lr_decay: float, eps: float) -> Update:
    rule = updates.Rule.ROWWISE_ADAGRAD if rowwise else updates.Rule.ADAGRAD
    return Update(rule, lr / (1 + (step - 1) * lr_decay), (eps,))


def adam(step: int, lr: float, betas: tuple[float, ...], eps: float) -> Update:
    rate = lr * math.sqrt(1 - betas[1] ** step) / (1 - betas[0] ** step)
    return Update(updates.Rule.ADAM, rate, (eps, 1 - betas[0], 1 - betas[1]))


class Optimizer:
    """Options are attributes, and may be set between steps.

    In every rule, g is the gradient's row, negated if `maximize`, plus weight_decay times the
    table's row.
    """

    lr: float
    weight_decay: float
    maximize: bool

    def __init__(self, weight: Array, **options: Any) -> None:
        if as_writable_table(weight).itemsize < 4:
            raise TypeError(
                f"a {weight.dtype} table would round small updates away; "
                "train a float32 table, and convert it afterwards"
            )
        self._weight = weight
        self._option_names = tuple(options)
        self._step = 0
        self._state: dict[str, Array] = {}
        vars(self).update(self._check_options(options))
        self._state_arrays()

    @property
    def weight(self) -> Array:
        """The table that `step` updates."""
        return self._weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _CHECKS:
            if name not in self._option_names:
                raise AttributeError(f"{type(self).__name__} has no option {name}")
            value = self._check_options(self._options() | {name: value})[name]
        super().__setattr__(name, value)

    def step(self, grad: SparseRows) -> None:
        """Update the rows that `grad` holds. After an error, nothing has changed."""
        if not isinstance(grad, SparseRows):
            raise TypeError(f"grad must be a SparseRows, not {type(grad).__name__}")
        table = as_writable_table(self._weight)
        # Its arrays may have been changed since it was made.
        grad = SparseRows(grad.indices, grad.values, grad.shape)
        if grad.shape != table.shape:
            raise ValueError(f"grad has shape {grad.shape}, but weight has shape {table.shape}")
        check_apart("weight", table, [("grad.values", grad.values), ("grad.indices", grad.indices)])
        state = list(self._state_arrays().values())
        rule, rate, options = self._update(self._step + 1)
        arrays = table, grad.indices, grad.values, state
        updates.step(rule, *arrays, self.maximize, self.weight_decay, rate, options)
        self._step += 1

    def state_dict(self) -> dict[str, Any]:
        """A copy of the options and state, for `numpy.savez(file, **state)`. The table is not in
        it."""
        return {
            "format_version": _FORMAT_VERSION,
            "optimizer": self._stored_name(),
            "shape": np.array(self._weight.shape, np.int64),
            "step": self._step,
            **self._options(),
            **{name: array.copy() for name, array in self._state_arrays().items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the options and state of a `state_dict`, or of `numpy.load`'s file of one."""

        def stored(key: str) -> Any:
            if key not in state:
                raise ValueError(f"this is no state of {self._stored_name()}: it lacks {key!r}")
            return state[key]

        version = check_integer("format_version", stored("format_version"))
        if version != _FORMAT_VERSION:
            raise ValueError(
                f"the state has format_version {version}; this lossext reads {_FORMAT_VERSION}"
            )
        if str(stored("optimizer")) != self._stored_name():
            raise ValueError(f"the state is of {stored('optimizer')}, not {self._stored_name()}")
        shape = tuple(np.ravel(stored("shape")).tolist())
        if shape != self._weight.shape:
            raise ValueError(f"the state is for a table of shape {shape}, not {self._weight.shape}")
        step = check_integer("step", stored("step"), 0)
        options = self._check_options({name: stored(name) for name in self._option_names})
        precision, arrays = precision_of(self._weight), {}
        for name, expected in self._state_shapes(options).items():
            array = check_shape(name, as_array(name, stored(name)), expected)
            if array.dtype.name != precision.name:
                raise ValueError(f"{name} is {array.dtype}, but this table needs {precision}")
            arrays[name] = aligned_zeros(expected, precision)
            arrays[name][...] = array
        vars(self).update(options, _step=step, _state=arrays)

    def __getstate__(self) -> dict[str, Any]:
        return {"weight": self._weight, "state": self.state_dict()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        type(self).__init__(self, pickled["weight"])
        self.load_state_dict(pickled["state"])

    # ---- what a rule supplies

    def _state_shapes(self, options: dict[str, Any]) -> dict[str, Shape]:
        raise NotImplementedError

    def _update(self, step: int) -> Update:
        """`step` counts from 1."""
        raise NotImplementedError

    def _check_together(self, options: dict[str, Any]) -> None:
        """Check options that depend on each other."""

    # ---- shared steps

    def _stored_name(self) -> str:
        """The rule's name, for a user's subclass too."""
        return next(c.__name__ for c in type(self).__mro__ if c.__module__ == "lossext.optim")

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def _check_options(self, options: dict[str, Any]) -> dict[str, Any]:
        checked = check_options(options)
        self._check_together(checked)
        return checked

    def _state_arrays(self) -> dict[str, Array]:
        """The state that the options call for."""
        self._state = {
            name: check_shape(name, self._state[name], shape)
            if name in self._state
            else aligned_zeros(shape, precision_of(self._weight))
            for name, shape in self._state_shapes(self._options()).items()
        }
        return self._state
