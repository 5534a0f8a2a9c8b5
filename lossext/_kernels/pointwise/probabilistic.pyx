"""Formulas of the divergences and negative log-likelihoods.

A derivative that alone is infinite, such as that for a target of 0, counts as 0.
"""

from libc.math cimport INFINITY

from ..simd.vmath cimport (exp, exp_remainder, expm1_small, is_infinite, log, log_sum, real, select,
                           sqrt, times)
from .formula cimport (Block, DT, DTT, DTZ, DX, DXT, DXX, DXZ, DZ, DZZ, LOSS, Loops, make_formula,
                       run_loop)


cdef inline double half_log_two_pi() noexcept nogil:
    return 0.9189385332046728


# ---- Kullback-Leibler divergence

cdef inline void kl_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """L = t (log t - x), L_x = -t, L_t = log t + 1 - x, L_xt = -1, L_tt = 1 / t."""
    cdef real zero = 0, one = 1, log_t = log(t)
    f[LOSS] = times(t, log_t - x)
    f[DX] = -t
    f[DT] = select(t == 0, zero, log_t + (one - x))
    f[DXT] = -one
    f[DTT] = select(t == 0, zero, one / t)


cdef inline void kl_log_target_terms(real x, real t, real z, const void* options,
                                     real* f) noexcept nogil:
    """With p = exp(t): L = p (t - x), L_x = L_xt = -p, L_t = L + p, L_tt = L + 2 p."""
    cdef real p = exp(t)
    # A probability that merely underflowed still has an infinite cost against a true zero.
    cdef real weight = select((x == -<real>INFINITY) & (t > x), <real>1, p)
    f[LOSS] = times(weight, t - x)
    f[DX] = f[DXT] = -p
    f[DT] = times(weight, t - x + <real>1)
    f[DTT] = times(weight, t - x + <real>2)


cdef void kl_loops(Block* block) noexcept nogil:
    run_loop(block, 2, kl_terms[float], kl_terms[double])


cdef void kl_log_target_loops(Block* block) noexcept nogil:
    run_loop(block, 2, kl_log_target_terms[float], kl_log_target_terms[double])


def kl(*, bint log_target):
    if log_target:
        return make_formula(kl_log_target_loops, NULL, 0)
    return make_formula(kl_loops, NULL, 0)


# ---- Poisson

cdef struct Poisson:
    double eps


cdef inline void log_rate_terms(real x, real t, real z, const void* options,
                                real* f) noexcept nogil:
    """L = exp(x) - t x, L_x = exp(x) - t, L_t = -x, L_xx = exp(x), L_xt = -1.

    Near x = 0, L_x is (1 - t) + expm1(x), which keeps its digits for a count of 1.
    """
    cdef real rate = exp(x)
    f[LOSS] = select(x == <real>INFINITY, x, rate - times(t, x))
    f[DX] = select(abs(x) < <real>0.5, (<real>1 - t) + expm1_small(x), rate - t)
    f[DT] = select((x == -<real>INFINITY) & (t == 0), <real>0, -x)
    f[DXX] = rate
    f[DXT] = -1


cdef inline void rate_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """With r = x + eps: L = x - t log r, L_x = (r - t) / r, L_t = -log r, L_xx = t / r^2,
    L_xt = -1 / r. Rounding r would lose eps, so log r and r - t take it separately."""
    cdef real zero = 0, one = 1, eps = <real>(<Poisson*>options).eps
    cdef real rate = x + eps, log_rate = log_sum(x, eps)
    cdef bint both_zero = (rate == 0) & (t == 0)
    f[LOSS] = select(is_infinite(x), x, x - times(t, log_rate))
    f[DX] = select(is_infinite(x) | both_zero, one, ((x - t) + eps) / rate)
    f[DT] = select(both_zero, zero, -log_rate)
    f[DXX] = select(both_zero, zero, t / rate / rate)
    f[DXT] = select(both_zero, zero, -one / rate)


