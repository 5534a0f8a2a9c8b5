# Arithmetic on rows of up to a few hundred elements, such as an embedding table's.
#
# A row's last vector overlaps the one before. A masked load that began where the whole vectors end
# would still wait for the cache line after the row, which nothing has prefetched.

from .vmath cimport fma, real


cdef extern from "simd/vector.h" nogil:
    ctypedef struct Vector "lx_vector":
        pass
    enum: REGISTER_VECTORS "LX_REGISTER_VECTORS"
    Vector vector_of "lx_vector_of"(float)
    Vector load_vector "lx_load_vector"(const float*)
    Vector load_last "lx_load_last"(const float*, int)
    Vector load_bfloat16 "lx_load_bfloat16"(const char*)
    void store_vector "lx_store_vector"(float*, Vector)
    Vector fma_vector "lx_fma_vector"(Vector, Vector, Vector)
    float fold_vector "lx_fold_vector"(Vector)

cdef enum:
    ROWS_AT_ONCE = 6  # whose sums or factors fit in the registers


cdef inline real row_dot(const real* a, const real* b, Py_ssize_t n) noexcept nogil:
    """In `real` throughout."""
    cdef Py_ssize_t i, j
    cdef Vector vector = vector_of(0)
    cdef real lanes[16]
    cdef real total = 0
    if real is float and n >= 16:
        for i in range(n >> 4):
            vector = fma_vector(load_vector(<float*>a + 16 * i), load_vector(<float*>b + 16 * i),
                                vector)
        if n & 15:
            vector = fma_vector(load_last(<float*>a + n - 16, n & 15),
                                load_last(<float*>b + n - 16, n & 15), vector)
        return fold_vector(vector)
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


cdef inline void copy_row(real* y, const real* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if real is float and n >= 16:
        for i in range((n - 1) >> 4):
            store_vector(<float*>y + 16 * i, load_vector(<float*>x + 16 * i))
        store_vector(<float*>y + n - 16, load_vector(<float*>x + n - 16))
    else:
        for i in range(n):
            y[i] = x[i]


cdef inline void add_multiple(real* y, real factor, const real* x, Py_ssize_t n) noexcept nogil:
    """y += factor x."""
    cdef Py_ssize_t i
    cdef Vector last, a = vector_of(<float>factor)
    if real is float and n >= 16:
        last = fma_vector(a, load_vector(<float*>x + n - 16), load_vector(<float*>y + n - 16))
        for i in range((n - 1) >> 4):
            store_vector(<float*>y + 16 * i,
                         fma_vector(a, load_vector(<float*>x + 16 * i),
                                    load_vector(<float*>y + 16 * i)))
        store_vector(<float*>y + n - 16, last)
    else:
        for i in range(n):
            y[i] = fma(factor, x[i], y[i])


# ---- several rows at once, with the same bits as one at a time

cdef inline void dots_of_vectors(const float* a, const float** b, int count, Py_ssize_t n,
                                 float* to) noexcept nogil:
    """`count` is a constant, and n is at least 16."""
    cdef Vector sums[ROWS_AT_ONCE]
    cdef Vector vector
    cdef Py_ssize_t i
    cdef int k
    for k in range(count):
        sums[k] = vector_of(0)
    for i in range(n >> 4):
        vector = load_vector(a + 16 * i)
        for k in range(count):
            sums[k] = fma_vector(vector, load_vector(b[k] + 16 * i), sums[k])
    if n & 15:
        vector = load_last(a + n - 16, n & 15)
        for k in range(count):
            sums[k] = fma_vector(vector, load_last(b[k] + n - 16, n & 15), sums[k])
    for k in range(count):
        to[k] = fold_vector(sums[k])


cdef inline void row_dots(const real* a, const real** b, int count, Py_ssize_t n,
                          real* to) noexcept nogil:
    """to[k] = a . b[k], for up to ROWS_AT_ONCE rows."""
    cdef int k
    if real is float and n >= 16 and count == 6:
        dots_of_vectors(<float*>a, <const float**>b, 6, n, <float*>to)
    elif real is float and n >= 16 and count == 2:
        dots_of_vectors(<float*>a, <const float**>b, 2, n, <float*>to)
    else:
        for k in range(count):
            to[k] = row_dot(a, b[k], n)


cdef inline Vector vector_sum(const float* y, bint keeps, const Vector* factor, const float** x,
                              int count, Py_ssize_t at) noexcept nogil:
    cdef Vector total = load_vector(y + at) if keeps else vector_of(0)
    cdef int k
    for k in range(count):
        total = fma_vector(factor[k], load_vector(x[k] + at), total)
    return total


cdef inline void add_vectors(float* y, bint keeps, const float* factor, const float** x, int count,
                             Py_ssize_t n) noexcept nogil:
    """`count` is a constant, and n is at least 16."""
    cdef Vector factors[ROWS_AT_ONCE]
    cdef const float* rows[ROWS_AT_ONCE]  # a copy, which no store can change
    cdef Py_ssize_t i
    cdef int k
    for k in range(count):
        factors[k], rows[k] = vector_of(factor[k]), x[k]
    cdef Vector last = vector_sum(y, keeps, factors, rows, count, n - 16)
    for i in range((n - 1) >> 4):
        store_vector(y + 16 * i, vector_sum(y, keeps, factors, rows, count, 16 * i))
    store_vector(y + n - 16, last)


cdef inline void add_multiples(real* y, bint keeps, const real* factor, const real** x, int count,
                               Py_ssize_t n) noexcept nogil:
    """y = sum(factor[k] x[k]) for 1 to ROWS_AT_ONCE rows, plus y if it `keeps` its value."""
    cdef Py_ssize_t i
    cdef int k
    if real is double or n < 16:
        for k in range(count):
            for i in range(n):
                y[i] = fma(factor[k], x[k][i], y[i] if keeps or k else <real>0)
    elif count == 1:
        add_vectors(<float*>y, keeps, <float*>factor, <const float**>x, 1, n)
    elif count == 2:
        add_vectors(<float*>y, keeps, <float*>factor, <const float**>x, 2, n)
    elif count == 3:
        add_vectors(<float*>y, keeps, <float*>factor, <const float**>x, 3, n)
    elif count == 4:
        add_vectors(<float*>y, keeps, <float*>factor, <const float**>x, 4, n)
    elif count == 5:
        add_vectors(<float*>y, keeps, <float*>factor, <const float**>x, 5, n)
    else:
        add_vectors(<float*>y, keeps, <float*>factor, <const float**>x, 6, n)
