# Scalar maths without branches or library calls, so that a loop over it vectorises.
#
# Cython writes every bare literal as a C double, which would widen float32 arithmetic: constants
# that take part in arithmetic are cast or held in `real` variables.
#
# Cython's max(x, y) and min(x, y) keep a NaN in x and drop one in y, so the bound goes second.
#
# The polynomials are Chebyshev fits (mpmath.chebyfit) of the function and range named with them.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint32_t, uint64_t

ctypedef fused real:
    float
    double

cdef extern from "simd/machine.h" nogil:
    float lx_fmaf(float, float, float)
    double lx_fma(double, double, double)
    float lx_sqrtf "sqrtf"(float)
    double lx_sqrt "sqrt"(double)
    bint lx_unorderedf "isunordered"(float, float)
    bint lx_unordered "isunordered"(double, double)
    void prefetch "lx_prefetch"(const void*)
    void prefetch_write "lx_prefetch_write"(const void*)  # and away from other cores
    void prefetch_far "lx_prefetch_far"(const void*)  # to the second-level cache

cdef union Bits32:
    float value
    uint32_t bits

cdef union Bits64:
    double value
    uint64_t bits


cdef inline real fma(real a, real b, real c) noexcept nogil:
    if real is float:
        return lx_fmaf(a, b, c)
    else:
        return lx_fma(a, b, c)


cdef inline real sqrt(real x) noexcept nogil:
    if real is float:
        return lx_sqrtf(x)
    else:
        return lx_sqrt(x)


cdef inline real select(bint condition, real yes, real no) noexcept nogil:
    """Both sides are computed first, which keeps the choice a vector blend."""
    return yes if condition else no


cdef inline real times(real weight, real x) noexcept nogil:
    """weight * x, and 0 for a weight of 0 even if x is infinite or NaN."""
    return select(weight == 0, <real>0, weight * x)


cdef inline bint isunordered(real a, real b) noexcept nogil:
    """Whether either is NaN, in one comparison."""
    if real is float:
        return lx_unorderedf(a, b)
    else:
        return lx_unordered(a, b)


cdef inline bint is_infinite(real x) noexcept nogil:
    return abs(x) == <real>INFINITY


cdef inline real smallest_normal(real like) noexcept nogil:
    if real is float:
        return <real>1.1754943508222875e-38
    else:
        return 2.2250738585072014e-308


# ---- exp

cdef inline real _rounder(real like) noexcept nogil:
    """Adding this rounds to a whole number, which then sits in the low bits."""
    if real is float:
        return <real>12582912.0
    else:
        return 6755399441055744.0


cdef inline real _power_of_two(real rounded, int shift) noexcept nogil:
    """2 ** (n + shift) for rounded = n + _rounder; 0 just below the normal range."""
    cdef Bits32 bits32
    cdef Bits64 bits64
    if real is float:
        bits32.value = rounded
        bits32.bits = (bits32.bits + <uint32_t>(127 + shift)) << 23
        return bits32.value
    else:
        bits64.value = rounded
        bits64.bits = (bits64.bits + <uint64_t>(1023 + shift)) << 52
        return bits64.value


cdef inline real _add_ln2s(real n, real x) noexcept nogil:
    """x + n ln 2, for an x that nearly cancels it. The first product is exact."""
    if real is float:
        return fma(n, <real>1.4286068203094173e-06, fma(n, <real>0.693145751953125, x))
    else:
        return fma(n, <real>1.9082149292705877e-10, fma(n, <real>0.6931471803691238, x))


