"""The leaf that each row is in, and the move of its score by that leaf's value.

The arrays are contiguous: leaves int32, and all others float64.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t

from ..arrays.operands cimport ceil_div
from ..runtime.interface cimport Task
from ..runtime.threads cimport run, team_size

cnp.import_array()

cdef enum:
    TASK = 1024  # rows

cdef struct Search:
    Py_ssize_t rows
    int32_t leaves
    const double* midpoints
    const int32_t* names
    double* scores
    const double* moved
    int32_t* found

cdef struct Addition:
    Py_ssize_t rows
    double* scores
    const int32_t* leaf
    const double* values


cdef void search_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    """A binary search, whose every step is one loop over the rows."""
    cdef Search job = (<Search*>context)[0]
    cdef Py_ssize_t i, first = task * TASK, n = min(<Py_ssize_t>TASK, job.rows - first)
    cdef double change[TASK]
    cdef int32_t rank[TASK]
    cdef int32_t half, remaining = job.leaves
    for i in range(n):
        change[i], rank[i] = job.moved[first + i] - job.scores[first + i], 0
        job.scores[first + i] = job.moved[first + i]
    while remaining > 1:
        half = remaining // 2
        remaining -= half
        for i in range(n):
            rank[i] += half * (change[i] > job.midpoints[rank[i] + half - 1])
    for i in range(n):
        job.found[first + i] = job.names[rank[i]]


cdef void add_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef Addition job = (<Addition*>context)[0]
    cdef Py_ssize_t i
    for i in range(task * TASK, min((task + 1) * TASK, job.rows)):
        job.scores[i] += job.values[job.leaf[i]]


cdef void run_on_rows(Task task, void* job, Py_ssize_t rows) noexcept:
    cdef Py_ssize_t tasks = ceil_div(rows, TASK)
    with nogil:
        run(task, job, tasks, team_size(tasks, rows))


def by_change(cnp.ndarray scores, cnp.ndarray moved, cnp.ndarray midpoints, cnp.ndarray names):
    """For each row, the leaf whose value is nearest to moved - scores. Then scores = moved.

    `names` has the leaves in the order of their values, and `midpoints` lie between those values.
    """
    cdef cnp.ndarray found = np.empty(len(scores), np.int32)
    cdef Search job = Search(
        rows=len(scores), leaves=len(names), midpoints=<double*>midpoints.data,
        names=<int32_t*>names.data, scores=<double*>scores.data, moved=<double*>moved.data,
        found=<int32_t*>found.data)
    run_on_rows(search_task, &job, job.rows)
    return found


def add(cnp.ndarray scores, cnp.ndarray leaf, cnp.ndarray values):
    """scores += values[leaf]"""
    cdef Addition job = Addition(rows=len(scores), scores=<double*>scores.data,
                                 leaf=<int32_t*>leaf.data, values=<double*>values.data)
    run_on_rows(add_task, &job, job.rows)
