# A softmax loss's target as a tile: labels or probabilities, smoothed and times the class weights.

from ..simd.vmath cimport real, times
from .reductions cimport find_sum, pick
from .softmax cimport TOP_COMPLEMENT
from .sweeps cimport begin_together, end_together
from .tiles cimport ITEMS, Tile, class_of, fill, item_of


cdef inline void weigh(const Tile* tile, bint by_item, const real* x, real scale, real offset,
                       real* to) noexcept nogil:
    """class weight * (scale x + offset)."""
    cdef const real* class_weight = <const real*>tile.class_weight
    cdef Py_ssize_t r, j, i, width = tile.width, first = tile.first_class
    if not class_weight:
        for i in range(tile.rows * width):
            to[i] = scale * x[i] + offset
        return
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = times(class_weight[first + class_of(by_item, r, j)], scale * x[i] + offset)


cdef inline void find_target(const Tile* tile, bint by_item, real scale, real offset, real* target,
                             real* label_weight) noexcept nogil:
    """`weigh` the probabilities or the one-hot labels. `label_weight` gets the class weight of each
    item's label, or 1."""
    cdef const real* class_weight = <const real*>tile.class_weight
    cdef Py_ssize_t r, j, k, width = tile.width, first = tile.first_class
    fill(label_weight, tile.items, <real>1)
    if not tile.label:
        weigh(tile, by_item, <const real*>tile.array[1], scale, offset, target)
        return
    if class_weight:
        for r in range(tile.rows):
            for j in range(width):
                target[r * width + j] = offset * class_weight[first + class_of(by_item, r, j)]
        for k in range(tile.items):
            label_weight[k] = class_weight[tile.label[k]]
    else:
        fill(target, tile.rows * width, offset)
    for k in range(tile.items):
        target[tile.label_place[k]] += scale * label_weight[k]


cdef inline void sum_apart(const Tile* tile, const Py_ssize_t* top, real* x, real* at_top,
                           real* others) noexcept nogil:
    """Move each item's top class out of x, leaving 0, and sum its other classes."""
    cdef Py_ssize_t k
    begin_together(tile)
    pick(tile, x, top, at_top)
    for k in range(tile.items):
        x[top[k]] = 0
    find_sum(tile, x, others)
    end_together(tile)


cdef inline void add_gradient_for(const Tile* tile, bint by_item, const real* p,
                                  const Py_ssize_t* top, const real* summary, real* target,
                                  real* to) noexcept nogil:
    """Add p sum(target) - target, the gradient of -sum(target log p). `target` is used up.

    At the top class that is p others - target (1 - p), which does not cancel.
    """
    cdef real at_top[ITEMS]
    cdef real others[ITEMS]
    cdef real top_result[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    sum_apart(tile, top, target, &at_top[0], &others[0])
    for k in range(tile.items):
        i = top[k]
        top_result[k] = to[i] + (others[k] * p[i] - at_top[k] * summary[TOP_COMPLEMENT + k])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] += (others[k] + at_top[k]) * p[i] - target[i]
    for k in range(tile.items):
        to[top[k]] = top_result[k]
