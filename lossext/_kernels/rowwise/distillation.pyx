"""The formula of T**2 KL(q || p), for the softened teacher q and student p."""

from libc.math cimport INFINITY

from ..arrays.jobs cimport DIAGONAL, KEEP, PRODUCT, VALUE
from .softmax cimport LOG_SUM, PEAK, SUMMARY, below, centre, hessian_diagonal, softmax
from .tiles cimport ITEMS, Tile, dispatch, find_dot, find_sum, item_of
from ..simd.vmath cimport exp_excess, expm1_small, magnitude, real, select, times


cdef inline real weighted_ratio(real q, real ratio) noexcept nogil:
    """q ratio, where a q that merely underflowed still meets a p of 0 with infinity."""
    return select(ratio == <real>INFINITY, ratio, times(q, ratio))


cdef inline void second_order(const Tile* tile, bint by_item, const real* p, const real* q,
                              real* ratio, const Py_ssize_t* p_top, const Py_ssize_t* q_top,
                              real sharpness) noexcept nogil:
    cdef real* by_student = <real*>tile.product[0]
    cdef real* by_teacher = <real*>tile.product[1]
    cdef real* centred = <real*>tile.work[3]
    cdef real mean[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, size = tile.rows * width
    if by_student:
        centre(tile, by_item, p, p_top, <const real*>tile.vector[0], centred, &mean[0])
        for i in range(size):
            by_student[i] = sharpness * p[i] * centred[i]
    if by_teacher:
        centre(tile, by_item, q, q_top, <const real*>tile.vector[0], centred, &mean[0])
        for i in range(size):
            by_teacher[i] = -sharpness * q[i] * centred[i]
    if not tile.vector[1]:
        return
    centre(tile, by_item, q, q_top, <const real*>tile.vector[1], centred, &mean[0])
    for i in range(size):
        centred[i] *= sharpness * q[i]
    if by_student:
        for i in range(size):
            by_student[i] -= centred[i]
    if by_teacher:
        centre(tile, by_item, q, q_top, ratio, ratio, &mean[0])
        find_dot(tile, centred, ratio, &mean[0])
        for r in range(tile.rows):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                by_teacher[i] += times(centred[i], ratio[i] + <real>1) - q[i] * mean[k]


cdef inline void _distillation(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef real* excess = <real*>tile.gradient[0]  # p - q
    cdef real* p = <real*>tile.work[0]
    cdef real* q = <real*>tile.work[1]
    cdef real* ratio = <real*>tile.work[2]  # log(q / p)
    cdef real* terms = <real*>tile.work[3]
    cdef real* by_teacher = <real*>tile.gradient[1]
    cdef real temperature = <real>tile.option[0], sharpness = <real>(1 / tile.option[0])
    cdef real one = 1, log_q, far, near, u
    cdef real student[SUMMARY]
    cdef real teacher[SUMMARY]
    cdef real top_gap[ITEMS]
    cdef real top_ratio[ITEMS]
    cdef real drift[ITEMS]
    cdef real divergence[ITEMS]
    cdef Py_ssize_t p_top[ITEMS]
    cdef Py_ssize_t q_top[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, items = tile.items

    if tile.order == KEEP:
        p = excess
    softmax(tile, by_item, x, sharpness, p, p_top, &student[0])
    softmax(tile, by_item, t, sharpness, q, q_top, &teacher[0])
    if tile.order == KEEP:
        for k in range(items):
            value[k] = student[LOG_SUM + k] + teacher[LOG_SUM + k]  # only its NaN matters
            (<real*>tile.kept[0])[k], (<real*>tile.kept[1])[k] = 1, 0
        return

    for k in range(items):
        i = q_top[k]
        top_gap[k] = t[i] - x[i]
        top_ratio[k] = ((student[LOG_SUM + k] - teacher[LOG_SUM + k])
                        - below(x[i], student[PEAK + k]) * sharpness)
    # For a student close to its teacher, the ratio comes from the logits' exact differences.
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            log_q = below(t[i], teacher[PEAK + k]) * sharpness
            far = ((log_q - below(x[i], student[PEAK + k]) * sharpness)
                   + (student[LOG_SUM + k] - teacher[LOG_SUM + k]))
            near = ((t[i] - x[i]) - top_gap[k]) * sharpness + top_ratio[k]
            u = select(magnitude(top_gap[k]) * sharpness + magnitude(top_ratio[k]) < one, near, far)
            u = select(log_q == -<real>INFINITY, log_q, u)
            ratio[i] = u
            excess[i] = select(magnitude(u) <= one, q[i] * expm1_small(-u), p[i] - q[i])
    # The excesses must sum to 0; what they do sum to is the rounding error of the log-sums.
    find_sum(tile, excess, &drift[0])
    # Adding p - q to each term changes nothing in total, and makes every term non-negative.
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            u = ratio[i] + drift[k]
            ratio[i] = u
            excess[i] -= drift[k] * p[i]
            terms[i] = select(magnitude(u) <= one, q[i] * u * u * exp_excess(-u),
                              excess[i] + weighted_ratio(q[i], u))
    find_sum(tile, terms, &divergence[0])
    for k in range(items):
        value[k] = temperature * (temperature * divergence[k])
        (<real*>tile.factor)[k] = temperature
    if tile.order == VALUE:
        return
    if by_teacher:
        centre(tile, by_item, q, q_top, ratio, by_teacher, &drift[0])
        for r in range(tile.rows):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                u = select(divergence[k] == <real>INFINITY, -<real>INFINITY, by_teacher[i])
                by_teacher[i] = select(ratio[i] == <real>INFINITY, ratio[i], times(q[i], u))
    if tile.order == DIAGONAL:
        for k in range(items):
            top_gap[k], drift[k] = sharpness, 0
        hessian_diagonal(tile, by_item, p, p_top, &student[0], &top_gap[0], &drift[0])
    if tile.order == PRODUCT:
        second_order(tile, by_item, p, q, ratio, p_top, q_top, sharpness)


cdef api void distillation(const Tile* tile) noexcept nogil:
    dispatch(tile, _distillation[float], _distillation[double])
