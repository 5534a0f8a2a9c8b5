from libc.stdint cimport int32_t, int64_t

from .bags cimport Lookup
from .grouping cimport Grouping
from .rows cimport Table
from .segments cimport Segments
from .updates cimport Update

# What each label of a Grouping gets of the upstream gradient. Any field may be NULL.
cdef struct Spread:
    # By label:
    int64_t* source  # the upstream row; by default, the label itself
    void* share  # its factor, in the type computed in
    int32_t* rank  # in a max bag, and -1 in any other
    # For each element of the upstream rows, the rank that gets it:
    int32_t* winners

cdef struct SegmentSum:
    Segments segments
    Table source  # whose rows are added: a table, or an upstream gradient
    bint in_float64, averages
    bint is_cached  # the source is small and read often, so prefetching would only cost time
    # A forward pass has a segment for each bag, and a backward pass one for each distinct row.
    Lookup* lookup
    const Grouping* groups
    Spread spread
    # The sums go to the rows of `out`; or, given an update, they are the gradients that it applies.
    Table out
    Update* update
    double* pieces  # for each, a row and its divisor

cdef void sum_by_bag(SegmentSum* total, Lookup* lookup) noexcept nogil
cdef void sum_by_group(SegmentSum* total, const Grouping* groups) noexcept nogil
cdef Py_ssize_t bytes_to_sum_here(Py_ssize_t entries, Py_ssize_t width) noexcept nogil
cdef void sum_here(SegmentSum* total, char* memory) noexcept nogil
cdef int run_sums(SegmentSum** totals, Py_ssize_t count) except -1
cdef Py_ssize_t update_by_row_bytes(Py_ssize_t count, const Update* update) noexcept nogil
cdef void update_by_row(Update* update, const int64_t* rows, const int64_t* labels,
                        Py_ssize_t count, const Table* vectors, const int64_t* source,
                        const void* share, char* memory) noexcept nogil


cdef inline bint is_cached(const Table* source, Py_ssize_t reads) noexcept nogil:
    """Whether so many reads of rows are nearly all served by the second-level cache."""
    return source.rows * source.width * source.all.itemsize <= 262144 and reads >= 8 * source.rows
