"""Weighted sums of table rows by segment: a bag's forward pass, and every sparse backward.

One thread owns each sum, so there are no atomics. A long segment (one very hot row) is first
summed in pieces by all threads; the pieces depend on its length alone.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from ..arrays.operands cimport (CACHE_LINE, Frame, Operand, allocate, bind, c_frame, data_of, load,
                                read_whole)
from ..arrays.outcomes cimport Outcome, conclude, fail, fresh_outcome
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport fma, prefetch, real, select
from .rows cimport (MOST_AHEAD, Table, bind_table, is_direct, prefetch_row, read_row, row_bytes,
                    row_window, rows_ahead, write_row)
from .segments cimport Segments, cut_segments, first_from

cnp.import_array()

cdef enum:
    RUN = 32  # rows added in `real` before a sum moves to float64
    STAGED = 3 * 1024 + MOST_AHEAD  # a task's own piece, and a short segment that starts in it
    SKIP = -1

cdef enum Divisor:
    NOTHING, WEIGHT, LENGTH

cdef struct Job:
    Segments segments
    Table table, out
    Operand members
    Operand weights  # by entry
    int64_t padding
    # For a bag's backward pass the members are positions, and these are looked up by them.
    const int64_t* bag
    const void* share
    const int32_t* rank
    const int32_t* winners  # by bag and column, the rank that gets the gradient
    Divisor divisor
    bint in_float64, summing_pieces
    double* pieces  # for each task, a row and its weight
    char* scratch  # three rows for each thread
    Outcome* outcomes

# The entries that a task works on.
cdef struct Stage:
    Py_ssize_t first
    bint weighted, skips
    int64_t row[STAGED]
    int32_t rank[STAGED]
    double weight[STAGED]  # holds `real`


cdef void stage_entries(const Job* job, Stage* stage, Py_ssize_t first, Py_ssize_t end,
                        real* weight, Outcome* outcome) noexcept nogil:
    cdef Py_ssize_t i, n = end - first
    cdef int64_t* row = stage.row
    cdef int64_t unusual = 0, padding = job.padding
    cdef uint64_t rows = job.table.rows
    stage.first, stage.weighted = first, job.weights.data or job.share
    cdef const int64_t* members = read_whole(&job.members, first, n, row) if n else row
    if members != row:
        memcpy(row, members, n * sizeof(int64_t))
    if job.weights.data and n:
        load(&job.weights, first, n, weight)
    for i in range(n if job.share else 0):
        weight[i] = (<const real*>job.share)[row[i]]
    for i in range(n if job.rank else 0):
        stage.rank[i] = job.rank[row[i]]
    for i in range(n if job.bag else 0):
        row[i] = job.bag[row[i]]
    for i in range(n):
        unusual |= (<uint64_t>row[i] >= rows) | (row[i] == padding)
    stage.skips = unusual
    for i in range(n if unusual else 0):
        if <uint64_t>row[i] >= rows:
            fail(outcome, 0, first + i)
        if <uint64_t>row[i] >= rows or row[i] == padding:
            row[i] = SKIP
    memset(row + n, 0, MOST_AHEAD * sizeof(int64_t))


cdef inline void add_columns(const char* column, Py_ssize_t pitch, const int64_t* row,
                             const real* weight, Py_ssize_t n, Py_ssize_t ahead, Py_ssize_t width,
                             bint weighted, real* to) noexcept nogil:
    """With a constant width of up to 256 bytes, the sums stay in registers."""
    cdef real sums[64]
    cdef const real* x
    cdef const char* later
    cdef Py_ssize_t i, j
    for j in range(width):
        sums[j] = 0
    for i in range(n):
        later = column + row[i + ahead] * pitch
        for j in range(width * <Py_ssize_t>sizeof(real) // CACHE_LINE):
            prefetch(later + j * CACHE_LINE)
        prefetch(later + width * sizeof(real) - 1)
        if row[i] != SKIP:
            x = <const real*>(column + row[i] * pitch)
            for j in range(width):
                sums[j] = fma(weight[i], x[j], sums[j]) if weighted else sums[j] + x[j]
    for j in range(width):
        to[j] = sums[j]


cdef inline void add_direct(const Table* table, const int64_t* row, const real* weight,
                            Py_ssize_t n, Py_ssize_t ahead, bint weighted, real* to) noexcept nogil:
    """For rows of at least 32 bytes. A last narrow group of columns overlaps the one before."""
    cdef Py_ssize_t line = CACHE_LINE // sizeof(real), left, at = 0
    cdef const char* column
    while at < table.width:
        at = min(at, table.width - line // 2)
        left, column = table.width - at, table.all.data + at * sizeof(real)
        if left >= 4 * line:
            add_columns(column, table.pitch, row, weight, n, ahead, 4 * line, weighted, to + at)
            at += 4 * line
        elif left >= 2 * line:
            add_columns(column, table.pitch, row, weight, n, ahead, 2 * line, weighted, to + at)
            at += 2 * line
        elif left >= line:
            add_columns(column, table.pitch, row, weight, n, ahead, line, weighted, to + at)
            at += line
        else:
            add_columns(column, table.pitch, row, weight, n, ahead, line // 2, weighted, to + at)
            at += line // 2


cdef void add_run(const Job* job, const Stage* stage, Py_ssize_t first, Py_ssize_t n,
                  Py_ssize_t ahead, real* to, real* buffer) noexcept nogil:
    """The sum of up to RUN entries."""
    cdef const Table* table = &job.table
    cdef const int64_t* row = <int64_t*>stage.row + (first - stage.first)
    cdef const real* weight = <real*>stage.weight + (first - stage.first)
    cdef const real* x
    cdef const int32_t* winner
    cdef Py_ssize_t i, j, width = table.width
    cdef int32_t rank
    cdef real factor
    if is_direct(table, to) and width * sizeof(real) >= CACHE_LINE // 2 and not job.winners:
        if stage.weighted:
            add_direct(table, row, weight, n, ahead, True, to)
        else:
            add_direct(table, row, weight, n, ahead, False, to)
        return
    memset(to, 0, width * sizeof(real))
    for i in range(n):
        prefetch_row(table, row[i + ahead])
        if row[i] == SKIP:
            continue
        x = read_row(table, row[i], buffer)
        if job.winners:
            winner, rank = job.winners + row[i] * width, stage.rank[first - stage.first + i]
            for j in range(width):
                to[j] += select(winner[j] == rank, x[j], <real>0)
        else:
            factor = weight[i] if stage.weighted else <real>1
            for j in range(width):
                to[j] = fma(factor, x[j], to[j])


cdef void add_long(const Job* job, const Stage* stage, Py_ssize_t first, Py_ssize_t end,
                   Py_ssize_t ahead, double* total, real* part, real* buffer) noexcept nogil:
    cdef Py_ssize_t j, width = job.table.width
    memset(total, 0, width * sizeof(double))
    while first < end:
        add_run(job, stage, first, min(end - first, <Py_ssize_t>RUN), ahead, part, buffer)
        for j in range(width):
            total[j] += part[j]
        first += RUN


cdef inline double divisor_of(const Job* job, const Stage* stage, Py_ssize_t first, Py_ssize_t end,
                              const real* weight) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    if job.divisor != WEIGHT or not (stage.weighted or stage.skips):
        return end - first
    for i in range(first - stage.first, end - stage.first):
        if stage.row[i] != SKIP:
            total += weight[i] if stage.weighted else 1
    return total


cdef inline bint is_long(const Segments* segments, Py_ssize_t s) noexcept nogil:
    return segments.starts[s + 1] - segments.starts[s] >= 2 * segments.piece


cdef inline bint any_long(const Segments* segments) noexcept nogil:
    cdef Py_ssize_t s, count = 0
    for s in range(segments.count):
        count += is_long(segments, s)
    return count != 0


cdef void sum_piece(const Job* job, Py_ssize_t task, real* part, real* buffer) noexcept nogil:
    """Sum the piece of a long segment that starts in this task, if there is one.

    A segment's last piece takes the remainder, so no two pieces start in one task.
    """
    cdef const Segments* segments = &job.segments
    cdef Stage stage
    cdef Py_ssize_t piece = segments.piece, last = (task + 1) * piece - 1
    if last >= segments.entries:
        return
    cdef Py_ssize_t s = first_from(segments, last + 1) - 1, end = segments.starts[s + 1]
    cdef Py_ssize_t first = last - (last - segments.starts[s]) % piece
    cdef double* total = job.pieces + task * (job.table.width + 1)
    if not is_long(segments, s) or end - first < piece:
        return
    if end - first >= 2 * piece:
        end = first + piece
    stage_entries(job, &stage, first, end, <real*>stage.weight, &job.outcomes[task])
    add_long(job, &stage, first, end, rows_ahead(&job.table), total, part, buffer)
    total[job.table.width] = divisor_of(job, &stage, first, end, <real*>stage.weight)


cdef void sum_segments(const Job* job, Py_ssize_t task, real* part, real* buffer,
                       double* total) noexcept nogil:
    cdef const Segments* segments = &job.segments
    cdef const int64_t* starts = segments.starts
    cdef Stage stage
    cdef Py_ssize_t s, j, k, n, width = job.table.width, piece = segments.piece
    cdef Py_ssize_t first = first_from(segments, task * piece)
    cdef Py_ssize_t end = first_from(segments, (task + 1) * piece), ahead = rows_ahead(&job.table)
    cdef const double* summed
    cdef double divisor = 1
    cdef real* to
    if first == end:
        return
    # A long segment reaches past the task, so it can only be the last.
    stage_entries(job, &stage, starts[first], starts[end - is_long(segments, end - 1)],
                  <real*>stage.weight, &job.outcomes[task])
    for s in range(first, end):
        n, to = starts[s + 1] - starts[s], row_window(&job.out, s, part)
        if job.divisor != NOTHING and n < 2 * piece:
            divisor = divisor_of(job, &stage, starts[s], starts[s + 1], <real*>stage.weight)
        if n <= RUN:
            add_run(job, &stage, starts[s], n, ahead, to, buffer)
            if divisor != 1:
                for j in range(width):
                    to[j] = select(divisor == 0, <real>0, to[j] / <real>divisor)
        else:
            if n < 2 * piece:
                add_long(job, &stage, starts[s], starts[s + 1], ahead, total, part, buffer)
            else:
                memset(total, 0, (width + 1) * sizeof(double))
                for k in range(n // piece):
                    summed = job.pieces + (task + k) * (width + 1)
                    for j in range(width + 1):
                        total[j] += summed[j]
                divisor = 1 if job.divisor == NOTHING else total[width]
            for j in range(width):
                to[j] = <real>select(divisor == 0, 0.0, total[j] / divisor)
        write_row(&job.out, s, to)


cdef inline Py_ssize_t member_bytes(const Job* job) noexcept nogil:
    return 3 * row_bytes(&job.table) + CACHE_LINE


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef char* part = job.scratch + member * member_bytes(job)
    cdef char* buffer = part + row_bytes(&job.table)
    cdef double* total = <double*>(buffer + row_bytes(&job.table))
    if job.summing_pieces:
        job.outcomes[index] = fresh_outcome()
        if job.in_float64:
            sum_piece(job, index, <double*>part, <double*>buffer)
        else:
            sum_piece(job, index, <float*>part, <float*>buffer)
    elif job.in_float64:
        sum_segments(job, index, <double*>part, <double*>buffer, total)
    else:
        sum_segments(job, index, <float*>part, <float*>buffer, total)


def segment_sum(cnp.ndarray table, cnp.ndarray members, cnp.ndarray starts, cnp.ndarray out,
                bint in_float64, *, weights=None, int64_t padding=-1, bint by_weight=False,
                bint by_length=False, bag=None, share=None, rank=None, winners=None):
    """Set each row of `out` to a segment's sum of rows, over its weight or length if asked.

    `starts` is checked and contiguous int64. Raises BadElement for a member that is no row.
    """
    cdef Job job
    cdef Frame frame
    c_frame(&frame, members)
    bind(&job.members, members, &frame)
    bind(&job.weights, weights, &frame)
    bind_table(&job.table, table)
    bind_table(&job.out, out)
    cut_segments(&job.segments, <int64_t*>starts.data, starts.shape[0] - 1, job.table.width)
    job.in_float64, job.padding = in_float64, padding
    job.divisor = WEIGHT if by_weight else LENGTH if by_length else NOTHING
    job.bag, job.share = <int64_t*>data_of(bag), data_of(share)
    job.rank, job.winners = <int32_t*>data_of(rank), <int32_t*>data_of(winners)

    cdef Py_ssize_t tasks = job.segments.tasks, width = job.table.width
    cdef int team = team_size(tasks, frame.size * (width + 16))
    cdef Py_ssize_t rows = team * member_bytes(&job), pieces = tasks * (width + 1)
    _owner = allocate(rows + pieces * sizeof(double) + tasks * sizeof(Outcome),
                      <void**>&job.scratch)
    job.pieces = <double*>(job.scratch + rows)
    job.outcomes = <Outcome*>(job.pieces + pieces)
    with nogil:
        job.summing_pieces = True
        run(task, &job, tasks, team if any_long(&job.segments) else 1)
        job.summing_pieces = False
        run(task, &job, tasks, team)
    conclude(job.outcomes, tasks, 1, &frame)