cdef inline real _split_exp(real x, real* rounded) noexcept nogil:
    """The m of exp(x) = (1 + m) 2**n, with n + _rounder left in `rounded`."""
    cdef real r, q
    rounded[0] = fma(x, <real>1.4426950408889634, _rounder(x))
    r = _add_ln2s(_rounder(x) - rounded[0], x)
    # (exp(r) - 1 - r) / r**2 for |r| <= 0.3467
    if real is float:
        q = fma(<real>0.0013926203361634337, r, <real>0.008363194882419041)
        q = fma(q, r, <real>0.0416665544984137)
        q = fma(q, r, <real>0.166665768946066)
    else:
        q = fma(<real>2.0914707069612355e-09, r, <real>2.510524515390137e-08)
        q = fma(q, r, <real>2.7557273594799413e-07)
        q = fma(q, r, <real>2.755725533255441e-06)
        q = fma(q, r, <real>2.480158732558584e-05)
        q = fma(q, r, <real>0.00019841269874873975)
        q = fma(q, r, <real>0.0013888888888883737)
        q = fma(q, r, <real>0.00833333333332612)
        q = fma(q, r, <real>0.04166666666666667)
        q = fma(q, r, <real>0.1666666666666667)
    return fma(fma(q, r, <real>0.5), r * r, r)


cdef inline real exp_and_expm1(real x, real* minus_one) noexcept nogil:
    """exp(x) for x <= 0, with exp(x) - 1 left in `minus_one`.

    The scale is 2**64 too large until the last product, which rounds subnormal results once.
    At the floor it is exactly 0, so masked logits never take a processor's slow subnormal path.
    """
    cdef real rounded, floor, shrink = 5.421010862427522e-20
    if real is float:
        floor = -132.3
    else:
        floor = -753.4
    cdef real m = _split_exp(max(x, floor), &rounded)
    cdef real scale = _power_of_two(rounded, 64)
    minus_one[0] = fma(m, scale * shrink, scale * shrink - <real>1)
    return fma(m, scale, scale) * shrink


cdef inline real exp_nonpositive(real x) noexcept nogil:
    """exp(x) for x <= 0."""
    cdef real unused
    return exp_and_expm1(x, &unused)


cdef inline real exp(real x) noexcept nogil:
    cdef real rounded, limit
    if real is float:
        limit = 150
    else:
        limit = 1100
    cdef real m = _split_exp(min(max(x, -limit), limit), &rounded)
    # 2**n in two halves, each a normal number even where the result overflows or is subnormal.
    cdef real half = fma(rounded - _rounder(x), <real>0.5, _rounder(x))
    cdef real scale = _power_of_two(half, 0)
    return fma(m, scale, scale) * _power_of_two(rounded - half + _rounder(x), 0)


cdef inline real exp_remainder(real z) noexcept nogil:
    """(exp(z) - 1 - z) / z**2 for |z| <= 1."""
    cdef real q
    if real is float:
        q = fma(<real>2.8062802582276946e-06, z, <real>2.535851224463976e-05)
        q = fma(q, z, <real>0.00019838101968683888)
        q = fma(q, z, <real>0.0013885396911807102)
        q = fma(q, z, <real>0.00833333967591706)
        q = fma(q, z, <real>0.04166673659523746)
    else:
        q = fma(<real>7.746178593018827e-13, z, <real>1.1639194124150522e-11)
        q = fma(q, z, <real>1.6057679623801638e-10)
        q = fma(q, z, <real>2.0874435575864273e-09)
        q = fma(q, z, <real>2.5052117695907823e-08)
        q = fma(q, z, <real>2.755733506893373e-07)
        q = fma(q, z, <real>2.7557319191381816e-06)
        q = fma(q, z, <real>2.4801587246096818e-05)
        q = fma(q, z, <real>0.00019841269841324198)
        q = fma(q, z, <real>0.0013888888888981404)
        q = fma(q, z, <real>0.008333333333333299)
        q = fma(q, z, <real>0.04166666666666609)
    return fma(fma(q, z, <real>0.16666666666666666), z, <real>0.5)


cdef inline real expm1_small(real z) noexcept nogil:
    """exp(z) - 1 for |z| <= 1."""
    return fma(z * z, exp_remainder(z), z)


# ---- log

