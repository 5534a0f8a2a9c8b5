# What a task reports: its share of a sum, or the first element that it could not use. A kernel
# never raises in a thread.

from libc.math cimport INFINITY

from ..simd.sums cimport Total, add_total, quotient
from .operands cimport Frame, index_at

cdef enum:
    BLOCK = 512  # items worked on at a time: the buffers stay in the first-level cache
    TASK = 32 * BLOCK

cdef struct Outcome:
    Total total
    bint failed
    int bad_array
    Py_ssize_t bad_position


cdef inline Outcome fresh_outcome() noexcept nogil:
    return Outcome(Total(0, 0), False, 0, 0)


cdef inline void fail(Outcome* outcome, int array, Py_ssize_t position) noexcept nogil:
    if not outcome.failed or position < outcome.bad_position:
        outcome.failed = True
        outcome.bad_array = array
        outcome.bad_position = position


cdef inline double conclude(const Outcome* outcomes, Py_ssize_t tasks, double divisor,
                            const Frame* frame) except? -INFINITY:
    """The tasks' total over `divisor`. Raises BadElement for the first task that failed."""
    cdef Total total = Total(0, 0)
    cdef Py_ssize_t task
    for task in range(tasks):
        if outcomes[task].failed:
            from lossext._kernels import BadElement
            raise BadElement(outcomes[task].bad_array, index_at(frame, outcomes[task].bad_position))
        add_total(&total, &outcomes[task].total)
    return quotient(&total, divisor)
