"""What bags need besides sums: maxima, a gradient's spread over a bag, and the weights' gradient.

A task owns the bags that start in its run of the indices.
"""

from .. import BadElement

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from ..arrays.operands cimport allocate, carve, load, read_whole, whole_lines
from ..arrays.outcomes cimport BLOCK, fail, fresh_outcome
from ..runtime.threads cimport run_all, team_size
from ..simd.sums cimport block_sum
from ..simd.vmath cimport real, select, times
from .rows cimport (bind_table, check_ids, prefetch_row, read_row, row_bytes, row_window,
                    rows_ahead, write_row)
from .segments cimport first_from, start_of

# The indices and weights near a position.
cdef struct Reader:
    Py_ssize_t start, end, ahead
    const int64_t* index
    int64_t buffer[BLOCK]
    double weight[BLOCK]
    Outcome* outcome


cdef inline int64_t row_at(const ByBag* job, Reader* reader, Py_ssize_t position) noexcept nogil:
    """The row at a position; -1 for padding or a bad index."""
    if not reader.start <= position < reader.end:
        reader.start, reader.end = position, min(position + BLOCK, job.bags.entries)
        reader.index = read_whole(&job.indices, position, reader.end - position, reader.buffer)
        if job.weights.data:
            load(&job.weights, position, reader.end - position, &reader.weight[0])
    cdef int64_t row = reader.index[position - reader.start]
    if reader.ahead and position + reader.ahead < reader.end:
        prefetch_row(&job.table, reader.index[position - reader.start + reader.ahead])
    if <uint64_t>row >= <uint64_t>job.table.rows:
        fail(reader.outcome, 0, position)
        return -1
    return -1 if row == job.padding else row


cdef inline double weight_at(const ByBag* job, Reader* reader, Py_ssize_t position) noexcept nogil:
    """0 for padding."""
    if row_at(job, reader, position) < 0:
        return 0
    return reader.weight[position - reader.start] if job.weights.data else 1


cdef double bag_scale(const ByBag* job, Reader* reader, Py_ssize_t first,
                      Py_ssize_t end) noexcept nogil:
    """What the bag's weighted sum is multiplied by."""
    cdef double total = 0
    cdef Py_ssize_t position
    if job.mode != Mode.MEAN:
        return 1
    if not job.weights.data and job.padding < 0:
        total = end - first
    else:
        for position in range(first, end):
            total += weight_at(job, reader, position)
    return 0 if total == 0 else 1 / total


cdef void find_maximum(const ByBag* job, Reader* reader, Py_ssize_t first, Py_ssize_t end,
                       real* best, int32_t* winner, real* buffer) noexcept nogil:
    """A tie goes to the first entry, and a NaN beats every number. `winner`, unless NULL, gets the
    rank in the bag of each maximum; -1 in an empty bag, whose maxima are 0."""
    cdef Py_ssize_t position, j, width = job.table.width
    cdef const real* x
    cdef int64_t row
    cdef int32_t rank
    cdef bint wins, empty = True
    for position in range(first, end):
        row, rank = row_at(job, reader, position), <int32_t>(position - first)
        if row < 0:
            continue
        x = read_row(&job.table, row, buffer)
        if empty:
            for j in range(width):
                best[j] = -INFINITY
        if empty and winner:
            for j in range(width):
                winner[j] = rank
        empty = False
        if winner:
            for j in range(width):
                wins = (not x[j] <= best[j]) & (best[j] == best[j])
                winner[j] = max(winner[j], rank & -<int32_t>wins)
        for j in range(width):
            best[j] = select((x[j] > best[j]) | (x[j] != x[j]), x[j], best[j])
    if empty:
        memset(best, 0, width * sizeof(real))
    if empty and winner:
        memset(winner, -1, width * sizeof(int32_t))


cdef inline void find_spread(const ByBag* job, Reader* reader, Py_ssize_t bag, Py_ssize_t first,
                             Py_ssize_t end, real* scratch) noexcept nogil:
    cdef const Spread* spread = &job.spread
    cdef real* share = <real*>spread.share
    cdef int64_t source = job.first_source + bag * job.source_step
    cdef Py_ssize_t position
    cdef double scale
    for position in range(first, end):
        spread.source[position] = source
    if spread.rank:
        for position in range(first, end):
            spread.rank[position] = <int32_t>(position - first) if job.mode == Mode.MAX else -1
    if job.mode == Mode.MAX:
        find_maximum(job, reader, first, end, scratch + job.table.width,
                     spread.winners + source * spread.winners_stride, scratch)
    if not share:
        return
    scale = bag_scale(job, reader, first, end)
    if job.weights.data:
        for position in range(first, end):
            share[position] = <real>(scale * weight_at(job, reader, position))
    else:
        for position in range(first, end):
            share[position] = <real>scale


