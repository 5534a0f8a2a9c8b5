# The sigmoid of a logit and its logarithms.

from .vmath cimport at_least, decay_and_drop, log1p_unit, magnitude, real, select

# Places in the array that `logistic` fills.
cdef enum:
    P  # sigmoid(x)
    Q  # sigmoid(-x)
    COST_P  # -log P
    COST_Q  # -log Q
    Q_MINUS_P
    SHARED  # what the two costs have in common
    PARTS


cdef inline void logistic(real x, real* s) noexcept nogil:
    """Each part comes from exp(-|x|) on its own, so that it keeps its digits in both tails."""
    cdef real drop, one = 1
    cdef real e = decay_and_drop(-magnitude(x), &drop), larger = one / (one + e)
    s[P] = select(x < 0, e, one) * larger
    s[Q] = select(x < 0, one, e) * larger
    s[Q_MINUS_P] = select(x < 0, -drop, drop) * larger
    s[SHARED] = log1p_unit(e)
    s[COST_P] = at_least(-x, <real>0) + s[SHARED]
    s[COST_Q] = at_least(x, <real>0) + s[SHARED]


cdef inline real logistic_slope(real x, const real* s, real yes, real no) noexcept nogil:
    """The slope of yes COST_P + no COST_Q. The first form is exact where they balance at 0."""
    return select(magnitude(x) < <real>0.25, (no - yes) * s[Q] - no * s[Q_MINUS_P],
                  no * s[P] - yes * s[Q])
