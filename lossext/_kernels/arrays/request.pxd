# A lossext._core.request.Request, as the drivers of losses hold it.

cimport numpy as cnp

from ..simd.vmath cimport real, times
from .operands cimport Frame, Operand, bind, read

cdef extern from *:
    object to_scalar "PyArray_ToScalar"(void* data, cnp.ndarray array)

cdef enum Order:
    VALUE, GRADIENT, PRODUCT, DIAGONAL, SAVE

# The numbers, and the arrays that have one element per item.
cdef struct Request:
    Order order
    bint in_float64
    double scale
    Operand weight
    Operand upstream
    Operand values


cdef inline int unpack_request(Request* to, object request, const Frame* items) except -1:
    to.order, to.in_float64, to.scale = request.order, request.in_float64, request.scale
    bind(&to.weight, request.weight, items)
    bind(&to.upstream, request.upstream, items)
    bind(&to.values, request.values, items)
    return 0


cdef inline void plain_request(Request* to, cnp.ndarray first, bint with_gradient,
                               double scale) noexcept:
    """For a sum or a mean without weights, in the type of a float32 or float64 array."""
    to.order, to.scale = GRADIENT if with_gradient else VALUE, scale
    to.in_float64 = cnp.PyArray_TYPE(first) == cnp.NPY_DOUBLE
    bind(&to.weight, None, NULL)
    bind(&to.upstream, None, NULL)
    bind(&to.values, None, NULL)


cdef inline object scalar_like(double value, cnp.ndarray array):
    cdef float single = <float>value
    return to_scalar(<void*>&value if cnp.PyArray_ITEMSIZE(array) == 8 else <void*>&single, array)


cdef inline object slot(tuple arrays, int place):
    """A request leaves out the Nones at the end of a tuple of arrays."""
    return arrays[place] if place < len(arrays) else None


cdef inline bint is_second_order(Order order) noexcept nogil:
    return order == PRODUCT or order == DIAGONAL


cdef inline const real* item_factors(const Request* request, const real* weight, Py_ssize_t start,
                                     Py_ssize_t n, real* to) noexcept nogil:
    """What multiplies each item's derivatives; NULL where that is the request's scale alone."""
    cdef const real* upstream
    cdef real scale = <real>request.scale
    cdef Py_ssize_t i
    if request.upstream.data:
        upstream = read(&request.upstream, start, n, to)
        if not weight:
            return upstream
        for i in range(n):
            to[i] = times(weight[i], upstream[i])
    elif weight:
        for i in range(n):
            to[i] = times(weight[i], scale)
    else:
        return NULL
    return to
