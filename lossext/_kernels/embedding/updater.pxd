cimport numpy as cnp

from .updates cimport Rule, Update


cdef class Updater:
    cdef Update update
    cdef readonly cnp.ndarray table
    cdef tuple state
    cdef readonly Py_ssize_t rows, width

    cdef Update* bound(self) except NULL
    cdef int use(self, Rule rule, Py_ssize_t state_width, tuple state) except -1
