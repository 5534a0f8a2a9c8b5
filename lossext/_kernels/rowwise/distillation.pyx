"""L = T^2 KL(q || p), for the student p = softmax(x / T) and the teacher q = softmax(t / T).

With u = log(q / p): L_x = T (p - q), and L_t = T q (u - q.u).

KL = sum(q u) cancels when the two are close. Adding p - q to each term changes nothing in total,
and makes each one q (exp(-u) - 1 + u), which is never negative and has a series for a small u.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from ..arrays.request cimport DIAGONAL, GRADIENT, HVP, SAVE, VALUE
from ..simd.vmath cimport exp_remainder, expm1_small, real, select, times
from .broadcast cimport add_multiple, add_scaled_items, measure_from, scale_items
from .reductions cimport find_dot, find_sum, pick
from .softmax cimport (LOG_SUM, MAX, SUMMARY, centre, hessian_diagonal, shifted, softmax,
                       times_jacobian)
from .tiles cimport ITEMS, RowFormula, Tile, dispatch_type, fill, index_of, item_of, make_formula

cdef struct Distillation:
    double temperature

# The work tiles. Long rows do not fit the cache, so the student's gradient touches only two: p
# starts in the gradient's tile, and u in that of the terms.
cdef enum:
    Q_TILE, TERMS_TILE, U_TILE, P_TILE


cdef inline real times_log_ratio(real q, real u, real otherwise) noexcept nogil:
    """q otherwise, but a q that merely underflowed still meets a p of 0 with infinity."""
    return select(u == <real>INFINITY, u, times(q, otherwise))


cdef inline void find_log_ratio(const Tile* tile, bint by_item, const real* student,
                                const real* teacher, const real* top_gap, const real* top_u,
                                real scale) noexcept nogil:
    """u, and p - q in place of p. For a student close to its teacher, u comes from the logits'
    exact differences, measured from the teacher's top class."""
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef real* log_ratio = <real*>tile.work[TERMS_TILE]
    cdef real* p = <real*>tile.gradient[0]
    cdef real one = 1, log_q, if_far, if_close, u
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            log_q = shifted(t[i], teacher[MAX + k]) * scale
            if_far = ((log_q - shifted(x[i], student[MAX + k]) * scale)
                      + (student[LOG_SUM + k] - teacher[LOG_SUM + k]))
            if_close = ((t[i] - x[i]) - top_gap[k]) * scale + top_u[k]
            u = select(abs(top_gap[k]) * scale + abs(top_u[k]) < one, if_close, if_far)
            u = select(log_q == -<real>INFINITY, log_q, u)
            log_ratio[i] = u
            p[i] = select(abs(u) <= one, q[i] * expm1_small(-u), p[i] - q[i])


cdef inline void find_terms(const Tile* tile, bint by_item, const real* error) noexcept nogil:
    """The divergence's terms in place of u, once `error` is taken out of both p - q and u."""
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef real* terms = <real*>tile.work[TERMS_TILE]
    cdef real* difference = <real*>tile.gradient[0]
    cdef real u
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            u = terms[i] + error[k]
            difference[i] -= error[k] * (difference[i] + q[i])
            terms[i] = select(abs(u) <= <real>1, q[i] * u * u * exp_remainder(-u),
                              difference[i] + times_log_ratio(q[i], u, u))


cdef void find_divergence(const Tile* tile, const real* student, const real* teacher,
                          const Py_ssize_t* q_top, real scale, real* to) noexcept nogil:
    """p - q must sum to 0. What it does sum to is the rounding error of the log-sums."""
    cdef real top_x[ITEMS]  # the student's logit at the teacher's top class
    cdef real top_gap[ITEMS]
    cdef real top_u[ITEMS]
    cdef real error[ITEMS]
    cdef real negated[ITEMS]
    cdef Py_ssize_t k
    pick(tile, <const real*>tile.array[0], q_top, &top_x[0])
    for k in range(tile.items):
        top_gap[k] = teacher[MAX + k] - top_x[k]
        top_u[k] = ((student[LOG_SUM + k] - teacher[LOG_SUM + k])
                    - shifted(top_x[k], student[MAX + k]) * scale)
    if tile.by_item:
        find_log_ratio(tile, True, student, teacher, &top_gap[0], &top_u[0], scale)
    else:
        find_log_ratio(tile, False, student, teacher, &top_gap[0], &top_u[0], scale)
    find_sum(tile, <real*>tile.gradient[0], &error[0])
    if tile.gradient[1]:
        for k in range(tile.items):
            negated[k] = -error[k]
        measure_from(tile, &negated[0], <real*>tile.work[TERMS_TILE], <real*>tile.work[U_TILE])
    if tile.by_item:
        find_terms(tile, True, &error[0])
    else:
        find_terms(tile, False, &error[0])
    find_sum(tile, <real*>tile.work[TERMS_TILE], to)


