from libc.stdint cimport int64_t

from ..simd.vmath cimport real
from .rows cimport Table

cdef enum:
    SKIP = -1  # in place of a row

cdef void add_rows(const Table* table, const int64_t* row, const real* weight, Py_ssize_t n,
                   Py_ssize_t ahead, real* to, real* buffer) noexcept nogil
