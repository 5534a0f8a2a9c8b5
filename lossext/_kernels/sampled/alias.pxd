from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint64_t

cdef enum:
    BUNDLES = 4096  # row r is in the bundle r % BUNDLES

# Of a CSR matrix's arrays.
ctypedef fused index:
    int32_t
    int64_t


cdef inline uint64_t slot_of(uint64_t bits, uint64_t slots) noexcept nogil:
    """bits / 2^64 times the number of slots. The whole part, in the high half, is a slot."""
    return (bits >> 32) * slots + ((bits & UINT32_MAX) * slots >> 32)


cdef inline int64_t item_at(const uint64_t* slots, uint64_t point) noexcept nogil:
    """A slot has the other item in its high half, and the threshold in its low half."""
    cdef uint64_t slot = slots[point >> 32]
    return (point if (point & UINT32_MAX) < (slot & UINT32_MAX) else slot) >> 32


cdef inline bint contains(const index* items, Py_ssize_t count, int64_t item) noexcept nogil:
    """A binary search without branches, which would be mispredicted."""
    cdef Py_ssize_t half
    while count > 1:
        half = count >> 1
        items = items + half if items[half] <= item else items
        count -= half
    return count and items[0] == item
