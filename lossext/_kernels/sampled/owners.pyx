"""An optimizer's step on a small batch, shared out by row, without a race or a barrier.

Each row has one owner, chosen by a hash. An owner picks its own entries out of the batch and
applies them in the batch's order, so a row's result does not depend on how many owners there are.
"""

from libc.stdint cimport uint32_t, uint64_t

from ..arrays.operands cimport CACHE_LINE, carve, whole_lines
from ..embedding.row_sums cimport SKIP
from ..embedding.rows cimport Addresses, addresses_of, is_direct, prefetch_at, row_address
from ..embedding.segment_sum cimport update_by_row, update_by_row_bytes
from ..embedding.updates cimport SGD
from ..simd.short_rows cimport ROWS_AT_ONCE, add_multiple, add_multiples
from ..simd.vmath cimport fma, real

cdef enum:
    ROWS_AHEAD = 12


cdef inline int block_bits(const Table* table) noexcept nogil:
    """Rows that share a cache line have one owner, so 2^bits rows make a block of whole lines."""
    cdef int bits = 0
    while (<size_t>table.stride << bits) % CACHE_LINE:
        bits += 1
    return bits


cdef inline Py_ssize_t pick_entries(const Entries* entries, int bits, uint64_t owner,
                                    uint64_t owners, int64_t* picked) noexcept nogil:
    """The last is repeated ROWS_AHEAD times past the returned count."""
    cdef const int64_t* row = entries.row
    cdef Py_ssize_t e, count = 0, size = entries.count
    cdef uint64_t hashed
    if owners == 1:
        for e in range(size):
            picked[count] = e
            count += row[e] != SKIP
    else:
        for e in range(size):
            hashed = <uint32_t>(<uint32_t>(row[e] >> bits) * 0x9e3779b9U)
            picked[count] = e
            count += (hashed * owners >> 32 == owner) & (row[e] != SKIP)
    if count:
        for e in range(count, count + ROWS_AHEAD):
            picked[e] = picked[count - 1]
    return count


cdef inline void add_to_rows(const Table* table, const Entries* entries, const int64_t* picked,
                             Py_ssize_t count, real rate, bint are_shared) noexcept nogil:
    """Neighbouring entries of one row are added in one pass over it. `are_shared`, a constant, says
    that other threads made some of the vectors."""
    cdef Addresses rows = addresses_of(table), sources = addresses_of(&entries.vectors)
    cdef const int64_t* row = entries.row
    cdef const int64_t* source = entries.source
    cdef const real* share = <const real*>entries.share
    cdef const real* vectors[ROWS_AT_ONCE]
    cdef real factors[ROWS_AT_ONCE]
    cdef Py_ssize_t k = 0, width = table.width
    cdef int64_t current, following = row[picked[0]] if count else SKIP
    cdef real* w
    cdef int n
    while k < count:
        current, following = following, row[picked[k + 1]]
        w = <real*>row_address(rows, current)
        prefetch_at(rows, row[picked[k + ROWS_AHEAD]], True)
        if following != current:
            if are_shared:
                prefetch_at(sources, source[picked[k + ROWS_AHEAD]], False)
            add_multiple(w, -rate * share[picked[k]],
                         <const real*>row_address(sources, source[picked[k]]), width)
            k += 1
            continue
        n = 0
        while row[picked[k]] == current and k < count and n < ROWS_AT_ONCE:
            if are_shared:
                prefetch_at(sources, source[picked[k + ROWS_AHEAD]], False)
            vectors[n] = <const real*>row_address(sources, source[picked[k]])
            factors[n] = -rate * share[picked[k]]
            k, n = k + 1, n + 1
        following = row[picked[k]]
        prefetch_at(rows, row[picked[k - 1 + ROWS_AHEAD]], True)
        add_multiples(w, True, &factors[0], &vectors[0], n, width)


cdef inline void add_to_numbers(const Table* table, const Entries* entries, const int64_t* picked,
                                Py_ssize_t count, real rate) noexcept nogil:
    """For rows of one element, such as a bias."""
    cdef Addresses rows = addresses_of(table), sources = addresses_of(&entries.vectors)
    cdef const real* share = <const real*>entries.share
    cdef Py_ssize_t k, e
    cdef real* w
    for k in range(count):
        e = picked[k]
        w = <real*>row_address(rows, entries.row[e])
        w[0] = fma(-rate * share[e], (<const real*>row_address(sources, entries.source[e]))[0],
                   w[0])


cdef inline bint add_one_by_one(const Update* update, const Entries* entries, const int64_t* picked,
                                Py_ssize_t count, real rate, int owners) noexcept nogil:
    """Plain SGD is linear, so it needs no sums and no sort. Returns False for any other rule."""
    cdef const Table* table = &update.table
    if not (update.rule == SGD and update.weight_decay == 0 and is_direct(table, &rate)):
        return False
    if table.width == 1:
        add_to_numbers(table, entries, picked, count, rate)
    elif owners == 1:
        add_to_rows(table, entries, picked, count, rate, False)
    else:
        add_to_rows(table, entries, picked, count, rate, True)
    return True


cdef void sum_and_update(Update* update, const Entries* entries, const int64_t* picked,
                         Py_ssize_t count, char* memory) noexcept nogil:
    cdef Py_ssize_t k
    cdef int64_t* rows = <int64_t*>carve(&memory, count * sizeof(int64_t))
    for k in range(count):
        rows[k] = entries.row[picked[k]]
    update_by_row(update, rows, picked, count, &entries.vectors, entries.source, entries.share,
                  memory)


cdef Py_ssize_t owner_bytes(Py_ssize_t entries, const Update* update) noexcept nogil:
    return (2 * whole_lines((entries + ROWS_AHEAD) * sizeof(int64_t))
            + update_by_row_bytes(entries, update))


cdef void step_own_rows(const Update* optimizer, int64_t steps_before, const Entries* entries,
                        int owner, int owners, char* scratch) noexcept nogil:
    """`steps_before` counts the steps since the optimizer's own count, which the caller
    advances."""
    cdef int64_t* picked = <int64_t*>carve(&scratch, (entries.count + ROWS_AHEAD) * sizeof(int64_t))
    cdef int bits = block_bits(&optimizer.table)
    cdef Py_ssize_t count = pick_entries(entries, bits, owner, owners, picked)
    cdef double rate = optimizer.sign * optimizer.lr
    cdef Update update
    if (add_one_by_one(optimizer, entries, picked, count, rate, owners) if optimizer.in_float64
            else add_one_by_one(optimizer, entries, picked, count, <float>rate, owners)):
        return
    update = optimizer[0]
    update.steps += steps_before
    sum_and_update(&update, entries, picked, count, scratch)
