cimport numpy as cnp

cpdef bint is_readable(object value) noexcept
cpdef cnp.dtype float_type(cnp.ndarray array)
cpdef cnp.dtype precision_of(cnp.ndarray array)
cpdef cnp.ndarray empty_like(cnp.ndarray array)
cpdef bint broadcasts_to(shape, target) except -1
cpdef object largest(tuple names, arrays)
