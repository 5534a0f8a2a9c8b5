"""Training on consecutive batches of a sampled loss, with the same bits on any number of threads.

A batch has two stages, and many batches share one parallel region.

1. By item: look up the queries, and find the losses and gradients (scores.pyx). No table changes.
2. By row: step each optimizer (owners.pyx). Each row is written by one thread.
"""

from time import perf_counter

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from ..arrays.operands cimport Operand, allocate, carve, ceil_div, data_of, read_whole, whole_lines
from ..embedding.bags cimport Bags
from ..embedding.row_sums cimport SKIP, add_many_rows
from ..embedding.rows cimport (
    Addresses, Table, addresses_of, bind_packed, is_direct, prefetch_at, prefetch_row, row_address,
)
from ..embedding.segments cimport Segments, start_of
from ..embedding.updater cimport Updater
from ..embedding.updates cimport Update
from ..runtime.threads cimport run_in_stages, team_size
from ..simd.short_rows cimport copy_row
from ..simd.vmath cimport real
from .owners cimport Entries, owner_bytes, step_own_rows
from .scores cimport (
    TILE_ITEMS, Items, Scoring, bind_scoring, list_items, read_rows, score_items, scoring_bytes,
)

cnp.import_array()

cdef enum:
    WORK_BETWEEN_SIGNALS = 100_000_000  # elements of rows, which take some tens of milliseconds
    QUERIES_AHEAD = 8

cdef enum Parameter:
    QUERIES, ROWS, BIAS

cdef struct Job:
    Scoring scoring
    Segments bags
    Operand query_ids
    Update* update[3]  # by Parameter; the bias's may be NULL
    bint in_float64, mean
    Py_ssize_t batch_size, first_batch
    int team
    # The current batch. Queries are padded to whole cache lines.
    Items items
    int64_t* item_of_class
    int64_t* query_row
    int64_t* item_of_query_row
    void* query_share
    # Results:
    void* values  # of all the items, or NULL
    double total
    Py_ssize_t diverged  # the batch whose scores were not finite, or -1
    char* scratch
    Py_ssize_t member_bytes


# ---- the first stage

cdef inline void copy_queries(const Job* job, Py_ssize_t first, Py_ssize_t end,
                              real* queries) noexcept nogil:
    """Where each query is one row, of the type computed in. A SKIP can only come from another
    thread's write to the ids since their check, and reads row 0."""
    cdef Addresses rows = addresses_of(&job.update[<int>QUERIES].table)
    cdef const int64_t* row = job.query_row
    cdef Py_ssize_t k, pitch = job.items.pitch, width = job.scoring.table.width
    for k in range(first, end):
        job.item_of_query_row[k], (<real*>job.query_share)[k] = k, 1
    for k in range(first, end):
        prefetch_at(rows, row[min(k + QUERIES_AHEAD, end - 1)], False)
        copy_row(queries + k * pitch, <const real*>row_address(rows, max(row[k], 0)), width)


cdef inline void look_up_queries(const Job* job, Py_ssize_t batch_start, Py_ssize_t first,
                                 Py_ssize_t end, real* scratch) noexcept nogil:
    """Each is the mean of its bag's rows. `first` and `end` count from the batch's start."""
    cdef const Table* table = &job.update[<int>QUERIES].table
    cdef Py_ssize_t k, e, length, base = start_of(&job.bags, batch_start)
    cdef Py_ssize_t low = start_of(&job.bags, batch_start + first) - base
    cdef Py_ssize_t high = start_of(&job.bags, batch_start + end) - base
    cdef real* share = <real*>job.query_share
    cdef real* queries = <real*>job.items.queries
    cdef int64_t* row = job.query_row
    cdef uint64_t rows = table.rows
    cdef const int64_t* ids
    if low < high:
        ids = read_whole(&job.query_ids, base + low, high - low, row + low)
        for e in range(high - low):
            row[low + e] = ids[e] if <uint64_t>ids[e] < rows else SKIP
    if not job.bags.starts and job.bags.length == 1 and is_direct(table, queries):
        copy_queries(job, first, end, queries)
        return
    for k in range(first, end):
        length = start_of(&job.bags, batch_start + k + 1) - base - low
        for e in range(low, low + length):
            prefetch_row(table, row[min(e + QUERIES_AHEAD, high - 1)])
            job.item_of_query_row[e], share[e] = k, <real>1 / <real>length
        add_many_rows(table, row + low, share + low, length, queries + k * job.items.pitch, scratch)
        low += length


