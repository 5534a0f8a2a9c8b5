"""Formulas of the divergences and negative log-likelihoods."""

from libc.math cimport INFINITY

from .formula cimport DT, DTT, DTZ, DX, DXT, DXX, DXZ, DZ, DZZ, LOSS, Block, sweep
from ..simd.vmath cimport (at_least, exp, exp_excess, expm1_small, is_infinite, log, log_sum, magnitude,
                     real, root, select, times)


cdef inline void _kl(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real zero = 0, one = 1, log_t = log(t)
    f[LOSS] = times(t, log_t - x)
    f[DX] = -t
    f[DT] = select(t == 0, zero, log_t + (one - x))
    f[DXT] = -one
    f[DTT] = select(t == 0, zero, one / t)


cdef api void kl(Block* block) noexcept nogil:
    sweep(block, _kl[float], _kl[double])


cdef inline void _kl_log_target(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real p = exp(t)
    # A probability that merely underflowed still has an infinite cost against a true zero.
    cdef real weight = select((x == -<real>INFINITY) & (t > x), <real>1, p)
    f[LOSS] = times(weight, t - x)
    f[DX] = f[DXT] = -p
    f[DT] = times(weight, t - x + <real>1)
    f[DTT] = times(weight, t - x + <real>2)


cdef api void kl_log_target(Block* block) noexcept nogil:
    sweep(block, _kl_log_target[float], _kl_log_target[double])


cdef inline void add_stirling(real t, real* f) noexcept nogil:
    """Stirling's approximation of log(t!), for t > 1."""
    cdef real zero = 0, one = 1, half = 0.5, log_t = log(t), inverse = one / t
    f[LOSS] += select(t > one, t * (log_t - one) + half * log_t + <real>0.9189385332046728,
                      zero)
    f[DT] += select(t > one, log_t + half * inverse, zero)
    f[DTT] += select(t > one, inverse * (one - half * inverse), zero)


cdef inline void _poisson_log(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real rate = exp(x)
    f[LOSS] = select(x == <real>INFINITY, x, rate - times(t, x))
    f[DX] = select(magnitude(x) < <real>0.5, (<real>1 - t) + expm1_small(x), rate - t)
    f[DT] = select((x == -<real>INFINITY) & (t == 0), <real>0, -x)
    f[DXX] = rate
    f[DXT] = -1


cdef api void poisson_log(Block* block) noexcept nogil:
    sweep(block, _poisson_log[float], _poisson_log[double])


cdef inline void _poisson_log_full(real x, real t, real z, const real* option,
                                   real* f) noexcept nogil:
    _poisson_log(x, t, z, option, f)
    add_stirling(t, f)


cdef api void poisson_log_full(Block* block) noexcept nogil:
    sweep(block, _poisson_log_full[float], _poisson_log_full[double])


cdef inline void _poisson(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real zero = 0, one = 1, eps = option[0], rate = x + eps, log_rate = log_sum(x, eps)
    cdef bint flat = (rate == 0) & (t == 0)
    f[LOSS] = select(is_infinite(x), x, x - times(t, log_rate))
    f[DX] = select(is_infinite(x) | flat, one, ((x - t) + eps) / rate)
    f[DT] = select(flat, zero, -log_rate)
    f[DXX] = select(flat, zero, t / rate / rate)
    f[DXT] = select(flat, zero, -one / rate)


cdef api void poisson(Block* block) noexcept nogil:
    sweep(block, _poisson[float], _poisson[double])


cdef inline void _poisson_full(real x, real t, real z, const real* option, real* f) noexcept nogil:
    _poisson(x, t, z, option, f)
    add_stirling(t, f)


cdef api void poisson_full(Block* block) noexcept nogil:
    sweep(block, _poisson_full[float], _poisson_full[double])


cdef inline void _gaussian(real x, real t, real var, const real* option, real* f) noexcept nogil:
    """As in torch, derivatives pass through the variance's floor."""
    cdef real half = 0.5, d = x - t, v = at_least(var, option[0])
    cdef real precision = <real>1 / v, pull = d / v
    f[LOSS] = half * log(v) + half * d * pull + option[1]
    f[DX] = pull
    f[DT] = -pull
    f[DZ] = half * precision - half * pull * pull
    f[DXX] = f[DTT] = precision
    f[DXT] = -precision
    f[DXZ] = -pull * precision
    f[DTZ] = pull * precision
    f[DZZ] = (pull * pull - half * precision) * precision


cdef api void gaussian(Block* block) noexcept nogil:
    sweep(block, _gaussian[float], _gaussian[double])


cdef inline real deviance_part(real rate, real u, real scale, real grown) noexcept nogil:
    """scale (exp(rate u) - 1 - rate u) / |rate|, given grown = scale exp(rate u)."""
    cdef real z = times(rate, u)
    return select(magnitude(z) <= <real>1, scale * times(magnitude(z), magnitude(u))
                  * exp_excess(z), (grown - scale * (<real>1 + z)) * (<real>1 / magnitude(rate)))


cdef inline void _tweedie(real x, real t, real z, const real* option, real* f) noexcept nogil:
    """Written in u = log(mean / t) as two non-negative parts, so that nothing cancels near 0."""
    cdef real zero = 0, one = 1, a = option[0], b = option[1]  # 2 - power, power - 1
    cdef real log_t = log(t), u = x - log_t, scale = exp(times(a, log_t))
    cdef real rising = exp(times(a, x)), discount = exp(-times(b, x))
    cdef real falling = times(t, discount), bu = times(b, u)
    cdef real loss = deviance_part(a, u, scale, rising) + deviance_part(-b, u, scale, falling)
    f[LOSS] = select(t == 0, rising * (one / a), select(is_infinite(u), magnitude(u), loss))
    f[DX] = select(magnitude(u) <= one, falling * expm1_small(u), rising - falling)
    f[DT] = select(t == 0, zero, select(
        magnitude(bu) <= one, -scale / t * u * (one - bu * exp_excess(-bu)),
        (discount - scale / t) * (one / b)))
    f[DXX] = times(a, rising) + times(b, falling)
    f[DXT] = select((t == 0) & is_infinite(x) & (b > 0), zero, -discount)
    f[DTT] = select(t == 0, zero, scale / t / t)


cdef api void tweedie(Block* block) noexcept nogil:
    sweep(block, _tweedie[float], _tweedie[double])


cdef inline void _tweedie_roots(real x, real t, real z, const real* option, real* f) noexcept nogil:
    """The usual power, 1.5: 2 (h - s)**2 / h, where h and s are the roots of the mean and of t."""
    cdef real zero = 0, one = 1, half = 0.5, h = exp(half * x), s = root(t)
    cdef bint near_one = (magnitude(x) < half) & (t < <real>2)
    cdef real gap = select(near_one, expm1_small(half * x) + (one - t) / (one + s), h - s)
    cdef real share = select((t == 0) | is_infinite(h), one, gap / h)
    f[LOSS] = (gap + gap) * share
    f[DX] = (h + s) * share
    f[DT] = select(t == 0, zero, -(share + share) / s)
    f[DXX] = half * (h + select(t == 0, zero, t / h))
    f[DXT] = select((t == 0) & is_infinite(x), zero, -one / h)
    f[DTT] = select(t == 0, zero, one / s / t)


cdef api void tweedie_roots(Block* block) noexcept nogil:
    sweep(block, _tweedie_roots[float], _tweedie_roots[double])
