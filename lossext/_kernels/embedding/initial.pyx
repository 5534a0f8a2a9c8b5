"""A table's first values: uniform in (-SCALE, SCALE), by a key and the number of the row alone."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from ..arrays.operands cimport allocate, ceil_div, store
from ..runtime.threads cimport run, team_size
from ..simd.random cimport random_bits, unit_interval
from .rows cimport Table, bind_table, row_bytes

cnp.import_array()

cdef double SCALE = 0.05

cdef struct Job:
    Table table
    uint64_t key
    int64_t first_number
    Py_ssize_t per_task
    char* scratch


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef float* values = <float*>(job.scratch + member * row_bytes(&job.table))
    cdef Py_ssize_t row, j, first = index * job.per_task, width = job.table.width
    cdef double scale = SCALE
    cdef uint64_t key
    for row in range(first, min(first + job.per_task, job.table.rows)):
        key = random_bits(job.key, job.first_number + row)
        for j in range(width):
            values[j] = <float>(scale * (2 * unit_interval(random_bits(key, j)) - 1))
        store(&job.table.all, row * width, width, values)


def fill(cnp.ndarray table, uint64_t key, int64_t first_number=0):
    """Row r gets the values of the row numbered first_number + r."""
    cdef Job job
    bind_table(&job.table, table)
    if not job.table.width:
        return
    job.key, job.first_number = key, first_number
    job.per_task = ceil_div(65536, job.table.width)
    cdef Py_ssize_t tasks = ceil_div(job.table.rows, job.per_task)
    cdef int team = team_size(tasks, job.table.rows * job.table.width)
    _owner = allocate(team * row_bytes(&job.table), <void**>&job.scratch)
    with nogil:
        run(task, &job, tasks, team)
