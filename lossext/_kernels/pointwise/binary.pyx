"""Formulas of the losses for two classes. For a logit x, P = sigmoid(x) and Q = 1 - P."""

from ..simd.logistic cimport (LOG1P_E, NLL_P, NLL_Q, P, PARTS, Q, Q_MINUS_P, logistic,
                              logistic_gradient)
from ..simd.vmath cimport (exp, exp_nonpositive, is_infinite, log, log1p, real, select,
                           smallest_normal, times)
from .formula cimport Block, DT, DTT, DTZ, DX, DXT, DXX, DXZ, DZ, LOSS, make_formula, run_loop

# ---- cross-entropy of a logit

cdef struct Smoothing:
    double scale, offset  # the smoothed target is scale t + offset


cdef inline void bce_with_logits_terms(real x, real t, real pos_weight, const void* options,
                                       real* f) noexcept nogil:
    """L = -a log P - b log Q, where a = pos_weight (scale t + offset), b = scale (1 - t) + offset.

        L_x = b P - a Q        L_t = scale (log Q - pos_weight log P)
        L_xx = (a + b) P Q     L_xt = -scale (P + pos_weight Q)

    L_t is expanded, so that the logarithm that both its terms share cancels exactly.
    """
    cdef const Smoothing* smoothing = <Smoothing*>options
    cdef real s[PARTS]
    cdef real one = 1, zero = 0, scale = <real>smoothing.scale, offset = <real>smoothing.offset
    cdef real a = pos_weight * (t * scale + offset), b = (one - t) * scale + offset
    logistic(x, &s[0])
    f[LOSS] = times(a, s[NLL_P]) + times(b, s[NLL_Q])
    f[DX] = logistic_gradient(x, &s[0], a, b)
    f[DT] = select(
        is_infinite(x) & (f[LOSS] == 0), zero,
        times(scale, (pos_weight - one) * s[LOG1P_E] + times(pos_weight, max(-x, zero))
              - max(x, zero)))
    f[DXX] = (a + b) * s[P] * s[Q]
    f[DXT] = -scale * (s[P] + pos_weight * s[Q])


cdef inline void unweighted_logit_terms(real x, real t, real z, const void* options,
                                        real* f) noexcept nogil:
    # Adding -0 changes nothing, so the compiler drops it.
    cdef Smoothing none = Smoothing(scale=1, offset=-0.0)
    bce_with_logits_terms(x, t, <real>1, &none, f)


cdef void bce_with_logits_loops(Block* block) noexcept nogil:
    run_loop(block, 3, bce_with_logits_terms[float], bce_with_logits_terms[double])


cdef void unweighted_logit_loops(Block* block) noexcept nogil:
    run_loop(block, 2, unweighted_logit_terms[float], unweighted_logit_terms[double])


def bce_with_logits(*, bint weighted, double label_smoothing):
    """`weighted` or smoothed, it takes pos_weight as a third array."""
    cdef Smoothing options = Smoothing(scale=1 - label_smoothing, offset=label_smoothing / 2)
    if weighted or label_smoothing:
        return make_formula(bce_with_logits_loops, &options, sizeof(options))
    return make_formula(unweighted_logit_loops, NULL, 0)


# ---- cross-entropy of a probability

cdef inline void bce_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """With y = 1 - x: L = -t log x - (1 - t) log y, each logarithm at least -100.

        L_x = (x - t) / (x y)              L_t = log(y / x)
        L_xx = t / x^2 + (1 - t) / y^2     L_xt = -1 / (x y)

    Near x = 1/2 the two logarithms of L_t cancel, so there it is log1p((1 - 2x) / x). Where a
    logarithm is clamped or the gradient would overflow, x y takes torch's floor of 1e-12.
    """
    cdef real one = 1, floor = -100, exp_floor = 3.720075976020836e-44, y = one - x
    cdef real log_x = max(log(x), floor), log_y = max(log1p(-x), floor)
    cdef bint at_edge = x * y < max(exp_floor, smallest_normal(x))
    cdef real variance = select(at_edge, <real>1e-12, x * y)
    f[LOSS] = -t * log_x - (one - t) * log_y
    f[DX] = (x - t) / variance
    f[DT] = select(abs(y - x) < <real>0.5, log1p((one - (x + x)) / x), log_y - log_x)
    f[DXX] = select(at_edge, <real>1e12, t / x / x + (one - t) / y / y)
    f[DXT] = -one / variance


