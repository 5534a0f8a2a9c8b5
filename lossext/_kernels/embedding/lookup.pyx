# built once
"""Copying, rescaling and filling rows of a table. A task is a run of the rows."""

import numpy as np

from .. import BadElement

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from ..arrays.operands cimport allocate, ceil_div, store
from ..arrays.outcomes cimport BLOCK
from ..runtime.interface cimport Task
from ..runtime.threads cimport run, team_size
from ..simd.random cimport random_bits
from .bags cimport Lookup, bind_flat, check_lookups, raise_if_failed, read_rows
from .row_math cimport draw_uniform, limit_norm
from .rows cimport Table, bind_table, prefetch_row, read_row, row_bytes, rows_ahead

cnp.import_array()

# What the three kernels share. Each one's own struct starts with this.
cdef struct RowTasks:
    Table table
    Py_ssize_t count, per_task
    char* scratch  # two rows for each thread


cdef inline double* scratch_of(const RowTasks* tasks, int thread) noexcept nogil:
    return <double*>(tasks.scratch + 2 * thread * row_bytes(&tasks.table))


cdef int run_over_rows(Task task, RowTasks* tasks, cnp.ndarray table, Py_ssize_t count) except -1:
    bind_table(&tasks.table, table)
    tasks.count = count
    tasks.per_task = max(8, min(<Py_ssize_t>BLOCK, 65536 // max(tasks.table.width, 1)))
    cdef Py_ssize_t task_count = ceil_div(count, tasks.per_task)
    cdef int team = team_size(task_count, count * (tasks.table.width + 16))
    _owner = allocate(2 * team * row_bytes(&tasks.table), <void**>&tasks.scratch)
    with nogil:
        run(task, tasks, task_count, team)
    return 0


def check_rows(cnp.ndarray ids not None, int64_t table_rows):
    """`ids` has any shape. Raises BadElement with an index into that."""
    cdef Lookup lookup
    bind_flat(&lookup, ids, table_rows, None)
    try:
        check_lookups(&lookup, 1)
    except BadElement as bad:
        index = np.unravel_index(bad.index[0], (<object>ids).shape)
        raise BadElement(0, tuple(map(int, index))) from None


cdef struct Gather:
    RowTasks tasks
    Lookup lookup
    Table out


cdef void gather_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Gather* work = <Gather*>context
    cdef const Table* table = &work.tasks.table
    cdef int64_t rows[BLOCK]
    cdef Py_ssize_t i, start = task * work.tasks.per_task, width = table.width
    cdef Py_ssize_t n = min(work.tasks.count - start, work.tasks.per_task)
    cdef Py_ssize_t ahead = rows_ahead(table)
    cdef bint verbatim = table.packed and work.out.packed and table.all.kind == work.out.all.kind
    if read_rows(&work.lookup, start, n, rows) or not width:
        return
    for i in range(n):
        if i + ahead < n:
            prefetch_row(table, rows[i + ahead])
        if verbatim:
            memcpy(work.out.all.data + (start + i) * work.out.stride,
                   table.all.data + rows[i] * table.stride, width * table.all.itemsize)
        else:
            store(&work.out.all, (start + i) * width, width,
                  read_row(table, rows[i], scratch_of(&work.tasks, thread)))


def gather(cnp.ndarray table not None, cnp.ndarray indices not None, cnp.ndarray out not None):
    """out[i] = table[indices[i]]. `table` is (rows, width), and `out` (*indices.shape, width).
    Raises BadElement with a flat position."""
    cdef Gather work
    bind_flat(&work.lookup, indices, table.shape[0], None)
    bind_table(&work.out, out)
    run_over_rows(gather_task, &work.tasks, table, work.lookup.bags.entries)
    raise_if_failed(&work.lookup, 1)


cdef struct Renorm:
    RowTasks tasks
    const int64_t* rows
    double max_norm, power


cdef void renorm_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Renorm* work = <Renorm*>context
    cdef Py_ssize_t i, start = task * work.tasks.per_task
    cdef Py_ssize_t end = min(start + work.tasks.per_task, work.tasks.count)
    for i in range(start, end):
        prefetch_row(&work.tasks.table, work.rows[min(i + 4, end - 1)])
        limit_norm(&work.tasks.table, work.rows[i], work.max_norm, work.power,
                   scratch_of(&work.tasks, thread))


def renorm(cnp.ndarray table not None, cnp.ndarray rows not None, double max_norm, double power):
    """`table` is (rows, width). `rows` is (n,): checked, distinct, contiguous int64."""
    cdef Renorm work
    work.rows, work.max_norm, work.power = <int64_t*>rows.data, max_norm, power
    run_over_rows(renorm_task, &work.tasks, table, rows.shape[0])


cdef struct Fill:
    RowTasks tasks
    uint64_t key
    int64_t first_number
    double bound


cdef void fill_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Fill* work = <Fill*>context
    cdef float* values = <float*>scratch_of(&work.tasks, thread)
    cdef Py_ssize_t row, start = task * work.tasks.per_task, width = work.tasks.table.width
    for row in range(start, min(start + work.tasks.per_task, work.tasks.count)):
        draw_uniform(random_bits(work.key, work.first_number + row), work.bound, width, values)
        store(&work.tasks.table.all, row * width, width, values)


def fill_uniform(cnp.ndarray table not None, double bound, uint64_t key, int64_t first_number):
    """`table` is (rows, width). Row r gets values from -bound to bound that depend only on the key
    and on first_number + r."""
    cdef Fill work
    work.key, work.first_number, work.bound = key, first_number, bound
    run_over_rows(fill_task, &work.tasks, table, table.shape[0] if table.shape[1] else 0)
