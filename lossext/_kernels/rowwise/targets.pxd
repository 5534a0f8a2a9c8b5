# A softmax loss's target as a tile of mass: weighted, smoothed labels or probabilities.

from .softmax cimport MISS
from .tiles cimport ITEMS, Tile, class_of, find_sum, item_of, place_of
from ..simd.vmath cimport real, times


cdef inline void weigh(const Tile* tile, bint by_item, const real* x, real scale, real offset,
                       real* to) noexcept nogil:
    """class weight * (scale x + offset), as a target is weighted and smoothed."""
    cdef const real* class_weight = <const real*>tile.class_weight
    cdef Py_ssize_t r, j, i, width = tile.width
    if not class_weight:
        for i in range(tile.rows * width):
            to[i] = scale * x[i] + offset
        return
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = times(class_weight[class_of(by_item, r, j)], scale * x[i] + offset)


cdef inline void spread_labels(const Tile* tile, bint by_item, real kept, real even, real* mass,
                               real* item_weight) noexcept nogil:
    cdef const real* class_weight = <const real*>tile.class_weight
    cdef Py_ssize_t r, j, k, width = tile.width
    if class_weight:
        for r in range(tile.rows):
            for j in range(width):
                mass[r * width + j] = even * class_weight[class_of(by_item, r, j)]
        for k in range(tile.items):
            item_weight[k] = class_weight[tile.label[k]]
    else:
        for j in range(tile.rows * width):
            mass[j] = even
    for k in range(tile.items):
        mass[place_of(tile, by_item, k, tile.label[k])] += kept * item_weight[k]


cdef inline void add_target_step(const Tile* tile, bint by_item, const real* p,
                                 const Py_ssize_t* top, const real* summary, real* step,
                                 real* to) noexcept nogil:
    """Add p sum(step) - step: how the gradient moves when the mass moves by `step`."""
    cdef real at_top[ITEMS]
    cdef real total[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for k in range(tile.items):
        at_top[k] = step[top[k]]
        step[top[k]] = 0
    find_sum(tile, step, &total[0])
    for k in range(tile.items):
        i = top[k]
        total[k], at_top[k] = (total[k] + at_top[k],
                               to[i] + (total[k] * p[i] - at_top[k] * summary[MISS + k]))
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] += total[item_of(by_item, r, j)] * p[i] - step[i]
    for k in range(tile.items):
        to[top[k]] = at_top[k]
