"""The two passes of the Dice loss: sums by class, then derivatives from those sums.

A class's loss is error / (error + 2 overlap + smooth), where error sums p (1 - t) + t (1 - p) over
the batch and overlap sums p t. In this form it keeps its digits when the fit is good.
"""

from ..arrays.jobs cimport DIAGONAL, PRODUCT
from .softmax cimport MISS, SUMMARY, centre, softmax
from .tiles cimport ITEMS, Tile, add_by_class, class_of, dispatch, find_dot, item_of, place_of
from ..simd.vmath cimport real

# Rows of the class weights. The slope by p is BASE + MATCH t, and by t it is BASE + MATCH p.
cdef enum:
    BASE, MATCH, BASE_STEP, MATCH_STEP, INVERSE_SIZE


cdef inline const real* target_of(const Tile* tile, bint by_item, real* one_hot) noexcept nogil:
    cdef Py_ssize_t i
    if not tile.label:
        return <const real*>tile.array[1]
    for i in range(tile.rows * tile.width):
        one_hot[i] = 0
    for i in range(tile.items):
        one_hot[place_of(tile, by_item, i, tile.label[i])] = 1
    return one_hot


cdef inline void softmax_step(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                              const real* u, real* to) noexcept nogil:
    """The softmax's Jacobian, which is symmetric, times u."""
    cdef real mean[ITEMS]
    cdef Py_ssize_t i
    centre(tile, by_item, p, top, u, to, &mean[0])
    for i in range(tile.rows * tile.width):
        to[i] *= p[i]


cdef inline void _sums(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Adds error and overlap to the class sums and, given vectors, how those move along them."""
    cdef real* p = <real*>tile.gradient[0]
    cdef real* error = <real*>tile.work[0]
    cdef real* overlap = <real*>tile.work[1]
    cdef const real* t = target_of(tile, by_item, <real*>tile.work[2])
    cdef const real* target_step = <const real*>tile.vector[1]
    cdef real one = 1, two = 2
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t i, k, count = tile.rows * tile.width
    softmax(tile, by_item, <const real*>tile.array[0], one, p, top, &summary[0])
    for i in range(count):
        error[i] = p[i] * (one - t[i]) + t[i] * (one - p[i])
        overlap[i] = p[i] * t[i]
    for k in range(tile.items):
        i, value[k] = top[k], 0
        error[i] = p[i] * (one - t[i]) + t[i] * summary[MISS + k]
    add_by_class(tile, error, tile.class_sums)
    add_by_class(tile, overlap, tile.class_sums + tile.classes)
    if not tile.vector[0]:
        return
    softmax_step(tile, by_item, p, top, <const real*>tile.vector[0], overlap)
    for i in range(count):
        error[i] = (one - two * t[i]) * overlap[i]
        overlap[i] *= t[i]
    for i in range(count if target_step else 0):
        error[i] += (one - two * p[i]) * target_step[i]
        overlap[i] += p[i] * target_step[i]
    add_by_class(tile, error, tile.class_sums + 2 * tile.classes)
    add_by_class(tile, overlap, tile.class_sums + 3 * tile.classes)


cdef api void sums(const Tile* tile) noexcept nogil:
    dispatch(tile, _sums[float], _sums[double])


cdef inline void affine(const Tile* tile, bint by_item, int row, const real* x,
                        real* to) noexcept nogil:
    """A row of the class weights, plus the next row times x."""
    cdef const real* base = <const real*>tile.class_weight + row * tile.classes
    cdef const real* match = base + tile.classes
    cdef Py_ssize_t r, j, c, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            c = class_of(by_item, r, j)
            to[r * width + j] = base[c] + match[c] * x[r * width + j]


cdef inline void add_matched(const Tile* tile, bint by_item, const real* x,
                             real* to) noexcept nogil:
    cdef const real* match = <const real*>tile.class_weight + MATCH * tile.classes
    cdef Py_ssize_t r, j, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            to[r * width + j] += match[class_of(by_item, r, j)] * x[r * width + j]


cdef inline void diagonal(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                          const real* summary, real* slope) noexcept nogil:
    cdef const real* inverse = <const real*>tile.class_weight + INVERSE_SIZE * tile.classes
    cdef const real* gradient = <real*>tile.gradient[0]
    cdef real* to = <real*>tile.product[0]
    cdef real one = 1, two = 2, miss
    cdef real at_top[ITEMS]
    cdef real rest[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):  # p times the second derivative by p
        for j in range(width):
            slope[r * width + j] *= -two * inverse[class_of(by_item, r, j)] * p[r * width + j]
    for k in range(tile.items):
        at_top[k] = slope[top[k]] * p[top[k]]
        slope[top[k]] = 0
    find_dot(tile, p, slope, &rest[0])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = ((one - two * p[i]) * (gradient[i] + p[i] * slope[i])
                     + p[i] * p[i] * (rest[k] + at_top[k]))
    for k in range(tile.items):
        i, miss = top[k], summary[MISS + k]
        to[i] = (miss - p[i]) * gradient[i] + miss * miss * at_top[k] + p[i] * p[i] * rest[k]


cdef inline void _derivatives(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef real* p = <real*>tile.work[0]
    cdef real* slope = <real*>tile.work[1]
    cdef const real* t = target_of(tile, by_item, <real*>tile.work[2])
    cdef real* gradient = <real*>tile.gradient[0]
    cdef real summary[SUMMARY]
    cdef real mean[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t i, count = tile.rows * tile.width
    softmax(tile, by_item, <const real*>tile.array[0], <real>1, p, top, &summary[0])
    for i in range(tile.items):
        value[i] = 0
    affine(tile, by_item, BASE, t, slope)
    softmax_step(tile, by_item, p, top, slope, gradient)
    if tile.gradient[1]:
        affine(tile, by_item, BASE, p, <real*>tile.gradient[1])
    if tile.order == DIAGONAL:
        diagonal(tile, by_item, p, top, &summary[0], slope)
    if tile.order != PRODUCT:
        return

    cdef real* centred = <real*>tile.work[3]
    cdef real* step = <real*>tile.work[4]
    cdef real* to = <real*>tile.product[0]
    centre(tile, by_item, p, top, <const real*>tile.vector[0], centred, &mean[0])
    if to:
        affine(tile, by_item, BASE_STEP, t, step)
        if tile.vector[1]:
            add_matched(tile, by_item, <const real*>tile.vector[1], step)
        centre(tile, by_item, p, top, slope, slope, &mean[0])
        for i in range(count):
            step[i] += centred[i] * slope[i]
        softmax_step(tile, by_item, p, top, step, to)
    if tile.product[1]:
        affine(tile, by_item, BASE_STEP, p, <real*>tile.product[1])
        for i in range(count):
            centred[i] *= p[i]
        add_matched(tile, by_item, centred, <real*>tile.product[1])


cdef api void derivatives(const Tile* tile) noexcept nogil:
    dispatch(tile, _derivatives[float], _derivatives[double])
