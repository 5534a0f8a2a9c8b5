"""Weighted sums of table rows by segment: a bag's forward pass, and every sparse backward pass.

One task owns each sum, so there are no atomics. A long segment (one very hot row) is first summed
in pieces by all threads; the pieces depend on its length alone. A finished sum is either written
out, or handed to an optimizer while it is still in the cache.
"""

from .. import BadElement

from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from ..arrays.operands cimport allocate, carve, load, read_whole, whole_lines
from ..arrays.outcomes cimport fail, fresh_outcome
from ..runtime.threads cimport Work, run_all, run_here, run_in_bands, team_size
from ..simd.vmath cimport real, select
from .row_sums cimport RUN, SKIP, Runs, add_rows, add_runs_of_rows, rows_ahead_in_sums
from .rows cimport (
    MOST_AHEAD, is_direct, prefetch_for_writing, prefetch_lines, prefetch_row, read_row, row_window,
    write_row,
)
from .segments cimport MOST_PER_TASK, first_from, most_tasks, share_evenly, start_of
from .updates cimport (
    MOST_IN_GROUP, UPDATES_AHEAD, begin_step, group_size, prefetch_update, update_rows,
)

cdef enum:
    PIECE = 1024  # entries; a segment of twice as many is long
    OUT_AHEAD = 12  # rows
    STAGED = MOST_PER_TASK + 2 * PIECE + MOST_AHEAD

# The entries that a task works on, in a thread's scratch memory.
cdef struct Stage:
    Py_ssize_t first, ahead
    bint is_plain  # no entry has a weight, or is skipped
    int64_t row[STAGED]
    int32_t rank[STAGED]
    double weight[STAGED]  # holds `real`
    # Rows of scratch:
    void* part
    void* buffer
    double* total  # with one more place, for the divisor
    void* gradients  # of a group of rows


cdef void clear_sum(Sum* job) noexcept nogil:
    """Leave out all that is optional."""
    job.weights.data, job.padding, job.divisor, job.update = NULL, -1, NOTHING, NULL
    job.spread = Spread(NULL, NULL, NULL, NULL, 0)


cdef Py_ssize_t sum_member_bytes(Py_ssize_t width, bint updates) noexcept nogil:
    """They also do for narrower rows."""
    return (whole_lines(sizeof(Stage)) + 3 * whole_lines((width + 1) * sizeof(double))
            + updates * whole_lines(max(width, 2048) * sizeof(double)))


