cimport numpy as cnp

from ..arrays.operands cimport Frame
from .one_tile cimport Job
from .tiles cimport RowFormula

cdef enum:
    TILE_BYTES = 24576

cdef void start_job(Job* job, RowFormula formula, cnp.ndarray first, int axis, Frame* frame,
                    Frame* items) noexcept
cdef int unpack(Job* job, const Frame* items, request, labels, class_weight,
                cnp.ndarray class_sums, Py_ssize_t groups) except -1
cdef Py_ssize_t items_in(const Job* job, Py_ssize_t tile_bytes) noexcept
cdef void size_tiles(Job* job, Py_ssize_t tile_items) noexcept
cdef Py_ssize_t reserve_tile(Job* job) noexcept
cdef int place_all(Job* job, const Frame* frame, tuple given) except -1
cdef object give_memory(Job* job, Py_ssize_t tasks, int team)
cdef void add_class_sums(const Job* job, Py_ssize_t tasks, double* to) noexcept nogil
