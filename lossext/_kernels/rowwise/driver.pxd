cimport numpy as cnp

from ..arrays.operands cimport Frame
from ..arrays.request cimport Labels, Request
from .one_tile cimport TiledCall
from .tiles cimport RowFormula

cdef enum:
    TILE_BYTES = 24576

cdef void start_call(TiledCall* call, RowFormula formula, cnp.ndarray first, int axis, Frame* frame,
                     Frame* items) noexcept
cdef int unpack(TiledCall* call, RowFormula formula, const Frame* items, Request request,
                Labels labels, cnp.ndarray class_input, cnp.ndarray class_sums,
                Py_ssize_t groups) except -1
cdef Py_ssize_t items_in(const TiledCall* call, Py_ssize_t tile_bytes) noexcept
cdef void size_tiles(TiledCall* call, Py_ssize_t tile_items) noexcept
cdef Py_ssize_t reserve_tile(TiledCall* call) noexcept
cdef int bind_all(TiledCall* call, const Frame* frame, tuple given) except -1
cdef object give_memory(TiledCall* call, Py_ssize_t tasks, int team)
cdef void add_class_sums(const TiledCall* call, Py_ssize_t tasks, double* to) noexcept nogil