cdef void bce_loops(Block* block) noexcept nogil:
    run_loop(block, 2, bce_terms[float], bce_terms[double])


def bce():
    return make_formula(bce_loops, NULL, 0)


# ---- soft margin

cdef inline void soft_margin_terms(real x, real t, real z, const void* options,
                                   real* f) noexcept nogil:
    """L = -log P, where P and Q are those of the margin m = x t.

        L_x = -Q t     L_xx = P Q t^2     L_xt = P Q m - Q     and likewise for t

    Beside a factor of 0, an infinite one leaves the loss finite, and its gradient counts as 0.
    """
    cdef real s[PARTS]
    cdef real margin = select((x == 0) | (t == 0), <real>0, x * t)
    logistic(margin, &s[0])
    cdef real variance = s[P] * s[Q]
    cdef real margin_x = select(is_infinite(t) & (x == 0), <real>0, t)
    cdef real margin_t = select(is_infinite(x) & (t == 0), <real>0, x)
    f[LOSS] = s[NLL_P]
    f[DX] = -times(s[Q], margin_x)
    f[DT] = -times(s[Q], margin_t)
    f[DXX] = times(variance, margin_x * margin_x)
    f[DXT] = times(variance, margin) - s[Q]
    f[DTT] = times(variance, margin_t * margin_t)


cdef void soft_margin_loops(Block* block) noexcept nogil:
    run_loop(block, 2, soft_margin_terms[float], soft_margin_terms[double])


def soft_margin():
    return make_formula(soft_margin_loops, NULL, 0)


# ---- focal loss

cdef struct Focal:
    double gamma, positive_weight, negative_weight


cdef inline void unweighted_focal(real x, real t, real gamma, bint squared, real* g) noexcept nogil:
    """The terms of G = m^gamma c, where m = t Q + (1 - t) P is the probability of the wrong class
    and c = -t log P - (1 - t) log Q is the cross-entropy.

        G_x = m^gamma (gamma c m_x / m + c_x)      m_x = (1 - 2t) P Q     c_x = P - t
        G_t = m^gamma (gamma c m_t / m + c_t)      m_t = Q - P            c_t = -x

    The second derivatives follow by the product rule, with m_xx = m_x m_t, m_xt = -2 P Q,
    c_xx = P Q and c_xt = -1. m^gamma is factored out of each, which leaves ratios to m. Those stay
    bounded, and take their limits where m underflows.
    """
    cdef real s[PARTS]
    cdef real one = 1, two = 2, zero = 0, u = one - t
    logistic(x, &s[0])
    cdef real c = times(t, s[NLL_P]) + times(u, s[NLL_Q])
    cdef bint certain = is_infinite(x) & (c == 0)
    cdef real c_x = logistic_gradient(x, &s[0], t, u), c_t = select(certain, zero, -x)
    cdef real m = t * s[Q] + u * s[P], m_t = s[Q_MINUS_P], variance = s[P] * s[Q]
    cdef real power = m * m, power_over_m = m, log_m
    if not squared:
        log_m = select(t == 1, -s[NLL_Q], select(t == 0, -s[NLL_P], log(m)))
        power = exp_nonpositive(times(gamma, log_m))
        power_over_m = exp(times(gamma - one, log_m))

    cdef bint underflows = m < smallest_normal(x)
    cdef real inverse = one / m
    cdef real m_x_over_m = (u - t) * select(underflows, one, variance * inverse)
    cdef real c_over_m = select(underflows, one, c * inverse)
    cdef real c_x_over_m = select(underflows, u - t, c_x * inverse)
    cdef real shared = (gamma - one) * m_t * c_over_m  # by G_xt and G_tt

    g[LOSS] = power * c
    g[DX] = power * (times(gamma * m_x_over_m, c) + c_x)
    g[DT] = power * (times(gamma, m_t * c_over_m) + c_t)
    g[DXX] = power * (variance + times(gamma * m_x_over_m,
                                       ((gamma - one) * m_x_over_m + m_t) * c + two * c_x))
    g[DXT] = power * (gamma * (times(m_x_over_m, shared + c_t) - two * times(variance, c_over_m)
                               + m_t * c_x_over_m) - one)
    g[DTT] = select(certain, zero, times(gamma, power_over_m * m_t * (shared + two * c_t)))


