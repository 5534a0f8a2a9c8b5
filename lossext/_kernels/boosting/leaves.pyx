"""The rows of a tree's leaves: finding them, moving their scores, summing and sampling them.

The arrays are 1-D and contiguous. `leaf` is int32, with an entry below `leaves` for each row. The
others are float64, unless stated.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from ..arrays.operands cimport data_of
from ..simd.random cimport random_bits, unit_interval
from .rows cimport TASK_ROWS, end_of_task, run_on_rows

cnp.import_array()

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
    const double* scores
    const int32_t* leaf
    const double* values
    double* out

# The rows of one leaf whose gradients have one sign.
cdef struct Stratum:
    double rows, weight, gradient  # totals
    double stride, until_next  # in weight, between sampled rows
    double sampled_gradient


cdef void search_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """A binary search, whose every step is one loop over the rows."""
    cdef Search a = (<Search*>context)[0]
    cdef Py_ssize_t i, first = task * TASK_ROWS, n = end_of_task(task, a.rows) - first
    cdef double change[TASK_ROWS]
    cdef int32_t rank[TASK_ROWS]
    cdef int32_t half, remaining = a.leaves
    for i in range(n):
        change[i], rank[i] = a.moved[first + i] - a.scores[first + i], 0
        a.scores[first + i] = a.moved[first + i]
    while remaining > 1:
        half = remaining // 2
        remaining -= half
        for i in range(n):
            rank[i] += half * (change[i] > a.midpoints[rank[i] + half - 1])
    for i in range(n):
        a.found[first + i] = a.names[rank[i]]


def by_change(cnp.ndarray scores, cnp.ndarray moved, cnp.ndarray midpoints, cnp.ndarray names):
    """For each row, the leaf whose value is nearest to moved - scores. Then scores = moved.

    `names` (int32) has the leaves in the order of their values, and `midpoints` lie between those.
    """
    cdef cnp.ndarray found = np.empty(len(scores), np.int32)
    cdef Search a = Search(
        rows=len(scores), leaves=len(names), midpoints=<double*>midpoints.data,
        names=<int32_t*>names.data, scores=<double*>scores.data, moved=<double*>moved.data,
        found=<int32_t*>found.data)
    run_on_rows(search_task, &a, a.rows)
    return found


cdef void add_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Addition a = (<Addition*>context)[0]
    cdef Py_ssize_t i
    for i in range(task * TASK_ROWS, end_of_task(task, a.rows)):
        a.out[i] = a.scores[i] + a.values[a.leaf[i]]


def add(cnp.ndarray scores, cnp.ndarray leaf, cnp.ndarray values):
    """scores + values[leaf]"""
    cdef cnp.ndarray out = np.empty(len(scores))
    cdef Addition a = Addition(
        rows=len(scores), scores=<double*>scores.data, leaf=<int32_t*>leaf.data,
        values=<double*>values.data, out=<double*>out.data)
    run_on_rows(add_task, &a, a.rows)
    return out


def sums(cnp.ndarray leaf, Py_ssize_t leaves, cnp.ndarray x, cnp.ndarray weight):
    """The sum of weight x over each leaf's rows. It is made for a sample, so takes one thread."""
    cdef cnp.ndarray out = np.zeros(leaves)
    cdef double* totals = <double*>out.data
    cdef Py_ssize_t i
    for i in range(len(x)):
        totals[(<int32_t*>leaf.data)[i]] += (<double*>weight.data)[i] * (<double*>x.data)[i]
    return out


def sample(cnp.ndarray leaf, Py_ssize_t leaves, cnp.ndarray gradient, weight, double size):
    """Rows (int64) that can stand for their leaves, and the weights with which they do.

    `gradient` includes the factor of `weight`, which may be None. In each leaf, about `size` rows
    of each sign of the gradient are drawn by weight, or all if they are no more. Their new weights
    give the leaf its exact gradient, so the sample's best step has the right sign, and is 0 when
    the whole leaf's is.
    """
    cdef Py_ssize_t i, k, rows = len(leaf), kept = 0
    cdef cnp.ndarray table = np.zeros(2 * leaves * sizeof(Stratum), np.uint8)
    cdef cnp.ndarray kept_rows = np.empty(rows, np.int64), kept_weights = np.empty(rows)
    cdef const int32_t* leaf_of = <int32_t*>leaf.data
    cdef const double* g = <double*>gradient.data
    cdef const double* weights = <double*>data_of(weight)
    cdef int64_t* index = <int64_t*>kept_rows.data
    cdef double* new_weight = <double*>kept_weights.data
    cdef Stratum* strata = <Stratum*>table.data
    cdef Stratum* s
    cdef double w
    with nogil:
        for i in range(rows):
            s, w = &strata[2 * leaf_of[i] + (g[i] < 0)], weights[i] if weights else 1
            s.rows += w > 0
            s.weight += w
            s.gradient += g[i]
        for k in range(2 * leaves):
            strata[k].stride = strata[k].weight / size if strata[k].rows > size else 0
        for i in range(rows):
            s, w = &strata[2 * leaf_of[i] + (g[i] < 0)], weights[i] if weights else 1
            s.until_next -= min(w, s.stride)
            if w > 0 and (s.until_next <= 0 or w >= s.stride):
                # Uneven gaps, so that rows in a periodic order are sampled fairly.
                s.until_next += s.stride * (0.5 + unit_interval(random_bits(0, i)))
                index[kept], new_weight[kept] = i, max(w, s.stride)
                s.sampled_gradient += g[i] * (new_weight[kept] / w)
                kept += 1
        for k in range(kept):
            s = &strata[2 * leaf_of[index[k]] + (g[index[k]] < 0)]
            if s.sampled_gradient:
                new_weight[k] *= s.gradient / s.sampled_gradient
    return kept_rows[:kept], kept_weights[:kept]
