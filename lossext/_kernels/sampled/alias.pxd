from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint64_t

cdef enum:
    BUNDLES = 4096  # row r is in the bundle r % BUNDLES

# Of a CSR matrix's arrays.
ctypedef fused index:
    int32_t
    int64_t


cdef inline int64_t item_at(const uint64_t* slots, uint64_t point) noexcept nogil:
    """`point` is uniform below the number of slots times 2^32. Its high half picks a slot, and its
    low half meets the threshold in the slot's low half. The slot's high half is the other item."""
    cdef uint64_t slot = slots[point >> 32]
    return (point if (point & UINT32_MAX) < (slot & UINT32_MAX) else slot) >> 32
