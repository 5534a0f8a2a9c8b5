"""The methods of every loss, written once: each finds its plan, and runs it."""

from __future__ import annotations

import math
import numbers
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, as_array, float_type
from .._core.checks import check_real
from .._core.immutable import Immutable
from .._core.kernel import Kernel
from .._core.plan import Plan, Plans, Reduction, in_slots
from .._kernels.arrays.request import Order
from . import options
from .exported import Counted, Ops, Tensor
from .hessian import HessianOperator, make_operator

# How a prediction on the targets' scale becomes a raw score, the loss's first array.
Link = Literal["identity", "log", "logit", "softmax"]
Wrt = str | tuple[str, ...] | None
# A result's type follows the arguments' values: a scalar or an array by `reduction`, and an array
# or a tuple by `wrt`. A union would make every caller narrow it.
Result = Any

_VALUE, _GRADIENT = Order.VALUE, Order.GRADIENT
_MATHS = "__call__", "grad", "value_and_grad", "hvp", "double_backward", "hessian_diagonal"


class Loss(Immutable):
    """A loss: its options are fixed when it is made, and its methods take the arrays.

    An *item* is what gets one value of the loss: an element, or a row of classes. Losses of the
    same arrays can be added, and multiplied by numbers.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
        Whether the value is the mean of the items' losses, their sum, or an array with each item's.
        Every loss has this option and the next.
    empty_mean : float
        The value of a mean over nothing.

    Notes
    -----
    The arrays are given by position or by name. The methods also share these arguments:

    sample_weight
        Non-negative weights, or a boolean mask, that broadcast to the items' shape. An item of
        weight 0 adds exactly 0, whatever it holds. "mean" divides by the sum of the weights.
    wrt
        The name of the array that derivatives are with respect to; the first by default. With a
        tuple of names, `out`, `vector` and the results are tuples too.
    grad_output
        Multiplies the value before it is differentiated: one number, or an array of the value's
        shape for `reduction="none"`.

    Examples
    --------
    >>> loss = lossext.MSELoss() + 0.5 * lossext.L1Loss()
    >>> print(*loss.value_and_grad(input=[2.0], target=[0.0]))
    5.0 [4.5]
    """

    reduction: str = options.choice("mean", "sum", "none")
    empty_mean: float = options.option(math.nan, check_real)

    _names: ClassVar[tuple[str, ...]] = ("input", "target")
    _optional_arrays: ClassVar[int] = 0  # among the last
    # In torch: whether the arrays are of one kind, so that they promote each other's types.
    _promotes_types: ClassVar[bool] = False

    def __call__(
        self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None, **named: ArrayLike
    ) -> Result:
        """The value: a NumPy scalar, or one value per item for `reduction="none"`."""
        return self._plans.find(_VALUE).run(self._plans.bind(arrays, named), sample_weight)[0]

    def grad(
        self,
        *arrays: ArrayLike,
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
        out: Array | tuple[Array, ...] | None = None,
        **named: ArrayLike,
    ) -> Result:
        """The gradient of sum(grad_output * value). `out` receives it and is returned."""
        plan = self._plans.find(_GRADIENT, wrt, with_value=False)
        outs = None if out is None else _one_per_name("out", out, wrt)
        _, gradients = plan.run(
            self._plans.bind(arrays, named), sample_weight, grad_output, (), outs
        )
        if outs is not None:
            return _given(wrt, out, outs, gradients)
        return gradients if isinstance(wrt, tuple) else gradients[0]

    def value_and_grad(
        self,
        *arrays: ArrayLike,
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
        out: Array | tuple[Array, ...] | None = None,
        **named: ArrayLike,
    ) -> tuple[Result, Result]:
        """The value and `grad`, from one pass over the arrays."""
        plan = self._plans.find(_GRADIENT, wrt)
        outs = None if out is None else _one_per_name("out", out, wrt)
        value, gradients = plan.run(
            self._plans.bind(arrays, named), sample_weight, grad_output, (), outs
        )
        if outs is not None:
            return value, _given(wrt, out, outs, gradients)
        return value, gradients if isinstance(wrt, tuple) else gradients[0]

    def hvp(
        self,
        *arrays: ArrayLike,
        vector: ArrayLike | tuple[ArrayLike, ...],
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
        **named: ArrayLike,
    ) -> Result:
        """The Hessian of sum(grad_output * value) times `vector`, mixed terms included."""
        plan = self._plans.find(Order.HVP, wrt, with_value=False)
        vectors = self._vectors(plan, vector, wrt)
        _, products = plan.run(self._plans.bind(arrays, named), sample_weight, grad_output, vectors)
        return _like(wrt, products)

    def double_backward(
        self,
        *arrays: ArrayLike,
        vector: ArrayLike | tuple[ArrayLike, ...],
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
        **named: ArrayLike,
    ) -> tuple[Result, Result]:
        """The derivatives of sum(vector * gradient): `hvp`, and that for `grad_output`."""
        plan = self._plans.find(Order.HVP, wrt)
        vectors = self._vectors(plan, vector, wrt)
        jvp, products = plan.run(
            self._plans.bind(arrays, named), sample_weight, grad_output, vectors
        )
        if grad_output is not None and np.ndim(grad_output):
            jvp = jvp.reshape(np.shape(grad_output))
        return _like(wrt, products), jvp

    def hessian_diagonal(
        self,
        *arrays: ArrayLike,
        sample_weight: ArrayLike | None = None,
        grad_output: ArrayLike | None = None,
        **named: ArrayLike,
    ) -> Result:
        """The diagonal of the Hessian for the first array, in that array's shape."""
        plan = self._plans.find(Order.DIAGONAL, with_value=False)
        return plan.run(self._plans.bind(arrays, named), sample_weight, grad_output)[1][0]

    def hessian_operator(
        self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None, **named: ArrayLike
    ) -> HessianOperator:
        """The Hessian for the first array, for many products. Later changes to the arrays do not
        reach it."""
        plan = self._plans.find(Order.SAVE)
        batch = plan.check(self._plans.bind(arrays, named), sample_weight)
        first = batch.arrays[0]
        return make_operator(first.shape, float_type(first), plan.save_hessian(batch))

    def total_weight(
        self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None, **named: ArrayLike
    ) -> float:
        """What the mean divides by, for averaging several batches exactly."""
        plan = self._plans.find(_VALUE)
        return np.float64(plan.divisor(plan.check(self._plans.bind(arrays, named), sample_weight)))

    __array_ufunc__ = None  # so that a NumPy scalar leaves the product to __rmul__

    def __add__(self, other: Loss) -> Loss:
        from .sums import add_losses  # which needs this class

        return add_losses(self, other) if isinstance(other, Loss) else NotImplemented

    def __radd__(self, other: int) -> Loss:
        """For `sum`, which starts from 0."""
        return self if type(other) is int and other == 0 else NotImplemented

    def __mul__(self, factor: float) -> Loss:
        from .sums import scale_loss

        given: object = factor
        return (
            scale_loss(float(factor), self) if isinstance(given, numbers.Real) else NotImplemented
        )

    __rmul__ = __mul__

    def _check_not_overridden(self, user: str) -> None:
        """For what runs the kernel itself, and so would pass over a subclass's own maths."""
        for name in _MATHS:
            own = getattr(getattr(type(self), name), "__code__", None)
            if own is not getattr(Loss, name).__code__:
                raise TypeError(
                    f"{type(self).__name__} overrides {name}, which {user} would not call; "
                    "write the loss as a lossext.CustomLoss"
                )

    def _reduction(self) -> Reduction:
        return Reduction(self.reduction)

    # Each loss declares the next three.

    def _make_kernel(self) -> Kernel:
        raise NotImplementedError(f"{type(self).__name__} declares no kernel")

    @property
    def _link(self) -> Link | None:
        """None if the loss has no link, or if it cannot be told."""
        raise NotImplementedError(f"{type(self).__name__} declares no link")

    def _exported(self, ops: Ops, *tensors: Any, **array_options: Any) -> Tensor | Counted:
        """The items' values in torch's operators; see exported.py. It takes the loss's arrays, and
        by name those of its options that hold arrays, all as tensors."""
        raise NotImplementedError(f"{type(self).__name__} declares no exported form")

    @property
    def _terms(self) -> tuple[tuple[float, Loss], ...]:
        """The loss as a sum of multiples of losses that are no sums."""
        return ((1.0, self),)

    @cached_property
    def _kernel(self) -> Kernel:
        return self._make_kernel()

    @cached_property
    def _plans(self) -> Plans:
        of_value = Plan(self._kernel, self._reduction(), empty_mean=self.empty_mean)
        return Plans(of_value, type(self).__name__, self._optional_arrays)

    def _vectors(self, plan: Plan, vector: object, wrt: Wrt) -> tuple[Array | None, ...]:
        given = tuple(as_array("vector", each) for each in _one_per_name("vector", vector, wrt))
        return in_slots(plan.wrt, given, len(self._names))


def plan_of(loss: Loss) -> Plan:
    """The plan of the loss's value, for the packages that run its kernel themselves."""
    return loss._plans.find(_VALUE)


def _one_per_name(name: str, value: object, wrt: Wrt) -> tuple[object, ...]:
    if not isinstance(wrt, tuple):
        return (value,)
    if not isinstance(value, tuple) or len(value) != len(wrt):
        raise ValueError(f"{name} must be a tuple of {len(wrt)} arrays, like wrt")
    return value


def _like(wrt: Wrt, results: tuple[Array, ...]) -> Array | tuple[Array, ...]:
    return results if isinstance(wrt, tuple) else results[0]


def _given(wrt: Wrt, out: object, outs: tuple[object, ...], results: tuple[Array, ...]) -> object:
    """The caller's own arrays, but for a sparse gradient, whose slot among them holds None."""
    return _like(wrt, results) if any(each is None for each in outs) else out