cdef void score_part(Job* job, Py_ssize_t batch, int part, real* scratch) noexcept nogil:
    cdef Py_ssize_t k, classes = job.scoring.classes, batch_start = batch * job.batch_size
    cdef Py_ssize_t size = min(job.batch_size, job.bags.count - batch_start)
    cdef Py_ssize_t per_part = ceil_div(size, job.team * TILE_ITEMS) * TILE_ITEMS
    cdef Py_ssize_t first = min(part * per_part, size), end = min(first + per_part, size)
    cdef Items items = Items(
        count=end - first, queries=<real*>job.items.queries + first * job.items.pitch,
        pitch=job.items.pitch, factor=<real*>job.items.factor + first,
        rows=job.items.rows + first * classes, values=<real*>job.items.values + first,
        slopes=<real*>job.items.slopes + first * classes,
        by_query=<real*>job.items.by_query + first * job.items.pitch)
    for k in range(items.count):
        (<real*>items.factor)[k] = <real>(1.0 / size if job.mean else 1.0)
    look_up_queries(job, batch_start, first, end, scratch)
    read_rows(&job.scoring, batch_start + first, items.count, items.rows, <char*>scratch)
    if batch == 0 or size < job.batch_size:  # all full batches have the same
        list_items(&job.scoring, first, items.count, job.item_of_class + first * classes)
    cdef bint finite = score_items(&job.scoring, &items, scratch)
    for k in range(items.count):
        finite &= isfinite((<real*>items.values)[k]) != 0
    if not finite:
        job.diverged = batch
    if job.values:
        memcpy(<real*>job.values + batch_start + first, items.values, items.count * sizeof(real))


# ---- the second stage

cdef inline int64_t steps_before(const Job* job, Py_ssize_t batches, int parameter) noexcept nogil:
    """One optimizer of both the queries and the rows takes two steps for a batch."""
    if parameter != BIAS and job.update[<int>QUERIES] == job.update[<int>ROWS]:
        return 2 * batches + parameter
    return batches


cdef void update_part(Job* job, Py_ssize_t batch, int owner, real* scratch) noexcept nogil:
    cdef Py_ssize_t k, batch_start = batch * job.batch_size, width = job.scoring.table.width
    cdef Py_ssize_t size = min(job.batch_size, job.bags.count - batch_start)
    cdef Entries entries
    cdef real one = 1
    cdef int parameter
    for parameter in range(3 if job.update[<int>BIAS] else 2):
        if parameter == QUERIES:
            entries.count = (start_of(&job.bags, batch_start + size)
                             - start_of(&job.bags, batch_start))
            entries.row, entries.source = job.query_row, job.item_of_query_row
            entries.share = job.query_share
            bind_packed(&entries.vectors, <real*>job.items.by_query, size, width, job.items.pitch)
        elif parameter == ROWS:
            entries.count, entries.share = size * job.scoring.classes, job.items.slopes
            entries.row, entries.source = job.items.rows, job.item_of_class
            bind_packed(&entries.vectors, <real*>job.items.queries, size, width, job.items.pitch)
        else:  # a bias is a column of the rows in which every query has 1
            bind_packed(&entries.vectors, &one, size, 1, 0)
        step_own_rows(job.update[parameter], steps_before(job, batch - job.first_batch, parameter),
                      &entries, owner, job.team, <char*>scratch)
    cdef double total = 0
    if owner == 0:
        for k in range(size):
            total += (<real*>job.items.values)[k]
        job.total += total


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef char* scratch = job.scratch + member * job.member_bytes
    cdef Py_ssize_t stage = index // job.team, batch = job.first_batch + stage // 2
    cdef int part = index % job.team
    if job.diverged >= 0:
        return
    if stage % 2 and job.in_float64:
        update_part(job, batch, part, <double*>scratch)
    elif stage % 2:
        update_part(job, batch, part, <float*>scratch)
    elif job.in_float64:
        score_part(job, batch, part, <double*>scratch)
    else:
        score_part(job, batch, part, <float*>scratch)


# ---- the call

