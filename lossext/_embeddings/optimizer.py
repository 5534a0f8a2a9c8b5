"""What the sparse optimizers share: checked options, the step, and checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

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
from .locks import StepLock
from .lookup import as_writable_floats
from .mapped import check_undamaged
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

    weight: Array  # the table that `step` updates
    lr: float
    weight_decay: float
    maximize: bool
    _updater: Updater  # the kernels' view of it, which also counts the steps
    _state: dict[str, Array]

    def __init__(self, weight: Array, **options: object) -> None:
        self._option_names, self._lock = tuple(options), StepLock()
        self._use(_check_parameter(weight), 0, self._check_options(options), {})

    @property
    def steps(self) -> int:
        """The number of steps taken."""
        return self._updater.steps

    @property
    def options(self) -> Options:
        """A copy of the options, by name."""
        return {name: getattr(self, name) for name in self._option_names}

    @property
    def state(self) -> dict[str, Array]:
        """The rule's own arrays, by name, which each step updates in place."""
        return dict(self._state)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _CHECKS and name in self._option_names:
            with self._lock.lock:
                options = self.options | check_options({name: value})
                self._check_together(options)
                self._use(self.weight, self.steps, options, self._state)
        elif name == "weight":
            raise AttributeError("weight cannot be set; use grow or move_to")
        elif name in _CHECKS or not _may_set(type(self), name):
            raise AttributeError(
                f"{type(self).__name__} has no option {name}; it has {', '.join(self.options)}"
            )
        else:
            super().__setattr__(name, value)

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
        with self._lock.lock:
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
        rows = self._updater.rows
        if _check_parameter(weight).shape[1:] != self.weight.shape[1:] or len(weight) < rows:
            raise ValueError(
                f"weight must have the present width and at least {rows} rows, as in the shape "
                f"{self.weight.shape}, not the shape {weight.shape}"
            )
        if weight.dtype.name != self.weight.dtype.name:
            raise ValueError(f"weight must have type {self.weight.dtype}, not {weight.dtype}")
        with self._lock.lock:
            check_undamaged(self.weight, *self._state.values())
            state = {name: self._fresh_state(name, weight) for name in self._state}
            for name, array in self._state.items():
                state[name][:rows] = array
            self._use(weight, self.steps, self.options, state)

    def move_to(self, weight: Array) -> None:
        """Train another array of the same shape and any float type, with the same state."""
        check_shape("weight", _check_parameter(weight), self.weight.shape)
        with self._lock.lock:
            check_undamaged(self.weight, *self._state.values())
            precision = precision_of(weight)
            state = {
                name: array if array.dtype == precision else _aligned_copy(array, precision)
                for name, array in self._state.items()
            }
            self._use(weight, self.steps, self.options, state)

    def state_dict(self) -> Options:
        """A copy of the options and state, for `numpy.savez(file, **state)`. The table is not in
        it."""
        with self._lock.lock:
            check_undamaged(*self._state.values())
            return describe(self) | {name: array.copy() for name, array in self._state.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the options and state of a `state_dict`, or of `numpy.load`'s file of one."""
        steps, options, stored = self._read_state(state)
        check_undamaged(*stored.values())
        self._adopt(steps, options, {k: _aligned_copy(a, a.dtype.name) for k, a in stored.items()})

    def resume(self, steps: int, options: Mapping[str, Any], state: Mapping[str, Array]) -> None:
        """As `load_state_dict`, from the properties of these names. The arrays of `state`, which
        must be writable and C-ordered, become the optimizer's own without a copy."""
        stored = describe(self) | {"step": steps, **options, **state}
        steps, options, state = self._read_state(stored)
        for name, array in state.items():
            if not (array.flags.carray and array.dtype.isnative):
                raise ValueError(f"{name} must be a writable, aligned and C-ordered array")
        self._adopt(steps, options, state)

    def __getstate__(self) -> dict[str, object]:
        check_undamaged(self.weight)
        return {"weight": self.weight, "state": self.state_dict()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        """The table may arrive read-only, as in joblib's workers. Only a step refuses that."""
        self._start_on(pickled["weight"])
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

    def _use(self, weight: Array, steps: int, options: Options, state: dict[str, Array]) -> None:
        """Take checked values, all of them or none: the rule may need memory for more state."""
        before = dict(vars(self))
        updater = before.get("_updater")
        if updater is None or updater.table is not weight:
            updater = Updater(weight)
        vars(self).update(options, weight=weight, _updater=updater, _state=dict(state))
        try:
            self._use_rule(updater)
        except MemoryError:
            vars(self).update(before)
            raise
        updater.use_rate(lr=self.lr, weight_decay=self.weight_decay, maximize=self.maximize)
        updater.steps = steps

    def _adopt(self, steps: int, options: Options, state: dict[str, Array]) -> None:
        for name, array in state.items():
            check_stored_values(name, array)
        with self._lock.lock:
            self._use(self.weight, steps, options, state)

    def _start_on(self, weight: Array) -> None:
        """Make an optimizer that waits for a stored state, without allocating a fresh one."""
        type(self).__init__(self, np.empty((0, *weight.shape[1:]), weight.dtype))
        vars(self)["weight"] = weight

    def _state_array(self, name: str) -> Array:
        if name not in self._state:
            self._state[name] = self._fresh_state(name, self.weight)
        return self._state[name]

    def _stored_name(self) -> str:
        """The rule's name, for a user's subclass too."""
        return next(c.__name__ for c in type(self).__mro__ if c.__module__ == "lossext.optim")

    def _check_options(self, options: Options) -> Options:
        checked = check_options(options)
        self._check_together(checked)
        return checked

    def _read_state(self, state: Mapping[str, Any]) -> tuple[int, Options, dict[str, Array]]:
        """The steps, options and state of a `state_dict`, checked but for the arrays' values."""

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


def _may_set(kind: type, name: str) -> bool:
    """A user's subclass may have attributes of its own."""
    return name.startswith("_") or hasattr(kind, name) or kind.__module__ != "lossext.optim"


def _aligned_copy(array: Array, dtype: DTypeLike) -> Array:
    copy = aligned_zeros(array.shape, dtype)
    copy[...] = array
    return copy


def describe(optimizer: Optimizer) -> Options:
    """A `state_dict` without the state's arrays."""
    return {
        "format_version": _FORMAT_VERSION,
        "optimizer": optimizer._stored_name(),
        "shape": np.array(optimizer.weight.shape, np.int64),
        "step": optimizer.steps,
        **optimizer.options,
    }


def restore(kind: type[Optimizer], weight: Array, stored: Mapping[str, Any]) -> Optimizer:
    """An optimizer that keeps the arrays of a `state_dict`. They may be too large to copy or to
    read, so their values are not checked."""
    optimizer = kind.__new__(kind)
    optimizer._start_on(weight)
    optimizer._use(weight, *optimizer._read_state(stored))
    return optimizer


def check_storable(optimizer: Optimizer) -> None:
    """Whether it would load again. Its table may have been reshaped, or its state written to."""
    for name, array in optimizer._read_state(describe(optimizer) | optimizer.state)[2].items():
        check_stored_values(name, array)


def check_stored_values(name: str, array: Array) -> None:
    """The square root of a negative sum would write NaN to the table."""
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


# ---- for fused steps


def updaters_of(optimizers: Iterable[Optimizer | None]) -> list[Updater | None]:
    """The kernels' views of them, which last until one moves to another table."""
    return [None if each is None else each._updater for each in optimizers]


def updater_of(optimizer: Optimizer) -> Updater:
    return optimizer._updater


def share_lock(optimizers: list[Optimizer]) -> StepLock:
    """Give them one lock, so that whoever holds it sees none of them step."""
    lock = optimizers[0]._lock if optimizers else StepLock()
    for optimizer in optimizers:
        optimizer._lock = lock
    return lock


@contextmanager
def stepping(optimizers: Iterable[Optimizer]) -> Iterator[None]:
    """Hold their locks, which every caller takes in the same order."""
    with ExitStack() as held:
        for each in sorted({optimizer._lock for optimizer in optimizers}, key=id):
            held.enter_context(each.lock)
        yield
