"""What bags need besides sums: maxima, each index's share of its bag, and the weights' gradient."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from ..arrays.operands cimport Frame, Operand, allocate, bind, c_frame, data_of, load, read_whole
from ..arrays.outcomes cimport BLOCK, Outcome, conclude, fail, fresh_outcome
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport block_sum
from ..simd.vmath cimport real, select, times
from .rows cimport (Table, bind_table, prefetch_row, read_row, row_bytes, row_window, rows_ahead,
                    write_row)
from .segments cimport Segments, cut_segments, first_from

cnp.import_array()

cdef enum Step:
    MAXIMUM, SHARES, WEIGHT_GRADIENT

cdef struct Job:
    Step step
    bint in_float64, mean
    Segments bags
    Table table
    Table pooled  # a row for each bag: the maxima, or grad_output
    Operand indices, weights
    int64_t padding
    int32_t* winners  # by bag and column
    # By position:
    int64_t* bag
    int32_t* rank
    void* share
    double* gradient
    char* scratch  # three rows for each thread
    Outcome* outcomes

# The indices and weights near a position.
cdef struct Reader:
    Py_ssize_t start, end, ahead
    const int64_t* index
    int64_t buffer[BLOCK]
    double weight[BLOCK]
    Outcome* outcome


cdef inline int64_t row_at(const Job* job, Reader* reader, Py_ssize_t position) noexcept nogil:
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


cdef inline double weight_at(const Job* job, Reader* reader, Py_ssize_t position) noexcept nogil:
    """0 for padding."""
    if row_at(job, reader, position) < 0:
        return 0
    return reader.weight[position - reader.start] if job.weights.data else 1


cdef void maximum(const Job* job, Reader* reader, Py_ssize_t bag, real* scratch) noexcept nogil:
    """A tie goes to the first entry; a NaN beats every number."""
    cdef Py_ssize_t position, j, width = job.table.width, first = job.bags.starts[bag]
    cdef real* best = row_window(&job.pooled, bag, scratch + width)
    cdef int32_t* winner = job.winners + bag * width
    cdef const real* x
    cdef int64_t row
    cdef int32_t rank
    cdef bint wins, empty = True
    for position in range(first, job.bags.starts[bag + 1]):
        row, rank = row_at(job, reader, position), <int32_t>(position - first)
        if row < 0:
            continue
        x = read_row(&job.table, row, scratch)
        for j in range(width if empty else 0):
            best[j] = -INFINITY
        for j in range(width if empty and job.winners else 0):
            winner[j] = rank
        empty = False
        if job.winners:
            for j in range(width):
                wins = (not x[j] <= best[j]) & (best[j] == best[j])
                winner[j] = max(winner[j], rank & -<int32_t>wins)
        for j in range(width):
            best[j] = select((x[j] > best[j]) | (x[j] != x[j]), x[j], best[j])
    if empty:
        memset(best, 0, width * sizeof(real))
    write_row(&job.pooled, bag, best)


cdef double bag_scale(const Job* job, Reader* reader, Py_ssize_t bag) noexcept nogil:
    """What the bag's sum is multiplied by."""
    cdef double total = 0
    cdef Py_ssize_t position
    if not job.mean:
        return 1
    for position in range(job.bags.starts[bag], job.bags.starts[bag + 1]):
        total += weight_at(job, reader, position)
    return 0 if total == 0 else 1 / total


cdef void shares(const Job* job, Reader* reader, Py_ssize_t bag, real* share) noexcept nogil:
    cdef Py_ssize_t position, first = job.bags.starts[bag], end = job.bags.starts[bag + 1]
    cdef double scale
    for position in range(first, end):
        job.bag[position] = bag
    for position in range(first, end if job.rank else first):
        job.rank[position] = <int32_t>(position - first)
    if share and not job.weights.data and job.padding < 0:
        for position in range(first, end):
            share[position] = <real>(1.0 / (end - first))
    elif share:
        scale = bag_scale(job, reader, bag)
        for position in range(first, end):
            share[position] = <real>(scale * weight_at(job, reader, position))