cdef inline void weighted_focal(real x, real t, const Focal* focal, bint squared,
                                real* f) noexcept nogil:
    """L = w G, by the product rule, where w = positive_weight t + negative_weight (1 - t)."""
    cdef real g[DTT + 1]
    cdef real positive = <real>focal.positive_weight, negative = <real>focal.negative_weight
    cdef real w = positive * t + negative * (<real>1 - t), w_t = positive - negative
    unweighted_focal(x, t, <real>focal.gamma, squared, &g[0])
    f[LOSS] = times(w, g[LOSS])
    f[DX] = w * g[DX]
    f[DT] = select(is_infinite(g[LOSS]), select(w == 0, <real>0, g[DT]), w_t * g[LOSS] + w * g[DT])
    f[DXX] = w * g[DXX]
    f[DXT] = w_t * g[DX] + w * g[DXT]
    f[DTT] = <real>2 * times(w_t, g[DT]) + times(w, g[DTT])


cdef inline void focal_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    weighted_focal(x, t, <Focal*>options, False, f)


cdef inline void squared_focal_terms(real x, real t, real z, const void* options,
                                     real* f) noexcept nogil:
    """The usual gamma of 2 needs no second exp."""
    weighted_focal(x, t, <Focal*>options, True, f)


cdef void focal_loops(Block* block) noexcept nogil:
    run_loop(block, 2, focal_terms[float], focal_terms[double])


cdef void squared_focal_loops(Block* block) noexcept nogil:
    run_loop(block, 2, squared_focal_terms[float], squared_focal_terms[double])


def focal(*, alpha, double gamma):
    cdef Focal options = Focal(gamma=gamma, positive_weight=1, negative_weight=1)
    if alpha is not None:
        options.positive_weight, options.negative_weight = alpha, 1 - alpha
    return make_formula(squared_focal_loops if gamma == 2 else focal_loops, &options,
                        sizeof(options))


# ---- hinges

cdef struct Hinge:
    double margin
    long long flat_corner  # whether the gradient at the corner is 0, and not the active side's


cdef inline bint is_active(real gap, const void* options) noexcept nogil:
    return (gap > 0) | ((gap == 0) & (not (<Hinge*>options).flat_corner))


cdef inline void hinge_embedding_terms(real x, real t, real z, const void* options,
                                       real* f) noexcept nogil:
    """L = x unless t = -1, plus max(0, margin - x) unless t = 1. With both parts, x cancels."""
    cdef real one = 1, zero = 0, margin = <real>(<Hinge*>options).margin, gap = margin - x
    cdef bint similar = t != -one, violates = (t != one) & is_active(gap, options)
    f[LOSS] = select(violates, select(similar, margin, gap), select(similar, x, zero))
    f[DX] = select(similar, one, zero) - select(violates, one, zero)


cdef void hinge_embedding_loops(Block* block) noexcept nogil:
    run_loop(block, 2, hinge_embedding_terms[float], hinge_embedding_terms[double])


def hinge_embedding(*, double margin, bint flat_corner=False):
    cdef Hinge options = Hinge(margin=margin, flat_corner=flat_corner)
    return make_formula(hinge_embedding_loops, &options, sizeof(options))


cdef inline void margin_ranking_terms(real first, real second, real sign, const void* options,
                                      real* f) noexcept nogil:
    """L = max(0, margin - sign (first - second)). Where the hinge is active, the
    gradients of the three arrays are -sign, sign and second - first."""
    cdef real d = first - second, gap = <real>(<Hinge*>options).margin - times(sign, d)
    cdef real active = select(is_active(gap, options), <real>1, max(gap, <real>0))  # or NaN
    f[LOSS] = max(gap, <real>0)
    f[DX] = -times(active, sign)
    f[DT] = times(active, sign)
    f[DZ] = select(is_infinite(d) & (sign == 0), <real>0, -times(active, d))
    f[DXZ] = -active
    f[DTZ] = active


cdef void margin_ranking_loops(Block* block) noexcept nogil:
    run_loop(block, 3, margin_ranking_terms[float], margin_ranking_terms[double])


def margin_ranking(*, double margin, bint flat_corner=False):
    cdef Hinge options = Hinge(margin=margin, flat_corner=flat_corner)
    return make_formula(margin_ranking_loops, &options, sizeof(options))
