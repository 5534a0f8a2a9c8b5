"""An optimizer's step on a small batch, shared out by row, without a race or a barrier.

Each row has one owner, chosen by a hash. An owner picks its own entries out of the batch and
sums each row's in the batch's order, so the result does not depend on how many owners there are.
"""

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memset

from ..arrays.operands cimport CACHE_LINE, carve, whole_lines
from ..embedding.row_sums cimport SKIP
from ..embedding.rows cimport Addresses, addresses_of, is_direct, prefetch_at, row_address
from ..embedding.segment_sum cimport update_by_row, update_by_row_bytes
from ..embedding.updates cimport SGD
from ..simd.short_rows cimport ROWS_AT_ONCE, add_multiple, add_multiples

cdef enum:
    MOST_CHAINED = 8192  # entries, whose sums keep their digits in float32
    END = -1
    ROWS_AHEAD = 8


cdef inline int block_bits(const Table* table) noexcept nogil:
    """Rows that share a cache line have one owner, so 2^bits rows make a block of whole lines."""
    cdef int bits = 0
    while (<size_t>table.stride << bits) % CACHE_LINE:
        bits += 1
    return bits


cdef inline Py_ssize_t pick_entries(const Entries* entries, int bits, uint64_t owner,
                                    uint64_t owners, int64_t* picked) noexcept nogil:
    cdef const int64_t* row = entries.row
    cdef Py_ssize_t e, count = 0, size = entries.count
    cdef uint64_t hashed
    for e in range(size):
        hashed = <uint32_t>(<uint32_t>(row[e] >> bits) * 0x9e3779b9U)
        picked[count] = e
        count += (hashed * owners >> 32 == owner) & (row[e] != SKIP)
    return count


cdef inline Py_ssize_t link_entries(const int64_t* row, const int64_t* picked, Py_ssize_t count,
                                    int32_t* heads, int32_t* before, int32_t* table) noexcept nogil:
    """Fill `heads` with each row's last entry, and `before` with the row's entry before each one,
    or END. Returns the number of rows."""
    cdef Py_ssize_t k, rows = 0, bits = 1
    cdef uint32_t slot
    while 1 << bits < 4 * count:
        bits += 1
    memset(table, END, sizeof(int32_t) << bits)
    for k in range(count):
        slot = <uint32_t>(<uint32_t>row[picked[k]] * 0x85ebca6bU) >> (32 - bits)
        while table[slot] != END and row[table[slot]] != row[picked[k]]:
            slot = (slot + 1) & ((1 << bits) - 1)
        heads[rows] = slot
        rows += table[slot] == END
        before[picked[k]], table[slot] = table[slot], picked[k]
    for k in range(rows):
        heads[k] = table[heads[k]]
    return rows


cdef void step_chains(const Table* table, float rate, const Entries* entries,
                      const int64_t* picked, Py_ssize_t count, char* memory) noexcept nogil:
    """w -= rate sum(share vector). It needs no sort, since a hash table chains each row's entries
    together. They are summed before they meet the row, whose rounding would lose small ones."""
    cdef Addresses rows = addresses_of(table), sources = addresses_of(&entries.vectors)
    cdef float* gradient = <float*>carve(&memory, table.width * sizeof(float))
    cdef int32_t* heads = <int32_t*>carve(&memory, (count + 1) * sizeof(int32_t))
    cdef int32_t* before = <int32_t*>carve(&memory, entries.count * sizeof(int32_t))
    cdef const float* share = <const float*>entries.share
    cdef const float* vectors[ROWS_AT_ONCE]
    cdef float factors[ROWS_AT_ONCE]
    cdef Py_ssize_t k, e, width = table.width
    cdef Py_ssize_t chains = link_entries(entries.row, picked, count, heads, before,
                                          <int32_t*>memory)
    cdef float* w
    cdef int n
    cdef bint keeps
    for k in range(chains):
        e, keeps = heads[k], False
        w = <float*>row_address(rows, entries.row[e])
        prefetch_at(rows, entries.row[heads[min(k + ROWS_AHEAD, chains - 1)]], True)
        if before[e] == END:
            vectors[0] = <float*>row_address(sources, entries.source[e])
            add_multiple(w, -rate * share[e], vectors[0], width)
            continue
        while e != END:
            n = 0
            while e != END and n < ROWS_AT_ONCE:
                vectors[n], factors[n] = <float*>row_address(sources, entries.source[e]), share[e]
                e, n = before[e], n + 1
            add_multiples(gradient, keeps, &factors[0], &vectors[0], n, width)
            keeps = True
        add_multiple(w, -rate, gradient, width)


cdef void sum_and_update(Update* update, const Entries* entries, const int64_t* picked,
                         Py_ssize_t count, char* memory) noexcept nogil:
    cdef Py_ssize_t k
    cdef int64_t* rows = <int64_t*>carve(&memory, count * sizeof(int64_t))
    for k in range(count):
        rows[k] = entries.row[picked[k]]
    update_by_row(update, rows, picked, count, &entries.vectors, entries.source, entries.share,
                  memory)


cdef Py_ssize_t owner_bytes(Py_ssize_t entries, const Update* update) noexcept nogil:
    # The picked entries and their rows; or in place of the rows, the chains and their table.
    return (7 * whole_lines((entries + 1) * sizeof(int64_t)) + whole_lines(4 * update.table.width)
            + update_by_row_bytes(entries, update))


cdef void step_own_rows(const Update* optimizer, int64_t steps_before, const Entries* entries,
                        int owner, int owners, char* scratch) noexcept nogil:
    """`steps_before` counts the steps since the optimizer's own count, which the caller
    advances."""
    cdef int64_t* picked = <int64_t*>carve(&scratch, entries.count * sizeof(int64_t))
    cdef int bits = block_bits(&optimizer.table)
    cdef Py_ssize_t count = pick_entries(entries, bits, owner, owners, picked)
    cdef Update update = optimizer[0]
    update.steps += steps_before
    if (update.rule == SGD and not update.weight_decay and entries.count <= MOST_CHAINED
            and is_direct(&update.table, <float*>NULL)):
        step_chains(&update.table, update.sign * update.lr, entries, picked, count, scratch)
    else:
        sum_and_update(&update, entries, picked, count, scratch)
