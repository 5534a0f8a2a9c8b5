# Arithmetic on rows of up to a few hundred elements, such as an embedding table's.

from .vmath cimport fma, real


cdef extern from "simd/line.h" nogil:
    ctypedef struct Line "lx_line":
        pass
    Line line_of "lx_line_of"(float)
    Line load_line "lx_load_line"(const float*)
    Line load_part "lx_load_part"(const float*, int)
    void store_line "lx_store_line"(float*, Line)
    void store_part "lx_store_part"(float*, int, Line)
    Line fma_line "lx_fma_line"(Line, Line, Line)
    float fold_line "lx_fold_line"(Line)


cdef inline real row_dot(const real* a, const real* b, Py_ssize_t n) noexcept nogil:
    """In `real` throughout."""
    cdef Py_ssize_t i, j, whole = n & -16
    cdef Line line = line_of(0)
    cdef double lanes[16]
    cdef double total = 0
    if real is float:
        for i in range(n >> 4):
            line = fma_line(load_line(a + 16 * i), load_line(b + 16 * i), line)
        if n & 15:
            line = fma_line(load_part(a + whole, n & 15), load_part(b + whole, n & 15), line)
        return fold_line(line)
    else:
        for j in range(16):
            lanes[j] = 0
        for i in range(n >> 4):
            for j in range(16):
                lanes[j] = fma(a[16 * i + j], b[16 * i + j], lanes[j])
        for j in range(whole, n):
            total = fma(a[j], b[j], total)
        for j in range(16):
            total += lanes[j]
        return total


cdef inline void add_multiple(real* y, real factor, const real* x, Py_ssize_t n) noexcept nogil:
    """y += factor x."""
    cdef Py_ssize_t i, whole = n & -16
    cdef Line a = line_of(<float>factor)
    if real is float:
        for i in range(n >> 4):
            store_line(y + 16 * i, fma_line(a, load_line(x + 16 * i), load_line(y + 16 * i)))
        if n & 15:
            store_part(y + whole, n & 15,
                       fma_line(a, load_part(x + whole, n & 15), load_part(y + whole, n & 15)))
    else:
        for i in range(n):
            y[i] = fma(factor, x[i], y[i])