cdef Py_ssize_t most_query_ids(const Job* job) noexcept nogil:
    cdef Py_ssize_t most = 0, start = 0, end
    while start < job.bags.count:
        end = min(start + job.batch_size, job.bags.count)
        most, start = max(most, start_of(&job.bags, end) - start_of(&job.bags, start)), end
    return most


cdef object give_memory(Job* job, Py_ssize_t query_ids):
    """Every element gets 8 bytes, whichever type is computed in."""
    cdef Py_ssize_t size = job.batch_size, entries = size * job.scoring.classes
    cdef Py_ssize_t itemsize = 8 if job.in_float64 else 4
    cdef Py_ssize_t row = whole_lines(job.scoring.table.width * itemsize)
    cdef int parameter
    if max(entries, query_ids) >> 32:
        raise ValueError(f"a batch may hold at most 2**32 ids, not {max(entries, query_ids)}")
    job.member_bytes = scoring_bytes(&job.scoring)
    for parameter in range(3 if job.update[<int>BIAS] else 2):
        job.member_bytes = max(job.member_bytes,
                               owner_bytes(max(entries, query_ids), job.update[parameter]))
    cdef char* memory
    owner = allocate(job.team * job.member_bytes + 2 * size * row + 2 * whole_lines(8 * size)
                     + 3 * whole_lines(8 * entries) + 3 * whole_lines(8 * query_ids),
                     <void**>&memory)
    job.scratch, job.items.pitch = carve(&memory, job.team * job.member_bytes), row // itemsize
    job.items.queries, job.items.by_query = carve(&memory, size * row), carve(&memory, size * row)
    job.items.factor, job.items.values = carve(&memory, 8 * size), carve(&memory, 8 * size)
    job.items.rows = <int64_t*>carve(&memory, 8 * entries)
    job.items.slopes = carve(&memory, 8 * entries)
    job.item_of_class = <int64_t*>carve(&memory, 8 * entries)
    job.query_row = <int64_t*>carve(&memory, 8 * query_ids)
    job.item_of_query_row = <int64_t*>carve(&memory, 8 * query_ids)
    job.query_share = carve(&memory, 8 * query_ids)
    return owner


def train(scoring, Bags queries not None, Updater of_queries not None, Updater of_rows not None,
          Updater of_bias, *, Py_ssize_t batch_size, bint mean, values, pace):
    """Returns the sum of the items' losses, and the batch that diverged, or -1. That batch and the
    later ones have changed nothing. All the parameters are computed in one type."""
    cdef Job job
    cdef Operand no_weights
    bind_scoring(&job.scoring, scoring)
    queries.bind_ids(&job.bags, &job.query_ids, &no_weights)
    job.update[<int>QUERIES], job.update[<int>ROWS] = of_queries.bound(), of_rows.bound()
    job.update[<int>BIAS] = NULL if of_bias is None else of_bias.bound()
    job.in_float64, job.mean, job.values = of_rows.update.in_float64, mean, data_of(values)
    job.batch_size, job.total, job.diverged = max(min(batch_size, queries.count), 1), 0, -1
    cdef Py_ssize_t query_ids = most_query_ids(&job)
    cdef Py_ssize_t batches = ceil_div(queries.count, job.batch_size)
    cdef Py_ssize_t work = (job.batch_size * job.scoring.classes + query_ids) * (of_rows.width + 16)
    job.team = team_size(ceil_div(job.batch_size, TILE_ITEMS), 2 * work)
    _owner = give_memory(&job, query_ids)
    cdef int most_threads = job.team

    cdef Py_ssize_t count
    cdef int parameter
    job.first_batch = 0
    while job.first_batch < batches and job.diverged < 0:
        PyErr_CheckSignals()
        count = min(ceil_div(WORK_BETWEEN_SIGNALS, work), batches - job.first_batch)
        job.team, start = pace.choose(most_threads), perf_counter()
        with nogil:
            run_in_stages(task, &job, 2 * count, job.team)
        seconds = perf_counter() - start
        if job.diverged >= 0:
            count = job.diverged - job.first_batch
        for parameter in range(3 if job.update[<int>BIAS] else 2):
            job.update[parameter].steps += count
        job.first_batch += count
        # Only now, since Python code can be interrupted, and the steps have to be counted first.
        pace.record(job.team, seconds / max(count * work, 1))
    return job.total, job.diverged
