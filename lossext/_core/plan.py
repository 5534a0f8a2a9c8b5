"""The plan of a call: all that is known of it before its arrays arrive."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import (
    FLOAT64,
    Array,
    Scalar,
    as_array,
    check_apart,
    check_out,
    check_shape,
    float_type,
    same_elements,
)
from .kernel import Arrays, Batch, Kernel, Product
from .request import Order, Request, Slots


class Reduction(Enum):
    NONE = "none"
    SUM = "sum"
    MEAN = "mean"  # the sum over the items' total weight
    BATCH_MEAN = "batchmean"  # over the length of their first axis
    ITEM_MEAN = "itemmean"  # over their number, which is how some of torch's losses average


class Plan(NamedTuple):
    """The methods of a `Loss` and the torch bridge both make one, keep it, and `run` it."""

    kernel: Kernel
    reduction: Reduction
    order: Order = Order.VALUE
    wrt: tuple[int, ...] = ()  # the places of the arrays whose derivatives are wanted
    with_value: bool = True
    empty_mean: float = math.nan
    in_float64: bool = False  # even if the first array is narrower

    def run(
        self,
        arrays: tuple[ArrayLike, ...],
        weight: ArrayLike | None = None,
        grad_output: ArrayLike | None = None,
        vectors: tuple[ArrayLike | None, ...] = (),
        outs: tuple[object, ...] | None = None,
        values: Array | None = None,
    ) -> tuple[Scalar | Array, Arrays]:
        """The value, and a derivative for each of `wrt`.

        `vectors` has a place for each array. `outs` receive the derivatives and `values` the
        items' values, if given.
        """
        if weight is None and outs is None and (plain := self._run_plain(arrays, grad_output)):
            return plain
        batch = self.check(arrays, weight)
        request = self.request(batch, grad_output)
        self._check_wrt(batch)
        if outs is None:
            derivatives = tuple([self._new_derivative(batch, place) for place in self.wrt])
        else:
            derivatives = self._check_outs(batch, request, outs)
        if self.with_value and self.reduction is Reduction.NONE and values is None:
            values = np.empty_like(batch.like, self._precision(batch))
        slots = in_slots(self.wrt, derivatives, len(batch.arrays))
        request = request._replace(
            vectors=_check_vectors(batch, vectors) if vectors else (),
            values=values,
            gradients=slots if self.order is Order.GRADIENT else (),
            products=slots if self.order > Order.GRADIENT else (),
            zeroed=outs is None and self.kernel.zeroes_derivative(batch.arrays[0]),
        )
        total = self.kernel.compute(batch, request)
        return self._reduced(batch, total) if values is None else values, derivatives

    def check(self, arrays: tuple[ArrayLike, ...], weight: ArrayLike | None) -> Batch:
        checked = tuple(map(as_array, self.kernel.names, arrays))
        batch = self.kernel.check(
            checked, None if weight is None else as_array("sample_weight", weight)
        )
        self.kernel.check_order(self.order)
        return batch

    def divisor(self, batch: Batch) -> float:
        """What the mean divides by."""
        if self.reduction is Reduction.BATCH_MEAN:
            return batch.shape[0] if batch.shape else 1
        return batch.like.size if self.reduction is Reduction.ITEM_MEAN else batch.total_weight

    def request(self, batch: Batch, grad_output: ArrayLike | None = None) -> Request:
        """The numbers of the pass, without its outputs."""
        scale, divisor, upstream, total = 1.0, 1.0, None, self.divisor(batch)
        if grad_output is not None:
            given = as_array("grad_output", grad_output)
            if self.reduction is Reduction.NONE:
                upstream = check_shape("grad_output", given, batch.shape)
            elif given.size == 1:
                scale = float(given.flat[0])
            else:
                raise ValueError(
                    f"grad_output must have one element for reduction={self.reduction.value!r}, "
                    f"not shape {given.shape}"
                )
        if self.reduction not in _UNDIVIDED:
            divisor, scale = (total, scale / total) if total else (1.0, 0.0)
        in_float64 = self._precision(batch) is FLOAT64 or not (
            _suits_float32(total) and _suits_float32(scale)
        )
        return Request(self.order, in_float64, batch.weight, divisor, scale, upstream)

    def save_hessian(self, batch: Batch) -> Product:
        """The first array's Hessian, out of the reach of later changes to the arrays."""
        if product := self.kernel.save_hessian(batch, self.request(batch)):
            return product
        plan = self._replace(order=Order.PRODUCT, wrt=(0,), with_value=False)
        arrays = tuple(map(np.copy, batch.arrays))
        weight = None if batch.weight is None else batch.weight.copy()
        return lambda vector: plan.run(arrays, weight, vectors=(vector,))[1][0]

    def _run_plain(
        self, arrays: tuple[ArrayLike, ...], grad_output: ArrayLike | None
    ) -> tuple[Scalar, Arrays] | None:
        """A small call would spend most of its time in Python's checks."""
        kernel, reduction, order, wrt, _, _, in_float64 = self
        if (order, wrt) not in _PLAIN_ORDERS or reduction not in _PLAIN_REDUCTIONS or in_float64:
            return None
        if grad_output is None:
            grad_output = 1.0
        elif type(grad_output) is not float or not 1e-15 < abs(grad_output) < 1e15:
            return None
        found = kernel.compute_plain(arrays, reduction is not _SUM, bool(wrt), grad_output)
        return found and (found[0], () if found[1] is None else (found[1],))

    def _precision(self, batch: Batch) -> np.dtype[np.floating]:
        return FLOAT64 if self.in_float64 else batch.precision

    def _reduced(self, batch: Batch, value: float) -> Scalar:
        if not self.with_value:
            value = math.nan
        elif self.reduction is not _SUM and not self.divisor(batch):
            value = 0.0 if self.order is Order.PRODUCT else self.empty_mean
        return self._precision(batch).type(value)

    def _check_wrt(self, batch: Batch) -> None:
        for place in self.wrt:
            name = self.kernel.names[place]
            if place >= len(batch.arrays):
                raise ValueError(f"wrt names {name}, but none was given")
            if place in batch.discrete:
                what = "lengths" if "lengths" in name else "class labels or ids"
                raise ValueError(f"{name} holds {what}, which have no gradient")

    def _new_derivative(self, batch: Batch, place: int) -> Array:
        return self.kernel.new_derivative(batch.arrays[place], place)

    def _check_outs(self, batch: Batch, request: Request, given: tuple[object, ...]) -> Arrays:
        outs: list[Array] = []
        for place, each in zip(self.wrt, given, strict=True):
            array = batch.arrays[place]
            if place in self.kernel.sparse_derivatives:
                if each is not None:
                    name = self.kernel.names[place]
                    raise ValueError(
                        f"the gradient by {name} is a SparseRows, so its out must be None"
                    )
                outs.append(self._new_derivative(batch, place))
                continue
            out = check_out(each, array.shape, float_type(array))
            read = list(zip(self.kernel.names, batch.arrays, strict=False))
            if self.kernel.overwrites_input and place == 0 and same_elements(out, array):
                del read[0]
            check_apart("out", out, read)
            check_apart("out", out, [("sample_weight", batch.weight)])
            check_apart("out", out, [("grad_output", request.upstream)])
            check_apart(
                "out",
                out,
                [("another out", other) for other in outs if isinstance(other, np.ndarray)],
            )
            outs.append(out)
        return tuple(outs)


_SUM = Reduction.SUM
_UNDIVIDED = Reduction.SUM, Reduction.NONE
_PLAIN_REDUCTIONS = Reduction.MEAN, Reduction.SUM, Reduction.ITEM_MEAN
_PLAIN_ORDERS = (Order.GRADIENT, (0,)), (Order.VALUE, ())


def in_slots(places: tuple[int, ...], arrays: Arrays, count: int) -> Slots:
    slots: list[Array | None] = [None] * count
    for place, array in zip(places, arrays, strict=True):
        slots[place] = array
    return tuple(slots)


def _check_vectors(batch: Batch, vectors: tuple[ArrayLike | None, ...]) -> Slots:
    return tuple(
        None if vector is None else check_shape("vector", as_array("vector", vector), array.shape)
        for vector, array in zip(vectors, batch.arrays, strict=False)
    )


def _suits_float32(factor: float) -> bool:
    return factor == 0 or 1e-30 < abs(factor) < 1e30