cdef inline void add_stirling(real t, real* f) noexcept nogil:
    """For t > 1, add S = t (log t - 1) + log(2 pi t) / 2, which approximates log(t!).

    S' = log t + 1 / 2t, and S'' = (1 - 1 / 2t) / t.
    """
    cdef real zero = 0, one = 1, half = 0.5, log_t = log(t), inverse = one / t
    f[LOSS] += select(t > one, t * (log_t - one) + half * log_t + <real>half_log_two_pi(), zero)
    f[DT] += select(t > one, log_t + half * inverse, zero)
    f[DTT] += select(t > one, inverse * (one - half * inverse), zero)


cdef inline void full_log_rate_terms(real x, real t, real z, const void* options,
                                     real* f) noexcept nogil:
    log_rate_terms(x, t, z, options, f)
    add_stirling(t, f)


cdef inline void full_rate_terms(real x, real t, real z, const void* options,
                                 real* f) noexcept nogil:
    rate_terms(x, t, z, options, f)
    add_stirling(t, f)


cdef void log_rate_loops(Block* block) noexcept nogil:
    run_loop(block, 2, log_rate_terms[float], log_rate_terms[double])


cdef void full_log_rate_loops(Block* block) noexcept nogil:
    run_loop(block, 2, full_log_rate_terms[float], full_log_rate_terms[double])


cdef void rate_loops(Block* block) noexcept nogil:
    run_loop(block, 2, rate_terms[float], rate_terms[double])


cdef void full_rate_loops(Block* block) noexcept nogil:
    run_loop(block, 2, full_rate_terms[float], full_rate_terms[double])


def poisson(*, bint log_input, bint full, double eps):
    cdef Poisson options = Poisson(eps=eps)
    cdef Loops chosen = full_log_rate_loops if full else log_rate_loops
    if not log_input:
        chosen = full_rate_loops if full else rate_loops
    return make_formula(chosen, &options, sizeof(options))


# ---- Gaussian

cdef struct Gaussian:
    double eps, constant


cdef inline void gaussian_terms(real x, real t, real var, const void* options,
                                real* f) noexcept nogil:
    """With d = x - t and v = max(var, eps): L = (log v + d^2 / v) / 2 + constant.

        L_x = d / v     L_v = (1 / v - L_x^2) / 2
        L_xx = 1 / v    L_xv = -L_x / v     L_vv = (L_x^2 - 1 / 2v) / v

    As in torch, derivatives pass through the floor. d^2 is never formed, since it can overflow.
    """
    cdef const Gaussian* gaussian = <Gaussian*>options
    cdef real half = 0.5, d = x - t, v = max(var, <real>gaussian.eps)
    cdef real inverse = <real>1 / v, gradient = d / v
    f[LOSS] = half * log(v) + half * d * gradient + <real>gaussian.constant
    f[DX] = gradient
    f[DT] = -gradient
    f[DZ] = half * inverse - half * gradient * gradient
    f[DXX] = f[DTT] = inverse
    f[DXT] = -inverse
    f[DXZ] = -gradient * inverse
    f[DTZ] = gradient * inverse
    f[DZZ] = (gradient * gradient - half * inverse) * inverse


cdef void gaussian_loops(Block* block) noexcept nogil:
    run_loop(block, 3, gaussian_terms[float], gaussian_terms[double])


def gaussian(*, bint full, double eps):
    cdef Gaussian options = Gaussian(eps=eps, constant=half_log_two_pi() if full else 0)
    return make_formula(gaussian_loops, &options, sizeof(options))


# ---- Tweedie

cdef struct Tweedie:
    double power


