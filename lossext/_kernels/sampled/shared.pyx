"""Turning a matrix product with shared negatives into scores. A task is a run of items."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from ..arrays.operands cimport ceil_div, data_of
from ..runtime.threads cimport run, team_size
from ..simd.short_rows cimport row_dot
from ..simd.vmath cimport real, select

cnp.import_array()

cdef struct Chunk:
    bint in_float64
    Py_ssize_t items, negatives, width, per_task
    void* scores
    const void* queries
    const void* target_rows
    const int64_t* target
    const int64_t* negative
    const void* target_shift
    const void* negative_shift


cdef inline void finish_item(const Chunk* chunk, Py_ssize_t k, real* score) noexcept nogil:
    cdef const real* shift = <const real*>chunk.negative_shift
    cdef const int64_t* negative = chunk.negative
    cdef int64_t target = chunk.target[k]
    cdef Py_ssize_t c
    score[0] = (<const real*>chunk.target_shift)[k] + row_dot(
        <const real*>chunk.queries + k * chunk.width,
        <const real*>chunk.target_rows + k * chunk.width, chunk.width)
    for c in range(chunk.negatives):
        score[1 + c] = select(negative[c] == target, -<real>INFINITY, score[1 + c] + shift[c])


cdef void task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Chunk* chunk = <Chunk*>context
    cdef Py_ssize_t k
    for k in range(index * chunk.per_task, min((index + 1) * chunk.per_task, chunk.items)):
        if chunk.in_float64:
            finish_item(chunk, k, <double*>chunk.scores + k * (1 + chunk.negatives))
        else:
            finish_item(chunk, k, <float*>chunk.scores + k * (1 + chunk.negatives))


def finish_scores(cnp.ndarray scores, cnp.ndarray queries, targets, negatives):
    """Given the dot products with the negatives, put the target's score in column 0, add each row's
    shift, and leave out the hits. The last two are lossext._sampled.shared.Rows."""
    cdef Chunk chunk = Chunk(
        in_float64=cnp.PyArray_ITEMSIZE(scores) == 8, items=scores.shape[0],
        negatives=scores.shape[1] - 1, width=queries.shape[1],
        per_task=ceil_div(16384, scores.shape[1]), scores=scores.data, queries=queries.data,
        target_rows=data_of(targets.vectors), target=<int64_t*>data_of(targets.ids),
        negative=<int64_t*>data_of(negatives.ids), target_shift=data_of(targets.shift),
        negative_shift=data_of(negatives.shift))
    cdef Py_ssize_t tasks = ceil_div(chunk.items, chunk.per_task)
    cdef int team = team_size(tasks, chunk.items * (chunk.negatives + chunk.width))
    with nogil:
        run(task, &chunk, tasks, team)


def find_shifts(cnp.ndarray bias, cnp.ndarray log_q, double temperature, cnp.ndarray out):
    """bias / temperature - log_q. All are contiguous float64."""
    cdef Py_ssize_t i
    for i in range(out.shape[0]):
        (<double*>out.data)[i] = (<double*>bias.data)[i] / temperature - (<double*>log_q.data)[i]