cdef Py_ssize_t piece_bytes(Py_ssize_t entries, Py_ssize_t width) noexcept nogil:
    return whole_lines(entries // PIECE * (width + 1) * sizeof(double))


cdef Stage* stage_of(const Sum* job, int member) noexcept nogil:
    cdef char* memory = job.scratch + member * job.member_bytes
    cdef Stage* stage = <Stage*>carve(&memory, sizeof(Stage))
    cdef Py_ssize_t row = (job.table.width + 1) * sizeof(double)
    stage.part, stage.buffer = carve(&memory, row), carve(&memory, row)
    stage.total = <double*>carve(&memory, row)
    stage.gradients, stage.ahead = memory, rows_ahead_in_sums(&job.table)
    return stage


cdef void stage_entries(const Sum* job, Stage* stage, Py_ssize_t first, Py_ssize_t end,
                        real* weight, Outcome* outcome) noexcept nogil:
    """Find each entry's row and weight, and check the rows."""
    cdef const Spread* spread = &job.spread
    cdef Py_ssize_t i, n = end - first
    cdef int64_t* row = stage.row
    cdef int64_t unusual = 0, padding = job.padding
    cdef uint64_t rows = job.table.rows
    cdef const int64_t* members = row
    if n:
        members = read_whole(&job.members, first, n, row)
    if job.weights.data and n:
        load(&job.weights, first, n, weight)
    elif spread.share:
        for i in range(n):
            weight[i] = (<const real*>spread.share)[members[i]]
    else:
        for i in range(n):
            weight[i] = 1
    if spread.rank:
        for i in range(n):
            stage.rank[i] = spread.rank[members[i]]
    if spread.source:
        for i in range(n):
            row[i] = spread.source[members[i]]
    elif members != row:
        memcpy(row, members, n * sizeof(int64_t))
    for i in range(n):
        unusual |= (<uint64_t>row[i] >= rows) | (row[i] == padding)
    if unusual:
        for i in range(n):
            if <uint64_t>row[i] >= rows:
                fail(outcome, 0, first + i)
            if <uint64_t>row[i] >= rows or row[i] == padding:
                row[i] = SKIP
    stage.first, stage.is_plain = first, not (unusual or job.weights.data or spread.share)
    memset(row + n, 0, MOST_AHEAD * sizeof(int64_t))
    for i in range(min(n, stage.ahead)):
        prefetch_row(&job.table, row[i])


cdef void add_winners(const Sum* job, const Stage* stage, Py_ssize_t first, Py_ssize_t n,
                      real* to) noexcept nogil:
    """An entry of a max bag gets only the columns in which it was the largest."""
    cdef const real* x
    cdef const int32_t* winner
    cdef int32_t rank
    cdef real weight
    cdef Py_ssize_t i, j, width = job.table.width
    memset(to, 0, width * sizeof(real))
    for i in range(first, first + n):
        prefetch_row(&job.table, stage.row[i + stage.ahead])
        x = read_row(&job.table, stage.row[i], <real*>stage.buffer)
        winner = job.spread.winners + stage.row[i] * job.spread.winners_stride
        rank, weight = stage.rank[i], (<real*>stage.weight)[i]
        for j in range(width):
            to[j] += select((winner[j] == rank) | (rank < 0), weight * x[j], <real>0)


cdef inline void add_run(const Sum* job, const Stage* stage, Py_ssize_t first, Py_ssize_t n,
                         real* to) noexcept nogil:
    """The sum of up to RUN entries."""
    first -= stage.first
    if job.spread.rank:
        add_winners(job, stage, first, n, to)
    else:
        add_rows(&job.table, <int64_t*>stage.row + first, <real*>stage.weight + first, n,
                 stage.ahead, to, <real*>stage.buffer)


cdef inline double divisor_of(const Sum* job, const Stage* stage, Py_ssize_t first, Py_ssize_t end,
                              const real* weight) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    if job.divisor != WEIGHT or stage.is_plain:
        return end - first
    for i in range(first - stage.first, end - stage.first):
        if stage.row[i] != SKIP:
            total += weight[i]
    return total


cdef void add_runs(const Sum* job, const Stage* stage, Py_ssize_t first, Py_ssize_t end,
                   double* total, real* part) noexcept nogil:
    """The sum of more than RUN entries, and after it their divisor."""
    cdef Py_ssize_t j, width = job.table.width
    memset(total, 0, width * sizeof(double))
    total[width] = divisor_of(job, stage, first, end, <real*>stage.weight)
    while first < end:
        add_run(job, stage, first, min(end - first, <Py_ssize_t>RUN), part)
        for j in range(width):
            total[j] += part[j]
        first += RUN


# ---- the pieces of long segments

cdef inline bint is_long(const Segments* segments, Py_ssize_t s) noexcept nogil:
    return start_of(segments, s + 1) - start_of(segments, s) >= 2 * PIECE


cdef bint any_long(const Segments* segments) noexcept nogil:
    """A long segment holds a multiple of PIECE, so only those entries need a look."""
    cdef Py_ssize_t piece
    for piece in range(segments.entries // PIECE):
        if is_long(segments, first_from(segments, (piece + 1) * PIECE) - 1):
            return True
    return False


cdef void sum_piece(const Sum* job, Stage* stage, Py_ssize_t piece, real* part) noexcept nogil:
    """Sum the piece of a long segment that starts in these PIECE entries, if there is one.

    A segment's last piece takes the remainder, so no two pieces start there.
    """
    cdef const Segments* segments = &job.segments
    cdef Py_ssize_t last = (piece + 1) * PIECE - 1, s = first_from(segments, last + 1) - 1
    cdef Py_ssize_t first = last - (last - start_of(segments, s)) % PIECE
    cdef Py_ssize_t end = start_of(segments, s + 1)
    if not is_long(segments, s) or end - first < PIECE:
        return
    if end - first >= 2 * PIECE:
        end = first + PIECE
    stage_entries(job, stage, first, end, <real*>stage.weight,
                  &job.outcomes[first // segments.per_task])
    add_runs(job, stage, first, end, job.pieces + piece * (job.table.width + 1), part)


cdef void add_pieces(const Sum* job, Py_ssize_t first, Py_ssize_t end,
                     double* total) noexcept nogil:
    cdef Py_ssize_t j, piece, size = job.table.width + 1
    memset(total, 0, size * sizeof(double))
    for piece in range(first // PIECE, first // PIECE + (end - first) // PIECE):
        for j in range(size):
            total[j] += job.pieces[piece * size + j]


cdef void piece_task(void* context, Py_ssize_t piece, int member) noexcept nogil:
    cdef const Sum* job = <Sum*>context
    cdef Stage* stage = stage_of(job, member)
    if job.in_float64:
        sum_piece(job, stage, piece, <double*>stage.part)
    else:
        sum_piece(job, stage, piece, <float*>stage.part)


cdef Work piece_work(Sum* job) noexcept nogil:
    """What must run before `sum_work`."""
    cdef Py_ssize_t task
    for task in range(job.segments.tasks):
        job.outcomes[task] = fresh_outcome()
    return Work(piece_task, job, job.segments.entries // PIECE if any_long(&job.segments) else 0)


# ---- whole segments

cdef inline void divide_run(const Sum* job, const Stage* stage, Py_ssize_t first, Py_ssize_t end,
                            real* to) noexcept nogil:
    if job.divisor == NOTHING:
        return
    cdef double divisor = divisor_of(job, stage, first, end, <real*>stage.weight)
    cdef Py_ssize_t j
    if divisor != 1:
        for j in range(job.table.width):
            to[j] = select(divisor == 0, <real>0, to[j] / <real>divisor)


cdef inline void sum_segment(const Sum* job, const Stage* stage, Py_ssize_t first, Py_ssize_t end,
                             real* to) noexcept nogil:
    cdef Py_ssize_t j, width = job.table.width
    cdef double* total = stage.total
    cdef double divisor
    if end - first <= RUN:
        add_run(job, stage, first, end - first, to)
        divide_run(job, stage, first, end, to)
        return
    if end - first < 2 * PIECE:
        add_runs(job, stage, first, end, total, <real*>stage.part)
    else:
        add_pieces(job, first, end, total)
    divisor = total[width]
    if job.divisor != NOTHING:
        for j in range(width):
            total[j] = select(divisor == 0, 0.0, total[j] / divisor)
    for j in range(width):
        to[j] = <real>total[j]


cdef inline void sum_group(const Sum* job, const Stage* stage, Py_ssize_t first, Py_ssize_t count,
                           real* to, Py_ssize_t stride, Py_ssize_t out_ahead) noexcept nogil:
    """A few neighbouring segments, into rows that lie `stride` bytes apart."""
    cdef Py_ssize_t edges[MOST_IN_GROUP + 1]
    cdef Py_ssize_t k, longest = 0
    cdef Runs runs = Runs(&edges[0], count, stride, out_ahead)
    edges[0] = start_of(&job.segments, first) - stage.first
    for k in range(count):
        edges[k + 1] = start_of(&job.segments, first + k + 1) - stage.first
        longest = max(longest, edges[k + 1] - edges[k])
    if longest <= RUN and not job.spread.rank:
        add_runs_of_rows(&job.table, <int64_t*>stage.row, <real*>stage.weight, &runs, stage.ahead,
                         to, <real*>stage.buffer)
        if job.divisor != NOTHING:
            for k in range(count):
                divide_run(job, stage, stage.first + edges[k], stage.first + edges[k + 1],
                           <real*>(<char*>to + k * stride))
        return
    for k in range(count):
        if out_ahead:
            prefetch_lines(<char*>(<size_t>to + k * stride + out_ahead), job.out.lines, True)
        sum_segment(job, stage, stage.first + edges[k], stage.first + edges[k + 1],
                    <real*>(<char*>to + k * stride))


cdef inline void update_by_groups(const Sum* job, const Stage* stage, Py_ssize_t first,
                                  Py_ssize_t end, real* gradients) noexcept nogil:
    cdef Py_ssize_t count, width = job.table.width, per_group = group_size(width)
    while first < end:
        count = min(per_group, end - first)
        sum_group(job, stage, first, count, gradients, width * sizeof(real), 0)
        update_rows(job.update, job.rows + first, count, end - first, gradients,
                    <real*>stage.buffer)
        first += count


cdef void sum_segments(const Sum* job, Stage* stage, Py_ssize_t task, real* part) noexcept nogil:
    cdef const Segments* segments = &job.segments
    cdef Py_ssize_t s, first = first_from(segments, task * segments.per_task)
    cdef Py_ssize_t end = first_from(segments, (task + 1) * segments.per_task)
    if first == end:
        return
    if job.update:
        for s in range(first, min(first + UPDATES_AHEAD, end)):
            prefetch_update(job.update, job.rows[s])
    # A long segment reaches past the task, so it can only be the last.
    stage_entries(job, stage, start_of(segments, first),
                  start_of(segments, end - is_long(segments, end - 1)), <real*>stage.weight,
                  &job.outcomes[task])
    if job.update:
        update_by_groups(job, stage, first, end, <real*>stage.gradients)
        return
    # Among other tables' columns, the processor cannot guess the next rows of the output.
    if is_direct(&job.out, part):
        while first < end:
            sum_group(job, stage, first, min(end - first, <Py_ssize_t>MOST_IN_GROUP),
                      row_window(&job.out, first, part), job.out.stride, OUT_AHEAD * job.out.stride)
            first += MOST_IN_GROUP
        return
    for s in range(first, end):
        prefetch_for_writing(&job.out, s + OUT_AHEAD)
        sum_segment(job, stage, start_of(segments, s), start_of(segments, s + 1), part)
        write_row(&job.out, s, part)


cdef void sum_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Sum* job = <Sum*>context
    cdef Stage* stage = stage_of(job, member)
    if job.in_float64:
        sum_segments(job, stage, task, <double*>stage.part)
    else:
        sum_segments(job, stage, task, <float*>stage.part)


cdef Work sum_work(Sum* job) noexcept nogil:
    """Given an update, this counts as its next step."""
    if job.update:
        begin_step(job.update)
    return Work(sum_task, job, 0 if job.update and not job.table.width else job.segments.tasks)


# ---- running jobs

cdef Py_ssize_t lone_update_bytes(Py_ssize_t entries, Py_ssize_t width) noexcept nogil:
    return (piece_bytes(entries, width) + whole_lines(most_tasks(entries) * sizeof(Outcome))
            + sum_member_bytes(width, True))


cdef void run_lone_update(Sum* job, char* memory) noexcept nogil:
    """A job that has an update, all on this thread."""
    job.pieces = <double*>carve(&memory, piece_bytes(job.segments.entries, job.table.width))
    job.outcomes = <Outcome*>carve(&memory, job.segments.tasks * sizeof(Outcome))
    job.scratch, job.member_bytes = memory, 0
    run_here(piece_work(job))
    run_here(sum_work(job))


cdef inline Py_ssize_t needed_piece_bytes(const Sum* job) noexcept nogil:
    return piece_bytes(job.segments.entries, job.table.width) if any_long(&job.segments) else 0


cdef int run_sums(Sum* jobs, Py_ssize_t count) except -1:
    """All of the jobs have an update, or none. Raises BadElement, with a job's place and an entry,
    for a member that is no row."""
    cdef Py_ssize_t k, task, tasks = 0, work = 0, widest = 0, size = count * sizeof(Work)
    cdef Sum* job
    for k in range(count):
        job = &jobs[k]
        tasks += job.segments.tasks
        work += (job.segments.entries + job.segments.count) * (job.table.width + 16)
        widest = max(widest, job.table.width)
    cdef int team = team_size(tasks, work)
    # Several lookups fill the columns of one output. Threads would slow each other down by writing
    # neighbouring columns, so each takes a band of its rows.
    cdef bint in_bands = count > 1 and not jobs[0].update
    for k in range(count):
        job = &jobs[k]
        if in_bands:
            share_evenly(&job.segments, team)
        size += needed_piece_bytes(job) + whole_lines(job.segments.tasks * sizeof(Outcome))
    cdef Py_ssize_t member_bytes = sum_member_bytes(widest, count and jobs[0].update != NULL)
    cdef char* memory
    _owner = allocate(size + team * member_bytes, <void**>&memory)
    cdef char* scratch = carve(&memory, team * member_bytes)
    for k in range(count):
        job = &jobs[k]
        job.scratch, job.member_bytes = scratch, member_bytes
        job.pieces = <double*>carve(&memory, needed_piece_bytes(job))
        job.outcomes = <Outcome*>carve(&memory, job.segments.tasks * sizeof(Outcome))
    cdef Work* works = <Work*>memory
    with nogil:
        for k in range(count):
            works[k] = piece_work(&jobs[k])
        run_all(works, count, team)
        for k in range(count):
            works[k] = sum_work(&jobs[k])
        if in_bands:
            run_in_bands(works, count, team)
        else:
            run_all(works, count, team)
    for k in range(count):
        for task in range(jobs[k].segments.tasks):
            if jobs[k].outcomes[task].failed:
                raise BadElement(k, (jobs[k].outcomes[task].bad_position,))
    return 0
