"""Special functions of a block of items. lossext._symbolic.special builds the others from these.

Each loop computes every range's expression and selects one, so that it vectorises.
"""

from libc.math cimport INFINITY, NAN

from ..simd.vmath cimport fma, log, real, select
from .formula cimport Apart, WHOLE
from .special_tables cimport (DIGAMMA_FAR_FIT, DIGAMMA_NEAR_FIT, ERF_FIT, GAMMALN_FAR_FIT,
                              GAMMALN_NEAR_FIT, NORMAL_EXCESS_FIT, Polynomial, SINE_FIT,
                              TRIGAMMA_FIT)


cdef inline real coefficient(Polynomial p, int k, real like) noexcept nogil:
    if real is float:
        return p.in_float32[k]
    else:
        return p.in_float64[k]


cdef inline real polynomial(Polynomial p, real x) noexcept nogil:
    """Horner's rule. Above the constant term, odd and even powers form two chains of products,
    which the processor runs side by side."""
    cdef int k, last = (p.length32 if real is float else p.length64) - 1
    cdef real square = x * x, top = coefficient(p, last, x), below = coefficient(p, last - 1, x)
    for k in range(1, (last + 1) // 2):
        top = fma(top, square, coefficient(p, last - 2 * k, x))
    for k in range(1, last // 2):
        below = fma(below, square, coefficient(p, last - 1 - 2 * k, x))
    return fma(fma(below, x, top) if last % 2 else fma(top, x, below), x, coefficient(p, 0, x))


# ---- the normal distribution

cdef inline real normal_excess(real a) noexcept nogil:
    """The mean of Z - a given Z > a, for a standard normal Z and a >= 0: pdf(a) / ndtr(-a) - a.

    It falls as 1 / a. The polynomial is its product with a + 4, in (a - 4) / (a + 4).
    """
    cdef real inverse = <real>1 / (a + <real>4)
    return inverse * polynomial(NORMAL_EXCESS_FIT, <real>1 - <real>8 * inverse)


cdef inline real small_erf(real x) noexcept nogil:
    """For |x| <= 1. The polynomial is erf(x) / x, in x^2."""
    return x * polynomial(ERF_FIT, x * x)


# ---- the logarithm of the gamma function, and its derivatives, for x >= 0

cdef inline real gammaln(real x) noexcept nogil:
    """From 2.5 on, Stirling's (x - 1/2) log x - x + log(2 pi) / 2 + P(1 / x) / x.

    Below that, gamma(x + 1) = x gamma(x) moves x to 2 + f with |f| <= 1/2, where the function is
    f P(f). As f is exact, the roots at 1 and 2 keep their digits.
    """
    cdef real half = 0.5, one = 1, inverse = one / x
    cdef real f = x - select(x < half, <real>0, select(x < <real>1.5, one, <real>2))
    cdef real logarithm = log(select(x < half, fma(x, x, x), x))
    cdef real near = fma(f, polynomial(GAMMALN_NEAR_FIT, f),
                         select(x < <real>1.5, -logarithm, <real>0))
    cdef real rest = fma(inverse, polynomial(GAMMALN_FAR_FIT, inverse), <real>0.4189385332046727)
    return select(x <= <real>2.5, near, fma(x - half, logarithm - one, rest))


cdef inline real digamma(real x) noexcept nogil:
    """From 2.5 on, log x - P(1 / x) / x. Below that, the root and the two nearest poles are
    factors: (x - 1.46...) P(x - 1) / (x (x + 1))."""
    cdef real from_root
    if real is float:
        from_root = (x - <real>1.4616321325302124) - <real>1.2438149938918909e-08
    else:
        from_root = (x - 1.4616321449683622) - 9.549995429965697e-17
    cdef bint is_near = x < <real>2.5
    cdef real ratio = select(is_near, from_root, <real>1) / select(is_near, fma(x, x, x), x)
    return select(is_near, ratio * polynomial(DIGAMMA_NEAR_FIT, x - <real>1),
                  fma(-ratio, polynomial(DIGAMMA_FAR_FIT, ratio), log(x)))


cdef inline real trigamma(real x) noexcept nogil:
    """1 / x^2 + 1 / (x + 1)^2 + 1 / (x + 2)^2 + u + u^2 P(u), with u = 1 / (x + 3)."""
    cdef real one = 1, u = one / (x + <real>3)
    cdef real total = fma(u * polynomial(TRIGAMMA_FIT, u), u, u)
    cdef int k
    for k in range(3):
        u = one / (x + <real>(2 - k))
        total = fma(u, u, total)
    return total


# ---- and for x < 0

cdef inline real sine(real r) noexcept nogil:
    """sin(pi r) / pi for |r| <= 1/2. The polynomial is that over r, in r^2."""
    return r * polynomial(SINE_FIT, r * r)


cdef inline real reflected(Special function, real a, real at_a) noexcept nogil:
    """The function at -a, from its value at a > 0: gamma(a) gamma(-a) = -pi / (a sin(pi a))."""
    cdef real all_whole = 8388608.0 if real is float else 4503599627370496.0
    cdef real r = select(a < all_whole, a - ((a + all_whole) - all_whole), <real>0)
    cdef real s = sine(r), inverse = <real>1 / a, cosine
    if function == GAMMALN:  # whose value at minus infinity is SciPy's
        return select(r != 0, -(log(abs(s)) + (log(a) + at_a)),
                      select(a == <real>INFINITY, -a, <real>INFINITY))
    if function == DIGAMMA:
        cosine = <real>3.141592653589793 * sine(<real>0.5 - abs(r))
        return select(r == 0, <real>NAN, select(inverse == <real>INFINITY, inverse,
                                                (at_a + inverse) + cosine / s))
    s = <real>1 / s
    return select(at_a == <real>INFINITY, at_a, s * s + (inverse * inverse - at_a))


# ---- loops

cdef inline real at_positive(Special function, real x) noexcept nogil:
    if function == GAMMALN:
        return gammaln(x)
    return digamma(x) if function == DIGAMMA else trigamma(x)


cdef inline void gamma_loop(Special function, const real* x, Py_ssize_t n, Apart to) noexcept nogil:
    """Likelihoods have no negative arguments, so only a block that has one pays for them."""
    cdef real* result = <real*>to
    cdef Py_ssize_t i
    cdef int negatives = 0
    for i in range(n):
        result[i] = at_positive(function, abs(x[i]))
    for i in range(n):
        negatives += x[i] < 0
    if negatives:
        for i in range(n):
            result[i] = select(x[i] < 0, reflected(function, -x[i], result[i]), result[i])


cdef inline void loops(Special function, const real* x, Py_ssize_t n, Apart to) noexcept nogil:
    cdef Py_ssize_t i
    if function == GAMMALN:
        gamma_loop(GAMMALN, x, n, to)
    elif function == DIGAMMA:
        gamma_loop(DIGAMMA, x, n, to)
    elif function == TRIGAMMA:
        gamma_loop(TRIGAMMA, x, n, to)
    elif function == NORMAL_EXCESS:
        for i in range(n):
            (<real*>to)[i] = normal_excess(x[i])
    else:
        for i in range(n):
            (<real*>to)[i] = small_erf(x[i])


cdef void apply_special(Special function, const real* x, Py_ssize_t n, real* to) noexcept nogil:
    """n is a multiple of WHOLE, and `to` does not overlap x."""
    loops(function, x, n & -<Py_ssize_t>WHOLE, to)