cdef inline real _split_log(real x, real* exponent) noexcept nogil:
    """The m of x = m 2**exponent, between sqrt(1/2) and sqrt(2), for a normal x."""
    cdef Bits32 bits32, exponent32
    cdef Bits64 bits64, exponent64
    # The exponent becomes a float by way of the low bits of a large one: before AVX-512 there is
    # no vector conversion from 64-bit integers.
    if real is float:
        bits32.value = x
        bits32.bits += 0x3f800000U - 0x3f3504f3U
        exponent32.bits = (bits32.bits >> 23) | 0x4b000000U
        exponent[0] = exponent32.value - <real>(8388608.0 + 127)
        bits32.bits = (bits32.bits & 0x007fffffU) + 0x3f3504f3U
        return bits32.value
    else:
        bits64.value = x
        bits64.bits += 0x3ff0000000000000ULL - 0x3fe6a09e667f3bcdULL
        exponent64.bits = (bits64.bits >> 52) | 0x4330000000000000ULL
        exponent[0] = exponent64.value - (4503599627370496.0 + 1023)
        bits64.bits = (bits64.bits & 0x000fffffffffffffULL) + 0x3fe6a09e667f3bcdULL
        return bits64.value


cdef inline real _log_plus(real x, real correction) noexcept nogil:
    """log(x) + correction, for a correction that is small beside 1."""
    cdef real k, q
    cdef bint subnormal = x < smallest_normal(x)
    cdef real f = _split_log(x * select(subnormal, <real>18014398509481984.0, <real>1), &k)
    k -= select(subnormal, <real>54, <real>0)
    f -= <real>1
    cdef real s = f / (<real>2 + f), z = s * s, half_square = <real>0.5 * f * f
    # (2 atanh(s) - 2 s) / s**3 in z = s**2 <= 0.02944
    if real is float:
        q = fma(<real>0.29580046168312196, z, <real>0.3998877843365144)
        q = fma(q, z, <real>0.6666668504478588)
    else:
        q = fma(<real>0.14616576421644387, z, <real>0.15331711346672997)
        q = fma(q, z, <real>0.18182889433757515)
        q = fma(q, z, <real>0.22222211130560726)
        q = fma(q, z, <real>0.28571428626001427)
        q = fma(q, z, <real>0.3999999999989945)
        q = fma(q, z, <real>0.666666666666667)
    q = fma(s, fma(q, z, half_square), correction)
    if real is float:
        q = fma(k, <real>0.693145751953125,
                f - (half_square - fma(k, <real>1.4286068203094173e-06, q)))
    else:
        q = fma(k, <real>0.6931471803691238,
                f - (half_square - fma(k, <real>1.9082149292705877e-10, q)))
    # One test of 0 < x < infinity would become seven integer operations in clang.
    q = select(x < <real>INFINITY, q, x)
    return select(x < 0, <real>NAN, select(x == 0, -<real>INFINITY, q))


cdef inline real log(real x) noexcept nogil:
    return _log_plus(x, <real>0)


cdef inline real log_sum(real a, real b) noexcept nogil:
    """log(a + b), with the digits that rounding the sum would lose."""
    cdef real total = a + b
    return _log_plus(total, (min(a, b) - (total - max(a, b))) / total)


cdef inline real log1p(real x) noexcept nogil:
    return log_sum(x, <real>1)


cdef inline real log1p_unit(real x) noexcept nogil:
    """log(1 + x) for 0 <= x <= 1, which needs no range reduction."""
    cdef real s = x / (<real>2 + x), z = s * s, q
    # (2 atanh(s) - 2 s) / s**3 in z = s**2 <= 1/9
    if real is float:
        q = fma(<real>0.2322432922402335, z, <real>0.21706575800880373)
        q = fma(q, z, <real>0.28592357994302836)
        q = fma(q, z, <real>0.3999970633192972)
    else:
        q = fma(<real>0.1616404561194353, z, <real>0.08800738486144674)
        q = fma(q, z, <real>0.12001072809590713)
        q = fma(q, z, <real>0.13314144209654935)
        q = fma(q, z, <real>0.15385570064958623)
        q = fma(q, z, <real>0.18181789436132859)
        q = fma(q, z, <real>0.22222222717427864)
        q = fma(q, z, <real>0.2857142856710876)
        q = fma(q, z, <real>0.40000000000014585)
    return fma(s, fma(fma(q, z, <real>0.6666666666666666), z, -x), x)
