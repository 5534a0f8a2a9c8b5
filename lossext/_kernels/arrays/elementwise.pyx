"""Arithmetic on arrays of any type and layout, outside the losses."""

cimport numpy as cnp

from ..runtime.threads cimport run, team_size
from ..simd.logistic cimport P, PARTS, logistic
from ..simd.sums cimport add_block, block_sum
from ..simd.vmath cimport exp, exp_nonpositive, real, times
from .operands cimport (Frame, Operand, allocate, bind, ceil_div, computes_in_float64, frame_like,
                        read, window, write)
from .outcomes cimport BLOCK, TASK, Outcome, conclude, fresh_outcome
from .repeats cimport RepeatSum, plan_repeats, sum_repeats

cnp.import_array()

# A factor of 0 gives 0, whatever it multiplies.
cpdef enum Operation:
    SCALE  # a x
    COMBINE  # a x + b y
    MULTIPLY  # y x, with y as the factor
    EXP
    SIGMOID

cdef struct Mapping:
    Operation operation
    double a, b
    Operand x, y, out
    Py_ssize_t size
    bint in_float64
    Outcome* outcomes  # of a dot product


cdef void find(const Mapping* mapping, Py_ssize_t start, Py_ssize_t n, real* to) noexcept nogil:
    cdef real x_buffer[BLOCK]
    cdef real y_buffer[BLOCK]
    cdef real parts[PARTS]
    cdef const real* x = read(&mapping.x, start, n, &x_buffer[0])
    cdef const real* y = read(&mapping.y, start, n, &y_buffer[0]) if mapping.y.data else NULL
    cdef double a = mapping.a, b = mapping.b
    cdef Py_ssize_t i
    if mapping.operation == SCALE:
        for i in range(n):
            to[i] = <real>times(a, <double>x[i])
    elif mapping.operation == COMBINE:
        for i in range(n):
            to[i] = <real>(times(a, <double>x[i]) + times(b, <double>y[i]))
    elif mapping.operation == MULTIPLY:
        for i in range(n):
            to[i] = times(y[i], x[i])
    elif mapping.operation == EXP:
        for i in range(n):
            to[i] = exp(x[i])
    else:
        for i in range(n):
            logistic(x[i], &parts[0])
            to[i] = parts[P]


cdef inline void map_block(const Mapping* mapping, Py_ssize_t start, Py_ssize_t n,
                           real* buffer) noexcept nogil:
    cdef real* result = window(&mapping.out, start, buffer)
    find(mapping, start, n, result)
    write(&mapping.out, start, n, result)


cdef void map_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Mapping* mapping = <Mapping*>context
    cdef double buffer[BLOCK]
    cdef Py_ssize_t n, start = task * TASK, end = min(start + TASK, mapping.size)
    while start < end:
        n = min(end - start, <Py_ssize_t>BLOCK)
        if mapping.in_float64:
            map_block(mapping, start, n, &buffer[0])
        else:
            map_block(mapping, start, n, <float*>buffer)
        start += n


cdef void find_terms(void* context, int thread, Py_ssize_t start, Py_ssize_t n,
                     double* to) noexcept nogil:
    find(<const Mapping*>context, start, n, to)


def apply(Operation operation, cnp.ndarray out not None, cnp.ndarray x not None, cnp.ndarray y=None,
          double a=1, double b=1):
    """x and y broadcast to `out`, which may be either of them but must not overlap otherwise."""
    cdef Frame frame
    frame_like(&frame, out)
    cdef Mapping mapping
    mapping.operation, mapping.a, mapping.b, mapping.size = operation, a, b, frame.size
    mapping.in_float64 = (computes_in_float64(out) or computes_in_float64(x)
                          or y is not None and computes_in_float64(y))
    bind(&mapping.out, out, &frame)
    bind(&mapping.x, x, &frame)
    bind(&mapping.y, y, &frame)
    cdef Py_ssize_t tasks = ceil_div(frame.size, TASK)
    with nogil:
        run(map_task, &mapping, tasks, team_size(tasks, frame.size))


def sum_into(cnp.ndarray out not None, cnp.ndarray x not None, double a):
    """a x, summed over the axes along which `out` broadcasts to x. x has more elements."""
    cdef Frame frame
    cdef RepeatSum cut
    cdef Mapping mapping
    frame_like(&frame, x)
    plan_repeats(&cut, &frame, out)
    mapping.operation, mapping.a = SCALE, a
    bind(&mapping.x, x, &frame)
    bind(&mapping.y, None, &frame)
    sum_repeats(&cut, find_terms, &mapping, team_size(cut.tasks, frame.size))


cdef void dot_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Mapping* mapping = <Mapping*>context
    cdef Outcome outcome = fresh_outcome()
    cdef double terms[BLOCK]
    cdef Py_ssize_t n, start = task * TASK, end = min(start + TASK, mapping.size)
    while start < end:
        n = min(end - start, <Py_ssize_t>BLOCK)
        find(mapping, start, n, &terms[0])
        add_block(&outcome.total, block_sum(&terms[0], n), &terms[0], n)
        start += n
    mapping.outcomes[task] = outcome


def dot(cnp.ndarray x not None, cnp.ndarray y not None):
    """The sum of y x, in float64. y broadcasts to x."""
    cdef Frame frame
    frame_like(&frame, x)
    cdef Mapping mapping
    mapping.operation, mapping.size = MULTIPLY, frame.size
    bind(&mapping.x, x, &frame)
    bind(&mapping.y, y, &frame)
    cdef Py_ssize_t tasks = ceil_div(frame.size, TASK)
    _owner = allocate(tasks * sizeof(Outcome), <void**>&mapping.outcomes)
    with nogil:
        run(dot_task, &mapping, tasks, team_size(tasks, frame.size))
    return conclude(mapping.outcomes, tasks, 1, &frame)


cdef struct Softmax:
    const double* x
    double* out
    Py_ssize_t rows, classes, task_rows


cdef void softmax_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """exp(x - max x) over its sum. Rows are short, so one loop takes the exp of them all."""
    cdef const Softmax* call = <Softmax*>context
    cdef Py_ssize_t i, row, classes = call.classes, first = task * call.task_rows
    cdef Py_ssize_t rows = min(call.task_rows, call.rows - first)
    cdef const double* x = call.x + first * classes
    cdef double* out = call.out + first * classes
    cdef double top, total
    for row in range(rows):
        top = x[row * classes]
        for i in range(row * classes, (row + 1) * classes):
            top = max(top, x[i])
        for i in range(row * classes, (row + 1) * classes):
            out[i] = x[i] - top
    for i in range(rows * classes):
        out[i] = exp_nonpositive(out[i])
    for row in range(rows):
        total = 0
        for i in range(row * classes, (row + 1) * classes):
            total += out[i]
        for i in range(row * classes, (row + 1) * classes):
            out[i] /= total


def softmax(cnp.ndarray out not None, cnp.ndarray x not None):
    """Both are C-ordered float64 of shape (rows, classes), with at least one class."""
    cdef Py_ssize_t rows = x.shape[0], classes = x.shape[1]
    cdef Softmax call = Softmax(<double*>x.data, <double*>out.data, rows, classes,
                                ceil_div(8 * BLOCK, classes))
    cdef Py_ssize_t tasks = ceil_div(rows, call.task_rows)
    with nogil:
        run(softmax_task, &call, tasks, team_size(tasks, 4 * rows * classes))
