# built once
"""The forward pass of bags: any number of lookups, into the columns of one output. Also the
gradient with respect to the ids' weights, which reads the same rows.

Sums and means are segment sums. For the rest, a task owns the bags that start in its run of ids.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from ..arrays.operands cimport allocate, computes_in_float64, data_of, load
from ..arrays.outcomes cimport BLOCK
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport real, times
from .bags cimport Bags, Lookup, Mode, raise_if_failed, read_rows
from .row_math cimport dot_rows, keep_maxima
from .row_sums cimport SKIP
from .rows cimport (
    MOST_AHEAD, Table, bind_columns, bind_table, read_row, row_bytes, row_window, write_row,
)
from .segment_sum cimport SegmentSum, is_cached, run_sums, sum_by_bag
from .segments cimport first_from, start_of

cnp.import_array()


def pool(list lookups, cnp.ndarray out, cnp.dtype dtype, bint remember):
    """Pool each of some Bags, which have one count, into its columns of the result.

    The result is (count, total width): `out`, or else a new array of type `dtype`, which starts on
    a cache line. With `remember`, max bags keep their winners. Raises BadElement, with a lookup's
    index and a flat position.
    """
    cdef Py_ssize_t k, count = len(lookups), sums = 0, column = 0, width = 0
    cdef Lookup* bound
    cdef Bags bags
    _owner = allocate(count * (sizeof(Lookup) + sizeof(SegmentSum) + sizeof(SegmentSum*)),
                      <void**>&bound)
    cdef SegmentSum* totals = <SegmentSum*>(bound + count)
    cdef SegmentSum** chosen = <SegmentSum**>(totals + count)
    for k in range(count):
        bags = lookups[k]
        bags.bind_lookup(&bound[k])
        width += bags.table.shape[1]
    if out is None:
        out = aligned_matrix(bound[0].bags.count, width, dtype)
    if width != out.shape[1]:
        raise ValueError("a table has changed its shape; use its optimizer's grow")
    for k in range(count):
        bags = lookups[k]
        width = bags.table.shape[1]
        if bags.mode == Mode.MAX:
            pool_maxima(bags, &bound[k], out, column, remember)
        else:
            bind_table(&totals[k].source, bags.table)
            bind_columns(&totals[k].out, out, column, width)
            sum_by_bag(&totals[k], &bound[k])
            totals[k].in_float64 = computes_in_float64(bags.table)
            totals[k].is_cached = is_cached(&totals[k].source, bound[k].bags.entries)
            chosen[sums] = &totals[k]
            sums += 1
        column += width
    run_sums(chosen, sums)
    raise_if_failed(bound, count)
    return out


def any_in_float64(list lookups):
    cdef Bags bags
    for bags in lookups:
        if computes_in_float64(bags.table):
            return True
    return False


cdef cnp.ndarray aligned_matrix(Py_ssize_t rows, Py_ssize_t width, cnp.dtype dtype):
    cdef char* start
    cdef cnp.ndarray memory = allocate(rows * width * dtype.itemsize, <void**>&start)
    return np.ndarray((rows, width), dtype, memory, start - memory.data)


# ---- bag by bag

cdef struct BagPass:
    Lookup* lookup
    Table table
    Table by_bag  # a row for each: the maxima, or the upstream gradient
    bint in_float64
    int32_t* winners  # for the maxima, or NULL
    double* gradient  # by entry; NULL in a pass that finds maxima
    char* scratch  # three rows for each thread

# The rows that the entries from `start` to `end` name.
cdef struct Window:
    Py_ssize_t start, end
    int64_t row[BLOCK + MOST_AHEAD]


cdef Py_ssize_t slide(Window* window, Lookup* lookup, Py_ssize_t entry, Py_ssize_t end,
                      const int64_t** rows) noexcept nogil:
    """Point `rows` at that of `entry`. Returns how many are known, up to the entry `end`."""
    if not window.start <= entry < window.end:
        window.start, window.end = entry, min(entry + BLOCK, lookup.bags.entries)
        read_rows(lookup, entry, window.end - entry, window.row)
        memset(&window.row[window.end - entry], 0, MOST_AHEAD * sizeof(int64_t))
    rows[0] = &window.row[entry - window.start]
    return min(end, window.end) - entry


cdef void find_maxima(const BagPass* work, Window* window, Py_ssize_t bag,
                      real* scratch) noexcept nogil:
    """An empty bag's are 0."""
    cdef Py_ssize_t n, width = work.table.width, first = start_of(&work.lookup.bags, bag)
    cdef Py_ssize_t entry = first, end = start_of(&work.lookup.bags, bag + 1)
    cdef real* best = row_window(&work.by_bag, bag, scratch + width)
    cdef int32_t* winner = work.winners + bag * width if work.winners else NULL
    cdef const int64_t* rows
    cdef bint is_empty = True
    if winner:
        memset(winner, -1, width * sizeof(int32_t))
    while entry < end:
        n = slide(window, work.lookup, entry, end, &rows)
        is_empty = keep_maxima(&work.table, rows, n, <int32_t>(entry - first), is_empty, best,
                               winner, scratch)
        entry += n
    if is_empty:
        memset(best, 0, width * sizeof(real))
    write_row(&work.by_bag, bag, best)


