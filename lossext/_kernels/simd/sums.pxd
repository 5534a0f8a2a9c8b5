# Sums with a fixed order of additions, in lanes that vectorise without reassociation.

from .vmath cimport fma, magnitude, real, select

cdef enum:
    LANES = 32

# A sum that outlasts overflow, so that the mean of huge values is still found.
cdef struct Total:
    double plain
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


cdef inline real row_dot(const real* a, const real* b, Py_ssize_t n) noexcept nogil:
    """A dot product in `real` throughout, for rows so short that folding the lanes is much of it."""
    cdef real lanes[16]
    cdef real total = 0
    cdef Py_ssize_t i, j
    cdef int lane, done = <int>(16 - n % 16)
    if n < 16:
        for j in range(n):
            total = fma(a[j], b[j], total)
        return total
    # The last 16 elements overlap the whole groups, and give only what those leave out.
    for lane in range(16):
        lanes[lane] = select(lane >= done, a[n - 16 + lane] * b[n - 16 + lane], <real>0)
    for i in range(n // 16):
        for j in range(16):
            lanes[j] = fma(a[16 * i + j], b[16 * i + j], lanes[j])
    for j in range(8):
        lanes[j] += lanes[j + 8]
    for j in range(4):
        lanes[j] += lanes[j + 4]
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])


cdef inline bint is_moderate(double block) noexcept nogil:
    """Whether a block's sum is finite, with room for all the other blocks."""
    return magnitude(block) < 1e288


cdef inline void add_block(Total* total, double block, const real* x, Py_ssize_t n) noexcept nogil:
    """Add x, whose block_sum is `block`."""
    cdef Py_ssize_t i
    if is_moderate(block):
        total.plain += block
    else:
        for i in range(n):
            total.shrunk += x[i] * 5.421010862427522e-20


cdef inline void add_total(Total* total, const Total* part) noexcept nogil:
    total.plain += part.plain
    total.shrunk += part.shrunk


cdef inline double quotient(const Total* total, double divisor) noexcept nogil:
    return total.plain / divisor + total.shrunk / divisor * 18446744073709551616.0
