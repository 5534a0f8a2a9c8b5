# Conversions between packed runs of an array's own type and the types that kernels compute in.

from libc.stdint cimport int16_t, int32_t, int64_t, int8_t, uint16_t, uint32_t, uint64_t, uint8_t

from ..simd.vmath cimport Bits32, real, select
from .operands cimport Kind, not_whole

cdef extern from "simd/float16.h" nogil:
    Py_ssize_t lx_widen_halves(const void* source, Py_ssize_t n, void* to)
    Py_ssize_t lx_narrow_singles(const void* source, Py_ssize_t n, void* to)

ctypedef long double long_double

ctypedef fused stored:
    float
    double
    long_double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused computed:
    float
    double
    int64_t


cdef inline float from_bfloat16(uint16_t half) noexcept nogil:
    cdef Bits32 single
    single.bits = <uint32_t>half << 16
    return single.value


cdef inline uint16_t to_bfloat16(float value) noexcept nogil:
    cdef Bits32 single
    single.value = value
    cdef uint32_t nearest = (single.bits + 0x7fffU + ((single.bits >> 16) & 1U)) >> 16
    return <uint16_t>(nearest if value == value else 0x7fc0U)


cdef inline float from_float16(uint16_t half) noexcept nogil:
    cdef Bits32 single
    cdef uint32_t size = half & 0x7fffU
    single.bits = (size << 13) + (0x70000000U if size >= 0x7c00U else 0x38000000U)
    single.value = select(size < 0x400U, <float><int32_t>size * <float>5.9604644775390625e-08,
                          single.value)
    single.bits |= <uint32_t>(half & 0x8000U) << 16
    return single.value


cdef inline uint16_t to_float16(float value) noexcept nogil:
    cdef Bits32 single, subnormal
    single.value = value
    cdef int32_t size = single.bits & 0x7fffffffU
    # The last place of 0.5 is the smallest float16, so the addition does the rounding.
    subnormal.value = abs(value) + <float>0.5
    cdef int32_t half = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13
    half = <int32_t>subnormal.bits - 0x3f000000 if size < 0x38800000 else half
    half = 0x7e00 if size > 0x7f800000 else min(half, 0x7c00)
    return <uint16_t>(half | ((single.bits >> 16) & 0x8000U))


cdef inline void _cast(const stored* source, Py_ssize_t n, computed* to) noexcept nogil:
    cdef Py_ssize_t i
    cdef stored x
    for i in range(n):
        x = source[i]
        if computed is int64_t and (stored is float or stored is double or stored is long_double):
            to[i] = <int64_t>x if -9e18 < x < 9e18 and <stored><int64_t>x == x else not_whole()
        elif computed is int64_t and stored is uint64_t:
            to[i] = not_whole() if x >> 63 else <int64_t>x
        else:
            to[i] = <computed>x


cdef inline void widen_float16(const uint16_t* source, Py_ssize_t n, computed* to) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(lx_widen_halves(source, n, to) if sizeof(computed) == 4 else 0, n):
        to[i] = <computed>from_float16(source[i])


cdef inline void decode(Kind kind, const char* source, Py_ssize_t n, computed* to) noexcept nogil:
    cdef Py_ssize_t i
    if kind == Kind.FLOAT32:
        _cast(<const float*>source, n, to)
    elif kind == Kind.FLOAT64:
        _cast(<const double*>source, n, to)
    elif kind == Kind.LONG_DOUBLE:
        _cast(<const long_double*>source, n, to)
    elif kind == Kind.INT8:
        _cast(<const int8_t*>source, n, to)
    elif kind == Kind.INT16:
        _cast(<const int16_t*>source, n, to)
    elif kind == Kind.INT32:
        _cast(<const int32_t*>source, n, to)
    elif kind == Kind.INT64:
        _cast(<const int64_t*>source, n, to)
    elif kind == Kind.UINT8:
        _cast(<const uint8_t*>source, n, to)
    elif kind == Kind.UINT16:
        _cast(<const uint16_t*>source, n, to)
    elif kind == Kind.UINT32:
        _cast(<const uint32_t*>source, n, to)
    elif kind == Kind.UINT64:
        _cast(<const uint64_t*>source, n, to)
    elif kind == Kind.BOOL:
        for i in range(n):
            to[i] = <computed><int>min((<const uint8_t*>source)[i], <uint8_t>1)
    elif kind == Kind.FLOAT16:
        widen_float16(<const uint16_t*>source, n, to)
    else:
        for i in range(n):
            to[i] = <computed>from_bfloat16((<const uint16_t*>source)[i])


cdef inline void encode(Kind kind, const real* source, Py_ssize_t n, char* to) noexcept nogil:
    """Results are only ever stored in float types."""
    cdef Py_ssize_t i
    if kind == Kind.FLOAT32:
        for i in range(n):
            (<float*>to)[i] = <float>source[i]
    elif kind == Kind.FLOAT64:
        for i in range(n):
            (<double*>to)[i] = source[i]
    elif kind == Kind.LONG_DOUBLE:
        for i in range(n):
            (<long_double*>to)[i] = source[i]
    elif kind == Kind.FLOAT16:
        for i in range(lx_narrow_singles(source, n, to) if sizeof(real) == 4 else 0, n):
            (<uint16_t*>to)[i] = to_float16(<float>source[i])
    else:
        for i in range(n):
            (<uint16_t*>to)[i] = to_bfloat16(<float>source[i])
