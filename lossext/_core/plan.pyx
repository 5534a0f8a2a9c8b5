# built once
"""The plan of a call: all that is known of it before its arrays arrive.

Every call of a loss goes through `Plan.run`. It is compiled, since a small call would otherwise
spend most of its time here.
"""

import math
from dataclasses import replace
from enum import Enum

import numpy as np

from .._kernels.arrays.request import Order as Orders
from .arrays import (FLOAT64, as_array, check_apart, check_out, check_shape, float_type,
                     same_elements)
from .checks import bind_arrays, check_wrt

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, fabs

from .._kernels.arrays.intake cimport is_readable
from .._kernels.arrays.request cimport GRADIENT, HVP, Order, Request
from .batch cimport Batch

cnp.import_array()

cdef extern from *:
    object new_scalar "PyArray_Scalar"(void* data, cnp.dtype dtype, void* base)


class Reduction(Enum):
    NONE = "none"
    SUM = "sum"
    MEAN = "mean"  # the sum over the items' total weight
    BATCH_MEAN = "batchmean"  # over the length of their first axis
    ITEM_MEAN = "itemmean"  # over their number, which is how some of torch's losses average


cdef object _NONE = Reduction.NONE, _SUM = Reduction.SUM
cdef object _BATCH_MEAN = Reduction.BATCH_MEAN, _ITEM_MEAN = Reduction.ITEM_MEAN


@cython.final
@cython.dataclasses.dataclass(frozen=True)
cdef class Plan:
    """The methods of a `Loss` and the torch bridge both make one, keep it, and `run` it."""

    kernel: object
    reduction: object
    order: Order = Orders.VALUE
    wrt: tuple = ()  # the indices of the arrays whose derivatives are wanted
    with_value: cython.bint = True
    empty_mean: object = math.nan
    in_float64: cython.bint = False  # even if the first array is narrower

    def __hash__(self):
        return hash((self.kernel, self.reduction, <int>self.order, self.wrt, self.in_float64))

    def run(self, tuple arrays not None, weight=None, grad_output=None, tuple vectors not None=(),
            tuple outs=None, cnp.ndarray values=None):
        """The value, and a derivative for each of `wrt`.

        `vectors` has an array or None for each of `arrays`. `outs` receive the derivatives and
        `values` the items' values, if given.
        """
        cdef Batch batch = self.check(arrays, weight)
        cdef Request request = self.request(batch, grad_output)
        self.check_differentiable(batch)
        cdef tuple derivatives = self.derivatives(batch, request, outs)
        if self.with_value and self.reduction is _NONE and values is None:
            values = np.empty_like(batch.like, self.precision(batch))

        request.values = values
        if vectors:
            request.vectors = check_vectors(batch, vectors)
        if self.order == GRADIENT:
            request.gradients = in_slots(self.wrt, derivatives, len(batch.arrays))
        elif self.order > GRADIENT:
            request.hessians = in_slots(self.wrt, derivatives, len(batch.arrays))
        if outs is None and derivatives:
            total = self.kernel.compute_new(batch, request)
        else:
            total = self.kernel.compute(batch, request)
        return self.reduced(batch, total) if values is None else values, derivatives

    cpdef Batch check(self, tuple arrays, weight):
        for array in arrays:
            if not is_readable(array):
                arrays = tuple(map(as_array, self.kernel.names, arrays))
                break
        if weight is not None:
            weight = as_array("sample_weight", weight)
        cdef Batch batch = self.kernel.check(arrays, weight)
        if self.order > GRADIENT:
            self.kernel.check_order(self.order)
        return batch

    cpdef double divisor(self, Batch batch) noexcept:
        """What the mean divides by."""
        if self.reduction is _BATCH_MEAN:
            return batch.like.shape[0] if batch.like.ndim else 1
        return cnp.PyArray_SIZE(batch.like) if self.reduction is _ITEM_MEAN else batch.total_weight

    cpdef Request request(self, Batch batch, grad_output=None):
        """The numbers of the pass, without its vectors and outputs."""
        cdef double total = self.divisor(batch)
        cdef Request request = Request.__new__(Request)
        request.order, request.weight = self.order, batch.weight
        request.vectors = request.gradients = request.hessians = ()
        request.scale = request.divisor = 1
        if grad_output is not None and self.reduction is _NONE:
            request.upstream = check_shape("grad_output", as_array("grad_output", grad_output),
                                           batch.shape)
        elif grad_output is not None:
            request.scale = self.one_number(grad_output)
        if self.reduction is not _NONE and self.reduction is not _SUM:
            request.divisor = total or 1
            request.scale = request.scale / total if total else 0
        request.in_float64 = (self.precision(batch).itemsize == 8 or not suits_float32(total)
                              or not suits_float32(request.scale))
        return request

    def save_hessian(self, Batch batch not None):
        """A function that multiplies by the first array's Hessian, out of the reach of later
        changes to the arrays."""
        product = self.kernel.save_hessian(batch, self.request(batch))
        if product is not None:
            return product
        plan = replace(self, order=Orders.HVP, wrt=(0,), with_value=False)
        arrays = tuple(map(np.copy, batch.arrays))
        weight = None if batch.weight is None else batch.weight.copy()
        return lambda vector: plan.run(arrays, weight, vectors=(vector,))[1][0]

    cdef double one_number(self, grad_output) except? -1:
        if type(grad_output) is float:
            return grad_output
        given = as_array("grad_output", grad_output)
        if given.size != 1:
            raise ValueError(
                f"grad_output must have one element for reduction={self.reduction.value!r}, "
                f"not shape {given.shape}")
        return float(given.flat[0])

    cdef cnp.dtype precision(self, Batch batch):
        return FLOAT64 if self.in_float64 else batch.precision

    cdef object reduced(self, Batch batch, double value):
        """The value as a NumPy scalar."""
        if not self.with_value:
            value = NAN
        elif self.reduction is not _SUM and not self.divisor(batch):
            value = 0 if self.order == HVP else self.empty_mean
        cdef cnp.dtype dtype = self.precision(batch)
        cdef float single = <float>value
        return new_scalar(<void*>&value if dtype.itemsize == 8 else <void*>&single, dtype, NULL)

    cdef int check_differentiable(self, Batch batch) except -1:
        for index in self.wrt:
            if index >= len(batch.arrays):
                raise ValueError(f"wrt names {self.kernel.names[index]}, but none was given")
            if index in batch.discrete:
                name = self.kernel.names[index]
                what = "lengths" if "lengths" in name else "class labels or ids"
                raise ValueError(f"{name} holds {what}, which have no gradient")
        return 0

    cdef tuple derivatives(self, Batch batch, Request request, tuple outs):
        """An array to fill for each of `wrt`: the caller's, checked, or a new one."""
        cdef list found = []
        for index in self.wrt:
            out = None if outs is None else outs[len(found)]
            if outs is not None and index not in self.kernel.sparse_derivatives:
                found.append(self.checked_out(batch, request, index, out, found))
            elif out is None:
                found.append(self.kernel.new_derivative(batch.arrays[index], index))
            else:
                raise ValueError(f"the gradient with respect to {self.kernel.names[index]} is a "
                                 "SparseRows, so its out must be None")
        return tuple(found)

    cdef object checked_out(self, Batch batch, Request request, int index, given, list others):
        array = batch.arrays[index]
        out = check_out(given, array.shape, float_type(array))
        read = list(zip(self.kernel.names, batch.arrays))
        if self.kernel.overwrites_input and index == 0 and same_elements(out, array):
            del read[0]
        read += [("sample_weight", batch.weight), ("grad_output", request.upstream)]
        read += [("another out", other) for other in others if isinstance(other, np.ndarray)]
        check_apart("out", out, read)
        return out


