"""L = T^2 KL(q || p), for the student p = softmax(x / T) and the teacher q = softmax(t / T).

With u = log(q / p): L_x = T (p - q), and L_t = T q (u - q.u).

KL = sum(q u) cancels when the two are close. Adding p - q to each term changes nothing in total,
and makes each one q (exp(-u) - 1 + u), which is never negative and has a series for a small u.
"""

from libc.math cimport INFINITY

from ..arrays.request cimport DIAGONAL, PRODUCT, SAVE, VALUE
from ..simd.vmath cimport exp_remainder, expm1_small, magnitude, real, select, times
from .reductions cimport find_dot, find_sum, find_top, pick
from .softmax cimport LOG_SUM, MAX, SUMMARY, centre, hessian_diagonal, shifted, softmax_from_top
from .sweeps cimport begin_together, end_together
from .tiles cimport ITEMS, Tile, dispatch, fill, item_of, make_formula

cdef struct Distillation:
    double temperature

# The work tiles.
cdef enum:
    P_TILE, Q_TILE, U_TILE, SPARE_TILE, WORK_TILES


cdef inline real times_log_ratio(real q, real u, real otherwise) noexcept nogil:
    """q otherwise, but a q that merely underflowed still meets a p of 0 with infinity."""
    return select(u == <real>INFINITY, u, times(q, otherwise))


