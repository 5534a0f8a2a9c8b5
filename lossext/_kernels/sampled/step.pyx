"""Training on consecutive batches of a sampled loss, with the same bits on any number of threads.

A batch has two stages, and many batches share one parallel region.

1. By item: look up the queries, and find the losses and gradients (scores.pyx). No table changes.
2. By row: step each optimizer (owners.pyx). Each row is written by one thread.
"""

from time import perf_counter

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint64_t

from ..arrays.operands cimport (
    Frame, Operand, allocate, bind, c_frame, carve, ceil_div, data_of, load, read_whole,
    whole_lines,
)
from ..embedding.bags cimport Bags
from ..embedding.row_sums cimport SKIP, add_many_rows
from ..embedding.rows cimport (
    Addresses, Table, addresses_of, bind_packed, bind_table, is_direct, prefetch_at, prefetch_row,
    row_address,
)
from ..embedding.segments cimport Segments, start_of
from ..embedding.updater cimport Updater
from ..embedding.updates cimport Update
from ..rowwise.tiles cimport fill
from ..runtime.threads cimport run_in_stages, team_size
from ..simd.short_rows cimport copy_row
from ..simd.vmath cimport real
from .groups cimport BIAS, PARAMETERS, QUERIES, ROWS
from .owners cimport Entries, owner_bytes, step_own_rows
from .scores cimport (
    TILE_ITEMS, Items, Scoring, bind_scoring, has_exploded, list_items, read_rows, score_items,
    scoring_bytes,
)

cnp.import_array()

cdef enum:
    WORK_BETWEEN_SIGNALS = 100_000_000  # elements of rows, which take some tens of milliseconds
    QUERIES_AHEAD = 8

cdef struct Call:
    Scoring scoring
    Segments bags
    Table queries
    Operand query_ids, weights
    Update* update[<int>PARAMETERS]  # NULL for one that does not train
    bint in_float64, mean
    Py_ssize_t batch_size, first_batch
    int team
    # The current batch. Queries are padded to whole cache lines.
    Items items
    double* weight
    int64_t* item_of_class
    int64_t* query_row
    int64_t* item_of_query_row
    void* query_share
    # Results:
    void* values  # of all the items, or NULL
    double total
    Py_ssize_t diverged  # the batch whose loss exploded, or -1
    char* scratch
    Py_ssize_t thread_bytes


# ---- the first stage

cdef inline void copy_queries(const Call* call, Py_ssize_t first, Py_ssize_t end,
                              real* queries) noexcept nogil:
    """Where each query is one row, of the type computed in. A SKIP can only come from another
    thread's write to the ids since their check, and reads row 0."""
    cdef Addresses rows = addresses_of(&call.queries)
    cdef const int64_t* row = call.query_row
    cdef Py_ssize_t k, stride = call.items.stride, width = call.scoring.table.width
    for k in range(first, end):
        call.item_of_query_row[k], (<real*>call.query_share)[k] = k, 1
    for k in range(first, end):
        prefetch_at(rows, row[min(k + QUERIES_AHEAD, end - 1)], False)
        copy_row(queries + k * stride, <const real*>row_address(rows, max(row[k], 0)), width)