cdef void find_grad_teacher(const Tile* tile, const Py_ssize_t* q_top,
                            const real* divergence) noexcept nogil:
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef const real* u = <real*>tile.work[U_TILE]
    cdef real* to = <real*>tile.gradient[1]
    cdef real mean[ITEMS]
    cdef Py_ssize_t i, k, c
    centre(tile, q, q_top, u, to, &mean[0])
    for k in range(tile.items):
        for c in range(tile.classes if divergence[k] == <real>INFINITY else 0):
            to[index_of(tile, k, c)] = -INFINITY
    for i in range(tile.rows * tile.width):
        to[i] = times_log_ratio(q[i], u[i], to[i])


cdef void find_hvps(const Tile* tile, const Py_ssize_t* p_top, const Py_ssize_t* q_top,
                    const real* scale) noexcept nogil:
    """For steps v of x and w of t, with the softmaxes' Jacobians J, and s = J_q w, the HVPs are

        of x: J_p v - s          of t: s (u - q.u + 1) - q s.(u - q.u) - J_q v

    all times `scale`, which is 1 / T for each item.
    """
    cdef const real* v = <const real*>tile.vector[0]
    cdef const real* q = <real*>tile.work[Q_TILE]
    cdef real* u = <real*>tile.work[U_TILE]
    cdef real* s = <real*>tile.work[TERMS_TILE]
    cdef real* hvp_student = <real*>tile.hessian[0]
    cdef real* hvp_teacher = <real*>tile.hessian[1]
    cdef real mean[ITEMS]
    cdef real negated[ITEMS]
    cdef Py_ssize_t i
    if tile.vector[1]:
        times_jacobian(tile, q, q_top, <const real*>tile.vector[1], s)
    if hvp_student:
        times_jacobian(tile, <real*>tile.work[P_TILE], p_top, v, hvp_student)
        if tile.vector[1]:
            add_multiple(tile, -<real>1, s, hvp_student)
        scale_items(tile, scale, hvp_student)
    if not hvp_teacher:
        return
    times_jacobian(tile, q, q_top, v, hvp_teacher)
    if tile.vector[1]:
        centre(tile, q, q_top, u, u, &mean[0])
        find_dot(tile, s, u, &mean[0])
        add_scaled_items(tile, &mean[0], q, hvp_teacher)
        for i in range(tile.rows * tile.width):
            hvp_teacher[i] -= times(s[i], u[i] + <real>1)
    fill(&negated[0], tile.items, -scale[0])
    scale_items(tile, &negated[0], hvp_teacher)


cdef void distillation_tile(const Tile* tile, real* value) noexcept nogil:
    """The derivatives in the tile are over T, which is the item's factor."""
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef real* p = <real*>(tile.hessian[0] if tile.order == SAVE else tile.gradient[0])
    cdef real* jacobian_weight = <real*>tile.item_output[0]
    cdef real* outer_weight = <real*>tile.item_output[1]
    cdef real temperature = <real>(<Distillation*>tile.options).temperature
    cdef real scale = <real>(1 / (<Distillation*>tile.options).temperature)
    cdef real student[SUMMARY]
    cdef real teacher[SUMMARY]
    cdef real divergence[ITEMS]
    cdef Py_ssize_t p_top[ITEMS]
    cdef Py_ssize_t q_top[ITEMS]
    cdef Py_ssize_t k, items = tile.items

    softmax(tile, x, scale, p, p_top, &student[0])
    softmax(tile, t, scale, <real*>tile.work[Q_TILE], q_top, &teacher[0])
    fill(jacobian_weight, items, <real>1 if tile.order == SAVE else scale)
    fill(outer_weight, items, <real>0)
    if tile.order == SAVE:
        for k in range(items):
            value[k] = student[LOG_SUM + k] + teacher[LOG_SUM + k]  # only its NaN matters
        return

    if tile.order > GRADIENT:
        p = <real*>memcpy(tile.work[P_TILE], p, tile.rows * tile.width * sizeof(real))
    find_divergence(tile, &student[0], &teacher[0], q_top, scale, &divergence[0])
    fill(<real*>tile.factor, items, temperature)
    for k in range(items):
        value[k] = temperature * (temperature * divergence[k])
    if tile.order == VALUE:
        return
    if tile.gradient[1]:
        find_grad_teacher(tile, q_top, &divergence[0])
    if tile.order == DIAGONAL:
        hessian_diagonal(tile, p, p_top, &student[0], jacobian_weight, outer_weight)
    elif tile.order == HVP:
        find_hvps(tile, p_top, q_top, jacobian_weight)


cdef void on_distillation(const Tile* tile) noexcept nogil:
    dispatch_type(tile, distillation_tile[float], distillation_tile[double])


def distillation(*, double temperature):
    cdef Distillation options = Distillation(temperature=temperature)
    cdef RowFormula formula = make_formula(on_distillation, P_TILE, &options, sizeof(options))
    formula.second_order_tiles = 1
    return formula
