from libc.stdint cimport int64_t

from ..simd.vmath cimport real
from .rows cimport MOST_AHEAD, Table

cdef enum:
    SKIP = -1  # in place of a row
    RUN = 32  # rows added in `real` before a sum moves to float64

cdef void add_rows(const Table* table, const int64_t* row, const real* weight, Py_ssize_t n,
                   Py_ssize_t ahead, real* to, real* buffer) noexcept nogil
cdef void add_many_rows(const Table* table, const int64_t* row, const real* weight, Py_ssize_t n,
                        real* to, real* buffers) noexcept nogil


cdef inline Py_ssize_t rows_ahead_in_sums(const Table* table) noexcept nogil:
    """A pass reads at most four cache lines of a row, however wide the row is."""
    return 32 if table.width * table.all.itemsize > 128 else <Py_ssize_t>MOST_AHEAD