cdef inline void look_up_queries(const Call* call, Py_ssize_t batch_start, Py_ssize_t first,
                                 Py_ssize_t end, real* scratch) noexcept nogil:
    """Each is the mean of its bag's rows. `first` and `end` count from the batch's start."""
    cdef const Table* table = &call.queries
    cdef Py_ssize_t k, e, length, base = start_of(&call.bags, batch_start)
    cdef Py_ssize_t low = start_of(&call.bags, batch_start + first) - base
    cdef Py_ssize_t high = start_of(&call.bags, batch_start + end) - base
    cdef real* share = <real*>call.query_share
    cdef real* queries = <real*>call.items.queries
    cdef int64_t* row = call.query_row
    cdef uint64_t rows = table.rows
    cdef const int64_t* ids
    if low < high:
        ids = read_whole(&call.query_ids, base + low, high - low, row + low)
        for e in range(high - low):
            row[low + e] = ids[e] if <uint64_t>ids[e] < rows else SKIP
    if not call.bags.starts and call.bags.length == 1 and is_direct(table, queries):
        copy_queries(call, first, end, queries)
        return
    for k in range(first, end):
        length = start_of(&call.bags, batch_start + k + 1) - base - low
        for e in range(low, low + length):
            prefetch_row(table, row[min(e + QUERIES_AHEAD, high - 1)])
            call.item_of_query_row[e], share[e] = k, <real>1 / <real>length
        add_many_rows(table, row + low, share + low, length, queries + k * call.items.stride,
                      scratch)
        low += length


