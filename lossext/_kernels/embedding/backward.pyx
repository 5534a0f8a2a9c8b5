# built once
"""The backward pass of bags, for any number of tables. A table goes through three stages:

1. Check each id, and note which row of the upstream gradient it gets, and what share of that.
2. Group the ids by row (grouping.pyx).
3. Sum each row's shares (segment_sum.pyx). `gradients` writes the sums out, and `step` hands each
   at once to the table's optimizer.

In a step of many tables, one task takes a table through all three, in scratch memory that stays in
its thread's cache. The bits are the same either way. Only the last stage changes a table. It cannot
fail, and it starts once every id has been checked. So all the tables change, or none.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from ..arrays.operands cimport allocate, data_of, load, whole_lines
from ..arrays.outcomes cimport BLOCK
from ..runtime.threads cimport Work, run, run_all, team_size
from ..simd.vmath cimport real
from .bags cimport Bags, Lookup, Mode, check_lookups, no_padding, raise_if_failed, read_rows
from .grouping cimport (
    Grouping, distinct_rows_of, enter_ids, give_grouping_memory, plan_grouping, sort_by_row,
)
from .row_sums cimport SKIP
from .rows cimport Table, bind_columns, bind_packed, bind_table, prefetch_row, read_row
from .segment_sum cimport (
    SegmentSum, Spread, bytes_to_sum_here, run_sums, sum_by_group, sum_here,
)
from .segments cimport first_from, start_of
from .updater cimport Updater
from .updates cimport Update

cnp.import_array()

cdef enum:
    TASKS_PER_THREAD = 4  # at least, where each is a whole table, so that the threads end together
    MOST_PACKED = 1 << 21  # bytes of an upstream gradient that is packed only for speed

# One lookup's part in its table's backward pass.
cdef struct Use:
    Lookup* lookup
    Backward* table
    Use* next  # of the same table
    Table upstream  # its columns, whose rows from `first_upstream_row` on are its bags'
    const int32_t* winners
    Py_ssize_t first_upstream_row
    Py_ssize_t first_entry, first_bag  # among the table's

# One table. Its entries and bags are those of its uses, end to end.
cdef struct Backward:
    bint is_wanted, in_float64, has_shares, has_maxima
    bint is_packed  # its columns of the upstream gradient are copied, to a row for each bag
    bint is_one_task
    Update* update
    Use* first_use
    Use* last_use
    Py_ssize_t rows, width, entries, bags
    Py_ssize_t size  # of its scratch memory for stages 1 and 2, in bytes
    Spread spread
    char* packed
    Grouping groups
    SegmentSum* total
    char* scratch  # of all the threads, for a table that is one task
    Py_ssize_t thread_bytes

cdef struct Tables:
    Backward* each
    Lookup* lookups
    Use* uses
    Work* works
    SegmentSum** totals
    Py_ssize_t count, lookup_count
    int team


def gradients(list dtypes, list in_float64, tuple table_of, list lookups,
              cnp.ndarray upstream not None, bint average):
    """For each table, its sorted, distinct rows, (n,), and their gradients, (n, width).

    `dtypes` has each result's type, or None to leave that table out. With `average`, a row's
    gradient is divided by the number of times that it occurs. The other arguments are `step`'s.
    """
    cdef Tables tables
    cdef Backward* table
    cdef Py_ssize_t t, count = 0
    _owner = allocate_tables(&tables, len(dtypes), len(lookups))
    for t in range(tables.count):
        tables.each[t].is_wanted, tables.each[t].in_float64 = dtypes[t] is not None, in_float64[t]
    bind_uses(&tables, table_of, lookups, upstream)
    _scratch = group_tables(&tables)
    results = [None] * tables.count
    for t in range(tables.count):
        table = &tables.each[t]
        if table.is_wanted:
            values = np.empty((table.groups.distinct, table.width), dtypes[t])
            results[t] = distinct_rows_of(&table.groups), values
            bind_table(&table.total.out, values)
            table.total.averages = average
            tables.totals[count] = table.total
            count += 1
    run_sums(tables.totals, count)
    return results


def step(list updaters, tuple table_of, list lookups, cnp.ndarray upstream not None):
    """Step each table whose updater is not None.

    `table_of` has the index of each feature's table, and `lookups` a Bags for each feature of one
    or more batches; max bags have their winners. `upstream` is (samples of all the batches, total
    width). Raises BadElement, with a lookup's index and a flat position.
    """
    cdef Tables tables
    cdef Backward* table
    cdef Py_ssize_t t, count = 0, thread_bytes = 0
    cdef char* scratch
    _owner = allocate_tables(&tables, len(updaters), len(lookups))
    for t in range(tables.count):
        if updaters[t] is not None:
            table = &tables.each[t]
            table.update = (<Updater?>updaters[t]).bound()
            table.is_wanted, table.in_float64 = True, table.update.in_float64
    bind_uses(&tables, table_of, lookups, upstream)
    for t in range(tables.count):
        table = &tables.each[t]
        if table.is_one_task:
            thread_bytes = max(thread_bytes,
                               table.size + bytes_to_sum_here(table.entries, table.width))
    if thread_bytes:
        check_lookups(tables.lookups, tables.lookup_count)
    _threads = allocate(tables.team * thread_bytes, <void**>&scratch)
    _scratch = group_tables(&tables)
    # Backwards, since the cache still holds what the lookup read last.
    for t in reversed(range(tables.count)):
        if tables.each[t].is_wanted and not tables.each[t].is_one_task:
            tables.totals[count] = tables.each[t].total
            count += 1
    if count:
        run_sums(tables.totals, count)
    count = 0
    for t in reversed(range(tables.count)):
        table = &tables.each[t]
        if table.is_one_task:
            table.scratch, table.thread_bytes = scratch, thread_bytes
            tables.works[count] = Work(step_table, table, 1)
            count += 1
    with nogil:
        run_all(tables.works, count, tables.team)


# ---- planning

cdef object allocate_tables(Tables* tables, Py_ssize_t count, Py_ssize_t lookups):
    """Returns the owner of the memory."""
    cdef Py_ssize_t t
    owner = allocate(count * (sizeof(Backward) + sizeof(SegmentSum) + sizeof(Work) + sizeof(void*))
                     + lookups * (sizeof(Lookup) + sizeof(Use)), <void**>&tables.each)
    cdef SegmentSum* totals = <SegmentSum*>(tables.each + count)
    tables.works = <Work*>(totals + count)
    tables.totals = <SegmentSum**>(tables.works + count)
    tables.lookups = <Lookup*>(tables.totals + count)
    tables.uses = <Use*>(tables.lookups + lookups)
    tables.count, tables.lookup_count = count, lookups
    memset(tables.each, 0, count * sizeof(Backward))
    for t in range(count):
        tables.each[t].total = &totals[t]
    return owner


cdef void add_use(Backward* table, Use* use) noexcept:
    cdef const Lookup* lookup = use.lookup
    use.table, use.next, use.first_entry, use.first_bag = table, NULL, table.entries, table.bags
    if table.first_use:
        table.last_use.next, table.is_packed = use, True
    else:
        table.first_use = use
    table.last_use, table.rows, table.width = use, lookup.table_rows, use.upstream.width
    table.entries += lookup.bags.entries
    table.bags += lookup.bags.count
    table.has_shares |= lookup.mode == Mode.MEAN or lookup.weights.data != NULL
    table.has_maxima |= lookup.mode == Mode.MAX


cdef int bind_uses(Tables* tables, tuple table_of, list lookups, cnp.ndarray upstream) except -1:
    cdef Py_ssize_t k, width, features = len(table_of), column = 0, sample = 0
    cdef Backward* table
    cdef Bags bags
    cdef Use* use
    for k in range(tables.lookup_count):
        bags, use = lookups[k], &tables.uses[k]
        table, use.lookup = &tables.each[<Py_ssize_t>table_of[k % features]], &tables.lookups[k]
        bags.bind_lookup(use.lookup)
        width = bags.table.shape[1]
        if (column + width > upstream.shape[1] or sample + bags.count > upstream.shape[0]
                or (table.update and table.update.table.width != width)):
            raise ValueError("a table has changed its shape; use its optimizer's grow")
        if table.update:
            use.lookup.table_rows = table.update.table.rows
        if table.is_wanted:
            assert (bags.mode == Mode.MAX) == (bags.winners is not None)
            bind_columns(&use.upstream, upstream, column, width)
            use.first_upstream_row, use.winners = sample, <int32_t*>data_of(bags.winners)
            add_use(table, use)
        else:
            use.lookup.bags.entries = 0
        column += width
        if (k + 1) % features == 0:
            sample, column = sample + bags.count, 0
    plan_tables(tables)
    return 0


cdef void plan_tables(Tables* tables) noexcept:
    """Choose who works on each table, and size its scratch memory."""
    cdef Py_ssize_t t, entries = 0, cost = 0
    cdef Backward* table
    cdef int team
    for t in range(tables.count):
        entries += tables.each[t].entries
        cost += 2 * tables.each[t].entries * (tables.each[t].width + 16)
    tables.team = team_size(entries, cost)
    for t in range(tables.count):
        table = &tables.each[t]
        if not table.is_wanted:
            continue
        # Rows that are read several times are worth a copy that is aligned and in the cache.
        table.is_packed |= table.has_maxima or (
            table.entries >= 4 * table.bags and packed_bytes(table) <= MOST_PACKED)
        table.is_one_task = (table.update != NULL
                             and table.entries * tables.team * TASKS_PER_THREAD <= entries)
        team = 1
        if table.entries * tables.team > entries:
            team = team_size(table.entries, 4 * table.entries)
        table.size = (plan_grouping(&table.groups, table.entries, table.rows, team)
                      + carve_spread(table, NULL))


cdef inline Py_ssize_t real_size(const Backward* table) noexcept nogil:
    return sizeof(double) if table.in_float64 else sizeof(float)


cdef inline Py_ssize_t packed_bytes(const Backward* table) noexcept nogil:
    return table.bags * table.width * real_size(table)


cdef inline void* take(char* memory, Py_ssize_t* used, bint is_needed,
                       Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t start = used[0]
    used[0] += is_needed * whole_lines(size)
    return memory + start if memory and is_needed else NULL


cdef Py_ssize_t carve_spread(Backward* table, char* memory) noexcept nogil:
    """Returns the bytes that it takes, also if `memory` is NULL.

    An entry's label in the sort is its bag, unless more must be looked up by entry.
    """
    cdef Py_ssize_t used = 0, n = table.entries
    cdef bint by_entry = table.has_shares or table.has_maxima or table.bags >> 32
    table.spread.source = <int64_t*>take(memory, &used, by_entry, n * sizeof(int64_t))
    table.spread.share = take(memory, &used, table.has_shares, n * real_size(table))
    table.spread.rank = <int32_t*>take(memory, &used, table.has_maxima, n * sizeof(int32_t))
    table.spread.winners = <int32_t*>take(memory, &used, table.has_maxima,
                                          table.bags * table.width * sizeof(int32_t))
    table.packed = <char*>take(memory, &used, table.is_packed, packed_bytes(table))
    return used


# ---- stage 1, for the bags from `first` to `end` of one lookup

cdef void find_bags(const Use* use, Py_ssize_t first, Py_ssize_t end,
                    int64_t* bag_of) noexcept nogil:
    """Mark where each bag starts and carry the marks on, so that no branch depends on a length."""
    cdef Py_ssize_t i, bag, start = start_of(&use.lookup.bags, first)
    cdef Py_ssize_t stop = start_of(&use.lookup.bags, end), length = use.lookup.bags.length
    cdef const int64_t* starts = use.lookup.bags.starts
    cdef int64_t current = 0, first_bag = use.first_bag
    memset(bag_of + start, 0, (stop - start) * sizeof(int64_t))
    for bag in range(first, end):
        i = starts[bag] if starts else bag * length
        if i < stop:
            bag_of[i] = first_bag + bag
    if starts or length != 1:
        for i in range(start, stop):
            current = max(current, bag_of[i])
            bag_of[i] = current


cdef void find_shares(const Use* use, Py_ssize_t first, Py_ssize_t end, real* share) noexcept nogil:
    """An id's weight; in a mean, over the total weight of its bag."""
    cdef Lookup* lookup = use.lookup
    cdef Py_ssize_t i, n, bag, start = start_of(&lookup.bags, first)
    cdef Py_ssize_t stop = start_of(&lookup.bags, end)
    cdef int64_t rows[BLOCK]
    cdef double total
    if lookup.weights.data and start < stop:
        load(&lookup.weights, start, stop - start, share + start)
    else:
        for i in range(start, stop):
            share[i] = 1
    if lookup.mode != Mode.MEAN:
        return
    cdef bint is_uneven = lookup.weights.data or lookup.padding != no_padding()
    while start < stop and lookup.padding != no_padding():
        n = min(stop - start, <Py_ssize_t>BLOCK)
        read_rows(lookup, start, n, rows)
        for i in range(n):
            share[start + i] = 0 if rows[i] == SKIP else share[start + i]
        start += n
    for bag in range(first, end):
        start, stop = start_of(&lookup.bags, bag), start_of(&lookup.bags, bag + 1)
        total = 0 if is_uneven else stop - start
        for i in range(start, stop if is_uneven else start):
            total += share[i]
        total = 0 if total == 0 else 1 / total
        for i in range(start, stop):
            share[i] = <real>(total * share[i])


