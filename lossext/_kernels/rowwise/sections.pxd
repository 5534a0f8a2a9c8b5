from ..arrays.outcomes cimport Outcome
from .one_tile cimport Job

cdef void size_sections(Job* job, Py_ssize_t side_by_side, Py_ssize_t section_bytes) noexcept
cdef Outcome run_in_sections(Job* job, Py_ssize_t side_by_side, double* class_sums) except *
