"""The backward passes and updates of many tables, with no gradient ever written out.

A table goes through three stages:

1. Check each id, and note which piece of the upstream gradient it gets (by_bag.pyx).
2. Group the table's positions by row (grouping.pyx).
3. Sum each row's pieces, and update the row at once (segment_sum.pyx).

A table with a large share of the ids goes through each stage on all the threads. Any other is one
task, whose scratch memory stays in its thread's cache and serves again for the next table. The
bits are the same either way.

Only the last stage changes anything. It cannot fail, and it starts once every id has been checked.
So all the tables change, or none.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from ..arrays.operands cimport INT64, allocate, bind_memory, carve, data_of, whole_lines
from ..arrays.outcomes cimport Outcome
from ..runtime.threads cimport Work, run_here, run_one_by_one, team_size
from .bags cimport Bags, Mode
from .by_bag cimport CHECK, SPREAD, ByBag, bind_by_bag, by_bag_work, run_by_bag
from .grouping cimport Grouping, group_here, plan_grouping, run_groupings, sum_groups
from .rows cimport bind_packed
from .segment_sum cimport Spread, Sum, clear_sum, lone_update_bytes, run_lone_update, run_sums
from .segments cimport most_tasks
from .updater cimport Updater
from .updates cimport Update

cnp.import_array()

cdef enum:
    TASKS_PER_THREAD = 4  # at least, where each is a whole table, so that the threads end together

# The positions of all the lookups that read one table, end to end.
cdef struct Uses:
    Update* update
    const void* upstream
    Py_ssize_t upstream_size, size
    bint has_shares, has_maxima, is_one_task
    Py_ssize_t first_lookup
    int64_t* ids
    Spread spread

cdef struct Step:
    Uses* uses  # of each table
    ByBag* lookups
    Py_ssize_t* next_lookup  # of the same table, or -1
    Py_ssize_t tables
    # For the tables that are one task each:
    char* scratch
    Py_ssize_t member_bytes


# ---- one table

cdef inline Py_ssize_t share_size(const Uses* uses) noexcept nogil:
    return uses.has_shares * (8 if uses.update.in_float64 else 4)


cdef Py_ssize_t position_bytes(const Uses* uses) noexcept nogil:
    return (2 * whole_lines(uses.size * sizeof(int64_t)) + whole_lines(uses.size * share_size(uses))
            + whole_lines(uses.size * uses.has_maxima * sizeof(int32_t)))


cdef void give_positions(const Step* step, Uses* uses, char** memory,
                         int32_t* winners) noexcept nogil:
    """Give the table's positions memory, and point each of its lookups at its own."""
    cdef Py_ssize_t first = 0, k = uses.first_lookup
    cdef ByBag* job
    uses.ids = <int64_t*>carve(memory, uses.size * sizeof(int64_t))
    uses.spread = Spread(<int64_t*>carve(memory, uses.size * sizeof(int64_t)), NULL, NULL, winners,
                         1)
    if uses.has_shares:
        uses.spread.share = carve(memory, uses.size * share_size(uses))
    if uses.has_maxima:
        uses.spread.rank = <int32_t*>carve(memory, uses.size * sizeof(int32_t))
    while k >= 0:
        job = &step.lookups[k]
        job.goal, job.ids, job.spread = SPREAD, uses.ids + first, uses.spread
        job.spread.source += first
        if uses.has_shares:
            job.spread.share = <char*>uses.spread.share + first * share_size(uses)
        if uses.has_maxima:
            job.spread.rank += first
        first, k = first + job.bags.entries, step.next_lookup[k]


cdef void bind_grouping(Grouping* job, Uses* uses) noexcept nogil:
    bind_memory(&job.ids, uses.ids, INT64, sizeof(int64_t), uses.size)
    job.size, job.padding, job.table_rows, job.labels = uses.size, -1, uses.update.table.rows, NULL
    if not (uses.has_shares or uses.has_maxima or uses.upstream_size >> 32):
        # A position then only leads to its source, so the sort can carry that itself.
        job.labels, uses.spread.source = uses.spread.source, NULL


cdef void bind_update(Sum* job, const Uses* uses, const Grouping* grouping) noexcept nogil:
    """A piece of the upstream is named by its first element, so its "rows" overlap."""
    cdef Py_ssize_t width = uses.update.table.width, rows = uses.upstream_size + 1
    clear_sum(job)
    sum_groups(job, grouping, width)
    job.update, job.in_float64, job.spread = uses.update, uses.update.in_float64, uses.spread
    if job.in_float64:
        bind_packed(&job.table, <const double*>uses.upstream, rows, width, 1)
    else:
        bind_packed(&job.table, <const float*>uses.upstream, rows, width, 1)


# ---- a table as one task

cdef inline Py_ssize_t outcome_bytes(const Uses* uses) noexcept nogil:
    """Enough for any one of its lookups."""
    return whole_lines(most_tasks(uses.size) * sizeof(Outcome))


cdef Py_ssize_t task_bytes(const Uses* uses) noexcept nogil:
    cdef Grouping grouping
    return (outcome_bytes(uses) + position_bytes(uses)
            + plan_grouping(&grouping, uses.size, uses.update.table.rows, 1)
            + lone_update_bytes(uses.size, uses.update.table.width))