cdef void find_ranks(const Use* use, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef const Backward* table = use.table
    cdef int32_t* rank = table.spread.rank + use.first_entry
    cdef Py_ssize_t i, bag, start
    for bag in range(first, end):
        start = start_of(&use.lookup.bags, bag)
        for i in range(start, start_of(&use.lookup.bags, bag + 1)):
            rank[i] = <int32_t>(i - start) if use.winners else -1
    if use.winners:
        memcpy(table.spread.winners + (use.first_bag + first) * table.width,
               use.winners + first * table.width, (end - first) * table.width * sizeof(int32_t))


cdef void pack_upstream(const Use* use, Py_ssize_t first, Py_ssize_t end,
                        real* packed) noexcept nogil:
    cdef Py_ssize_t bag, width = use.table.width
    cdef const real* row
    cdef real* to
    for bag in range(first, end if width else first):
        to = packed + (use.first_bag + bag) * width
        prefetch_row(&use.upstream, use.first_upstream_row + bag + 16)
        row = read_row(&use.upstream, use.first_upstream_row + bag, to)
        if row != to:
            memcpy(to, row, width * sizeof(real))


cdef void enter_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Use* use = <Use*>context
    cdef Backward* table = use.table
    cdef Spread* spread = &table.spread
    cdef Py_ssize_t first = first_from(&use.lookup.bags, task * use.lookup.bags.per_task)
    cdef Py_ssize_t end = first_from(&use.lookup.bags, (task + 1) * use.lookup.bags.per_task)
    cdef int64_t* bag_of = spread.source if spread.source else table.groups.labels
    find_bags(use, first, end, bag_of + use.first_entry)
    enter_ids(&table.groups, use.first_entry, use.lookup, start_of(&use.lookup.bags, first),
              start_of(&use.lookup.bags, end), NULL if spread.source else bag_of)
    if spread.share and table.in_float64:
        find_shares(use, first, end, <double*>spread.share + use.first_entry)
    elif spread.share:
        find_shares(use, first, end, <float*>spread.share + use.first_entry)
    if spread.rank:
        find_ranks(use, first, end)
    if table.is_packed and table.in_float64:
        pack_upstream(use, first, end, <double*>table.packed)
    elif table.is_packed:
        pack_upstream(use, first, end, <float*>table.packed)


# ---- whole tables

cdef void give_memory(Backward* table, char** memory) noexcept nogil:
    memory[0] += carve_spread(table, memory[0])
    give_grouping_memory(&table.groups, memory)


cdef void group_table(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Stages 1 and 2, which leave the table's sum ready to run."""
    cdef Backward* table = <Backward*>context
    cdef SegmentSum* total = table.total
    cdef Use* use = table.first_use
    while use:
        run(enter_task, use, use.lookup.bags.tasks, table.groups.team)
        use = use.next
    sort_by_row(&table.groups)
    if not table.is_packed:
        total.source = table.first_use.upstream
    elif table.in_float64:
        bind_packed(&total.source, <const double*>table.packed, table.bags, table.width,
                    table.width)
    else:
        bind_packed(&total.source, <const float*>table.packed, table.bags, table.width, table.width)
    sum_by_group(total, &table.groups)
    total.in_float64, total.spread, total.update = table.in_float64, table.spread, table.update
    total.is_cached = table.is_packed and table.is_one_task and packed_bytes(table) <= 524288


cdef object group_tables(Tables* tables):
    """Group each table that is not one task: one with more than a thread's share of the ids on all
    the threads, and any other on one. Returns the owner of the results' memory."""
    cdef Py_ssize_t t, size = 0, count = 0
    cdef Backward* table
    cdef char* memory
    for t in range(tables.count):
        size += 0 if tables.each[t].is_one_task else tables.each[t].size
    if not size:
        return None
    owner = allocate(size, <void**>&memory)
    with nogil:
        for t in range(tables.count):
            table = &tables.each[t]
            if table.is_wanted and not table.is_one_task:
                give_memory(table, &memory)
                if table.groups.team > 1:
                    group_table(table, 0, 0)
                else:
                    tables.works[count] = Work(group_table, table, 1)
                    count += 1
        run_all(tables.works, count, tables.team)
    raise_if_failed(tables.lookups, tables.lookup_count)
    return owner


cdef void step_table(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Backward* table = <Backward*>context
    cdef char* memory = table.scratch + thread * table.thread_bytes
    give_memory(table, &memory)
    group_table(table, 0, 0)
    sum_here(table.total, memory)
