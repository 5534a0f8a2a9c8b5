cimport numpy as cnp
from libc.stdint cimport int64_t

from ..arrays.operands cimport Operand
from .segments cimport Segments

cpdef enum Mode:
    SUM, MEAN, MAX


cdef class Bags:
    cdef readonly cnp.ndarray indices, table
    cdef readonly object starts, weights
    cdef readonly Py_ssize_t count
    cdef readonly Mode mode
    cdef readonly int64_t padding

    cdef void bind_ids(self, Segments* segments, Operand* ids, Operand* weights) noexcept


cdef Bags bags_if_plain(object indices, cnp.ndarray table, object offsets, Mode mode,
                        object weights)
