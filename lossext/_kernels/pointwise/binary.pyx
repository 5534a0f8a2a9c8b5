"""Formulas of the losses for two classes."""

from .formula cimport DT, DTT, DTZ, DX, DXT, DXX, DXZ, DZ, LOSS, Block, sweep
from ..simd.logistic cimport COST_P, COST_Q, P, PARTS, Q, Q_MINUS_P, SHARED, logistic, logistic_slope
from ..simd.vmath cimport (at_least, decay, exp, is_infinite, log, log1p, magnitude, real, select,
                     smallest_normal, times)


cdef inline void _bce_with_logits(real x, real t, real pos_weight, const real* option,
                                  real* f) noexcept nogil:
    cdef real s[PARTS]
    cdef real one = 1, zero = 0, kept = option[0], spread = option[1]
    cdef real yes = pos_weight * (t * kept + spread), no = (one - t) * kept + spread
    logistic(x, &s[0])
    f[LOSS] = times(yes, s[COST_P]) + times(no, s[COST_Q])
    f[DX] = logistic_slope(x, &s[0], yes, no)
    f[DT] = select(
        is_infinite(x) & (f[LOSS] == 0), zero,
        times(kept, (pos_weight - one) * s[SHARED] + times(pos_weight, at_least(-x, zero))
              - at_least(x, zero)))
    f[DXX] = (yes + no) * s[P] * s[Q]
    f[DXT] = -kept * (s[P] + pos_weight * s[Q])


cdef api void bce_with_logits(Block* block) noexcept nogil:
    sweep(block, _bce_with_logits[float], _bce_with_logits[double])


cdef inline void _plain_bce_with_logits(real x, real t, real z, const real* option,
                                        real* f) noexcept nogil:
    cdef real unsmoothed[2]
    unsmoothed[0], unsmoothed[1] = 1, -0.0  # adding -0 changes nothing, so the compiler drops it
    _bce_with_logits(x, t, <real>1, &unsmoothed[0], f)


cdef api void plain_bce_with_logits(Block* block) noexcept nogil:
    sweep(block, _plain_bce_with_logits[float], _plain_bce_with_logits[double])