@cython.final
cdef class Plans:
    """One loss's plans, and the matching of a call's arguments to them."""

    cdef Plan of_value
    cdef str name
    cdef tuple names
    cdef Py_ssize_t optional_arrays
    cdef dict found

    def __init__(self, Plan of_value not None, str name not None, Py_ssize_t optional_arrays):
        self.of_value, self.name, self.names, self.found = of_value, name, of_value.kernel.names, {}
        self.optional_arrays = optional_arrays

    def find(self, order, wrt=None, with_value=True):
        """`wrt` is a name, a tuple of names, or None for the first array."""
        indices = None if wrt is None else check_wrt(wrt, self.names)
        plan = self.found.get((order, indices, with_value))
        if plan is None:
            plan = self.found[order, indices, with_value] = replace(
                self.of_value, order=order, wrt=(indices or (0,)) if order else (),
                with_value=with_value)
        return plan

    def bind(self, tuple arrays not None, dict named not None):
        if not named and len(arrays) + self.optional_arrays == len(self.names):
            return arrays
        return bind_arrays(self.name, self.names, self.optional_arrays, arrays, named)


cpdef tuple in_slots(tuple indices, tuple arrays, Py_ssize_t count):
    """`count` slots, with each array at its index and None elsewhere."""
    cdef list slots = [None] * count
    cdef Py_ssize_t k
    for k in range(len(indices)):
        slots[indices[k]] = arrays[k]
    return tuple(slots)


cdef tuple check_vectors(Batch batch, tuple vectors):
    return tuple([
        None if vector is None else check_shape("vector", as_array("vector", vector), array.shape)
        for vector, array in zip(vectors, batch.arrays)])


cdef inline bint suits_float32(double factor) noexcept:
    return factor == 0 or 1e-30 < fabs(factor) < 1e30
