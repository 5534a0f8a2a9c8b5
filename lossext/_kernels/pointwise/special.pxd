from ..simd.vmath cimport real

cdef enum Special:
    GAMMALN, DIGAMMA, TRIGAMMA, NORMAL_EXCESS, SMALL_ERF

cdef void apply_special(Special function, const real* x, Py_ssize_t n, real* to) noexcept nogil
