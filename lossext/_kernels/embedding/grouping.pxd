cimport numpy as cnp
from libc.stdint cimport int64_t

from .bags cimport Lookup

# `size` entries, each a row of a table with a label, and then the same grouped by row.
cdef struct Grouping:
    Py_ssize_t size
    int64_t table_rows
    # What `sort_by_row` finds. Row rows[k] has the labels from starts[k] on, in the entries' order.
    Py_ssize_t distinct, kept  # rows; and labels, which leave out padding
    int64_t* rows
    int64_t* starts
    int64_t* labels  # MOST_AHEAD zeros follow them. Until the sort, it is free for any use.
    # The sort's own:
    int team, passes, bits, shift
    bint has_long_words, is_counted
    void* entries
    void* spare
    Py_ssize_t digits
    Py_ssize_t* counts  # (team, digits)

cdef Py_ssize_t plan_grouping(Grouping* groups, Py_ssize_t size, int64_t table_rows,
                              int team) noexcept nogil
cdef void give_grouping_memory(Grouping* groups, char** memory) noexcept nogil
cdef void enter_ids(Grouping* groups, Py_ssize_t at, Lookup* lookup, Py_ssize_t start,
                    Py_ssize_t end, const int64_t* labels) noexcept nogil
cdef void sort_by_row(Grouping* groups) noexcept nogil
cdef object group_positions(Grouping* groups, cnp.ndarray ids, int64_t table_rows, object padding)
cdef cnp.ndarray distinct_rows_of(const Grouping* groups)
