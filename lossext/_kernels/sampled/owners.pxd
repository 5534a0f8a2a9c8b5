from libc.stdint cimport int64_t

from ..embedding.rows cimport Table
from ..embedding.updates cimport Update

# One batch's gradient of a parameter, before it is summed: entry e adds share[e] times
# vectors[source[e]] to row[e], unless that is SKIP.
cdef struct Entries:
    Py_ssize_t count
    const int64_t* row
    const int64_t* source
    const void* share
    Table vectors

cdef Py_ssize_t owner_bytes(Py_ssize_t entries, const Update* update) noexcept nogil
cdef void step_own_rows(const Update* optimizer, int64_t steps_before, const Entries* entries,
                        int owner, int owners, char* scratch) noexcept nogil
