"""Formulas of the losses that depend on the difference d = x - t of input and target."""

from ..simd.vmath cimport exp_and_expm1, log1p_unit, real, select, times
from .formula cimport Block, DT, DTT, DX, DXT, DXX, LOSS, make_formula, run_loop


cdef inline void of_difference(real loss, real gradient, real hessian, real* f) noexcept nogil:
    """Every term of a function of d, from L, L' and L''."""
    f[LOSS] = loss
    f[DX] = gradient
    f[DT] = -gradient
    f[DXX] = f[DTT] = hessian
    f[DXT] = -hessian


cdef inline real by_sign(real d, real if_negative, real if_positive) noexcept nogil:
    """0 at the corner, and NaN for NaN."""
    return select(d > 0, if_positive, select(d < 0, if_negative, d))


# ---- L1

cdef inline void l1_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """L = |d|, L' = sign(d), L'' = 0."""
    of_difference(abs(x - t), by_sign(x - t, -<real>1, <real>1), <real>0, f)


cdef void l1_loops(Block* block) noexcept nogil:
    run_loop(block, 2, l1_terms[float], l1_terms[double])


def l1():
    return make_formula(l1_loops, NULL, 0)


# ---- squared error

cdef inline void mse_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """L = d^2, L' = 2 d, L'' = 2."""
    cdef real d = x - t
    of_difference(d * d, d + d, <real>2, f)


cdef void mse_loops(Block* block) noexcept nogil:
    run_loop(block, 2, mse_terms[float], mse_terms[double])


def mse():
    return make_formula(mse_loops, NULL, 0)


# ---- Huber and smooth L1

cdef struct Huber:
    double delta


cdef inline void scaled_huber(real d, real delta, real divisor, real* f) noexcept nogil:
    """With c = clip(d, -delta, delta): L = c (d - c / 2), L' = c, and L'' = 1 where |d| < delta.

    Each is over `divisor`. One expression serves the parabola and both lines.
    """
    cdef real clipped = min(max(d, -delta), delta), gradient = clipped / divisor
    of_difference(gradient * (d - <real>0.5 * clipped), gradient,
                  select(abs(d) < delta, <real>1 / divisor, <real>0), f)


cdef inline void huber_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    scaled_huber(x - t, <real>(<Huber*>options).delta, <real>1, f)


cdef inline void smooth_l1_terms(real x, real t, real z, const void* options,
                                 real* f) noexcept nogil:
    """Huber's loss over its own delta, which torch calls beta here."""
    cdef real beta = <real>(<Huber*>options).delta
    scaled_huber(x - t, beta, beta, f)


cdef void huber_loops(Block* block) noexcept nogil:
    run_loop(block, 2, huber_terms[float], huber_terms[double])


cdef void smooth_l1_loops(Block* block) noexcept nogil:
    run_loop(block, 2, smooth_l1_terms[float], smooth_l1_terms[double])


def huber(*, double delta):
    cdef Huber options = Huber(delta=delta)
    return make_formula(huber_loops, &options, sizeof(options))


def smooth_l1(*, double beta):
    cdef Huber options = Huber(delta=beta)
    return make_formula(smooth_l1_loops, &options, sizeof(options)) if beta else l1()


# ---- pinball

cdef struct Pinball:
    double quantile


cdef inline void pinball_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """L' = -quantile for d < 0 and 1 - quantile for d > 0; L = L' d, and L'' = 0."""
    cdef double quantile = (<Pinball*>options).quantile
    cdef real gradient = by_sign(x - t, -<real>quantile, <real>(1 - quantile))
    of_difference(times(gradient, x - t), gradient, <real>0, f)


cdef void pinball_loops(Block* block) noexcept nogil:
    run_loop(block, 2, pinball_terms[float], pinball_terms[double])


def pinball(*, double quantile):
    cdef Pinball options = Pinball(quantile=quantile)
    return make_formula(pinball_loops, &options, sizeof(options))


# ---- log-cosh

cdef inline void log_cosh_terms(real x, real t, real z, const void* options,
                                real* f) noexcept nogil:
    """L = log(cosh d), L' = tanh d, L'' = sech(d)^2.

    With e = exp(-|d|), L = |d| - log 2 + log(1 + e^2), which cannot overflow. That cancels near 0,
    so there L = log(1 + (cosh d - 1)), with cosh d - 1 = (e - 1)^2 / 2e.
    """
    cdef real e_minus_one, one = 1, log_2 = 0.6931471805599453, size = abs(x - t)
    cdef real e = exp_and_expm1(-size, &e_minus_one), inverse = one / (one + e * e)
    cdef bint near_zero = size < one
    cdef real logarithm = log1p_unit(select(near_zero, e_minus_one * e_minus_one / (e + e), e * e))
    cdef real tanh = -e_minus_one * (one + e) * inverse, sech = (e + e) * inverse
    of_difference(logarithm + select(near_zero, <real>0, size - log_2),
                  select(x < t, -tanh, tanh), sech * sech, f)


cdef void log_cosh_loops(Block* block) noexcept nogil:
    run_loop(block, 2, log_cosh_terms[float], log_cosh_terms[double])


def log_cosh():
    return make_formula(log_cosh_loops, NULL, 0)
