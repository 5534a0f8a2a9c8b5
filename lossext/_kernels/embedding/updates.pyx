"""Optimizer steps on the rows of a sparse gradient, in place."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ..arrays.operands cimport allocate, ceil_div, data_of
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport block_sum
from ..simd.vmath cimport fma, real, root, select, times
from .rows cimport (Table, bind_table, prefetch_bytes, prefetch_row, read_row, row_bytes,
                    rows_ahead, write_row)

cnp.import_array()

cpdef enum Rule:
    SGD, MOMENTUM, ADAGRAD, ROWWISE_ADAGRAD, ADAM

cdef struct Job:
    Rule rule
    Table table, gradient
    const int64_t* rows
    Py_ssize_t per_task
    # C-ordered, in the table's precision.
    void* first
    void* second
    Py_ssize_t state_width
    double sign, decay, rate
    double option[4]
    char* scratch  # three rows for each thread


cdef inline real over(real x, real divisor) noexcept nogil:
    """With eps = 0, an element that has had no gradient stays where it is."""
    return select(divisor == 0, <real>0, x / divisor)


cdef inline void update_row(const Job* job, real* w, const real* g, real* first, real* second,
                            real* work) noexcept nogil:
    cdef Rule rule = job.rule
    cdef Py_ssize_t j, width = job.table.width
    cdef real rate = <real>job.rate, a = <real>job.option[0], b = <real>job.option[1]
    cdef real c = <real>job.option[2], d = <real>job.option[3], mean, square
    if rule == SGD:
        for j in range(width):
            w[j] = fma(-rate, g[j], w[j])
    elif rule == MOMENTUM:  # momentum, 1 - dampening, then the step's shares of buffer and g
        for j in range(width):
            mean = a * first[j] + b * g[j]
            first[j] = mean
            w[j] = fma(-rate, c * mean + times(d, g[j]), w[j])
    elif rule == ADAGRAD:  # eps
        for j in range(width):
            square = fma(g[j], g[j], first[j])
            first[j] = square
            w[j] = fma(-rate, over(g[j], root(square) + a), w[j])
    elif rule == ROWWISE_ADAGRAD:  # eps
        for j in range(width):
            work[j] = g[j] * g[j]
        first[0] += <real>(block_sum(work, width) / width)
        rate = over(rate, root(first[0]) + a)
        for j in range(width):
            w[j] = fma(-rate, g[j], w[j])
    else:  # eps, 1 - beta1, 1 - beta2
        for j in range(width):
            mean = fma(b, g[j] - first[j], first[j])
            square = fma(c, g[j] * g[j] - second[j], second[j])
            first[j], second[j] = mean, square
            w[j] = fma(-rate, over(mean, root(square) + a), w[j])


cdef void update_rows(const Job* job, Py_ssize_t task, real* scratch) noexcept nogil:
    cdef Py_ssize_t i, j, row, width = job.table.width, ahead = rows_ahead(&job.table) // 2
    cdef Py_ssize_t start = task * job.per_task, end = min(start + job.per_task, job.gradient.rows)
    cdef Py_ssize_t state_bytes = job.state_width * sizeof(real)
    cdef real sign = <real>job.sign, decay = <real>job.decay
    cdef real* w
    cdef real* g
    for i in range(start, end):
        row = job.rows[min(i + ahead, job.gradient.rows - 1)]
        prefetch_row(&job.table, row)
        if job.first:
            prefetch_bytes(<char*>job.first + row * state_bytes, state_bytes)
        if job.second:
            prefetch_bytes(<char*>job.second + row * state_bytes, state_bytes)
        row = job.rows[i]
        w = read_row(&job.table, row, scratch)
        g = read_row(&job.gradient, i, scratch + width)
        if sign != 1 or decay != 0:
            for j in range(width):
                scratch[width + j] = sign * g[j] + times(decay, w[j])
            g = scratch + width
        update_row(job, w, g, <real*>job.first + row * job.state_width,
                   <real*>job.second + row * job.state_width, scratch + 2 * width)
        write_row(&job.table, row, w)


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef char* scratch = job.scratch + 3 * member * row_bytes(&job.table)
    if job.table.all.itemsize == 4:
        update_rows(job, index, <float*>scratch)
    else:
        update_rows(job, index, <double*>scratch)


def step(Rule rule, cnp.ndarray table, cnp.ndarray rows, cnp.ndarray values, list state,
         bint maximize, double decay, double rate, tuple options):
    """`rows` are checked, distinct, contiguous int64. update_row lists each rule's options."""
    cdef Job job
    cdef int k
    bind_table(&job.table, table)
    bind_table(&job.gradient, values)
    if not job.table.width:
        return
    job.rule, job.rows = rule, <int64_t*>rows.data
    job.sign, job.decay, job.rate = -1 if maximize else 1, decay, rate
    job.first = data_of(state[0] if len(state) > 0 else None)
    job.second = data_of(state[1] if len(state) > 1 else None)
    job.state_width = 1 if rule == ROWWISE_ADAGRAD else job.table.width
    for k in range(4):
        job.option[k] = options[k] if k < len(options) else 0
    job.per_task = ceil_div(16384, job.table.width)
    cdef Py_ssize_t tasks = ceil_div(job.gradient.rows, job.per_task)
    cdef int team = team_size(tasks, 2 * job.gradient.rows * (job.table.width + 16))
    _owner = allocate(3 * team * row_bytes(&job.table), <void**>&job.scratch)
    with nogil:
        run(task, &job, tasks, team)
