# Drawing a group's negatives from one part of the rows: first a bundle, and then a row of it.

from libc.stdint cimport int32_t, int64_t, uint64_t

from ..embedding.row_sums cimport SKIP
from ..embedding.rows cimport prefetch_bytes
from ..simd.random cimport random_bits
from ..simd.vmath cimport prefetch
from .alias cimport BUNDLES, contains, index, item_at, slot_of
from .blocks cimport Pair
from .groups cimport Group

cdef struct Part:
    uint64_t size
    const int64_t* bundles  # (size,)
    const uint64_t* slots  # (size,)
    const uint64_t* bundle_slots  # (all the bundles, depth)
    uint64_t depth

# A CSR matrix of queries by rows, with sorted indices.
cdef struct Exclusions:
    const void* indptr  # NULL if there are none
    const void* indices
    bint are_long


cdef inline void draw_rows(Part part, uint64_t key, Py_ssize_t count, int64_t* to) noexcept nogil:
    """The bundles' slots may be far from the cache, so all are fetched before the first is read."""
    cdef Py_ssize_t i
    cdef int64_t bundle
    for i in range(count):
        to[i] = part.bundles[item_at(part.slots, slot_of(random_bits(key, i), part.size))]
    if part.depth == 1:
        return
    for i in range(count):
        prefetch(part.bundle_slots + to[i] * part.depth
                 + (slot_of(random_bits(~key, i), part.depth) >> 32))
    for i in range(count):
        bundle = to[i]
        to[i] = bundle + BUNDLES * item_at(part.bundle_slots + bundle * part.depth,
                                           slot_of(random_bits(~key, i), part.depth))


cdef inline void list_rows(Group* group, Py_ssize_t negatives) noexcept nogil:
    """A negative that equals its pair's target is left out."""
    cdef int64_t* target = group.rows
    cdef const int64_t* drawn = group.drawn
    cdef Py_ssize_t k, c, size = group.size, left = group.per_set
    for k in range(size):
        target[k] = group.pairs[k].target
        for c in range(negatives):
            target[(1 + c) * size + k] = SKIP if drawn[c] == target[k] else drawn[c]
        left -= 1
        if not left:
            drawn, left = drawn + negatives, group.per_set


cdef inline void skip_stored(Group* group, Py_ssize_t negatives, const Pair* last,
                             const index* indptr, const index* indices) noexcept nogil:
    """A search's probes wait for each other, so a query's indices are fetched a group early, and
    its entry of `indptr` earlier still. `last` is the last pair that can be read."""
    cdef Py_ssize_t k, c, size = group.size, known = last - group.pairs
    cdef const index* own
    cdef int64_t* row
    for k in range(size):
        prefetch(indptr + group.pairs[min(k + 2 * size, known)].query)
        own = indptr + group.pairs[min(k + size, known)].query
        prefetch_bytes(<const char*>(indices + own[0]), (own[1] - own[0]) * sizeof(index), False)
        own = indptr + group.pairs[k].query
        for c in range(negatives):
            row = group.rows + (1 + c) * size + k
            row[0] = SKIP if contains(indices + own[0], own[1] - own[0], row[0]) else row[0]


cdef inline void skip_excluded(Group* group, Py_ssize_t negatives, const Pair* last,
                               const Exclusions* excluded) noexcept nogil:
    if excluded.indptr and excluded.are_long:
        skip_stored(group, negatives, last, <const int64_t*>excluded.indptr,
                    <const int64_t*>excluded.indices)
    elif excluded.indptr:
        skip_stored(group, negatives, last, <const int32_t*>excluded.indptr,
                    <const int32_t*>excluded.indices)
