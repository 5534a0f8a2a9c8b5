cimport numpy as cnp
from libc.stdint cimport int64_t

from ..simd.vmath cimport real, times
from .operands cimport Frame, Operand, bind, data_of, read

# What a pass computes besides the value.
cpdef enum Order:
    VALUE  # nothing
    GRADIENT
    HVP  # the Hessian times the vectors; the value becomes vectors . gradient
    DIAGONAL  # the diagonal of the first array's Hessian
    SAVE  # what later products with that Hessian need


cdef class Request:
    cdef Order order
    cdef readonly bint in_float64
    cdef readonly cnp.ndarray weight  # of each item, or None
    cdef readonly double divisor  # of the reduced value
    cdef readonly double scale  # of the derivatives
    cdef readonly cnp.ndarray upstream  # of each item's derivatives, besides `scale`; or None
    # Each tuple has an array or None for each of the loss's arrays, less any Nones at the end.
    cdef readonly tuple vectors
    # These receive the results.
    cdef readonly cnp.ndarray values  # one for each item, or None
    cdef readonly tuple gradients
    cdef readonly tuple hessians  # as the order asks: times the vectors, or the diagonal
    cdef readonly bint accumulate  # add the derivatives to what their arrays hold


cdef class Labels:
    cdef readonly cnp.ndarray array
    cdef readonly int64_t classes
    cdef readonly object ignored  # an integer, or None
    cdef readonly cnp.ndarray class_weight  # contiguous float64, or None


# Tasks run without the GIL, so they see those two with each array bound to the items' frame.
cdef struct BoundRequest:
    Order order
    bint in_float64
    bint accumulate
    double scale
    Operand weight
    Operand upstream
    Operand values

cdef struct BoundLabels:
    Operand operand
    int64_t classes
    int64_t ignored
    int64_t excused  # from the bounds check
    const double* class_weight  # or NULL


cdef inline void bind_request(BoundRequest* to, Request request, const Frame* items) noexcept:
    to.order, to.in_float64, to.scale = request.order, request.in_float64, request.scale
    to.accumulate = request.accumulate
    bind(&to.weight, request.weight, items)
    bind(&to.upstream, request.upstream, items)
    bind(&to.values, request.values, items)


cdef inline int bind_labels(BoundLabels* to, Labels labels, const Frame* items) except -1:
    """`labels` may be None."""
    to.class_weight = NULL
    if labels is None:
        bind(&to.operand, None, items)
        return 0
    bind(&to.operand, labels.array, items)
    to.class_weight = <double*>data_of(labels.class_weight)
    to.classes, to.ignored, to.excused = labels.classes, -1, 0  # which ignore and excuse nothing
    if labels.ignored is not None:
        to.ignored = to.excused = labels.ignored
    return 0


cdef inline object slot(tuple arrays, int index):
    """A request leaves out the Nones at the end of a tuple of arrays."""
    return arrays[index] if index < len(arrays) else None


cdef inline bint is_second_order(Order order) noexcept nogil:
    return order == HVP or order == DIAGONAL


cdef inline const real* item_factors(const BoundRequest* request, const real* weight,
                                     Py_ssize_t start, Py_ssize_t n, real* to) noexcept nogil:
    """What multiplies each item's derivatives; NULL where that is the request's scale alone."""
    cdef const real* upstream
    cdef real scale = <real>request.scale
    cdef Py_ssize_t i
    if request.upstream.data:
        upstream = read(&request.upstream, start, n, to)
        if scale != 1:
            for i in range(n):
                to[i] = times(scale, upstream[i])
            upstream = to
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
