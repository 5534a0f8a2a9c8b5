"""Formulas of cross-entropy, with the log-softmax fused."""

from libc.math cimport INFINITY

from ..arrays.jobs cimport DIAGONAL, KEEP, PRODUCT, VALUE
from .softmax cimport (LOG_SUM, MISS, PEAK, SUMMARY, below, centre, focus_terms,
                       hessian_diagonal, hessian_product, softmax, unless_tied)
from .targets cimport add_target_step, spread_labels, weigh
from .tiles cimport (ITEMS, Tile, dispatch, fetch_ahead, find_max, find_place, find_sum, item_of,
                     place_of)
from ..simd.vmath cimport decay, log1p, real, select, times


cdef inline void _labelled(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Value and gradient for plain labels, in the fewest passes. The option is a focal gamma."""
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* class_weight = <const real*>tile.class_weight
    cdef real* e = <real*>tile.gradient[0]
    cdef real* factor = <real*>tile.factor
    cdef real peak[ITEMS]
    cdef real own[ITEMS]
    cdef real others[ITEMS]
    cdef real rest, inverse, pull, bend, gamma = <real>tile.option[0]
    cdef Py_ssize_t r, j, i, k, width = tile.width, items = tile.items
    find_max(tile, x, &peak[0])
    for r in range(tile.rows):
        fetch_ahead(tile, r)
        for j in range(width):
            i = r * width + j
            e[i] = decay(below(x[i], peak[item_of(by_item, r, j)]))
    # The label stays out of the sum, so that a confident right answer keeps its digits.
    for k in range(items):
        i = place_of(tile, by_item, k, tile.label[k])
        value[k], own[k] = x[i], e[i]
        e[i] = 0
    find_sum(tile, e, &others[0])
    if class_weight:
        for k in range(items):
            factor[k] = class_weight[tile.label[k]]
    for k in range(items):
        rest = unless_tied(others[k] + (own[k] - <real>1), peak[k])
        value[k] = log1p(rest) - below(value[k], peak[k])
        peak[k] = <real>1 / (<real>1 + rest)
    for k in range(items if gamma else 0):
        inverse = peak[k]
        value[k] = focus_terms(value[k], own[k] * inverse, others[k] * inverse, gamma, &pull, &bend)
        peak[k] = inverse * pull
    for k in range(items):
        value[k] = times(factor[k], value[k])
        factor[k] = times(factor[k], peak[k])
    if tile.order != VALUE:
        for k in range(items):
            e[place_of(tile, by_item, k, tile.label[k])] = -others[k]


cdef api void labelled(const Tile* tile) noexcept nogil:
    dispatch(tile, _labelled[float], _labelled[double])


cdef inline void _general(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """-sum(mass log p) + z_loss logsumexp**2, where mass is the weighted, smoothed target."""
    cdef const real* x = <const real*>tile.array[0]
    cdef real* p = <real*>tile.gradient[0]
    cdef real* mass = <real*>tile.work[0]
    cdef real* work = <real*>tile.work[1]
    cdef real* spread = <real*>tile.kept[0]
    cdef real* shift = <real*>tile.kept[1]
    cdef real* factor = <real*>tile.factor
    cdef real* to
    cdef real kept = <real>(1 - tile.option[0]), even = <real>(tile.option[0] / tile.classes)
    cdef real z_loss = <real>tile.option[1], total, log_sum_exp, pull, surprise
    cdef real summary[SUMMARY]
    cdef real top_mass[ITEMS]
    cdef real other_mass[ITEMS]
    cdef real mean[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, items = tile.items

    for k in range(items):
        shift[k] = 1
    if tile.label:
        spread_labels(tile, by_item, kept, even, mass, shift)
    else:
        weigh(tile, by_item, <const real*>tile.array[1], kept, even, mass)
    softmax(tile, by_item, x, <real>1, p, top, &summary[0])
    for k in range(items):
        top_mass[k] = mass[top[k]]
        mass[top[k]] = 0
    find_sum(tile, mass, &other_mass[0])
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            work[i] = times(mass[i], below(x[i], summary[PEAK + item_of(by_item, r, j)]))
    find_sum(tile, work, value)
    for k in range(items):
        total = top_mass[k] + other_mass[k]
        log_sum_exp = summary[PEAK + k] + summary[LOG_SUM + k]
        shift[k] *= z_loss + z_loss
        pull = times(shift[k], log_sum_exp)
        value[k] = total * summary[LOG_SUM + k] - value[k] + times(pull, <real>0.5 * log_sum_exp)
        spread[k] = total + pull
        other_mass[k] += pull
        # Only a label's class weight can switch a whole item off.
        factor[k] = select((total == 0) & (tile.label != NULL), <real>0, <real>1)
        value[k] = times(factor[k], value[k])
    if tile.order == VALUE or tile.order == KEEP:
        return
    if tile.order == DIAGONAL:
        hessian_diagonal(tile, by_item, p, top, &summary[0], spread, shift)
    if tile.order == PRODUCT:
        centre(tile, by_item, p, top, <const real*>tile.vector[0], work, &mean[0])
        if tile.product[1]:
            weigh(tile, by_item, work, -kept, <real>0, <real*>tile.product[1])
        to = <real*>tile.product[0]
        if to:
            hessian_product(tile, by_item, p, spread, shift, work, &mean[0], to)
        if to and tile.vector[1]:
            weigh(tile, by_item, <const real*>tile.vector[1], kept, <real>0, work)
            add_target_step(tile, by_item, p, top, &summary[0], work, to)
    if tile.gradient[1]:
        to = <real*>tile.gradient[1]
        for r in range(tile.rows):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                surprise = summary[LOG_SUM + k] - below(x[i], summary[PEAK + k])
                work[i] = select((surprise == <real>INFINITY) & (mass[i] == 0), <real>0, surprise)
        weigh(tile, by_item, work, kept, <real>0, to)
    for k in range(items):
        top_mass[k] = other_mass[k] * p[top[k]] - top_mass[k] * summary[MISS + k]
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            p[i] = spread[item_of(by_item, r, j)] * p[i] - mass[i]
    for k in range(items):
        p[top[k]] = top_mass[k]


cdef api void general(const Tile* tile) noexcept nogil:
    dispatch(tile, _general[float], _general[double])


cdef inline void _kept_product(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Its gradient is a softmax loss's Hessian times array 1, from the p that KEEP left."""
    cdef const real* p = <const real*>tile.array[0]
    cdef const real* spread = <real*>tile.kept[0]
    cdef const real* shift = <real*>tile.kept[1]
    cdef real* factor = <real*>tile.factor
    cdef real* to = <real*>tile.gradient[0]
    cdef real mean[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t k
    find_max(tile, p, &mean[0])
    find_place(tile, p, &mean[0], top)
    centre(tile, by_item, p, top, <const real*>tile.array[1], to, &mean[0])
    hessian_product(tile, by_item, p, spread, shift, to, &mean[0], to)
    for k in range(tile.items):
        value[k] = 0
        factor[k] = select((spread[k] == 0) & (shift[k] == 0), <real>0, <real>1)


cdef api void kept_product(const Tile* tile) noexcept nogil:
    dispatch(tile, _kept_product[float], _kept_product[double])