cdef inline real deviance_part(real k, real u, real scale, real scaled_exp) noexcept nogil:
    """scale (exp(k u) - 1 - k u) / |k|, given scaled_exp = scale exp(k u). It is 0 for k = 0."""
    cdef real ku = times(k, u)
    return select(abs(ku) <= <real>1,
                  scale * times(abs(ku), abs(u)) * exp_remainder(ku),
                  (scaled_exp - scale * (<real>1 + ku)) * (<real>1 / abs(k)))


cdef inline void tweedie_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """With a = 2 - power and b = power - 1: L = exp(a x) / a + t exp(-b x) / b - t^a / (a b).

        L_x = exp(a x) - t exp(-b x)           L_t = (exp(-b x) - t^-b) / b
        L_xx = a exp(a x) + b t exp(-b x)      L_xt = -exp(-b x)     L_tt = t^-power

    The terms cancel at the minimum, and have no value for a power of 1 or 2. So L is written in
    u = x - log t as two non-negative parts, t^a (exp(k u) - 1 - k u) / |k| for k = a and k = -b,
    and near u = 0 the gradients use expm1.
    """
    cdef double power = (<Tweedie*>options).power
    cdef real zero = 0, one = 1, a = <real>(2 - power), b = <real>(power - 1)
    cdef real log_t = log(t), u = x - log_t, bu = times(b, u), t_to_a = exp(times(a, log_t))
    cdef real exp_a = exp(times(a, x)), exp_b = exp(-times(b, x)), t_exp_b = times(t, exp_b)
    cdef real loss = deviance_part(a, u, t_to_a, exp_a) + deviance_part(-b, u, t_to_a, t_exp_b)
    f[LOSS] = select(t == 0, exp_a * (one / a), select(is_infinite(u), abs(u), loss))
    f[DX] = select(abs(u) <= one, t_exp_b * expm1_small(u), exp_a - t_exp_b)
    f[DT] = select(t == 0, zero, select(
        abs(bu) <= one, -t_to_a / t * u * (one - bu * exp_remainder(-bu)),
        (exp_b - t_to_a / t) * (one / b)))
    f[DXX] = times(a, exp_a) + times(b, t_exp_b)
    f[DXT] = select((t == 0) & is_infinite(x) & (b > 0), zero, -exp_b)
    f[DTT] = select(t == 0, zero, t_to_a / t / t)


cdef inline void usual_tweedie_terms(real x, real t, real z, const void* options,
                                     real* f) noexcept nogil:
    """The power 1.5 needs no logarithm. With h = exp(x / 2) and s = sqrt(t): L = 2 (h - s)^2 / h,
    L_x = (h + s)(h - s) / h and L_t = -2 (h - s) / (h s).

    Where both are near 1, h - s is expm1(x / 2) + (1 - t) / (1 + s).
    """
    cdef real zero = 0, one = 1, half = 0.5, h = exp(half * x), s = sqrt(t)
    cdef bint near_one = (abs(x) < half) & (t < <real>2)
    cdef real gap = select(near_one, expm1_small(half * x) + (one - t) / (one + s), h - s)
    cdef real gap_over_h = select((t == 0) | is_infinite(h), one, gap / h)
    f[LOSS] = (gap + gap) * gap_over_h
    f[DX] = (h + s) * gap_over_h
    f[DT] = select(t == 0, zero, -(gap_over_h + gap_over_h) / s)
    f[DXX] = half * (h + select(t == 0, zero, t / h))
    f[DXT] = select((t == 0) & is_infinite(x), zero, -one / h)
    f[DTT] = select(t == 0, zero, one / s / t)


cdef void tweedie_loops(Block* block) noexcept nogil:
    run_loop(block, 2, tweedie_terms[float], tweedie_terms[double])


cdef void usual_tweedie_loops(Block* block) noexcept nogil:
    run_loop(block, 2, usual_tweedie_terms[float], usual_tweedie_terms[double])


def tweedie(*, double power):
    cdef Tweedie options = Tweedie(power=power)
    return make_formula(usual_tweedie_loops if power == 1.5 else tweedie_loops, &options,
                        sizeof(options))