cdef inline void _bce(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real one = 1, floor = -100, y = one - x
    cdef real log_x = at_least(log(x), floor), log_y = at_least(log1p(-x), floor)
    # Where a logarithm is clamped or the slope would overflow, torch's floor takes over.
    cdef bint edge = x * y < at_least(<real>3.720075976020836e-44, smallest_normal(x))
    cdef real spread = select(edge, <real>1e-12, x * y)
    f[LOSS] = -t * log_x - (one - t) * log_y
    f[DX] = (x - t) / spread
    f[DT] = select(magnitude(y - x) < <real>0.5, log1p((one - (x + x)) / x), log_y - log_x)
    f[DXX] = select(edge, <real>1e12, t / x / x + (one - t) / y / y)
    f[DXT] = -one / spread


cdef api void bce(Block* block) noexcept nogil:
    sweep(block, _bce[float], _bce[double])


cdef inline void _soft_margin(real x, real t, real z, const real* option, real* f) noexcept nogil:
    cdef real s[PARTS]
    cdef real margin = select((x == 0) | (t == 0), <real>0, x * t)
    logistic(margin, &s[0])
    cdef real spread = s[P] * s[Q]
    # Beside a factor of 0, an infinite one leaves the loss finite and only the slope infinite.
    cdef real by_x = select(is_infinite(t) & (x == 0), <real>0, t)
    cdef real by_t = select(is_infinite(x) & (t == 0), <real>0, x)
    f[LOSS] = s[COST_P]
    f[DX] = -times(s[Q], by_x)
    f[DT] = -times(s[Q], by_t)
    f[DXX] = times(spread, by_x * by_x)
    f[DXT] = times(spread, margin) - s[Q]
    f[DTT] = times(spread, by_t * by_t)


cdef api void soft_margin(Block* block) noexcept nogil:
    sweep(block, _soft_margin[float], _soft_margin[double])


cdef inline void focal_terms(real x, real t, const real* option, bint squared,
                             real* f) noexcept nogil:
    """balance * miss**gamma * cost, where miss is the probability of the wrong class."""
    cdef real s[PARTS]
    cdef real one = 1, two = 2, zero = 0, gamma = option[0], u = one - t
    cdef real balance = option[1] * t + option[2] * u, balance_t = option[1] - option[2]
    logistic(x, &s[0])
    cdef real cost = times(t, s[COST_P]) + times(u, s[COST_Q])
    cdef real cost_x = logistic_slope(x, &s[0], t, u)
    cdef real cost_t = select(is_infinite(x) & (cost == 0), zero, -x)
    cdef real miss = t * s[Q] + u * s[P], miss_t = s[Q_MINUS_P], spread = s[P] * s[Q]
    cdef real focus = miss * miss, focus_over_miss = miss, log_miss
    if not squared:
        log_miss = select(t == 1, -s[COST_Q], select(t == 0, -s[COST_P], log(miss)))
        focus = decay(times(gamma, log_miss))
        focus_over_miss = exp(times(gamma - one, log_miss))
    # Ratios to `miss` stay bounded, and take their limits where it underflows.
    cdef bint gone = miss < smallest_normal(x)
    cdef real inverse = one / miss
    cdef real miss_x_ratio = (u - t) * select(gone, one, spread * inverse)
    cdef real cost_ratio = select(gone, one, cost * inverse)
    cdef real cost_x_ratio = select(gone, u - t, cost_x * inverse)

    cdef real plain = focus * cost
    cdef real plain_x = focus * (times(gamma * miss_x_ratio, cost) + cost_x)
    cdef real plain_t = focus * (times(gamma, miss_t * cost_ratio) + cost_t)
    cdef real bend = (gamma - one) * miss_t * cost_ratio
    cdef real plain_xx = focus * (spread + times(gamma * miss_x_ratio, (
        ((gamma - one) * miss_x_ratio + miss_t) * cost + two * cost_x)))
    cdef real plain_xt = focus * (gamma * (
        times(miss_x_ratio, bend + cost_t) - two * times(spread, cost_ratio)
        + miss_t * cost_x_ratio) - one)
    cdef real plain_tt = times(gamma, focus_over_miss * miss_t * (bend + two * cost_t))
    plain_tt = select(is_infinite(x) & (cost == 0), zero, plain_tt)

    f[LOSS] = times(balance, plain)
    f[DX] = balance * plain_x
    f[DT] = select(is_infinite(plain), select(balance == 0, zero, plain_t),
                   balance_t * plain + balance * plain_t)
    f[DXX] = balance * plain_xx
    f[DXT] = balance_t * plain_x + balance * plain_xt
    f[DTT] = two * times(balance_t, plain_t) + times(balance, plain_tt)


cdef inline void _focal(real x, real t, real z, const real* option, real* f) noexcept nogil:
    focal_terms(x, t, option, False, f)


cdef api void focal(Block* block) noexcept nogil:
    sweep(block, _focal[float], _focal[double])


cdef inline void _focal_squared(real x, real t, real z, const real* option, real* f) noexcept nogil:
    focal_terms(x, t, option, True, f)


cdef api void focal_squared(Block* block) noexcept nogil:
    sweep(block, _focal_squared[float], _focal_squared[double])


cdef inline void _hinge_embedding(real x, real t, real z, const real* option,
                                  real* f) noexcept nogil:
    cdef real one = 1, zero = 0, gap = option[0] - x
    cdef bint pulled = t != -one, pushed = (t != one) & (gap >= 0)
    f[LOSS] = select(pushed, select(pulled, option[0], gap), select(pulled, x, zero))
    f[DX] = select(pulled, one, zero) - select(pushed, one, zero)


cdef api void hinge_embedding(Block* block) noexcept nogil:
    sweep(block, _hinge_embedding[float], _hinge_embedding[double])


cdef inline void _margin_ranking(real first, real second, real t, const real* option,
                                 real* f) noexcept nogil:
    cdef real lead = first - second, gap = option[0] - times(t, lead)
    cdef real active = select(gap >= 0, <real>1, at_least(gap, <real>0))
    f[LOSS] = at_least(gap, <real>0)
    f[DX] = -times(active, t)
    f[DT] = times(active, t)
    f[DZ] = select(is_infinite(lead) & (t == 0), <real>0, -times(active, lead))
    f[DXZ] = -active
    f[DTZ] = active


cdef api void margin_ranking(Block* block) noexcept nogil:
    sweep(block, _margin_ranking[float], _margin_ranking[double])
