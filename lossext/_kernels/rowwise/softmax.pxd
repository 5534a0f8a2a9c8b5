# The softmax p of a tile, and its derivatives.
#
# 1 - p loses all its digits for a confident class. So each item's top class, whose exp(x - max) is
# exactly 1, is kept apart from the sum s of the rest: log-sum-exp = max + log1p(s), and
# 1 - p[top] = s / (1 + s).

from libc.math cimport NAN

from ..simd.vmath cimport (at_most, exp_nonpositive, is_infinite, log, log1p, real, select,
                           smallest_normal, times)
from .reductions cimport find_dot, find_sum, find_top, pick
from .tiles cimport ITEMS, Tile, fetch_ahead, item_of

# Rows of the per-item array that `softmax` fills.
cdef enum:
    MAX = 0 * ITEMS  # the largest logit
    LOG_SUM = 1 * ITEMS  # the log-sum-exp, less the largest logit
    TOP_COMPLEMENT = 2 * ITEMS  # 1 - p[top]
    SUMMARY = 3 * ITEMS


cdef inline real shifted(real x, real maximum) noexcept nogil:
    """x - maximum; 0 for an infinite maximum itself, which is the limit."""
    return select(x == maximum, <real>0, x - maximum)


cdef inline real unless_tied(real rest, real maximum) noexcept nogil:
    """Several logits of +inf, or nothing but -inf, have no limit."""
    return select(is_infinite(maximum) & (rest > 0), <real>NAN, rest)


cdef inline void softmax_from_top(const Tile* tile, bint by_item, const real* x, real scale,
                                  real* p, const Py_ssize_t* top, real* summary) noexcept nogil:
    """As `softmax`, once `find_top` has filled `top` and the summary's MAX."""
    cdef real inverse[ITEMS]
    cdef real rest[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        fetch_ahead(tile, r)
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            p[i] = exp_nonpositive(shifted(x[i], summary[MAX + k]) * scale)
    for k in range(tile.items):
        p[top[k]] -= <real>1  # which leaves 0, or a NaN
    find_sum(tile, p, &rest[0])
    for k in range(tile.items):
        p[top[k]] = 1
    for k in range(tile.items):
        rest[k] = unless_tied(rest[k], summary[MAX + k])
        inverse[k] = <real>1 / (<real>1 + rest[k])
        summary[LOG_SUM + k] = log1p(rest[k])
        summary[TOP_COMPLEMENT + k] = rest[k] * inverse[k]
    for r in range(tile.rows):
        for j in range(width):
            p[r * width + j] *= inverse[item_of(by_item, r, j)]


cdef inline void softmax(const Tile* tile, bint by_item, const real* x, real scale, real* p,
                         Py_ssize_t* top, real* summary) noexcept nogil:
    """p = softmax(scale x); `top` is the place in the tile of each item's largest."""
    find_top(tile, x, summary + MAX, top)
    softmax_from_top(tile, by_item, x, scale, p, top, summary)


cdef inline real negative_log_p(real x, const real* summary, Py_ssize_t k) noexcept nogil:
    return summary[LOG_SUM + k] - shifted(x, summary[MAX + k])


cdef inline void centre(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                        const real* u, real* centred, real* mean) noexcept nogil:
    """u less its mean under p, so that p * centred is the softmax's Jacobian times u.

    Measuring from the top class keeps that class's digits.
    """
    cdef real origin[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    pick(tile, u, top, &origin[0])
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            centred[i] = u[i] - origin[item_of(by_item, r, j)]
    find_dot(tile, p, centred, mean)
    for r in range(tile.rows):
        for j in range(width):
            centred[r * width + j] -= mean[item_of(by_item, r, j)]
    for k in range(tile.items):
        mean[k] += origin[k]


# The Hessian of a softmax loss takes two numbers per item:
#
#     H = jacobian_weight (diag p - p p') + outer_weight p p'

cdef inline void hessian_product(const Tile* tile, bint by_item, const real* p,
                                 const real* jacobian_weight, const real* outer_weight,
                                 const real* centred, const real* mean, real* to) noexcept nogil:
    """H u, from what `centre` made of u."""
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = p[i] * (jacobian_weight[k] * centred[i] + outer_weight[k] * mean[k])


cdef inline void hessian_diagonal(const Tile* tile, bint by_item, const real* p,
                                  const Py_ssize_t* top, const real* summary,
                                  const real* jacobian_weight,
                                  const real* outer_weight) noexcept nogil:
    cdef real* to = <real*>tile.product[0]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = p[i] * (jacobian_weight[k] * (<real>1 - p[i]) + outer_weight[k] * p[i])
    for k in range(tile.items):
        i = top[k]
        to[i] = p[i] * (jacobian_weight[k] * summary[TOP_COMPLEMENT + k] + outer_weight[k] * p[i])


cdef inline real focal_term(real c, real p, real complement, real gamma, real* slope,
                            real* curvature) noexcept nogil:
    """f(c) = m^gamma c, for c = -log p and m = 1 - p, which is `complement`. With r = p c / m:

        f' = m^gamma (1 + gamma r)      f'' = gamma p m^(gamma - 1) (2 - c + (gamma - 1) r)

    r tends to 1 where m underflows.
    """
    cdef bint underflows = complement < smallest_normal(p)
    cdef real one = 1, power = exp_nonpositive(times(gamma, log(at_most(complement, one))))
    cdef real r = select(underflows, one, times(p, c / complement))
    slope[0] = power * (one + gamma * r)
    curvature[0] = select(underflows, <real>0,
                          times(gamma * p, power / complement * (<real>2 - c + (gamma - one) * r)))
    return power * c
