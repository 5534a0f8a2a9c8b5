"""The methods of every loss, written once over a family's `_batch` and `_compute`."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    FLOAT64,
    Array,
    as_array,
    check_apart,
    check_shape,
    check_writable,
    element,
    float_type,
    same_elements,
)
from .._core.checks import check_real, check_wrt
from .._core.immutable import Immutable
from .._core.request import Batch, Formula, Order, Request
from .._kernels import BadElement
from . import options
from .hessian import HessianOperator, Product

Wrt = str | tuple[str, ...] | None


class Loss(Immutable):
    """A loss: its options are fixed when it is made, and its methods take the arrays.

    `reduction` is "mean", "sum" or "none". A mean over nothing is `empty_mean`.

    The methods share these arguments:

    sample_weight
        Non-negative weights, or a boolean mask, that broadcast to the items' shape. An item of
        weight 0 adds exactly 0, whatever it holds. "mean" divides by the sum of the weights.
    wrt
        The name of the array to differentiate by; the first by default. With a tuple of names,
        `out`, `vector` and the results are tuples too.
    grad_output
        Multiplies the value before it is differentiated: one number, or an array of the value's
        shape for reduction="none".
    """

    reduction: str = options.choice("mean", "sum", "none")
    empty_mean: float = options.option(math.nan, check_real)

    _names: ClassVar[tuple[str, ...]] = ("input", "target")
    _optional_arrays: ClassVar[int] = 0
    _highest_order: ClassVar[int] = Order.KEEP
    _may_overwrite_input: ClassVar[bool] = False

    def __call__(self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        """The value: a NumPy scalar, or one value per item for reduction="none"."""
        batch = self._check(arrays, sample_weight)
        return self._value(batch, self._request(batch, Order.VALUE))

    def grad(
        self,
        *arrays: ArrayLike,
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
        out: Array | tuple[Array, ...] | None = None,
    ) -> Any:
        """The gradient of sum(grad_output * value). `out` receives it and is returned."""
        batch = self._check(arrays, sample_weight)
        request = self._request(batch, Order.GRADIENT, grad_output)
        gradient = self._attach_outs(batch, request, wrt, out)
        self._compute(batch, request)
        return gradient

    def value_and_grad(
        self,
        *arrays: ArrayLike,
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
        out: Array | tuple[Array, ...] | None = None,
    ) -> tuple[Any, Any]:
        """The value and `grad`, from one pass over the arrays."""
        batch = self._check(arrays, sample_weight)
        request = self._request(batch, Order.GRADIENT, grad_output)
        gradient = self._attach_outs(batch, request, wrt, out)
        return self._value(batch, request), gradient

    def hvp(
        self,
        *arrays: ArrayLike,
        vector: Any,
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
    ) -> Any:
        """The Hessian of sum(grad_output * value) times `vector`, mixed terms included."""
        batch = self._check(arrays, sample_weight)
        request, product = self._product_request(batch, vector, wrt, grad_output)
        self._compute(batch, request)
        return product

    def double_backward(
        self,
        *arrays: ArrayLike,
        vector: Any,
        sample_weight: ArrayLike | None = None,
        wrt: Wrt = None,
        grad_output: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """The derivatives of sum(vector * gradient): `hvp`, and the one by `grad_output`."""
        batch = self._check(arrays, sample_weight)
        request, product = self._product_request(batch, vector, wrt, grad_output)
        by_grad_output = self._value(batch, request)
        if grad_output is not None and np.ndim(grad_output):
            by_grad_output = by_grad_output.reshape(np.shape(grad_output))
        return product, by_grad_output

    def hessian_diagonal(
        self,
        *arrays: ArrayLike,
        sample_weight: ArrayLike | None = None,
        grad_output: ArrayLike | None = None,
    ) -> Any:
        """The diagonal of the Hessian for the first array, in that array's shape."""
        batch = self._check(arrays, sample_weight)
        request = self._request(batch, Order.DIAGONAL, grad_output)
        diagonal = self._attach_outs(batch, request, None, None)
        self._compute(batch, request)
        return diagonal

    def hessian_operator(
        self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> HessianOperator:
        """The Hessian for the first array, for many products. Later changes to the arrays do not
        reach it."""
        batch = self._check(arrays, sample_weight)
        first = batch.arrays[0]
        return HessianOperator(first.shape, float_type(first), self._keep_hessian(batch))

    def total_weight(self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """What the mean divides by, for averaging several batches exactly."""
        return np.float64(self._check(arrays, sample_weight).total)

    # ---- what a family of losses supplies

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        """Check the shapes, the weights and any labels."""
        raise NotImplementedError

    def _compute(self, batch: Batch, request: Request) -> float:
        """Fill the request's arrays, and return the sum of the values over its divisor."""
        raise NotImplementedError

    def _keep_hessian(self, batch: Batch) -> Product:
        self._request(batch, Order.PRODUCT)
        arrays = [np.copy(array) for array in batch.arrays]
        weight = None if batch.weight is None else batch.weight.copy()
        return lambda vector: self.hvp(*arrays, vector=vector, sample_weight=weight)

    def _new_derivative(self, array: Array) -> Array:
        return np.empty_like(array, float_type(array))

    # ---- shared steps

    def _check(self, arrays: tuple[ArrayLike, ...], sample_weight: ArrayLike | None) -> Batch:
        if not 0 <= len(self._names) - len(arrays) <= self._optional_arrays:
            raise TypeError(
                f"{type(self).__name__} takes {len(self._names)} arrays "
                f"({', '.join(self._names)}), not {len(arrays)}"
            )
        weight = None if sample_weight is None else as_array("sample_weight", sample_weight)
        batch = self._batch(list(map(as_array, self._names, arrays)), weight)
        if batch.total == math.inf:
            raise ValueError("the sum of the weights overflows float64")
        return batch

    def _domain_error(self, formula: Formula, batch: Batch, bad: BadElement) -> ValueError:
        name, domain = self._names[bad.array], formula.domains[bad.array]
        assert domain is not None
        value, position = element(name, batch.arrays[bad.array], bad.index)
        return ValueError(
            f"{type(self).__name__} needs {name} to be {domain.words}, but {position} is {value!s}"
        )

    def _request(self, batch: Batch, order: int, grad_output: ArrayLike | None = None) -> Request:
        if order > self._highest_order:
            lacks = "hessian_diagonal" if order == Order.DIAGONAL else "second derivatives"
            raise NotImplementedError(f"{type(self).__name__} has no {lacks}")
        wide = batch.precision is FLOAT64 or not _suits_float32(batch.total)
        request = Request(order, [], [], batch.weight, wide)
        if grad_output is not None:
            upstream = as_array("grad_output", grad_output)
            if self.reduction == "none":
                request.upstream = check_shape("grad_output", upstream, batch.shape)
            elif upstream.size == 1:
                request.scale = float(upstream.flat[0])
            else:
                raise ValueError(
                    f"grad_output must have one element for reduction={self.reduction!r}, "
                    f"not shape {upstream.shape}"
                )
        if self.reduction not in ("sum", "none"):
            request.divisor = batch.total or 1.0
            request.scale = request.scale / batch.total if batch.total else 0.0
        request.wide = wide or not _suits_float32(request.scale)
        return request

    def _value(self, batch: Batch, request: Request) -> Any:
        if self.reduction == "none":
            request.values = np.empty_like(batch.like, batch.precision)
            self._compute(batch, request)
            return request.values
        value = self._compute(batch, request)
        if not batch.total and self.reduction != "sum":
            value = 0.0 if request.order == Order.PRODUCT else self.empty_mean
        return batch.precision.type(value)

    def _places(self, batch: Batch, wrt: Wrt) -> list[int]:
        if wrt is None:
            return [0]
        places = check_wrt(wrt, self._names)
        for place in places:
            if place >= len(batch.arrays):
                raise ValueError(f"wrt names {self._names[place]}, but none was given")
            if place in batch.discrete:
                what = "lengths" if "lengths" in self._names[place] else "class labels"
                raise ValueError(f"{self._names[place]} holds {what}, which have no gradient")
        return places

    def _attach_outs(self, batch: Batch, request: Request, wrt: Wrt, out: Any) -> Any:
        """Give the request its outputs, and return them as the caller will see them."""
        places = self._places(batch, wrt)
        request.outs = [None] * len(batch.arrays)
        if out is None:
            for place in places:
                request.outs[place] = self._new_derivative(batch.arrays[place])
            if isinstance(wrt, tuple):
                return tuple(request.outs[place] for place in places)
            return request.outs[places[0]]
        for place, given in zip(places, _one_per_name("out", out, wrt), strict=True):
            request.outs[place] = self._check_out(batch, request, place, given)
        request.reused = True
        return out

    def _check_out(self, batch: Batch, request: Request, place: int, given: Any) -> Array:
        array = batch.arrays[place]
        out = check_shape("out", check_writable("out", given), array.shape)
        if out.dtype != float_type(array):
            raise ValueError(f"out must have type {float_type(array)}, not {out.dtype}")
        others: list[tuple[str, Array | None]] = list(zip(self._names, batch.arrays, strict=False))
        if self._may_overwrite_input and place == 0 and same_elements(out, array):
            del others[0]
        others += [("sample_weight", batch.weight), ("grad_output", request.upstream)]
        check_apart("out", out, others + [("another out", other) for other in request.outs])
        return out

    def _product_request(
        self, batch: Batch, vector: Any, wrt: Wrt, grad_output: ArrayLike | None
    ) -> tuple[Request, Any]:
        request = self._request(batch, Order.PRODUCT, grad_output)
        request.vectors = [None] * len(batch.arrays)
        places = self._places(batch, wrt)
        for place, given in zip(places, _one_per_name("vector", vector, wrt), strict=True):
            shape = batch.arrays[place].shape
            request.vectors[place] = check_shape("vector", as_array("vector", given), shape)
        return request, self._attach_outs(batch, request, wrt, None)


def _suits_float32(factor: float) -> bool:
    return factor == 0 or 1e-30 < abs(factor) < 1e30


def _one_per_name(name: str, value: Any, wrt: Wrt) -> tuple[Any, ...]:
    if not isinstance(wrt, tuple):
        return (value,)
    if not isinstance(value, tuple) or len(value) != len(wrt):
        raise ValueError(f"{name} must be a tuple of {len(wrt)} arrays, like wrt")
    return value
