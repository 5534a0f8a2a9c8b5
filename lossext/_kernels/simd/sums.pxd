# Sums with a fixed order of additions, in lanes that vectorise without reassociation.

from .vmath cimport real

cdef enum:
    LANES = 32

# A sum that outlasts overflow, so that the mean of huge values is still found.
cdef struct Total:
    double moderate  # the sum of the blocks that are
    double shrunk  # in units of 2**64


cdef inline double fold_lanes(real* lanes) noexcept nogil:
    cdef double partial[8]
    cdef int j
    for j in range(8):
        partial[j] = (lanes[j] + lanes[j + 8]) + (lanes[j + 16] + lanes[j + 24])
    for j in range(4):
        partial[j] += partial[j + 4]
    return (partial[0] + partial[2]) + (partial[1] + partial[3])


cdef inline double block_sum(const real* x, Py_ssize_t n) noexcept nogil:
    """Keeps the precision of `real` for n up to a few hundred."""
    cdef real lanes[LANES]
    cdef Py_ssize_t i, j
    cdef double rest = 0
    for j in range(LANES):
        lanes[j] = 0
    for i in range(n // LANES):
        for j in range(LANES):
            lanes[j] += x[i * LANES + j]
    for i in range(n - n % LANES, n):
        rest += x[i]
    return fold_lanes(&lanes[0]) + rest


cdef inline bint is_moderate(double block) noexcept nogil:
    """Whether a block's sum is finite, with room for all the other blocks."""
    return abs(block) < 1e288


cdef inline void add_block(Total* total, double block, const real* x, Py_ssize_t n) noexcept nogil:
    """Add x, whose block_sum is `block`."""
    cdef Py_ssize_t i
    if is_moderate(block):
        total.moderate += block
    else:
        for i in range(n):
            total.shrunk += x[i] * 5.421010862427522e-20


cdef inline void add_total(Total* total, const Total* part) noexcept nogil:
    total.moderate += part.moderate
    total.shrunk += part.shrunk


cdef inline double quotient(const Total* total, double divisor) noexcept nogil:
    return total.moderate / divisor + total.shrunk / divisor * 18446744073709551616.0
