# The sigmoid of a logit x, and its logarithms. With e = exp(-|x|), which cannot overflow:
#
#     sigmoid(|x|) = 1 / (1 + e)          -log sigmoid(x) = max(-x, 0) + log(1 + e)
#     sigmoid(-|x|) = e / (1 + e)         1 - 2 sigmoid(|x|) = (e - 1) / (1 + e)
#
# No part is found by subtracting another, so each keeps its digits in both tails.

from .vmath cimport exp_and_expm1, log1p_unit, real, select

# Indices into the array that `logistic` fills.
cdef enum:
    P  # sigmoid(x)
    Q  # sigmoid(-x) = 1 - P
    NLL_P  # -log P
    NLL_Q  # -log Q
    Q_MINUS_P
    LOG1P_E  # log(1 + e)
    PARTS


cdef inline void logistic(real x, real* s) noexcept nogil:
    cdef real e_minus_one, one = 1
    cdef real e = exp_and_expm1(-abs(x), &e_minus_one), inverse = one / (one + e)
    s[P] = select(x < 0, e, one) * inverse
    s[Q] = select(x < 0, one, e) * inverse
    s[Q_MINUS_P] = select(x < 0, -e_minus_one, e_minus_one) * inverse
    s[LOG1P_E] = log1p_unit(e)
    s[NLL_P] = max(-x, <real>0) + s[LOG1P_E]
    s[NLL_Q] = max(x, <real>0) + s[LOG1P_E]


cdef inline real logistic_gradient(real x, const real* s, real positive,
                                   real negative) noexcept nogil:
    """d/dx (positive NLL_P + negative NLL_Q) = negative P - positive Q.

    Near x = 0 equal weights cancel, so there it is (negative - positive) Q - negative (Q - P).
    """
    return select(abs(x) < <real>0.25,
                  (negative - positive) * s[Q] - negative * s[Q_MINUS_P],
                  negative * s[P] - positive * s[Q])
