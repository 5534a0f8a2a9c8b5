from libc.stdint cimport int32_t, int64_t

from ..simd.vmath cimport real
from .rows cimport Table

cdef enum:
    SKIP = -1  # in place of a row
    RUN = 32  # rows added in `real` before a sum moves to float64

# Entry i is weight[i] source[row[i]].
cdef struct Terms:
    const Table* source
    const int64_t* row  # has `ahead` more entries, whose rows are prefetched
    const void* weight  # holds `real`
    Py_ssize_t ahead
    # NULL, or for the gradient of max bags: each entry's rank in its bag, which is -1 in any other
    # kind of bag; and for each element of the source, the rank that gets it.
    const int32_t* rank
    const int32_t* winners
    # Two rows of scratch:
    void* buffer
    double* total

# Neighbouring segments of the entries, each with a row of its own for its sum.
cdef struct Sums:
    const Py_ssize_t* edges  # segment k has the entries from edges[k] to edges[k + 1]
    Py_ssize_t count
    const double* divisors  # or NULL
    Py_ssize_t out_stride, out_ahead  # in bytes: to the next sum's row, and to one to prefetch or 0

cdef void sum_segments(const Terms* terms, const Sums* sums, real* to) noexcept nogil
cdef void sum_in_float64(const Terms* terms, Py_ssize_t first, Py_ssize_t end, double* total,
                         real* part) noexcept nogil
cdef void write_quotient(const double* total, double divisor, Py_ssize_t width,
                         real* to) noexcept nogil


cdef inline void add_many_rows(const Table* table, const int64_t* row, const real* weight,
                               Py_ssize_t n, real* to, real* buffers) noexcept nogil:
    """One segment, of rows that are in the cache. `buffers` holds two rows of float64."""
    cdef Py_ssize_t edges[2]
    edges[0], edges[1] = 0, n
    cdef Terms terms = Terms(table, row, weight, 0, NULL, NULL, buffers,
                             <double*>buffers + table.width)
    cdef Sums sums = Sums(&edges[0], 1, NULL, 0, 0)
    sum_segments(&terms, &sums, to)
