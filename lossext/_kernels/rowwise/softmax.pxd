from libc.math cimport NAN

from ..simd.vmath cimport exp_nonpositive, is_infinite, log, real, select, smallest_normal, times
from .tiles cimport ITEMS, Tile

# Rows of the per-item array that `softmax` fills.
cdef enum:
    MAX = 0 * ITEMS  # the largest logit
    LOG_SUM = 1 * ITEMS  # the log-sum-exp, less the largest logit
    TOP_COMPLEMENT = 2 * ITEMS  # 1 - p[top]
    SUMMARY = 3 * ITEMS

cdef void softmax(const Tile* tile, const real* x, real scale, real* p, Py_ssize_t* top,
                  real* summary) noexcept nogil
cdef void centre(const Tile* tile, const real* p, const Py_ssize_t* top, const real* u,
                 real* centred, real* mean) noexcept nogil
cdef void times_jacobian(const Tile* tile, const real* p, const Py_ssize_t* top, const real* u,
                         real* to) noexcept nogil
cdef void softmax_hvp(const Tile* tile, const real* p, const real* jacobian_weight,
                      const real* outer_weight, const real* centred, const real* mean,
                      real* to) noexcept nogil
cdef void hessian_diagonal(const Tile* tile, const real* p, const Py_ssize_t* top,
                           const real* summary, const real* jacobian_weight,
                           const real* outer_weight) noexcept nogil
cdef void find_target(const Tile* tile, real scale, real offset, real* target,
                      real* label_weight) noexcept nogil
cdef void add_gradient_for(const Tile* tile, const real* p, const Py_ssize_t* top,
                           const real* summary, real* target, real* to) noexcept nogil


cdef inline real shifted(real x, real maximum) noexcept nogil:
    """x - maximum; 0 for an infinite maximum itself, which is the limit."""
    return select(x == maximum, <real>0, x - maximum)


cdef inline real unless_tied(real rest, real maximum) noexcept nogil:
    """Several logits of +inf, or nothing but -inf, have no limit."""
    return select(is_infinite(maximum) & (rest > 0), <real>NAN, rest)


cdef inline real negative_log_p(real x, const real* summary, Py_ssize_t k) noexcept nogil:
    return summary[LOG_SUM + k] - shifted(x, summary[MAX + k])


cdef inline real focal_term(real c, real p, real complement, real gamma, real* first,
                            real* second) noexcept nogil:
    """f(c) = m^gamma c, for c = -log p and m = 1 - p, which is `complement`. With r = p c / m, its
    first and second derivatives are

        f' = m^gamma (1 + gamma r)      f'' = gamma p m^(gamma - 1) (2 - c + (gamma - 1) r)

    r tends to 1 where m underflows.
    """
    cdef bint underflows = complement < smallest_normal(p)
    cdef real one = 1, power = exp_nonpositive(times(gamma, log(min(complement, one))))
    cdef real r = select(underflows, one, times(p, c / complement))
    first[0] = power * (one + gamma * r)
    second[0] = select(underflows, <real>0,
                       times(gamma * p, power / complement * (<real>2 - c + (gamma - one) * r)))
    return power * c
