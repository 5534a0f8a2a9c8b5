cimport numpy as cnp

from .operands cimport Frame, Operand

# Puts n terms, from position `start` of the frame on, into `to`. n is at most BLOCK.
ctypedef void (*FindTerms)(void* context, int thread, Py_ssize_t start, Py_ssize_t n,
                           double* to) noexcept nogil

# A sum over repeats, with the frame's elements visited as (outer, repeats, inner).
cdef struct RepeatSum:
    FindTerms find_terms
    void* context
    Operand out  # over (outer, inner)
    Py_ssize_t outer, repeats, inner
    # A task takes `group` of outer, `chunk` of repeats and one of the `strips` of inner.
    Py_ssize_t group, chunk, chunks, strips, tasks
    double* partial  # (chunks, outer, inner), if there is more than one chunk

cdef void plan_repeats(RepeatSum* cut, Frame* frame, cnp.ndarray out) noexcept
cdef int sum_repeats(RepeatSum* cut, FindTerms find_terms, void* context, int team) except -1