cdef void weight_gradient(const Job* job, Reader* reader, Py_ssize_t bag,
                          real* scratch) noexcept nogil:
    cdef Py_ssize_t position, j, width = job.table.width
    cdef Py_ssize_t first = job.bags.starts[bag], end = job.bags.starts[bag + 1]
    cdef const real* upstream = read_row(&job.pooled, bag, scratch + width)
    cdef const real* x
    cdef real* terms = scratch + 2 * width
    cdef double mean = 0, scale = bag_scale(job, reader, bag)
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
    for position in range(first, end if job.mean else first):
        if row_at(job, reader, position) >= 0:
            job.gradient[position] = times(scale, job.gradient[position] - mean)


cdef void do_bags(const Job* job, Py_ssize_t task, real* scratch) noexcept nogil:
    cdef Reader reader
    cdef Py_ssize_t bag, piece = job.bags.piece
    job.outcomes[task] = fresh_outcome()
    reader.start, reader.end, reader.outcome = 0, 0, &job.outcomes[task]
    reader.ahead = 0 if job.step == SHARES else rows_ahead(&job.table)
    for bag in range(first_from(&job.bags, task * piece),
                     first_from(&job.bags, (task + 1) * piece)):
        if job.step == MAXIMUM:
            maximum(job, &reader, bag, scratch)
        elif job.step == SHARES:
            shares(job, &reader, bag, <real*>job.share)
        else:
            weight_gradient(job, &reader, bag, scratch)


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef char* scratch = job.scratch + 3 * member * row_bytes(&job.table)
    if job.in_float64:
        do_bags(job, index, <double*>scratch)
    else:
        do_bags(job, index, <float*>scratch)


cdef int over_bags(Job* job, Step step, object bags, bint in_float64) except -1:
    """`bags` is a lossext._embedding_bag.Bags. Raises BadElement."""
    cdef cnp.ndarray starts = bags.starts
    cdef Frame frame
    c_frame(&frame, bags.indices)
    bind(&job.indices, bags.indices, &frame)
    bind(&job.weights, bags.weights, &frame)
    bind_table(&job.table, bags.table)
    cut_segments(&job.bags, <int64_t*>starts.data, starts.shape[0] - 1, job.table.width)
    job.step, job.in_float64, job.mean, job.padding = step, in_float64, bags.mode == "mean", bags.padding
    cdef Py_ssize_t tasks = job.bags.tasks
    cdef int team = team_size(tasks, frame.size * (1 if step == SHARES else job.table.width + 16))
    cdef Py_ssize_t size = 3 * team * row_bytes(&job.table)
    _owner = allocate(size + tasks * sizeof(Outcome), <void**>&job.scratch)
    job.outcomes = <Outcome*>(job.scratch + size)
    with nogil:
        run(task, job, tasks, team)
    conclude(job.outcomes, tasks, 1, &frame)
    return 0


def find_maxima(bags, bint in_float64, cnp.ndarray out, cnp.ndarray winners):
    """`winners`, unless None, gets the rank in its bag of the entry that gave each maximum."""
    cdef Job job
    bind_table(&job.pooled, out)
    job.winners = <int32_t*>data_of(winners)
    over_bags(&job, MAXIMUM, bags, in_float64)


def find_shares(bags, bint in_float64, cnp.ndarray bag, cnp.ndarray share, cnp.ndarray rank):
    """Each position's bag and, unless None, its factor in that bag and its rank there."""
    cdef Job job
    job.bag, job.share, job.rank = <int64_t*>bag.data, data_of(share), <int32_t*>data_of(rank)
    over_bags(&job, SHARES, bags, in_float64)


def find_weight_gradient(bags, bint in_float64, cnp.ndarray grad_output, cnp.ndarray out):
    """`out` is contiguous float64."""
    cdef Job job
    bind_table(&job.pooled, grad_output)
    job.gradient = <double*>out.data
    over_bags(&job, WEIGHT_GRADIENT, bags, in_float64)
