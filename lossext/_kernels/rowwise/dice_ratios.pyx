# built once
"""The Dice family's step between its two passes: from each class's sums to its loss, and to the
coefficients of its derivatives. overlap.pyx defines the terms. With S = 1 - L and e = a + b - 2:

    BASE = S / D        MATCH = -(2 + e S) / D

A step is how a quantity moves along the vectors. This works in float64, and a task is a block
of classes.
"""

cimport numpy as cnp

from ..arrays.items cimport load_weights
from ..arrays.operands cimport Frame, allocate, c_frame, ceil_div, data_of, store
from ..arrays.outcomes cimport BLOCK
from ..arrays.request cimport HVP, BoundRequest, Request, bind_request, item_factors
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport block_sum
from ..simd.vmath cimport real, select, times
from .overlap cimport BASE, BASE_STEP, COEFFICIENTS, INVERSE_DENOMINATOR, MATCH, MATCH_STEP

cnp.import_array()

cdef struct RatiosCall:
    BoundRequest request
    const double* sums
    void* coefficients  # or NULL
    Py_ssize_t classes, sum_rows, coefficient_rows
    double smooth, excess
    double* totals  # of each task's values

# Of a block of classes.
cdef struct Ratios:
    double inverse[BLOCK]  # 1 / D
    double loss[BLOCK]
    double score[BLOCK]  # S, found without a subtraction
    double loss_step[BLOCK]
    double relative_step[BLOCK]  # of D


cdef void find_ratios(const double* sums, Py_ssize_t stride, bint has_steps, double smooth,
                      Py_ssize_t n, Ratios* to) noexcept nogil:
    cdef const double* error = sums
    cdef const double* overlap = sums + stride
    cdef double denominator, error_step, overlap_step
    cdef Py_ssize_t c
    for c in range(n):
        denominator = error[c] + 2 * overlap[c] + smooth
        to.inverse[c] = select(denominator == 0, 0.0, 1 / denominator)
        to.loss[c] = error[c] * to.inverse[c]
        to.score[c] = (2 * overlap[c] + smooth) * to.inverse[c]
        to.loss_step[c], to.relative_step[c] = 0, 0
    if has_steps:
        for c in range(n):
            error_step, overlap_step = error[2 * stride + c], overlap[2 * stride + c]
            to.loss_step[c] = ((error_step * to.score[c] - 2 * overlap_step * to.loss[c])
                               * to.inverse[c])
            to.relative_step[c] = (error_step + 2 * overlap_step) * to.inverse[c]


cdef void write_coefficients(const Ratios* ratios, const double* factor, double excess,
                             Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t n,
                             real* to) noexcept nogil:
    cdef double base, match, step, relative, inverse
    cdef Py_ssize_t c
    for c in range(n):
        base, inverse = ratios.score[c], ratios.inverse[c]
        to[BASE * stride + c] = <real>times(factor[c], inverse * base)
        to[MATCH * stride + c] = <real>times(factor[c], inverse * (-2 - excess * base))
    if rows < COEFFICIENTS:
        return
    for c in range(n):
        base, inverse = ratios.score[c], ratios.inverse[c]
        match, step, relative = -2 - excess * base, ratios.loss_step[c], ratios.relative_step[c]
        to[BASE_STEP * stride + c] = <real>times(factor[c], inverse * (-step - relative * base))
        to[MATCH_STEP * stride + c] = <real>times(factor[c],
                                                  inverse * (excess * step - relative * match))
        to[INVERSE_DENOMINATOR * stride + c] = <real>inverse


cdef double write_values(const BoundRequest* request, const Ratios* ratios, Py_ssize_t start,
                         Py_ssize_t n, double* weight) noexcept nogil:
    """Returns their sum, and leaves the classes' weights."""
    cdef const double* unweighted = &ratios.loss[0]
    cdef double value[BLOCK]
    cdef Py_ssize_t c
    if request.order == HVP:
        unweighted = &ratios.loss_step[0]
    load_weights(request, start, n, weight)
    for c in range(n):
        value[c] = times(weight[c], unweighted[c])
    if request.values.data:
        store(&request.values, start, n, &value[0])
    return block_sum(&value[0], n)


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const RatiosCall* call = <RatiosCall*>context
    cdef Ratios ratios
    cdef double weight[BLOCK]
    cdef double factor[BLOCK]
    cdef Py_ssize_t classes = call.classes, rows = call.coefficient_rows
    cdef Py_ssize_t blocks = ceil_div(classes, BLOCK)
    cdef Py_ssize_t group = task // blocks, first = task % blocks * BLOCK
    cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK, classes - first)
    cdef Py_ssize_t item = group * classes + first, offset = group * rows * classes + first
    find_ratios(call.sums + group * call.sum_rows * classes + first, classes, call.sum_rows > 2,
                call.smooth, n, &ratios)
    call.totals[task] = write_values(&call.request, &ratios, item, n, weight)
    if not call.coefficients:
        return
    item_factors(&call.request, &weight[0], item, n, &factor[0])
    if call.request.in_float64:
        write_coefficients(&ratios, factor, call.excess, rows, classes, n,
                           <double*>call.coefficients + offset)
    else:
        write_coefficients(&ratios, factor, call.excess, rows, classes, n,
                           <float*>call.coefficients + offset)


def evaluate(cnp.ndarray sums, cnp.ndarray like, Request request not None,
             cnp.ndarray coefficients, *, double smooth, double alpha, double beta):
    """Fill the request's values and any coefficients, and return the reduced value.

    `sums` and `coefficients` are C-ordered, of shape (groups, rows, classes). Each has two rows to
    first order. `like` has the items' shape.
    """
    cdef Frame frame
    cdef RatiosCall call
    cdef Py_ssize_t task, tasks = sums.shape[0] * ceil_div(sums.shape[2], BLOCK)
    cdef double total = 0
    c_frame(&frame, like)
    bind_request(&call.request, request, &frame)
    call.sums, call.sum_rows, call.classes = <double*>sums.data, sums.shape[1], sums.shape[2]
    call.coefficients = data_of(coefficients)
    call.coefficient_rows = 0 if coefficients is None else coefficients.shape[1]
    call.smooth, call.excess = smooth, 2 * (alpha + beta - 1)
    _owner = allocate(tasks * sizeof(double), <void**>&call.totals)
    with nogil:
        run(run_task, &call, tasks, team_size(tasks, 4 * frame.size))
    for task in range(tasks):
        total += call.totals[task]
    return total / request.divisor
