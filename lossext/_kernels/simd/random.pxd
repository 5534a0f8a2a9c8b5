# A counter-based generator: a draw is a hash of a key and the draw's number. It needs no state, so
# any thread can make any draw, and a run resumes from a count.

from libc.stdint cimport uint64_t


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    """SplitMix64's finaliser (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL
    return x ^ (x >> 31)


cdef inline uint64_t random_bits(uint64_t key, uint64_t number) noexcept nogil:
    """`key` is itself a result of this, or of `mix`. The multiplier is 2^64 over the golden
    ratio."""
    return mix(key + (number + 1) * 0x9e3779b97f4a7c15ULL)


cdef inline double unit_interval(uint64_t bits) noexcept nogil:
    """Uniform in [0, 1)."""
    return <double><long long>(bits >> 11) * 1.1102230246251565e-16
