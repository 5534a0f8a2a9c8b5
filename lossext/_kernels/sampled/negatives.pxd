# Drawing a group's negatives from one part of the rows: first a bundle, and then a row of it.

from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint64_t

from ..embedding.row_sums cimport SKIP
from ..simd.random cimport random_bits
from ..simd.vmath cimport prefetch
from .alias cimport BUNDLES, index, item_at
from .groups cimport Group
from .scores cimport TILE_ITEMS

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
    """Half of a random number picks the bundle, and half the row. The bundles' slots may be far
    from the cache, so all are fetched before the first is read."""
    cdef uint64_t bits, bundle, point
    cdef Py_ssize_t i
    for i in range(count):
        bits = random_bits(key, i)
        bundle = part.bundles[item_at(part.slots, (bits >> 32) * part.size)]
        if part.depth == 1:
            to[i] = bundle
        else:
            point = (bits & UINT32_MAX) * part.depth
            prefetch(part.bundle_slots + bundle * part.depth + (point >> 32))
            to[i] = bundle << 32 | bits & UINT32_MAX
    for i in range(count if part.depth > 1 else 0):
        bundle, point = to[i] >> 32, (to[i] & UINT32_MAX) * part.depth
        to[i] = bundle + BUNDLES * item_at(part.bundle_slots + bundle * part.depth, point)


cdef inline void list_rows(Group* group, Py_ssize_t negatives) noexcept nogil:
    """A negative that equals its pair's target is left out."""
    cdef int64_t* target = group.rows
    cdef const int64_t* drawn = group.drawn
    cdef int64_t* rows
    cdef int64_t row
    cdef Py_ssize_t k, c, first, size = group.size, per_set = group.per_set
    for k in range(size):
        target[k] = group.pairs[k].target
    for c in range(negatives):
        rows, first = target + (1 + c) * size, 0
        if per_set == 1:
            for k in range(size):
                rows[k] = SKIP if drawn[k] == target[k] else drawn[k]
            drawn += size
            continue
        while first < size:
            row, drawn = drawn[0], drawn + 1
            for k in range(first, min(first + per_set, size)):
                rows[k] = SKIP if row == target[k] else row
            first += per_set


cdef inline size_t select_address(bint condition, size_t yes, size_t no) noexcept nogil:
    """Both are computed first, which makes the choice a conditional move."""
    return yes if condition else no


cdef inline void skip_stored(Group* group, Py_ssize_t negatives, Py_ssize_t known,
                             const index* indptr, const index* indices) noexcept nogil:
    """Each pair looks for its negatives among its query's indices. The binary searches go in step,
    so none has a branch of its own. `known` pairs can be read, and later ones' indices are fetched.
    """
    cdef const index* first[TILE_ITEMS]
    cdef const index* last[TILE_ITEMS]
    cdef const index* low[TILE_ITEMS]
    cdef size_t at
    cdef const index* own
    cdef index nothing = SKIP
    cdef int64_t* rows
    cdef Py_ssize_t k, c, j, count, step, lengths = 1, size = group.size
    for k in range(size):
        own = indptr + group.pairs[k].query
        count = max(<Py_ssize_t>own[1] - own[0], 0)
        first[k] = indices + own[0] if count else &nothing
        last[k] = first[k] + max(count - 1, 0)
        lengths |= last[k] - first[k]
        prefetch(indptr + group.pairs[min(k + 2 * size, known - 1)].query)
        own = indptr + group.pairs[min(k + size, known - 1)].query
        for j in range(6):
            prefetch(indices + own[0] + j * ((<Py_ssize_t>own[1] - own[0]) * 13 >> 6))
    while lengths & (lengths - 1):  # down to its highest bit
        lengths &= lengths - 1
    for c in range(negatives):
        rows, step = group.rows + (1 + c) * size, lengths
        for k in range(size):
            low[k] = first[k]
        while step:
            for k in range(size):
                at = min(<size_t>low[k] + step * sizeof(index), <size_t>last[k])
                low[k] = <const index*>select_address((<const index*>at)[0] <= rows[k], at,
                                                      <size_t>low[k])
            step >>= 1
        for k in range(size):
            rows[k] |= -<int64_t>(low[k][0] == rows[k])  # SKIP has every bit set


cdef inline void skip_excluded(Group* group, Py_ssize_t negatives, Py_ssize_t known,
                               const Exclusions* excluded) noexcept nogil:
    if excluded.indptr and excluded.are_long:
        skip_stored(group, negatives, known, <const int64_t*>excluded.indptr,
                    <const int64_t*>excluded.indices)
    elif excluded.indptr:
        skip_stored(group, negatives, known, <const int32_t*>excluded.indptr,
                    <const int32_t*>excluded.indices)
