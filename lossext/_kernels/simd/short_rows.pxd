# Arithmetic on rows of up to a few hundred elements, such as an embedding table's.
#
# A row's last line overlaps the one before. A masked load that began where the whole lines end
# would still wait for the cache line after the row, which nothing has prefetched.

from .vmath cimport fma, real


cdef extern from "simd/line.h" nogil:
    ctypedef struct Line "lx_line":
        pass
    enum: REGISTER_LINES "LX_REGISTER_LINES"
    Line line_of "lx_line_of"(float)
    Line load_line "lx_load_line"(const float*)
    Line load_last "lx_load_last"(const float*, int)
    void store_line "lx_store_line"(float*, Line)
    Line fma_line "lx_fma_line"(Line, Line, Line)
    float fold_line "lx_fold_line"(Line)


cdef inline real row_dot(const real* a, const real* b, Py_ssize_t n) noexcept nogil:
    """In `real` throughout."""
    cdef Py_ssize_t i, j
    cdef Line line = line_of(0)
    cdef real lanes[16]
    cdef real total = 0
    if real is float and n >= 16:
        for i in range(n >> 4):
            line = fma_line(load_line(<float*>a + 16 * i), load_line(<float*>b + 16 * i), line)
        if n & 15:
            line = fma_line(load_last(<float*>a + n - 16, n & 15),
                            load_last(<float*>b + n - 16, n & 15), line)
        return fold_line(line)
    for j in range(n & -16, n):
        total = fma(a[j], b[j], total)
    if n >= 16:
        for j in range(16):
            lanes[j] = 0
        for i in range(n >> 4):
            for j in range(16):
                lanes[j] = fma(a[16 * i + j], b[16 * i + j], lanes[j])
        for j in range(16):
            total += lanes[j]
    return total


cdef inline void add_multiple(real* y, real factor, const real* x, Py_ssize_t n) noexcept nogil:
    """y += factor x."""
    cdef Py_ssize_t i
    cdef Line last, a = line_of(<float>factor)
    if real is float and n >= 16:
        last = fma_line(a, load_line(<float*>x + n - 16), load_line(<float*>y + n - 16))
        for i in range((n - 1) >> 4):
            store_line(<float*>y + 16 * i,
                       fma_line(a, load_line(<float*>x + 16 * i), load_line(<float*>y + 16 * i)))
        store_line(<float*>y + n - 16, last)
    else:
        for i in range(n):
            y[i] = fma(factor, x[i], y[i])
