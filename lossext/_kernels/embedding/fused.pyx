"""The backward passes and updates of many tables, with no gradient ever written out.

There are three stages, each one parallel region over all the tables:

1. Check each id, and note which piece of the upstream gradient it gets (by_bag.pyx).
2. Group each table's positions by row (grouping.pyx).
3. Sum each row's pieces, and update the row at once (segment_sum.pyx).

Only the last changes anything, and it cannot fail. So all the tables change, or none.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from ..arrays.operands cimport INT64, allocate, bind_memory, carve, data_of, whole_lines
from .bags cimport Bags, Mode
from .by_bag cimport SPREAD, ByBag, bind_by_bag, run_by_bag
from .grouping cimport Grouping, run_groupings, sum_groups
from .rows cimport bind_packed
from .segment_sum cimport Spread, Sum, clear_sum, run_sums
from .updates cimport Update, Updater

cnp.import_array()

# The positions of all the lookups that read one table, end to end.
cdef struct Uses:
    Update* update
    Py_ssize_t size, placed
    bint has_shares, has_maxima
    int64_t* ids
    Spread spread


cdef inline Py_ssize_t share_size(const Uses* uses) noexcept:
    return uses.has_shares * (8 if uses.update.in_float64 else 4)


cdef Py_ssize_t bytes_for(const Uses* uses) noexcept:
    return (2 * whole_lines(uses.size * sizeof(int64_t)) + whole_lines(uses.size * share_size(uses))
            + whole_lines(uses.size * uses.has_maxima * sizeof(int32_t)))


cdef void give_memory(Uses* uses, char** memory, int32_t* winners) noexcept:
    uses.ids = <int64_t*>carve(memory, uses.size * sizeof(int64_t))
    uses.spread = Spread(<int64_t*>carve(memory, uses.size * sizeof(int64_t)), NULL, NULL, winners,
                         1)
    if uses.has_shares:
        uses.spread.share = carve(memory, uses.size * share_size(uses))
    if uses.has_maxima:
        uses.spread.rank = <int32_t*>carve(memory, uses.size * sizeof(int32_t))


cdef void place_lookup(ByBag* job, Bags bags, Uses* uses) noexcept:
    """Point the job at the next positions of its table's uses."""
    cdef Py_ssize_t first = uses.placed
    bind_by_bag(job, SPREAD, bags, uses.update.in_float64)
    job.ids, job.spread = uses.ids + first, uses.spread
    job.spread.source += first
    if uses.has_shares:
        job.spread.share = <char*>uses.spread.share + first * share_size(uses)
    if uses.has_maxima:
        job.spread.rank += first
    uses.placed += job.bags.entries


cdef void bind_update(Sum* job, const Uses* uses, const Grouping* grouping,
                      cnp.ndarray upstream) noexcept:
    """A piece of the upstream is named by its first element, so its "rows" overlap."""
    cdef Py_ssize_t width = uses.update.table.width, rows = cnp.PyArray_SIZE(upstream) + 1
    clear_sum(job)
    sum_groups(job, grouping, width)
    job.update, job.in_float64, job.spread = uses.update, uses.update.in_float64, uses.spread
    if job.in_float64:
        bind_packed(&job.table, <double*>upstream.data, rows, width, 1)
    else:
        bind_packed(&job.table, <float*>upstream.data, rows, width, 1)


def step(list updaters, tuple table_of, list lookups, list upstreams):
    """Step every table. Raises BadElement, with a lookup's place and a flat position.

    `table_of` has the place of each feature's table, and `lookups` a Bags for each feature of one
    or more batches. `upstreams` has, for each table, the gradient of all the batches' pooled
    output: C-ordered, in the precision that the table is computed in.
    """
    cdef Py_ssize_t t, k, tables = len(updaters), features = len(table_of), count = len(lookups)
    cdef Py_ssize_t size = 0, column = 0, sample = 0, width = (<cnp.ndarray>upstreams[0]).shape[1]
    cdef Uses* uses
    cdef Uses* own
    cdef Bags bags
    _jobs = allocate(tables * (sizeof(Uses) + sizeof(Grouping) + sizeof(Sum))
                     + count * sizeof(ByBag), <void**>&uses)
    cdef Grouping* groupings = <Grouping*>(uses + tables)
    cdef Sum* sums = <Sum*>(groupings + tables)
    cdef ByBag* spreads = <ByBag*>(sums + tables)

    memset(uses, 0, tables * sizeof(Uses))
    winners = None
    for k in range(count):
        bags, own = lookups[k], &uses[<Py_ssize_t>table_of[k % features]]
        own.size += cnp.PyArray_SIZE(bags.indices)
        own.has_shares |= bags.mode == Mode.MEAN or bags.weights is not None
        own.has_maxima |= bags.mode == Mode.MAX
        if own.has_maxima and winners is None:
            winners = np.zeros(upstreams[0].shape, np.int32)
    for t in range(tables):
        uses[t].update = (<Updater?>updaters[t]).bound()
        size += bytes_for(&uses[t])
    cdef char* memory
    _positions = allocate(size, <void**>&memory)
    for t in range(tables):
        give_memory(&uses[t], &memory, <int32_t*>data_of(winners))

    for k in range(count):
        bags = lookups[k]
        place_lookup(&spreads[k], bags, &uses[<Py_ssize_t>table_of[k % features]])
        spreads[k].first_source, spreads[k].source_step = sample * width + column, width
        column += bags.table.shape[1]
        if (k + 1) % features == 0:
            sample, column = sample + bags.count, 0
    run_by_bag(spreads, count)

    for t in range(tables):
        bind_memory(&groupings[t].ids, uses[t].ids, INT64, sizeof(int64_t), uses[t].size)
        groupings[t].size, groupings[t].padding = uses[t].size, -1
        groupings[t].table_rows, groupings[t].labels = uses[t].update.table.rows, NULL
        if not (uses[t].has_shares or uses[t].has_maxima or sample * width >> 32):
            # A position then only leads to its source, so the sort can carry that itself.
            groupings[t].labels, uses[t].spread.source = uses[t].spread.source, NULL
    _groups = run_groupings(groupings, tables)

    for t in range(tables):  # backwards, since the cache still holds what the lookup read last
        bind_update(&sums[tables - 1 - t], &uses[t], &groupings[t], upstreams[t])
    run_sums(sums, tables)