cdef void find_weight_gradient(const ByBag* job, Reader* reader, Py_ssize_t bag, Py_ssize_t first,
                               Py_ssize_t end, real* scratch) noexcept nogil:
    """d = upstream . row for a sum. For a mean with total weight W, (d - sum(weight d) / W) / W."""
    cdef Py_ssize_t position, j, width = job.table.width
    cdef const real* upstream = read_row(&job.pooled, bag, scratch + width)
    cdef const real* x
    cdef real* terms = scratch + 2 * width
    cdef double mean = 0, scale = bag_scale(job, reader, first, end)
    cdef int64_t row
    for position in range(first, end):
        row = row_at(job, reader, position)
        job.gradient[position] = 0
        if row >= 0:
            x = read_row(&job.table, row, scratch)
            for j in range(width):
                terms[j] = upstream[j] * x[j]
            job.gradient[position] = block_sum(terms, width)
            mean += scale * reader.weight[position - reader.start] * job.gradient[position]
    if job.mode == Mode.MEAN:
        for position in range(first, end):
            if row_at(job, reader, position) >= 0:
                job.gradient[position] = times(scale, job.gradient[position] - mean)


cdef void do_bags(const ByBag* job, Py_ssize_t task, real* scratch) noexcept nogil:
    cdef Reader reader
    cdef Py_ssize_t bag, first, end, first_bag = first_from(&job.bags, task * job.bags.per_task)
    cdef Py_ssize_t end_bag = first_from(&job.bags, (task + 1) * job.bags.per_task)
    cdef real* best
    job.outcomes[task] = fresh_outcome()
    reader.start, reader.end, reader.outcome = 0, 0, &job.outcomes[task]
    reader.ahead = rows_ahead(&job.table) if reads_rows(job) else 0
    first, end = start_of(&job.bags, first_bag), start_of(&job.bags, end_bag)
    if job.goal == CHECK or job.ids:
        check_ids(&job.indices, first, end, job.table.rows, job.ids, reader.outcome)
    if job.goal == CHECK:
        return
    for bag in range(first_bag, end_bag):
        first, end = start_of(&job.bags, bag), start_of(&job.bags, bag + 1)
        if job.goal == SPREAD:
            find_spread(job, &reader, bag, first, end, scratch)
        elif job.goal == MAXIMA:
            best = row_window(&job.pooled, bag, scratch + job.table.width)
            find_maximum(job, &reader, first, end, best, NULL, scratch)
            write_row(&job.pooled, bag, best)
        else:
            find_weight_gradient(job, &reader, bag, first, end, scratch)


cdef inline bint reads_rows(const ByBag* job) noexcept nogil:
    return job.goal != CHECK and (job.goal != SPREAD or job.mode == Mode.MAX)


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const ByBag* job = <ByBag*>context
    cdef char* scratch = job.scratch + member * job.member_bytes
    if job.in_float64:
        do_bags(job, index, <double*>scratch)
    else:
        do_bags(job, index, <float*>scratch)


cdef void bind_by_bag(ByBag* job, Goal goal, Bags bags, bint in_float64) noexcept:
    """The caller sets the fields that the goal fills."""
    bags.bind_ids(&job.bags, &job.indices, &job.weights)
    bind_table(&job.table, bags.table)
    job.goal, job.mode, job.padding, job.in_float64 = goal, bags.mode, bags.padding, in_float64
    job.first_source, job.source_step, job.ids = 0, 1, NULL


cdef Work by_bag_work(ByBag* job) noexcept nogil:
    return Work(task, job, job.bags.tasks)


cdef int run_by_bag(ByBag* jobs, Py_ssize_t count) except -1:
    """Raises BadElement, with a job's place and a flat position."""
    cdef Py_ssize_t k, index, tasks = 0, work = 0, member_bytes = 0
    for k in range(count):
        tasks += jobs[k].bags.tasks
        work += jobs[k].bags.entries * (jobs[k].table.width + 16 if reads_rows(&jobs[k]) else 4)
        member_bytes = max(member_bytes, 3 * row_bytes(&jobs[k].table))
    cdef int team = team_size(tasks, work)
    cdef char* memory
    _owner = allocate(team * member_bytes + whole_lines(count * sizeof(Work))
                      + tasks * sizeof(Outcome), <void**>&memory)
    cdef char* scratch = carve(&memory, team * member_bytes)
    cdef Work* works = <Work*>carve(&memory, count * sizeof(Work))
    cdef Outcome* outcomes = <Outcome*>memory
    for k in range(count):
        jobs[k].scratch, jobs[k].member_bytes, jobs[k].outcomes = scratch, member_bytes, outcomes
        works[k] = by_bag_work(&jobs[k])
        outcomes += works[k].tasks
    with nogil:
        run_all(works, count, team)
    for k in range(count):
        for index in range(works[k].tasks):
            if jobs[k].outcomes[index].failed:
                raise BadElement(k, (jobs[k].outcomes[index].bad_position,))
    return 0