cdef inline void find_log_ratio(const Tile* tile, bint by_item, const real* student,
                                const real* teacher, const real* top_x, real scale) noexcept nogil:
    """u, and p - q in the gradient's tile. For a student close to its teacher, u comes from the
    logits' exact differences, measured from the teacher's top class."""
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef const real* p = <real*>tile.work[P_TILE]
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef real* log_ratio = <real*>tile.work[U_TILE]
    cdef real* difference = <real*>tile.gradient[0]
    cdef real one = 1, log_q, if_far, if_close, u
    cdef real top_gap[ITEMS]
    cdef real top_u[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for k in range(tile.items):
        top_gap[k] = teacher[MAX + k] - top_x[k]
        top_u[k] = ((student[LOG_SUM + k] - teacher[LOG_SUM + k])
                    - shifted(top_x[k], student[MAX + k]) * scale)
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            log_q = shifted(t[i], teacher[MAX + k]) * scale
            if_far = ((log_q - shifted(x[i], student[MAX + k]) * scale)
                      + (student[LOG_SUM + k] - teacher[LOG_SUM + k]))
            if_close = ((t[i] - x[i]) - top_gap[k]) * scale + top_u[k]
            u = select(magnitude(top_gap[k]) * scale + magnitude(top_u[k]) < one, if_close, if_far)
            u = select(log_q == -<real>INFINITY, log_q, u)
            log_ratio[i] = u
            difference[i] = select(magnitude(u) <= one, q[i] * expm1_small(-u), p[i] - q[i])


cdef inline void find_divergence(const Tile* tile, bint by_item, real* to) noexcept nogil:
    """p - q must sum to 0. What it does sum to is the rounding error of the log-sums, which is
    first taken out of both it and u."""
    cdef const real* p = <real*>tile.work[P_TILE]
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef real* log_ratio = <real*>tile.work[U_TILE]
    cdef real* terms = <real*>tile.work[SPARE_TILE]
    cdef real* difference = <real*>tile.gradient[0]
    cdef real error[ITEMS]
    cdef real u
    cdef Py_ssize_t r, j, i, k, width = tile.width
    find_sum(tile, difference, &error[0])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            u = log_ratio[i] + error[k]
            log_ratio[i] = u
            difference[i] -= error[k] * p[i]
            terms[i] = select(magnitude(u) <= <real>1, q[i] * u * u * exp_remainder(-u),
                              difference[i] + times_log_ratio(q[i], u, u))
    find_sum(tile, terms, to)


cdef inline void gradient_by_teacher(const Tile* tile, bint by_item, const Py_ssize_t* q_top,
                                     const real* divergence) noexcept nogil:
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef const real* u = <real*>tile.work[U_TILE]
    cdef real* to = <real*>tile.gradient[1]
    cdef real mean[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    centre(tile, by_item, q, q_top, u, to, &mean[0])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = times_log_ratio(
                q[i], u[i], select(divergence[k] == <real>INFINITY, -<real>INFINITY, to[i]))


cdef inline void find_products(const Tile* tile, bint by_item, const Py_ssize_t* p_top,
                               const Py_ssize_t* q_top, real scale) noexcept nogil:
    """For steps v of x and w of t, with the softmaxes' Jacobians J, and s = J_q w:

        by x: J_p v - s          by t: s (u - q.u + 1) - q s.(u - q.u) - J_q v
    """
    cdef const real* p = <real*>tile.work[P_TILE]
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef real* u = <real*>tile.work[U_TILE]
    cdef real* centred = <real*>tile.work[SPARE_TILE]
    cdef real* q_step = centred  # once that has been used
    cdef real* by_student = <real*>tile.product[0]
    cdef real* by_teacher = <real*>tile.product[1]
    cdef real mean[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, size = tile.rows * width
    if by_student:
        centre(tile, by_item, p, p_top, <const real*>tile.vector[0], centred, &mean[0])
        for i in range(size):
            by_student[i] = scale * p[i] * centred[i]
    if by_teacher:
        centre(tile, by_item, q, q_top, <const real*>tile.vector[0], centred, &mean[0])
        for i in range(size):
            by_teacher[i] = -scale * q[i] * centred[i]
    if not tile.vector[1]:
        return
    centre(tile, by_item, q, q_top, <const real*>tile.vector[1], q_step, &mean[0])
    for i in range(size):
        q_step[i] *= scale * q[i]
    if by_student:
        for i in range(size):
            by_student[i] -= q_step[i]
    if by_teacher:
        centre(tile, by_item, q, q_top, u, u, &mean[0])
        find_dot(tile, q_step, u, &mean[0])
        for r in range(tile.rows):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                by_teacher[i] += times(q_step[i], u[i] + <real>1) - q[i] * mean[k]


cdef inline void distillation_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """The derivatives in the tile are over T, which is the item's factor."""
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef real* p = <real*>(tile.saved[0] if tile.order == SAVE else tile.work[P_TILE])
    cdef real* jacobian_weight = <real*>tile.saved_factor[0]
    cdef real* outer_weight = <real*>tile.saved_factor[1]
    cdef real temperature = <real>(<Distillation*>tile.options).temperature
    cdef real scale = <real>(1 / (<Distillation*>tile.options).temperature)
    cdef real student[SUMMARY]
    cdef real teacher[SUMMARY]
    cdef real top_x[ITEMS]  # the student's logit at the teacher's top class
    cdef real divergence[ITEMS]
    cdef Py_ssize_t p_top[ITEMS]
    cdef Py_ssize_t q_top[ITEMS]
    cdef Py_ssize_t k, items = tile.items

    begin_together(tile)
    find_top(tile, x, &student[MAX], p_top)
    find_top(tile, t, &teacher[MAX], q_top)
    end_together(tile)
    begin_together(tile)
    softmax_from_top(tile, by_item, x, scale, p, p_top, &student[0])
    softmax_from_top(tile, by_item, t, scale, <real*>tile.work[Q_TILE], q_top, &teacher[0])
    pick(tile, x, q_top, &top_x[0])
    end_together(tile)
    fill(jacobian_weight, items, <real>1 if tile.order == SAVE else scale)
    fill(outer_weight, items, <real>0)
    if tile.order == SAVE:
        for k in range(items):
            value[k] = student[LOG_SUM + k] + teacher[LOG_SUM + k]  # only its NaN matters
        return

    find_log_ratio(tile, by_item, &student[0], &teacher[0], &top_x[0], scale)
    find_divergence(tile, by_item, &divergence[0])
    fill(<real*>tile.factor, items, temperature)
    for k in range(items):
        value[k] = temperature * (temperature * divergence[k])
    if tile.order == VALUE:
        return
    if tile.gradient[1]:
        gradient_by_teacher(tile, by_item, q_top, &divergence[0])
    if tile.order == DIAGONAL:
        hessian_diagonal(tile, by_item, p, p_top, &student[0], jacobian_weight, outer_weight)
    elif tile.order == PRODUCT:
        find_products(tile, by_item, p_top, q_top, scale)


cdef void on_distillation(const Tile* tile) noexcept nogil:
    dispatch(tile, distillation_tile[float], distillation_tile[double])


def distillation(*, double temperature):
    cdef Distillation options = Distillation(temperature=temperature)
    return make_formula(on_distillation, WORK_TILES, &options, sizeof(options))
