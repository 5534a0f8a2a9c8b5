"""The softmax focal loss in full. cross_entropy.labelled has the first order for labels."""

from libc.math cimport INFINITY

from ..arrays.jobs cimport DIAGONAL, KEEP, PRODUCT, VALUE
from .softmax cimport LOG_SUM, MISS, PEAK, SUMMARY, below, centre, focus_terms, softmax
from .targets cimport add_target_step, spread_labels, weigh
from .tiles cimport ITEMS, Tile, dispatch, find_max, find_place, find_sum, item_of
from ..simd.vmath cimport real, select, times

# With c = -log p, the loss is sum(mass f(c)). Below, `pull` is f' and `bend` is mass f''.


cdef inline void diagonal(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                          const real* summary, const real* spread, real* bend) noexcept nogil:
    cdef real* to = <real*>tile.product[0]
    cdef real at_top[ITEMS]
    cdef real rest[ITEMS]
    cdef real miss
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for k in range(tile.items):
        at_top[k] = bend[top[k]]
        bend[top[k]] = 0
    find_sum(tile, bend, &rest[0])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            miss = <real>1 - p[i]
            to[i] = (miss * (miss * bend[i] + p[i] * spread[k])
                     + p[i] * (p[i] * (at_top[k] + (rest[k] - bend[i]))))
    for k in range(tile.items):
        i, miss = top[k], summary[MISS + k]
        to[i] = miss * (miss * at_top[k] + p[i] * spread[k]) + p[i] * p[i] * rest[k]


cdef inline void product(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                         const real* summary, const real* spread, const real* centred, real* step,
                         real* to) noexcept nogil:
    """`step` is how mass times pull moves."""
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = spread[item_of(by_item, r, j)] * p[i] * centred[i]
    add_target_step(tile, by_item, p, top, summary, step, to)


cdef inline void _focal(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef const real* x = <const real*>tile.array[0]
    cdef bint keep = tile.order == KEEP
    cdef real* p = <real*>(tile.gradient[0] if keep else tile.work[0])
    cdef real* bend = <real*>(tile.gradient[1] if keep else tile.work[1])
    cdef real* mass = <real*>tile.work[2]
    cdef real* pull = <real*>tile.work[3]
    cdef real* work = <real*>tile.work[4]
    cdef real* centred = <real*>tile.work[5]
    cdef real* spread = <real*>tile.kept[0]
    cdef real* factor = <real*>tile.factor
    cdef real* to = <real*>tile.gradient[0]
    cdef real one = 1, zero = 0, gamma = <real>tile.option[0], cost, slope, curvature
    cdef real summary[SUMMARY]
    cdef real mean[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, size = tile.rows * width

    if tile.label:
        spread_labels(tile, by_item, one, zero, mass, factor)
    else:
        weigh(tile, by_item, <const real*>tile.array[1], one, zero, mass)
    softmax(tile, by_item, x, one, p, top, &summary[0])
    for i in range(size):
        work[i] = one - p[i]
    for k in range(tile.items):
        work[top[k]] = summary[MISS + k]
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            cost = summary[LOG_SUM + k] - below(x[i], summary[PEAK + k])
            cost = focus_terms(cost, p[i], work[i], gamma, &slope, &curvature)
            work[i] = select((cost == <real>INFINITY) & (mass[i] == 0), zero, cost)
            pull[i], bend[i] = slope, mass[i] * curvature
    if tile.gradient[1] and not keep:
        weigh(tile, by_item, work, one, zero, <real*>tile.gradient[1])
    for i in range(size):
        work[i] *= mass[i]
        mass[i] *= pull[i]
    find_sum(tile, work, value)
    find_sum(tile, mass, spread)
    for k in range(tile.items):
        factor[k] = select(factor[k] == 0, zero, one)
        value[k] = times(factor[k], value[k])
        (<real*>tile.kept[1])[k] = 1
    if tile.order == VALUE or keep:
        return

    for i in range(size):
        to[i] = 0
    add_target_step(tile, by_item, p, top, &summary[0], mass, to)
    if tile.order == DIAGONAL:
        diagonal(tile, by_item, p, top, &summary[0], spread, bend)
    if tile.order != PRODUCT:
        return
    centre(tile, by_item, p, top, <const real*>tile.vector[0], centred, &mean[0])
    if tile.product[1]:
        for i in range(size):
            work[i] = pull[i] * centred[i]
        weigh(tile, by_item, work, -one, zero, <real*>tile.product[1])
    if tile.product[0]:
        for i in range(size):
            bend[i] *= -centred[i]
        if tile.vector[1]:
            weigh(tile, by_item, <const real*>tile.vector[1], one, zero, work)
            for i in range(size):
                bend[i] += pull[i] * work[i]
        product(tile, by_item, p, top, &summary[0], spread, centred, bend, <real*>tile.product[0])


cdef api void focal(const Tile* tile) noexcept nogil:
    dispatch(tile, _focal[float], _focal[double])


cdef inline void _kept_product(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Its gradient is the Hessian times array 1, from the p and the bend that KEEP left."""
    cdef const real* p = <const real*>tile.array[0]
    cdef const real* bend = <const real*>tile.array[2]
    cdef const real* scale = <real*>tile.kept[1]
    cdef real* centred = <real*>tile.work[0]
    cdef real* step = <real*>tile.work[1]
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    find_max(tile, p, value)
    find_place(tile, p, value, top)
    for i in range(tile.rows * width):
        step[i] = p[i]
    for k in range(tile.items):
        step[top[k]] = 0
    find_sum(tile, step, &summary[MISS])
    centre(tile, by_item, p, top, <const real*>tile.array[1], centred, value)
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            step[i] = -scale[item_of(by_item, r, j)] * (bend[i] * centred[i])
    product(tile, by_item, p, top, &summary[0], <real*>tile.kept[0], centred, step,
            <real*>tile.gradient[0])
    for k in range(tile.items):
        value[k] = 0
        (<real*>tile.factor)[k] = select(scale[k] == 0, <real>0, <real>1)


cdef api void kept_product(const Tile* tile) noexcept nogil:
    dispatch(tile, _kept_product[float], _kept_product[double])
