from libc.stdint cimport int32_t, int64_t

from ..arrays.operands cimport Operand
from ..arrays.outcomes cimport Outcome
from .rows cimport Table
from .segments cimport Segments
from .updates cimport Update

cdef enum Divisor:
    NOTHING, WEIGHT, LENGTH

# How a backward pass spreads upstream rows over the positions of the ids. Any field may be NULL.
cdef struct Spread:
    # By position:
    int64_t* source  # the upstream row; the position itself by default
    void* share  # its factor, in the type computed in
    int32_t* rank  # in a max bag, and -1 in any other
    # For each element of the upstream rows, the rank that gets it:
    int32_t* winners
    Py_ssize_t winners_stride

cdef struct Sum:
    Segments segments
    Table table
    bint in_float64
    # By entry. The members are rows of the table, or positions for `spread` to turn into rows.
    Operand members, weights
    int64_t padding
    Spread spread
    Divisor divisor
    # The sums go to the rows of `out`; or, given an update, are the gradients of its `rows`.
    Table out
    Update* update
    const int64_t* rows
    # Memory
    double* pieces  # for each, a row and its weight; NULL if no segment is long
    Outcome* outcomes
    char* scratch
    Py_ssize_t member_bytes

cdef void clear_sum(Sum* job) noexcept nogil
cdef Py_ssize_t lone_update_bytes(Py_ssize_t entries, Py_ssize_t width) noexcept nogil
cdef void run_lone_update(Sum* job, char* memory) noexcept nogil
cdef int run_sums(Sum* jobs, Py_ssize_t count) except -1