cdef void table_task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Step* step = <Step*>context
    # Backwards, since the cache still holds what the lookup read last.
    cdef Uses* uses = &step.uses[step.tables - 1 - index]
    cdef char* memory = step.scratch + member * step.member_bytes
    cdef Grouping grouping
    cdef Sum total
    cdef Py_ssize_t k = uses.first_lookup
    if not uses.is_one_task:
        return
    cdef Outcome* outcomes = <Outcome*>carve(&memory, outcome_bytes(uses))
    give_positions(step, uses, &memory, NULL)
    while k >= 0:
        step.lookups[k].outcomes = outcomes
        run_here(by_bag_work(&step.lookups[k]))
        k = step.next_lookup[k]

    bind_grouping(&grouping, uses)
    group_here(&grouping, &memory)
    if grouping.bad_position >= 0:  # another thread has written to the ids since their check
        return

    bind_update(&total, uses, &grouping)
    run_lone_update(&total, memory)


# ---- all the tables

cdef object bind_step(Step* step, list updaters, tuple table_of, list lookups, list upstreams):
    """Each lookup starts as a check of its ids. Returns the owner of the step's memory."""
    cdef Py_ssize_t t, k, features = len(table_of), count = len(lookups), column = 0, sample = 0
    cdef Py_ssize_t width = (<cnp.ndarray>upstreams[0]).shape[1]
    cdef Uses* uses
    cdef Bags bags
    step.tables = len(updaters)
    owner = allocate(step.tables * sizeof(Uses) + count * (sizeof(ByBag) + sizeof(Py_ssize_t)),
                     <void**>&step.uses)
    step.lookups = <ByBag*>(step.uses + step.tables)
    step.next_lookup = <Py_ssize_t*>(step.lookups + count)
    memset(step.uses, 0, step.tables * sizeof(Uses))
    for t in range(step.tables):
        uses = &step.uses[t]
        uses.update, uses.first_lookup = (<Updater?>updaters[t]).bound(), -1
        uses.upstream, uses.upstream_size = data_of(upstreams[t]), cnp.PyArray_SIZE(upstreams[t])
    for k in reversed(range(count)):
        uses = &step.uses[<Py_ssize_t>table_of[k % features]]
        step.next_lookup[k], uses.first_lookup = uses.first_lookup, k
    for k in range(count):
        bags, uses = lookups[k], &step.uses[<Py_ssize_t>table_of[k % features]]
        uses.size += cnp.PyArray_SIZE(bags.indices)
        uses.has_shares |= bags.mode == Mode.MEAN or bags.weights is not None
        uses.has_maxima |= bags.mode == Mode.MAX
        bind_by_bag(&step.lookups[k], CHECK, bags, uses.update.in_float64)
        step.lookups[k].first_source, step.lookups[k].source_step = sample * width + column, width
        column += bags.table.shape[1]
        if (k + 1) % features == 0:
            sample, column = sample + bags.count, 0
    return owner


cdef int choose_tasks(Step* step) noexcept:
    """Find the tables that are one task each, and return the team for those."""
    cdef Py_ssize_t t, ids = 0, work = 0
    cdef Uses* uses
    for t in range(step.tables):
        ids += step.uses[t].size
        work += 2 * step.uses[t].size * (step.uses[t].update.table.width + 16)
    cdef int team = team_size(ids, work)
    step.member_bytes = 0
    for t in range(step.tables):
        uses = &step.uses[t]
        uses.is_one_task = not uses.has_maxima and uses.size * team * TASKS_PER_THREAD <= ids
        if uses.is_one_task:
            step.member_bytes = max(step.member_bytes, task_bytes(uses))
    return <int>min(<Py_ssize_t>team, step.tables)


cdef int step_in_stages(Step* step, Py_ssize_t lookups, tuple upstream_shape) except -1:
    """Check every id, and step the tables that all the threads share."""
    cdef Py_ssize_t t, k, count = 0, size = 0
    winners = None
    for t in range(step.tables):
        if not step.uses[t].is_one_task:
            count, size = count + 1, size + position_bytes(&step.uses[t])
        if step.uses[t].has_maxima and winners is None:
            winners = np.zeros(upstream_shape, np.int32)
    cdef char* memory
    _owner = allocate(size + count * (sizeof(Grouping) + sizeof(Sum) + sizeof(Uses*)),
                      <void**>&memory)
    cdef Grouping* groupings = <Grouping*>(memory + size)
    cdef Sum* sums = <Sum*>(groupings + count)
    cdef Uses** staged = <Uses**>(sums + count)
    k = 0
    for t in reversed(range(step.tables)):  # as in table_task
        if not step.uses[t].is_one_task:
            staged[k] = &step.uses[t]
            give_positions(step, staged[k], &memory, <int32_t*>data_of(winners))
            bind_grouping(&groupings[k], staged[k])
            k += 1
    run_by_bag(step.lookups, lookups)
    _groups = run_groupings(groupings, count)
    for k in range(count):
        bind_update(&sums[k], staged[k], &groupings[k])
    return run_sums(sums, count)


def step(list updaters, tuple table_of, list lookups, list upstreams):
    """Step every table. Raises BadElement, with a lookup's place and a flat position.

    `table_of` has the place of each feature's table, and `lookups` a Bags for each feature of one
    or more batches. `upstreams` has, for each table, the gradient of all the batches' pooled
    output: C-ordered, in the precision that the table is computed in.
    """
    cdef Step job
    _jobs = bind_step(&job, updaters, table_of, lookups, upstreams)
    cdef int team = choose_tasks(&job)
    _scratch = allocate(team * job.member_bytes, <void**>&job.scratch)
    step_in_stages(&job, len(lookups), upstreams[0].shape)
    cdef Work work = Work(table_task, &job, job.tables if job.member_bytes else 0)
    with nogil:
        run_one_by_one(&work, 1, team)
