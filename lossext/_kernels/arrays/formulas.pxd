from ..simd.vmath cimport real

cdef enum:
    ARRAYS = 3  # the most that a formula takes

# Room for a struct of options that only the formula knows, with fields of 8 bytes.
cdef struct Options:
    double room[6]

cdef struct Bounds:
    bint bounded
    bint excludes_zero
    double low
    double high


cdef class Domain:
    cdef Bounds bounds
    cdef readonly str words  # for the error


cdef class Formula:
    cdef Options options
    cdef Bounds bounds[ARRAYS]
    cdef readonly tuple domains
    cdef object owner  # of any memory that the options point to

    cdef int set_options(self, const void* options, size_t size) except -1


cdef inline bint is_outside(const Bounds* bounds, real x) noexcept nogil:
    return (x < <real>bounds.low) | (x > <real>bounds.high) | (bounds.excludes_zero & (x == 0))


cdef inline bint any_outside(const Bounds* bounds, const real* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef int found = 0
    cdef real low = <real>bounds.low, high = <real>bounds.high
    for i in range(n):
        found |= (x[i] < low) | (x[i] > high)
    if bounds.excludes_zero:
        for i in range(n):
            found |= x[i] == 0
    return found != 0