cdef void find_weight_gradient(const BagPass* work, Window* window, Py_ssize_t bag,
                               real* scratch) noexcept nogil:
    """d = upstream . row for a sum. For a mean with total weight W, (d - sum(weight d) / W) / W."""
    cdef Py_ssize_t i, n, first = start_of(&work.lookup.bags, bag)
    cdef Py_ssize_t entry = first, end = start_of(&work.lookup.bags, bag + 1)
    cdef const real* upstream = read_row(&work.by_bag, bag, scratch + 2 * work.table.width)
    cdef bint is_mean = work.lookup.mode == Mode.MEAN
    cdef double* d = work.gradient
    cdef double weight[BLOCK]
    cdef double total = 0, weighted = 0, scale
    cdef const int64_t* rows
    while entry < end:
        n = slide(window, work.lookup, entry, end, &rows)
        dot_rows(&work.table, rows, n, upstream, d + entry, scratch)
        if is_mean:
            load(&work.lookup.weights, entry, n, &weight[0])
            for i in range(n):
                if rows[i] != SKIP:
                    total += weight[i]
                    weighted += weight[i] * d[entry + i]
        entry += n
    scale = 0 if total == 0 else 1 / total
    while is_mean and first < end:
        n = slide(window, work.lookup, first, end, &rows)
        for i in range(n):
            if rows[i] != SKIP:
                d[first + i] = times(scale, d[first + i] - scale * weighted)
        first += n


cdef void bag_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const BagPass* work = <BagPass*>context
    cdef char* scratch = work.scratch + 3 * thread * row_bytes(&work.table)
    cdef Py_ssize_t bag, per_task = work.lookup.bags.per_task
    cdef Py_ssize_t end = first_from(&work.lookup.bags, (task + 1) * per_task)
    cdef Window window
    window.start, window.end = 0, 0
    for bag in range(first_from(&work.lookup.bags, task * per_task), end):
        if work.gradient and work.in_float64:
            find_weight_gradient(work, &window, bag, <double*>scratch)
        elif work.gradient:
            find_weight_gradient(work, &window, bag, <float*>scratch)
        elif work.in_float64:
            find_maxima(work, &window, bag, <double*>scratch)
        else:
            find_maxima(work, &window, bag, <float*>scratch)


cdef int run_by_bag(BagPass* work, Lookup* lookup, cnp.ndarray table) except -1:
    work.lookup = lookup
    bind_table(&work.table, table)
    cdef int team = team_size(lookup.bags.tasks, lookup.bags.entries * (work.table.width + 16))
    _owner = allocate(3 * team * row_bytes(&work.table), <void**>&work.scratch)
    with nogil:
        run(bag_task, work, lookup.bags.tasks, team)
    return 0


cdef int pool_maxima(Bags bags, Lookup* lookup, cnp.ndarray out, Py_ssize_t column,
                     bint remember) except -1:
    cdef BagPass work
    winners = np.empty((bags.count, bags.table.shape[1]), np.int32) if remember else None
    bind_columns(&work.by_bag, out, column, bags.table.shape[1])
    work.in_float64, work.gradient = computes_in_float64(bags.table), NULL
    work.winners = <int32_t*>data_of(winners)
    run_by_bag(&work, lookup, bags.table)
    if remember and not lookup.failed:
        bags.winners = winners
    return 0


def weights_gradient(Bags bags not None, cnp.ndarray upstream not None):
    """`upstream` is (count, width). The result is float64, with the indices' shape and 0 for
    padding. Raises BadElement with a flat position."""
    cdef BagPass work
    cdef Lookup lookup
    bags.bind_lookup(&lookup)
    gradient = np.empty((<object>bags.indices).shape)
    bind_table(&work.by_bag, upstream)
    work.in_float64, work.gradient = computes_in_float64(upstream), <double*>data_of(gradient)
    run_by_bag(&work, &lookup, bags.table)
    raise_if_failed(&lookup, 1)
    return gradient
