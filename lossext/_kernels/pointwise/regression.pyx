"""Formulas of the losses that depend on the difference of input and target."""

from .formula cimport DT, DTT, DX, DXT, DXX, LOSS, Block, sweep
from ..simd.vmath cimport (at_least, at_most, decay_and_drop, log1p_unit, magnitude, real, select,
                     times)


cdef inline void of_difference(real loss, real slope, real curvature, real* f) noexcept nogil:
    """All terms of a function of x - t."""
    f[LOSS] = loss
    f[DX] = slope
    f[DT] = -slope
    f[DXX] = f[DTT] = curvature
    f[DXT] = -curvature


cdef inline real by_sign(real d, real negative, real positive) noexcept nogil:
    """0 at the corner, and NaN for NaN."""
    return select(d > 0, positive, select(d < 0, negative, d))


cdef inline void _l1(real x, real t, real z, const real* option, real* f) noexcept nogil:
    of_difference(magnitude(x - t), by_sign(x - t, -<real>1, <real>1), <real>0, f)


cdef api void l1(Block* block) noexcept nogil:
    sweep(block, _l1[float], _l1[double])


cdef inline void _mse(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real d = x - t
    of_difference(d * d, d + d, <real>2, f)


cdef api void mse(Block* block) noexcept nogil:
    sweep(block, _mse[float], _mse[double])


cdef inline void quadratic_within(real d, real width, real divisor, real* f) noexcept nogil:
    cdef real clipped = at_most(at_least(d, -width), width), slope = clipped / divisor
    of_difference(slope * (d - <real>0.5 * clipped), slope,
                  select(magnitude(d) < width, <real>1 / divisor, <real>0), f)


cdef inline void _smooth_l1(real x, real t, real z, const real* option, real* f) noexcept nogil:
    quadratic_within(x - t, option[0], option[0], f)


cdef api void smooth_l1(Block* block) noexcept nogil:
    sweep(block, _smooth_l1[float], _smooth_l1[double])


cdef inline void _huber(real x, real t, real z, const real* option, real* f) noexcept nogil:
    quadratic_within(x - t, option[0], <real>1, f)


cdef api void huber(Block* block) noexcept nogil:
    sweep(block, _huber[float], _huber[double])


cdef inline void _pinball(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real slope = by_sign(x - t, -option[0], option[1])
    of_difference(times(slope, x - t), slope, <real>0, f)


cdef api void pinball(Block* block) noexcept nogil:
    sweep(block, _pinball[float], _pinball[double])


cdef inline void _log_cosh(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real drop, one = 1, size = magnitude(x - t)
    cdef real e = decay_and_drop(-size, &drop), inverse = one / (one + e * e)
    # Near 0, cosh - 1 is computed as (e - 1)**2 / 2e, which keeps its digits.
    cdef bint near = size < one
    cdef real tail = log1p_unit(select(near, drop * drop / (e + e), e * e))
    cdef real tanh = -drop * (one + e) * inverse, sech = (e + e) * inverse
    of_difference(tail + select(near, <real>0, size - <real>0.6931471805599453),
                  select(x < t, -tanh, tanh), sech * sech, f)


cdef api void log_cosh(Block* block) noexcept nogil:
    sweep(block, _log_cosh[float], _log_cosh[double])


cdef inline void _linear(real x, real t, real z, const real* option, real* f) noexcept nogil:
    """x t. Its gradient multiplies two arrays, t and grad_output, as a diagonal Hessian needs."""
    f[LOSS] = x * t
    f[DX] = t
    f[DT] = x
    f[DXT] = 1


cdef api void linear(Block* block) noexcept nogil:
    sweep(block, _linear[float], _linear[double])
