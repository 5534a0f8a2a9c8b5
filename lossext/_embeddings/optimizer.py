"""What the sparse optimizers share: checked options, the step, and checkpoints."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    Array,
    Shape,
    aligned_zeros,
    as_array,
    check_apart,
    check_shape,
    element,
    precision_of,
)
from .._core.checks import check_flag, check_integer, check_number
from .._kernels.embedding.updater import Updater
from .lookup import as_writable_floats
from .sparse import SparseRows

# Options and stored values are numbers, flags, pairs, strings or arrays, by their names.
Options = dict[str, Any]

_SUMS_OF_SQUARES = "sum", "exp_avg_sq"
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


def check_options(options: Options) -> Options:
    return {name: _CHECKS[name](name, value) for name, value in options.items()}


def _check_parameter(weight: Array) -> Array:
    if as_writable_floats(weight).ndim not in (1, 2):
        raise ValueError(f"weight must be 2-D (rows, width) or 1-D, not of shape {weight.shape}")
    return weight


class Optimizer:
    """Options are attributes, and may be set between steps.

    In every rule, g is the gradient's row, negated if `maximize`, plus weight_decay times the
    table's row. A 1-D parameter is a table whose rows have one element. A float16 or bfloat16
    table has float32 state, and is rounded stochastically.
    """

    lr: float
    weight_decay: float
    maximize: bool

    def __init__(self, weight: Array, **options: object) -> None:
        # The kernels' view of this optimizer, which also holds the table and counts the steps.
        self._updater = Updater(_check_parameter(weight))
        self._option_names = tuple(options)
        self._state: dict[str, Array] = {}
        self._use(self._check_options(options))

    @property
    def weight(self) -> Array:
        """The table that `step` updates."""
        return self._updater.table

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _CHECKS:
            super().__setattr__(name, value)
        elif name in self._option_names:
            before = self._options()
            options = before | check_options({name: value})
            self._check_together(options)
            try:
                self._use(options)
            except MemoryError:  # for a buffer that the new option needs
                self._use(before)
                raise
        else:
            raise AttributeError(f"{type(self).__name__} has no option {name}")

    def step(self, grad: SparseRows | ArrayLike) -> None:
        """Update the rows that a SparseRows holds, or every row for an array of the table's shape.

        After an error, nothing has changed.
        """
        table = as_writable_floats(self.weight)
        if isinstance(grad, SparseRows):
            # Its arrays may have been changed since it was made.
            grad = SparseRows(grad.indices, grad.values, grad.shape)
            rows, values = grad.indices, grad.values
            if grad.shape != (*table.shape, 1)[:2]:
                raise ValueError(f"grad has shape {grad.shape}, but weight has shape {table.shape}")
        else:
            rows, values = None, check_shape("grad", as_array("grad", grad), table.shape)
        check_apart("weight", table, [("grad", values), ("grad.indices", rows)])
        self._updater.step(rows, values)

    def grow(self, weight: Array) -> None:
        """Move to a table with more rows, whose first rows stand for the present ones.

        Their state and the step count carry over, and the new rows start afresh. The table's
        values are left as they are given.

        >>> optimizer = lossext.optim.Adagrad(numpy.ones((2, 4)))
        >>> optimizer.grow(numpy.concatenate([optimizer.weight, numpy.zeros((3, 4))]))
        >>> print(optimizer.state_dict()["sum"].shape)
        (5, 4)
        """
        updater, rows = Updater(_check_parameter(weight)), self._updater.rows
        if weight.shape[1:] != self.weight.shape[1:] or len(weight) < rows:
            raise ValueError(
                f"weight must have the present width and at least {rows} rows, as in the shape "
                f"{self.weight.shape}, not the shape {weight.shape}"
            )
        if weight.dtype.name != self.weight.dtype.name:
            raise ValueError(f"weight must have type {self.weight.dtype}, not {weight.dtype}")
        state = {name: self._fresh_state(name, weight) for name in self._state}
        for name, array in self._state.items():
            state[name][:rows] = array
        updater.steps = self._updater.steps
        self._updater, self._state = updater, state
        self._use(self._options())

    def state_dict(self) -> Options:
        """A copy of the options and state, for `numpy.savez(file, **state)`. The table is not in
        it."""
        return self._description() | {name: array.copy() for name, array in self._state.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the options and state of a `state_dict`, or of `numpy.load`'s file of one."""
        steps, options, stored = self._read_state(state)
        arrays = {
            name: aligned_zeros(array.shape, array.dtype.name) for name, array in stored.items()
        }
        for name, array in arrays.items():
            array[...] = stored[name]
            check_stored_values(name, array)
        self._resume(steps, options, arrays)

    def __getstate__(self) -> dict[str, object]:
        return {"weight": self.weight, "state": self.state_dict()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        type(self).__init__(self, pickled["weight"])
        self.load_state_dict(pickled["state"])

    # ---- what a rule supplies

    _state_names: tuple[str, ...]

    def _use_rule(self, updater: Updater) -> None:
        """Hand the rule its options, and the arrays of `_state_array`."""
        raise NotImplementedError

    def _needs_state(self, options: Options) -> bool:
        return True

    def _state_shape(self, weight: Array) -> Shape:
        return weight.shape

    def _fresh_state(self, name: str, weight: Array) -> Array:
        return aligned_zeros(self._state_shape(weight), precision_of(weight))

    def _check_together(self, options: Options) -> None:
        """Check options that depend on each other."""

    # ---- shared steps

    def _use(self, options: Options) -> None:
        vars(self).update(options)
        self._use_rule(self._updater)
        self._updater.use_rate(lr=self.lr, weight_decay=self.weight_decay, maximize=self.maximize)

    def _state_array(self, name: str) -> Array:
        if name not in self._state:
            self._state[name] = self._fresh_state(name, self.weight)
        return self._state[name]

    def _stored_name(self) -> str:
        """The rule's name, for a user's subclass too."""
        return next(c.__name__ for c in type(self).__mro__ if c.__module__ == "lossext.optim")

    def _options(self) -> Options:
        return {name: getattr(self, name) for name in self._option_names}

    def _check_options(self, options: Options) -> Options:
        checked = check_options(options)
        self._check_together(checked)
        return checked

    def _description(self) -> Options:
        """A `state_dict` without the state's arrays."""
        return {
            "format_version": _FORMAT_VERSION,
            "optimizer": self._stored_name(),
            "shape": np.array(self.weight.shape, np.int64),
            "step": self._updater.steps,
            **self._options(),
        }

    def _read_state(self, state: Mapping[str, Any]) -> tuple[int, Options, dict[str, Array]]:
        """Check a `state_dict`, all but its arrays' values, and return what `_resume` takes."""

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
        if shape != self.weight.shape:
            raise ValueError(f"the state is for a table of shape {shape}, not {self.weight.shape}")
        steps = check_integer("step", stored("step"), 0, 2**62)
        options = self._check_options({name: stored(name) for name in self._option_names})
        precision, arrays = precision_of(self.weight), {}
        for name in self._state_names:
            if name in state or self._needs_state(options):
                array = as_array(name, stored(name))
                arrays[name] = check_shape(name, array, self._state_shape(self.weight))
                if array.dtype.name != precision.name:
                    raise ValueError(f"{name} is {array.dtype}, but this table needs {precision}")
        return steps, options, arrays

    @classmethod
    def _around(cls, weight: Array, state: Mapping[str, Any]) -> Self:
        """An optimizer that keeps the arrays of a `state_dict`, which may be too large to copy."""
        optimizer = cls(weight[:0])
        optimizer._updater = Updater(weight)
        optimizer._resume(*optimizer._read_state(state))
        return optimizer

    def _resume(self, steps: int, options: Options, arrays: dict[str, Array]) -> None:
        """The arrays, which are C-ordered, become the state without a copy."""
        self._updater.steps, self._state = steps, arrays
        self._use(options)


def check_stored_values(name: str, array: Array) -> None:
    """The root of a negative sum would write NaN to the table."""
    if name in _SUMS_OF_SQUARES and np.fmin.reduce(array, axis=None, initial=0) < 0:
        value, position = element(name, array, tuple(np.argwhere(array < 0)[0]))
        raise ValueError(f"{name} holds squares, but {position} is {value}")


def check_fusable(name: str, optimizer: object) -> Optimizer:
    """A fused step runs the rule's kernel, and never calls `step`."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{name} must come from lossext.optim, not be {type(optimizer).__name__}")
    if type(optimizer).step is not Optimizer.step:
        raise TypeError(f"{type(optimizer).__name__} overrides step, which a fused step would skip")
    return optimizer
