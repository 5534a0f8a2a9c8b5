# What the drivers of all losses share: the request, the domain checks, and the tasks' results.

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport INFINITY

from .operands cimport Frame, Operand, bind, index_at, read
from ..simd.sums cimport Total, add_total, quotient
from ..simd.vmath cimport at_least, at_most, magnitude, real, times

cdef enum:
    ARRAYS = 3  # the most that a loss takes
    OPTIONS = 4
    BLOCK = 512  # items worked on at a time: the buffers stay in the first-level cache
    TASK = 32 * BLOCK

# As lossext._request.Order.
cdef enum Order:
    VALUE, GRADIENT, PRODUCT, DIAGONAL, KEEP

cdef struct Domain:
    bint bounded
    bint excludes_zero
    double low
    double high

# A lossext._request.Newton; all 0 for none.
cdef struct Newton:
    double stiffness, floor, near, far

# A lossext._request.Request, less the arrays that have the shape of the loss's own.
cdef struct Request:
    Order order
    bint wide  # compute in float64
    double scale
    Newton newton
    Operand weight
    Operand upstream
    Operand values

cdef struct Outcome:
    Total total
    bint failed
    int bad_array
    Py_ssize_t bad_position


cdef inline int unpack_request(Request* to, object request, const Frame* items) except -1:
    to.order = request.order
    to.wide = request.wide
    to.scale, to.newton = request.scale, Newton(0, 0, 0, 0)
    if request.newton is not None:
        to.newton.stiffness, to.newton.floor, to.newton.near, to.newton.far = request.newton
    bind(&to.weight, request.weight, items)
    bind(&to.upstream, request.upstream, items)
    bind(&to.values, request.values, items)
    return 0


cdef inline void* unpack_formula(object formula, double* option, Domain* domain) except NULL:
    """Returns the address of a lossext._request.Formula's function."""
    cdef tuple options = formula.options, domains = formula.domains
    cdef int k
    for k in range(OPTIONS):
        option[k] = options[k] if k < len(options) else 0
    for k in range(ARRAYS):
        domain[k].bounded = k < len(domains) and domains[k] is not None
        if domain[k].bounded:
            domain[k].low, domain[k].high, domain[k].excludes_zero = domains[k][:3]
    return PyCapsule_GetPointer(formula.code, PyCapsule_GetName(formula.code))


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


cdef inline void stiffen(const Newton* newton, const real* x, const real* t, const real* slope,
                         real* curvature, Py_ssize_t n) noexcept nogil:
    """Make the Hessian's diagonal safe to divide by."""
    cdef real stiffness = <real>newton.stiffness, floor = <real>newton.floor, own, least, larger
    cdef real near = <real>newton.near, far = <real>newton.far
    cdef Py_ssize_t i
    for i in range(n if far else 0):
        curvature[i] = stiffness / at_most(at_least(magnitude(x[i] - t[i]), near), far)
    for i in range(n if floor else 0):
        own, least = at_least(stiffness * curvature[i], <real>0), floor * magnitude(slope[i])
        larger, least = at_least(own, least), at_most(own, least)
        curvature[i] = larger + times(least, <real>0.5 * least / larger)


cdef inline bint is_outside(const Domain* domain, real x) noexcept nogil:
    """NaN is not outside: it goes on to the result."""
    return (x < <real>domain.low) | (x > <real>domain.high) | (domain.excludes_zero & (x == 0))


cdef inline bint any_outside(const Domain* domain, const real* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef int found = 0
    cdef real low = <real>domain.low, high = <real>domain.high
    for i in range(n):
        found |= -((x[i] < low) | (x[i] > high))
    for i in range(n if domain.excludes_zero else 0):
        found |= -(x[i] == 0)
    return found != 0


cdef inline void fail(Outcome* outcome, int array, Py_ssize_t position) noexcept nogil:
    if not outcome.failed or position < outcome.bad_position:
        outcome.failed = True
        outcome.bad_array = array
        outcome.bad_position = position


cdef inline Outcome fresh_outcome() noexcept nogil:
    return Outcome(Total(0, 0), False, 0, 0)


cdef inline double conclude(const Outcome* outcomes, Py_ssize_t tasks, double divisor,
                            const Frame* frame) except? -INFINITY:
    """The tasks' total over `divisor`. Raises BadElement for the first task that failed."""
    cdef Total total = Total(0, 0)
    cdef Py_ssize_t task
    for task in range(tasks):
        if outcomes[task].failed:
            from lossext._kernels import BadElement
            raise BadElement(outcomes[task].bad_array, index_at(frame, outcomes[task].bad_position))
        add_total(&total, &outcomes[task].total)
    return quotient(&total, divisor)