cdef inline double sum_weights(const Call* call, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    cdef double some[64]
    cdef double total = 0
    cdef Py_ssize_t k, n, end = start + size
    if not call.weights.data:
        return size
    while start < end:
        n = min(end - start, 64)
        load(&call.weights, start, n, &some[0])
        for k in range(n):
            total += some[k]
        start += n
    return total


cdef inline void leave_out_weightless(const Call* call, Py_ssize_t batch_start, Py_ssize_t first,
                                      Py_ssize_t end) noexcept nogil:
    """An item of weight 0 touches no row, so it moves no optimizer's state."""
    cdef Py_ssize_t e, classes = call.scoring.classes, base = start_of(&call.bags, batch_start)
    for e in range(first * classes, end * classes):
        if not call.weight[call.item_of_class[e]]:
            call.items.rows[e] = SKIP
    for e in range(start_of(&call.bags, batch_start + first) - base,
                   start_of(&call.bags, batch_start + end) - base):
        if not call.weight[call.item_of_query_row[e]]:
            call.query_row[e] = SKIP


cdef void score_part(Call* call, Py_ssize_t batch, int part, real* scratch) noexcept nogil:
    cdef Py_ssize_t k, classes = call.scoring.classes, batch_start = batch * call.batch_size
    cdef Py_ssize_t size = min(call.batch_size, call.bags.count - batch_start)
    cdef Py_ssize_t per_part = ceil_div(size, call.team * TILE_ITEMS) * TILE_ITEMS
    cdef Py_ssize_t first = min(part * per_part, size), end = min(first + per_part, size)
    cdef Items items = Items(
        count=end - first, queries=<real*>call.items.queries + first * call.items.stride,
        stride=call.items.stride, factor=<real*>call.items.factor + first,
        rows=call.items.rows + first * classes, values=<real*>call.items.values + first,
        grad_dots=<real*>call.items.grad_dots + first * classes, grad_query=NULL)
    if call.update[<int>QUERIES]:
        items.grad_query = <real*>call.items.grad_query + first * call.items.stride
    look_up_queries(call, batch_start, first, end, scratch)
    read_rows(&call.scoring, batch_start + first, items.count, items.rows, <char*>scratch)
    if batch == 0 or size < call.batch_size:  # all full batches have the same
        list_items(&call.scoring, first, items.count, call.item_of_class + first * classes)
    if call.weights.data and items.count:
        load(&call.weights, batch_start + first, items.count, call.weight + first)
        leave_out_weightless(call, batch_start, first, end)
    cdef double divisor = sum_weights(call, batch_start, size) if call.mean else 1
    for k in range(first, end):
        (<real*>call.items.factor)[k] = <real>(call.weight[k] / divisor if divisor else 0)
    if not score_items(&call.scoring, &items, scratch):
        call.diverged = batch


# ---- the second stage

cdef inline int64_t steps_before(const Call* call, Py_ssize_t done, int parameter) noexcept nogil:
    """One optimizer of both the queries and the rows takes two steps for a batch."""
    if parameter != BIAS and call.update[<int>QUERIES] == call.update[<int>ROWS]:
        return 2 * done + parameter
    return done


cdef inline bint record_losses(Call* call, Py_ssize_t batch_start, Py_ssize_t size,
                               const real* value, bint writes) noexcept nogil:
    """Returns False if they have exploded. Every owner asks, and one of them writes."""
    cdef Py_ssize_t k, counted = 0
    cdef double unweighted = 0, total = 0
    for k in range(size):
        if call.weight[k]:
            unweighted, total = unweighted + value[k], total + call.weight[k] * value[k]
            counted += 1
            if writes and call.values:
                (<real*>call.values)[batch_start + k] = <real>(call.weight[k] * value[k])
    if writes:
        call.total += total
    return not has_exploded(&call.scoring, unweighted, counted)


cdef void update_part(Call* call, Py_ssize_t batch, int owner, real* scratch) noexcept nogil:
    cdef Py_ssize_t batch_start = batch * call.batch_size, width = call.scoring.table.width
    cdef Py_ssize_t size = min(call.batch_size, call.bags.count - batch_start)
    cdef Entries entries
    cdef real one = 1
    cdef int parameter
    if not record_losses(call, batch_start, size, <real*>call.items.values, owner == 0):
        call.diverged = batch
        return
    for parameter in range(<int>PARAMETERS):
        if parameter == QUERIES:
            entries.count = (start_of(&call.bags, batch_start + size)
                             - start_of(&call.bags, batch_start))
            entries.row, entries.source = call.query_row, call.item_of_query_row
            entries.share = call.query_share
            bind_packed(&entries.vectors, <real*>call.items.grad_query, size, width,
                        call.items.stride)
        elif parameter == ROWS:
            entries.count, entries.share = size * call.scoring.classes, call.items.grad_dots
            entries.row, entries.source = call.items.rows, call.item_of_class
            bind_packed(&entries.vectors, <real*>call.items.queries, size, width, call.items.stride)
        else:  # a bias is a column of the rows in which every query has 1
            bind_packed(&entries.vectors, &one, size, 1, 0)
        if call.update[parameter]:
            step_own_rows(call.update[parameter],
                          steps_before(call, batch - call.first_batch, parameter), &entries, owner,
                          call.team, <char*>scratch)


cdef void task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Call* call = <Call*>context
    cdef char* scratch = call.scratch + thread * call.thread_bytes
    cdef Py_ssize_t stage = index // call.team, batch = call.first_batch + stage // 2
    cdef int part = index % call.team
    if call.diverged >= 0:
        return
    if stage % 2 and call.in_float64:
        update_part(call, batch, part, <double*>scratch)
    elif stage % 2:
        update_part(call, batch, part, <float*>scratch)
    elif call.in_float64:
        score_part(call, batch, part, <double*>scratch)
    else:
        score_part(call, batch, part, <float*>scratch)


# ---- the call

cdef Py_ssize_t most_query_ids(const Call* call) noexcept nogil:
    cdef Py_ssize_t most = 0, start = 0, end
    while start < call.bags.count:
        end = min(start + call.batch_size, call.bags.count)
        most, start = max(most, start_of(&call.bags, end) - start_of(&call.bags, start)), end
    return most


cdef object give_memory(Call* call, Py_ssize_t query_ids):
    """Every element gets 8 bytes, whichever type is computed in."""
    cdef Py_ssize_t size = call.batch_size, entries = size * call.scoring.classes
    cdef Py_ssize_t itemsize = 8 if call.in_float64 else 4
    cdef Py_ssize_t row = whole_lines(call.scoring.table.width * itemsize)
    cdef int parameter
    if max(entries, query_ids) >> 32:
        raise ValueError(f"a batch may hold at most 2**32 ids, not {max(entries, query_ids)}")
    call.thread_bytes = scoring_bytes(&call.scoring)
    for parameter in range(<int>PARAMETERS):
        if call.update[parameter]:
            call.thread_bytes = max(call.thread_bytes,
                                    owner_bytes(max(entries, query_ids), call.update[parameter]))
    cdef char* memory
    owner = allocate(call.team * call.thread_bytes + 2 * size * row + 3 * whole_lines(8 * size)
                     + 3 * whole_lines(8 * entries) + 3 * whole_lines(8 * query_ids),
                     <void**>&memory)
    call.scratch = carve(&memory, call.team * call.thread_bytes)
    call.items.stride = row // itemsize
    call.items.queries = carve(&memory, size * row)
    call.items.grad_query = carve(&memory, size * row)
    call.items.factor, call.items.values = carve(&memory, 8 * size), carve(&memory, 8 * size)
    call.weight = <double*>carve(&memory, 8 * size)
    fill(call.weight, size, 1.0)
    call.items.rows = <int64_t*>carve(&memory, 8 * entries)
    call.items.grad_dots = carve(&memory, 8 * entries)
    call.item_of_class = <int64_t*>carve(&memory, 8 * entries)
    call.query_row = <int64_t*>carve(&memory, 8 * query_ids)
    call.item_of_query_row = <int64_t*>carve(&memory, 8 * query_ids)
    call.query_share = carve(&memory, 8 * query_ids)
    return owner


def train(scoring, Bags queries not None, tuple updaters not None, *, bint in_float64,
          Py_ssize_t batch_size, bint mean, cnp.ndarray weights, cnp.ndarray values, pace):
    """`scoring` is a lossext._sampled.scoring.Scoring, with negatives for each item. `updaters` are
    those of the queries, the rows and the bias, each None if it does not train. `weights` and
    `values` are (items,), or None; `values` is contiguous zeros, in the type computed in.

    Returns the sum of the items' weighted losses, and the batch that diverged, or -1. That batch
    and the later ones have changed nothing.
    """
    cdef Call call
    cdef Frame frame
    cdef Operand no_weights
    cdef Updater updater
    cdef int parameter
    bind_scoring(&call.scoring, scoring)
    queries.bind_ids(&call.bags, &call.query_ids, &no_weights)
    bind_table(&call.queries, queries.table)
    c_frame(&frame, scoring.target)
    bind(&call.weights, weights, &frame)
    for parameter, updater in enumerate(updaters):
        call.update[parameter] = NULL if updater is None else updater.bound()
    call.in_float64, call.mean, call.values = in_float64, mean, data_of(values)
    call.batch_size, call.total, call.diverged = max(min(batch_size, queries.count), 1), 0, -1
    cdef Py_ssize_t query_ids = most_query_ids(&call)
    cdef Py_ssize_t batches = ceil_div(queries.count, call.batch_size)
    cdef Py_ssize_t work = (call.batch_size * call.scoring.classes + query_ids) * (
        call.queries.width + 16)
    call.team = team_size(ceil_div(call.batch_size, TILE_ITEMS), 2 * work)
    _owner = give_memory(&call, query_ids)
    cdef int most_threads = call.team

    cdef Py_ssize_t count
    call.first_batch = 0
    while call.first_batch < batches and call.diverged < 0:
        PyErr_CheckSignals()
        count = min(ceil_div(WORK_BETWEEN_SIGNALS, work), batches - call.first_batch)
        call.team, start = pace.choose(most_threads), perf_counter()
        with nogil:
            run_in_stages(task, &call, 2 * count, call.team)
        seconds = perf_counter() - start
        if call.diverged >= 0:
            count = call.diverged - call.first_batch
        for parameter in range(<int>PARAMETERS):
            if call.update[parameter]:
                call.update[parameter].steps += count
        call.first_batch += count
        # Only now, since Python code can be interrupted, and the steps have to be counted first.
        pace.record(call.team, seconds / max(count * work, 1))
    return call.total, call.diverged
