"""An optimizer's step on a small batch, shared out by row, without a race or a barrier.

Each row has one owner, chosen by a hash. An owner picks its own entries out of the batch and
applies them in the batch's order, so a row's result does not depend on how many owners there are.
"""

from libc.stdint cimport uint32_t, uint64_t

from ..arrays.operands cimport INT64, bind_memory, carve, whole_lines
from ..embedding.grouping cimport Grouping, group_here, plan_grouping, sum_groups
from ..embedding.row_sums cimport SKIP
from ..embedding.rows cimport is_direct, prefetch_for_writing, prefetch_row
from ..embedding.segment_sum cimport Sum, clear_sum, lone_update_bytes, run_lone_update
from ..embedding.updates cimport SGD
from ..simd.short_rows cimport ROWS_AT_ONCE, add_multiples
from ..simd.vmath cimport fma, real

cdef enum:
    ROWS_AHEAD = 12


cdef inline Py_ssize_t pick_entries(const Entries* entries, uint64_t owner, uint64_t owners,
                                    int64_t* picked) noexcept nogil:
    cdef const int64_t* row = entries.row
    cdef Py_ssize_t e, count = 0
    cdef uint64_t hashed
    for e in range(entries.count):
        hashed = <uint32_t>(<uint32_t>row[e] * 0x9e3779b9U)
        picked[count] = e
        count += (hashed * owners >> 32 == owner) & (row[e] != SKIP)
    return count


cdef inline const char* vector_of(const Entries* entries, Py_ssize_t e) noexcept nogil:
    return entries.vectors.all.data + entries.source[e] * entries.vectors.pitch


cdef inline void add_to_rows(Table table, Entries entries, const int64_t* picked, Py_ssize_t count,
                             real rate) noexcept nogil:
    """Neighbouring entries of one row are added in one pass over it."""
    cdef const real* vectors[ROWS_AT_ONCE]
    cdef real factors[ROWS_AT_ONCE]
    cdef Py_ssize_t e, k = 0, fetched = 0
    cdef int64_t row
    cdef real* w
    cdef int n
    while k < count:
        row, n = entries.row[picked[k]], 0
        while k < count and n < ROWS_AT_ONCE and entries.row[picked[k]] == row:
            if k + ROWS_AHEAD < count:
                e = picked[k + ROWS_AHEAD]
                if entries.row[e] != entries.row[picked[k + ROWS_AHEAD - 1]]:
                    prefetch_for_writing(&table, entries.row[e])
                while fetched <= entries.source[e]:
                    prefetch_row(&entries.vectors, fetched)
                    fetched += 1
            vectors[n] = <const real*>vector_of(&entries, picked[k])
            factors[n] = -rate * (<const real*>entries.share)[picked[k]]
            k, n = k + 1, n + 1
        w = <real*>(table.all.data + row * table.pitch)
        add_multiples(w, w, &factors[0], &vectors[0], n, table.width)


cdef inline bint add_one_by_one(const Update* update, const Entries* entries, const int64_t* picked,
                                Py_ssize_t count, real rate) noexcept nogil:
    """Plain SGD is linear, so it needs no sums and no sort. Returns False for any other rule."""
    cdef const Table* table = &update.table
    cdef const real* share = <const real*>entries.share
    cdef real* w
    cdef Py_ssize_t k, e
    if not (update.rule == SGD and update.weight_decay == 0 and is_direct(table, share)):
        return False
    if table.width != 1:
        add_to_rows(table[0], entries[0], picked, count, rate)
        return True
    for k in range(count):
        e = picked[k]
        w = <real*>(table.all.data + entries.row[e] * table.pitch)
        w[0] = fma(-rate * share[e], (<const real*>vector_of(entries, e))[0], w[0])
    return True


cdef void sum_and_update(Update* update, const Entries* entries, const int64_t* picked,
                         Py_ssize_t count, char* memory) noexcept nogil:
    cdef Grouping grouping
    cdef Sum job
    cdef Py_ssize_t k, width = update.table.width
    cdef int64_t* rows = <int64_t*>carve(&memory, count * sizeof(int64_t))
    for k in range(count):
        rows[k] = entries.row[picked[k]]
    bind_memory(&grouping.ids, rows, INT64, sizeof(int64_t), count)
    grouping.padding, grouping.labels = -1, picked
    grouping.size, grouping.table_rows = count, update.table.rows
    group_here(&grouping, &memory)
    clear_sum(&job)
    sum_groups(&job, &grouping, width)
    job.table, job.update, job.in_float64 = entries.vectors, update, update.in_float64
    job.spread.source, job.spread.share = <int64_t*>entries.source, <void*>entries.share
    run_lone_update(&job, memory)


cdef Py_ssize_t owner_bytes(Py_ssize_t entries, const Update* update) noexcept nogil:
    cdef Grouping grouping
    return (2 * whole_lines((entries + 1) * sizeof(int64_t))
            + plan_grouping(&grouping, entries, update.table.rows, 1)
            + lone_update_bytes(entries, update.table.width))


cdef void step_own_rows(const Update* optimizer, int64_t steps_before, const Entries* entries,
                        int owner, int owners, char* scratch) noexcept nogil:
    """`steps_before` counts the steps since the optimizer's own count, which the caller
    advances."""
    cdef int64_t* picked = <int64_t*>carve(&scratch, (entries.count + 1) * sizeof(int64_t))
    cdef Py_ssize_t count = pick_entries(entries, owner, owners, picked)
    cdef double rate = optimizer.sign * optimizer.lr
    cdef Update update
    if (add_one_by_one(optimizer, entries, picked, count, rate) if optimizer.in_float64
            else add_one_by_one(optimizer, entries, picked, count, <float>rate)):
        return
    update = optimizer[0]
    update.steps += steps_before
    sum_and_update(&update, entries, picked, count, scratch)
