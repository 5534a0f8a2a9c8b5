from libc.stdint cimport int64_t

from ..simd.vmath cimport real
from .rows cimport MOST_AHEAD, Table

cdef enum:
    SKIP = -1  # in place of a row
    RUN = 32  # rows added in `real` before a sum moves to float64

# Neighbouring runs of entries, each with a row of its own for its sum.
cdef struct Runs:
    const Py_ssize_t* edges  # run k has the entries from edges[k] to edges[k + 1]
    Py_ssize_t count
    Py_ssize_t out_stride, out_ahead  # in bytes: to the next sum's row, and to one to prefetch or 0

cdef void add_runs_of_rows(const Table* table, const int64_t* row, const real* weight,
                           const Runs* runs, Py_ssize_t ahead, real* to,
                           real* buffer) noexcept nogil
cdef void add_many_rows(const Table* table, const int64_t* row, const real* weight, Py_ssize_t n,
                        real* to, real* buffers) noexcept nogil


cdef inline void add_rows(const Table* table, const int64_t* row, const real* weight, Py_ssize_t n,
                          Py_ssize_t ahead, real* to, real* buffer) noexcept nogil:
    """One run."""
    cdef Py_ssize_t edges[2]
    edges[0], edges[1] = 0, n
    cdef Runs runs = Runs(&edges[0], 1, 0, 0)
    add_runs_of_rows(table, row, weight, &runs, ahead, to, buffer)


cdef inline Py_ssize_t rows_ahead_in_sums(const Table* table) noexcept nogil:
    """A pass reads at most four cache lines of a row, however wide the row is."""
    return 32 if table.width * table.all.itemsize > 128 else <Py_ssize_t>MOST_AHEAD
