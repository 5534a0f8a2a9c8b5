cimport numpy as cnp
from libc.stdint cimport int64_t

from ..arrays.operands cimport Operand
from ..arrays.outcomes cimport Outcome
from .segment_sum cimport Sum

cdef struct Grouping:
    # Given:
    Operand ids
    Py_ssize_t size
    int64_t table_rows
    int64_t padding  # a row to leave out, or -1
    const int64_t* labels  # below 2^32, to list in place of the positions; or NULL
    # Found: the distinct rows in order, where each one's positions start, and the positions.
    Py_ssize_t distinct, kept
    int64_t* rows
    int64_t* starts
    int64_t* positions
    Py_ssize_t bad_position  # of the first id that is no row, or -1
    # The sort's own:
    int team, passes, bits, shift
    bint has_long_words
    void* entries
    void* spare
    Py_ssize_t* counts  # 2 ** bits for each member of the team
    Outcome* outcomes

cdef Py_ssize_t plan_grouping(Grouping* job, Py_ssize_t size, int64_t table_rows,
                              int team) noexcept nogil
cdef void group_here(Grouping* job, char** memory) noexcept nogil
cdef void sum_groups(Sum* total, const Grouping* job, Py_ssize_t width) noexcept nogil
cdef object run_groupings(Grouping* jobs, Py_ssize_t count)
cdef object group_ids(Grouping* job, cnp.ndarray ids, int64_t table_rows, int64_t padding)
cdef cnp.ndarray distinct_rows_of(const Grouping* job)
