"""Reading and rescaling chosen rows of a table. A task is a run of the indices."""

cimport numpy as cnp
from libc.math cimport INFINITY, pow
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from ..arrays.operands cimport Frame, Operand, allocate, bind, c_frame, ceil_div, read_whole, store
from ..arrays.outcomes cimport BLOCK, TASK, Outcome, conclude, fail, fresh_outcome
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport block_sum
from ..simd.vmath cimport at_least, exp_nonpositive, log, magnitude
from .rows cimport (Table, bind_table, check_ids, prefetch_row, read_row, row_bytes, rows_ahead,
                    write_row)

cnp.import_array()

cdef struct Job:
    Table table, out
    Operand indices
    Py_ssize_t size, per_task
    double max_norm, power
    char* scratch  # two rows for each thread
    Outcome* outcomes


cdef void gather_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Table* table = &job.table
    cdef int64_t buffer[BLOCK]
    cdef double* row = <double*>(job.scratch + 2 * member * row_bytes(table))
    cdef Py_ssize_t i, start = task * job.per_task, n = min(job.size - start, job.per_task)
    cdef Py_ssize_t ahead = rows_ahead(table), size = table.width * table.all.itemsize
    cdef const int64_t* rows = read_whole(&job.indices, start, n, buffer)
    cdef bint verbatim = table.packed and job.out.packed and table.all.kind == job.out.all.kind
    cdef int64_t index
    job.outcomes[task] = fresh_outcome()
    for i in range(n):
        index = rows[i]
        if <uint64_t>index >= <uint64_t>table.rows:
            fail(&job.outcomes[task], 0, start + i)
            return
        if i + ahead < n:
            prefetch_row(table, rows[i + ahead])
        if verbatim:
            memcpy(job.out.all.data + (start + i) * job.out.stride,
                   table.all.data + index * table.stride, size)
        elif table.width:
            store(&job.out.all, (start + i) * table.width, table.width, read_row(table, index, row))


cdef double norm_of(const double* x, Py_ssize_t n, double power, double* terms) noexcept nogil:
    """In units of the largest element, so that no power overflows."""
    cdef double largest = 0
    cdef Py_ssize_t i
    for i in range(n):
        largest = at_least(largest, magnitude(x[i]))
    if largest == 0 or largest == INFINITY or power == INFINITY:
        return largest
    for i in range(n):
        terms[i] = magnitude(x[i]) / largest
    if power == 2:
        for i in range(n):
            terms[i] *= terms[i]
    elif power != 1:
        for i in range(n):
            terms[i] = exp_nonpositive(power * log(terms[i]))
    return largest * pow(block_sum(terms, n), 1 / power)


cdef void renorm_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Table* table = &job.table
    cdef double* buffer = <double*>(job.scratch + 2 * member * row_bytes(table))
    cdef double* terms = buffer + row_bytes(table) // sizeof(double)
    cdef Py_ssize_t i, j, start = task * job.per_task, n = min(job.size - start, job.per_task)
    cdef const int64_t* rows = <int64_t*>job.indices.data + start
    cdef double* row
    cdef double norm, scale
    job.outcomes[task] = fresh_outcome()
    for i in range(n):
        prefetch_row(table, rows[min(i + 4, n - 1)])
        row = read_row(table, rows[i], buffer)
        norm = norm_of(row, table.width, job.power, terms)
        if norm > job.max_norm:
            scale = job.max_norm / (norm + 1e-7)
            for j in range(table.width):
                row[j] *= scale
            write_row(table, rows[i], row)


cdef int over_rows(Job* job, cnp.ndarray table, cnp.ndarray indices, bint renorm) except -1:
    cdef Frame frame
    c_frame(&frame, indices)
    bind(&job.indices, indices, &frame)
    bind_table(&job.table, table)
    job.size = frame.size
    job.per_task = max(8, min(<Py_ssize_t>BLOCK, 65536 // max(job.table.width, 1)))
    cdef Py_ssize_t tasks = ceil_div(job.size, job.per_task)
    cdef int team = team_size(tasks, job.size * (job.table.width + 16))
    cdef Py_ssize_t size = 2 * team * row_bytes(&job.table)
    _owner = allocate(size + tasks * sizeof(Outcome), <void**>&job.scratch)
    job.outcomes = <Outcome*>(job.scratch + size)
    with nogil:
        run(renorm_task if renorm else gather_task, job, tasks, team)
    conclude(job.outcomes, tasks, 1, &frame)
    return 0


cdef void check_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t start = task * job.per_task, end = min(start + job.per_task, job.size)
    job.outcomes[task] = fresh_outcome()
    check_ids(&job.indices, start, end, job.table.rows, NULL, &job.outcomes[task])


def check_rows(cnp.ndarray indices, Py_ssize_t rows):
    """Raises BadElement. A lookup finds a bad index too, but only after it has begun to write."""
    cdef Job job
    cdef Frame frame
    c_frame(&frame, indices)
    bind(&job.indices, indices, &frame)
    job.size, job.table.rows = frame.size, rows
    job.per_task = max(<Py_ssize_t>TASK, frame.size >> 10)
    cdef Py_ssize_t tasks = ceil_div(job.size, job.per_task)
    _owner = allocate(tasks * sizeof(Outcome), <void**>&job.outcomes)
    with nogil:
        run(check_task, &job, tasks, team_size(tasks, job.size))
    conclude(job.outcomes, tasks, 1, &frame)


def gather(cnp.ndarray table, cnp.ndarray indices, cnp.ndarray out):
    """Copy rows to `out`. Raises BadElement."""
    cdef Job job
    bind_table(&job.out, out)
    over_rows(&job, table, indices, False)


def renorm(cnp.ndarray table, cnp.ndarray rows, double max_norm, double power):
    """`rows` are checked, distinct, contiguous int64."""
    cdef Job job
    job.max_norm, job.power = max_norm, power
    over_rows(&job, table, rows, True)
