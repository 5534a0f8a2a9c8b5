from libc.stdint cimport int32_t, int64_t, uint64_t

from ..simd.vmath cimport real
from .rows cimport Table

cdef bint keep_maxima(const Table* table, const int64_t* rows, Py_ssize_t n, int32_t rank,
                      bint is_empty, real* best, int32_t* winner, real* buffer) noexcept nogil
cdef void dot_rows(const Table* table, const int64_t* rows, Py_ssize_t n, const real* vector,
                   double* dots, real* buffers) noexcept nogil
cdef void limit_norm(const Table* table, int64_t row, double max_norm, double power,
                     double* buffers) noexcept nogil
cdef void draw_uniform(uint64_t key, double bound, Py_ssize_t n, float* to) noexcept nogil
