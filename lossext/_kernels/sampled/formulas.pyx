"""The logistic sampled losses, as formulas over tiles of scores.

An item's class 0 is its target and the others are its negatives. One that is left out has the
score -inf, which adds 0. Sampled softmax is cross-entropy's formula with the label 0.
"""

from libc.math cimport INFINITY

from ..rowwise.reductions cimport find_sum, pick
from ..rowwise.tiles cimport ITEMS, Tile, dispatch, item_of, make_formula
from ..simd.logistic cimport NLL_Q, PARTS, P, logistic
from ..simd.vmath cimport real


cdef inline void sum_softplus(const Tile* tile, real* z, real* value) noexcept nogil:
    """Sum softplus(z) over each item's classes, and leave its derivative sigmoid(z) in `z`."""
    cdef real* terms = <real*>tile.work[0]
    cdef real parts[PARTS]
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        logistic(z[i], &parts[0])
        terms[i], z[i] = parts[NLL_Q], parts[P]
    find_sum(tile, terms, value)


cdef inline void negative_sampling_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """L = softplus(-s_0) + sum(softplus(s_c)), so

        dL/ds_0 = -sigmoid(-s_0)     dL/ds_c = sigmoid(s_c)
    """
    cdef const real* score = <const real*>tile.array[0]
    cdef real* z = <real*>tile.gradient[0]
    cdef Py_ssize_t i, k
    for i in range(tile.rows * tile.width):
        z[i] = score[i]
    for k in range(tile.items):
        z[tile.label_index[k]] *= <real>-1
    sum_softplus(tile, z, value)
    for k in range(tile.items):
        z[tile.label_index[k]] *= <real>-1


cdef void on_negative_sampling(const Tile* tile) noexcept nogil:
    dispatch(tile, negative_sampling_tile[float], negative_sampling_tile[double])


def negative_sampling():
    return make_formula(on_negative_sampling, 1, NULL, 0)


cdef inline void bpr_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """L = sum(softplus(s_c - s_0)), so

        dL/ds_c = sigmoid(s_c - s_0)     dL/ds_0 = -sum(dL/ds_c)
    """
    cdef const real* score = <const real*>tile.array[0]
    cdef real* z = <real*>tile.gradient[0]
    cdef real target_score[ITEMS]
    cdef real total[ITEMS]
    cdef Py_ssize_t r, j, k, width = tile.width
    pick(tile, score, tile.label_index, &target_score[0])
    for r in range(tile.rows):
        for j in range(width):
            z[r * width + j] = score[r * width + j] - target_score[item_of(by_item, r, j)]
    for k in range(tile.items):
        z[tile.label_index[k]] = -INFINITY
    sum_softplus(tile, z, value)
    find_sum(tile, z, &total[0])
    for k in range(tile.items):
        z[tile.label_index[k]] = -total[k]


cdef void on_bpr(const Tile* tile) noexcept nogil:
    dispatch(tile, bpr_tile[float], bpr_tile[double])


def bpr():
    return make_formula(on_bpr, 1, NULL, 0)
