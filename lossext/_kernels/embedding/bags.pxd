cimport numpy as cnp
from libc.stdint cimport INT64_MIN, int64_t

from ..arrays.operands cimport Operand
from .segments cimport Segments

cpdef enum Mode:
    SUM, MEAN, MAX

# Bags, for the length of one call. An entry is a position in the ids, counted in C order.
cdef struct Lookup:
    Segments bags
    Operand ids, weights
    int64_t table_rows, padding
    Mode mode
    bint failed  # some task has met an id that is no row


cdef class Bags:
    cdef readonly cnp.ndarray indices, table, starts, weights, winners
    cdef readonly Py_ssize_t count
    cdef readonly Mode mode
    cdef readonly object padding

    cdef void bind_ids(self, Segments* segments, Operand* ids, Operand* weights) noexcept
    cdef int bind_lookup(self, Lookup* lookup) except -1


cpdef int refuse_huge_view(str name, cnp.ndarray ids) except -1
cdef cnp.ndarray flat_int64(str name, cnp.ndarray ids)
cdef int bind_flat(Lookup* lookup, cnp.ndarray ids, int64_t table_rows, object padding) except -1
cdef bint read_rows(Lookup* lookup, Py_ssize_t start, Py_ssize_t n, int64_t* rows) noexcept nogil
cdef int check_lookups(Lookup* lookups, Py_ssize_t count) except -1
cdef int raise_if_failed(Lookup* lookups, Py_ssize_t count) except -1


cdef inline int64_t no_padding() noexcept nogil:
    return INT64_MIN
