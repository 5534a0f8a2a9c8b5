# built once
"""Weighted sums of rows by segment: a bag's forward pass, and every sparse backward pass.

This file shares out the work and finds each entry's row and weight; row_sums.pyx adds them up. One
task owns each sum, so there are no atomics. A long segment (one very hot row) is first summed in
pieces by all threads, and the pieces depend on its length alone. A finished sum is either written
out, or handed to an optimizer while it is still in the cache.
"""

import numpy as np

cimport numpy as cnp
from libc.string cimport memset

from ..arrays.operands cimport (
    INT64, allocate, bind_memory, carve, computes_in_float64, data_of, load, store, whole_lines,
)
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport real
from .bags cimport Mode, no_padding, read_rows
from .grouping cimport (
    distinct_rows_of, enter_ids, give_grouping_memory, group_positions, plan_grouping, sort_by_row,
)
from .row_sums cimport SKIP, Sums, Terms, sum_in_float64, sum_segments, write_quotient
from .rows cimport MOST_AHEAD, bind_table, is_direct, prefetch_for_writing, prefetch_row, row_window
from .segments cimport MOST_PER_TASK, cut_segments, first_from, start_of
from .updates cimport (
    MOST_IN_GROUP, UPDATES_AHEAD, begin_step, group_size, prefetch_update, update_rows,
)

cnp.import_array()

cdef enum:
    PIECE = 1024  # entries; a segment of twice as many is long
    OUT_AHEAD = 12  # rows
    STAGED = MOST_PER_TASK + 2 * PIECE + MOST_AHEAD


def sum_by_row(cnp.ndarray upstream not None, cnp.ndarray ids not None, int64_t table_rows,
               cnp.dtype dtype not None, padding, bint average, cnp.ndarray source=None,
               cnp.ndarray share=None):
    """The sparse backward pass: values[k] is the sum of upstream[i] over all ids[i] == rows[k].

    `ids` has any shape, and `upstream` is (*ids.shape, width). Returns the sorted, distinct `rows`,
    (n,), and `values`, (n, width), of type `dtype`. Raises BadElement with a flat position.

    The id `padding` is left out. With `average`, each sum is divided by its number of terms. With
    `source` (int64) and `share` (in the upstream's precision), which are flat and have the ids'
    size, term i is share[i] upstream[source[i]].
    """
    cdef Grouping groups
    cdef SegmentSum total
    cdef SegmentSum* only = &total
    _owner = group_positions(&groups, ids, table_rows, padding)
    bind_table(&total.source, upstream)
    sum_by_group(&total, &groups)
    total.in_float64, total.averages = computes_in_float64(upstream), average
    total.spread.source, total.spread.share = <int64_t*>data_of(source), data_of(share)
    values = np.empty((groups.distinct, total.source.width), dtype)
    bind_table(&total.out, values)
    run_sums(&only, 1)
    return distinct_rows_of(&groups), values


cdef void sum_by_group(SegmentSum* total, const Grouping* groups) noexcept nogil:
    """Give a sum, whose source is bound, one segment for each distinct row."""
    cut_segments(&total.segments, groups.starts, groups.distinct, groups.kept, total.source.width)
    total.lookup, total.groups, total.averages, total.update = NULL, groups, False, NULL
    total.spread, total.is_cached = Spread(NULL, NULL, NULL, NULL), False


cdef void sum_by_bag(SegmentSum* total, Lookup* lookup) noexcept nogil:
    """Give a sum one segment for each bag."""
    total.segments, total.averages = lookup.bags, lookup.mode == Mode.MEAN
    total.lookup, total.groups, total.update = lookup, NULL, NULL
    total.spread, total.is_cached = Spread(NULL, NULL, NULL, NULL), False


# ---- finding the terms

# A thread's scratch memory: the terms of the entries from `first` on.
cdef struct Stage:
    Py_ssize_t first
    Terms terms
    bint is_uneven  # the entries of a bag may differ in their weight
    void* sums  # of a group of segments
    int64_t row[STAGED]
    int32_t rank[STAGED]
    double weight[STAGED]  # holds `real`

cdef float SINGLE_ONES[STAGED]
cdef double DOUBLE_ONES[STAGED]
cdef Py_ssize_t one
for one in range(STAGED):
    SINGLE_ONES[one], DOUBLE_ONES[one] = 1, 1


cdef Py_ssize_t stage_bytes(Py_ssize_t width) noexcept nogil:
    """They also do for narrower rows."""
    return (whole_lines(sizeof(Stage)) + 2 * whole_lines((width + 1) * sizeof(double))
            + whole_lines(max(width, min(MOST_IN_GROUP * width, 2048)) * sizeof(double)))


cdef Stage* stage_in(char* memory, const SegmentSum* total) noexcept nogil:
    cdef Stage* stage = <Stage*>carve(&memory, sizeof(Stage))
    cdef Terms* terms = &stage.terms
    cdef Py_ssize_t width = total.source.width
    terms.source, terms.winners = &total.source, total.spread.winners
    terms.rank = &stage.rank[0] if total.spread.rank else NULL
    # A pass reads at most four cache lines of a row, however wide the row is.
    terms.ahead = 32 if width * total.source.all.itemsize > 128 else <Py_ssize_t>MOST_AHEAD
    if total.is_cached:
        terms.ahead = 0
    terms.buffer = carve(&memory, (width + 1) * sizeof(double))
    terms.total = <double*>carve(&memory, (width + 1) * sizeof(double))
    stage.sums = memory
    return stage


cdef void stage_entries(const SegmentSum* total, Stage* stage, Py_ssize_t first, Py_ssize_t end,
                        real* weight) noexcept nogil:
    """`weight` is the stage's own."""
    cdef const Spread* spread = &total.spread
    cdef Terms* terms = &stage.terms
    cdef const int64_t* label
    cdef Py_ssize_t i, n = end - first, known = n
    stage.first, stage.is_uneven, terms.row = first, False, &stage.row[0]
    terms.weight = <void*>SINGLE_ONES if real is float else <void*>DOUBLE_ONES
    if total.lookup:
        known = min(n + terms.ahead, total.segments.entries - first)  # so prefetching never pauses
        stage.is_uneven = read_rows(total.lookup, first, known, stage.row)
        if total.lookup.weights.data and n:
            load(&total.lookup.weights, first, n, weight)
            stage.is_uneven, terms.weight = True, weight
    else:
        label = total.groups.labels + first
        if spread.source:
            for i in range(n):
                stage.row[i] = spread.source[label[i]]
        else:
            terms.row = label
        if spread.share:
            for i in range(n):
                weight[i] = (<const real*>spread.share)[label[i]]
            terms.weight = weight
        if spread.rank:
            for i in range(n):
                stage.rank[i] = spread.rank[label[i]]
    memset(&stage.row[known], 0, (n + MOST_AHEAD - known) * sizeof(int64_t))
    for i in range(min(n, terms.ahead)):
        prefetch_row(&total.source, terms.row[i])


cdef inline double divisor_of(const Stage* stage, Py_ssize_t first, Py_ssize_t end,
                              const real* weight) noexcept nogil:
    """The total weight of some staged entries."""
    cdef double total = 0
    cdef Py_ssize_t i
    if not stage.is_uneven:
        return end - first
    for i in range(first, end):
        total += weight[i] if stage.row[i] != SKIP else 0
    return total


# ---- the pieces of long segments

cdef inline bint is_long(const Segments* segments, Py_ssize_t s) noexcept nogil:
    return start_of(segments, s + 1) - start_of(segments, s) >= 2 * PIECE


cdef Py_ssize_t count_pieces(const Segments* segments) noexcept nogil:
    """0 unless a segment is long. Such a one holds a multiple of PIECE, so few need a look."""
    cdef Py_ssize_t piece, pieces = segments.entries // PIECE
    for piece in range(pieces):
        if is_long(segments, first_from(segments, (piece + 1) * PIECE) - 1):
            return pieces
    return 0


cdef inline Py_ssize_t piece_bytes(Py_ssize_t pieces, Py_ssize_t width) noexcept nogil:
    return whole_lines(pieces * (width + 1) * sizeof(double))


cdef void sum_piece(const SegmentSum* total, Stage* stage, Py_ssize_t piece,
                    real* weight) noexcept nogil:
    """Sum the piece of a long segment that starts in these PIECE entries, if there is one.

    A segment's last piece takes the remainder, so no two pieces start there.
    """
    cdef const Segments* segments = &total.segments
    cdef Py_ssize_t last = (piece + 1) * PIECE - 1, s = first_from(segments, last + 1) - 1
    cdef Py_ssize_t first = last - (last - start_of(segments, s)) % PIECE
    cdef Py_ssize_t end = start_of(segments, s + 1), width = total.source.width
    cdef double* sums = total.pieces + piece * (width + 1)
    if not is_long(segments, s) or end - first < PIECE:
        return
    if end - first >= 2 * PIECE:
        end = first + PIECE
    stage_entries(total, stage, first, end, weight)
    sum_in_float64(&stage.terms, 0, end - first, sums, <real*>stage.sums)
    sums[width] = divisor_of(stage, 0, end - first, <const real*>stage.terms.weight)


cdef void join_pieces(const SegmentSum* total, Py_ssize_t first, Py_ssize_t end, double* sums,
                      real* to) noexcept nogil:
    cdef Py_ssize_t j, piece, width = total.source.width
    memset(sums, 0, (width + 1) * sizeof(double))
    for piece in range(first // PIECE, first // PIECE + (end - first) // PIECE):
        for j in range(width + 1):
            sums[j] += total.pieces[piece * (width + 1) + j]
    write_quotient(sums, sums[width] if total.averages else 1.0, width, to)


# ---- whole segments

cdef void sum_group(const SegmentSum* total, Stage* stage, Py_ssize_t first, Py_ssize_t count,
                    real* to, Py_ssize_t stride, Py_ssize_t out_ahead) noexcept nogil:
    """A few neighbouring segments, into rows that lie `stride` bytes apart."""
    cdef Py_ssize_t edges[MOST_IN_GROUP + 1]
    cdef double divisors[MOST_IN_GROUP]
    cdef Py_ssize_t k, staged = stage.first
    cdef Segments segments = total.segments
    cdef Sums sums = Sums(&edges[0], count, NULL, stride, out_ahead)
    if segments.starts:
        for k in range(count):
            edges[k] = segments.starts[first + k] - staged
    else:
        for k in range(count):
            edges[k] = (first + k) * segments.length - staged
    edges[count] = start_of(&segments, first + count) - staged
    if edges[count] - edges[count - 1] >= 2 * PIECE:
        sums.count -= 1
        join_pieces(total, staged + edges[count - 1], staged + edges[count], stage.terms.total,
                    <real*>(<char*>to + sums.count * stride))
    if total.averages:
        for k in range(sums.count):
            divisors[k] = divisor_of(stage, edges[k], edges[k + 1], <const real*>stage.terms.weight)
        sums.divisors = &divisors[0]
    sum_segments(&stage.terms, &sums, to)


cdef void sum_range(const SegmentSum* total, Stage* stage, Py_ssize_t first, Py_ssize_t end,
                    real* weight) noexcept nogil:
    """Segments that start within MOST_PER_TASK entries, so that only the last can be long."""
    cdef const Segments* segments = &total.segments
    cdef Py_ssize_t s, count, width = total.source.width, per_group = group_size(width)
    cdef real* sums = <real*>stage.sums
    if total.update:
        for s in range(first, min(first + UPDATES_AHEAD, end)):
            prefetch_update(total.update, total.groups.rows[s])
    stage_entries(total, stage, start_of(segments, first),
                  start_of(segments, end - is_long(segments, end - 1)), weight)
    while first < end:
        count = min(per_group, end - first)
        if total.update:
            sum_group(total, stage, first, count, sums, width * sizeof(real), 0)
            update_rows(total.update, total.groups.rows + first, count, end - first, sums,
                        <real*>stage.terms.buffer)
        elif is_direct(&total.out, sums):
            # Among other tables' columns, the processor cannot guess the next rows of the output.
            count = min(<Py_ssize_t>MOST_IN_GROUP, end - first)
            sum_group(total, stage, first, count, row_window(&total.out, first, sums),
                      total.out.stride, OUT_AHEAD * total.out.stride)
        else:
            for s in range(first, first + count):
                prefetch_for_writing(&total.out, s)
            sum_group(total, stage, first, count, sums, width * sizeof(real), 0)
            store(&total.out.all, first * width, count * width, sums)
        first += count


cdef void sum_pieces(const SegmentSum* total, Stage* stage, Py_ssize_t first,
                     Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t piece
    for piece in range(first, end):
        if total.in_float64:
            sum_piece(total, stage, piece, <double*>stage.weight)
        else:
            sum_piece(total, stage, piece, <float*>stage.weight)


cdef void sum_entries(const SegmentSum* total, Stage* stage, Py_ssize_t start,
                      Py_ssize_t stop) noexcept nogil:
    """The segments that start from entry `start` to before entry `stop`."""
    cdef Py_ssize_t end, first = first_from(&total.segments, start)
    while start < stop and (total.source.width or not total.update):
        start = min(start + total.segments.per_task, stop)
        end = first_from(&total.segments, start)
        if first < end and total.in_float64:
            sum_range(total, stage, first, end, <double*>stage.weight)
        elif first < end:
            sum_range(total, stage, first, end, <float*>stage.weight)
        first = end


# ---- on all the threads

cdef struct Bands:
    SegmentSum** totals
    Py_ssize_t count, bands
    bint of_pieces
    char* scratch
    Py_ssize_t thread_bytes


cdef void band_task(void* context, Py_ssize_t band, int thread) noexcept nogil:
    """A band is the same share of every sum."""
    cdef const Bands* work = <Bands*>context
    cdef const SegmentSum* total
    cdef Stage* stage
    cdef Py_ssize_t k, size, per_band
    for k in range(work.count):
        total = work.totals[k]
        stage = stage_in(work.scratch + thread * work.thread_bytes, total)
        size = total.segments.entries // PIECE if work.of_pieces else total.segments.entries + 1
        per_band = (size + work.bands - 1) // work.bands
        if not work.of_pieces:
            sum_entries(total, stage, band * per_band, min((band + 1) * per_band, size))
        elif total.pieces:
            sum_pieces(total, stage, band * per_band, min((band + 1) * per_band, size))


cdef int run_sums(SegmentSum** totals, Py_ssize_t count) except -1:
    """A sum with an update counts as its next step. The caller sees whether a lookup failed."""
    cdef Py_ssize_t k, pieces, tasks = 0, cost = 0, widest = 0, size = 0
    cdef SegmentSum* total
    for k in range(count):
        total = totals[k]
        tasks += total.segments.tasks
        cost += (total.segments.entries + total.segments.count) * (total.source.width + 16)
        widest = max(widest, total.source.width)
        size += piece_bytes(count_pieces(&total.segments), total.source.width)
    cdef int team = team_size(tasks, cost)
    # Several lookups fill the columns of one output, and threads would slow each other down by
    # writing neighbouring columns. So each thread has one band, which reads each table once.
    cdef Bands work = Bands(totals, count, tasks if count == 1 and team > 1 else team, True, NULL,
                            stage_bytes(widest))
    _owner = allocate(team * work.thread_bytes + size, <void**>&work.scratch)
    cdef char* memory = work.scratch + team * work.thread_bytes
    with nogil:
        for k in range(count):
            total = totals[k]
            pieces = count_pieces(&total.segments) if size else 0
            total.pieces = <double*>memory if pieces else NULL
            memory += piece_bytes(pieces, total.source.width)
            if total.update:
                begin_step(total.update)
        if size:
            run(band_task, &work, work.bands, team)
        work.of_pieces = False
        run(band_task, &work, work.bands, team)
    return 0


# ---- from within another task

cdef Py_ssize_t bytes_to_sum_here(Py_ssize_t entries, Py_ssize_t width) noexcept nogil:
    return stage_bytes(width) + piece_bytes(entries // PIECE, width)


cdef void sum_here(SegmentSum* total, char* memory) noexcept nogil:
    """What `run_sums` does for one sum with an update."""
    cdef Stage* stage = stage_in(memory, total)
    total.pieces = <double*>(memory + stage_bytes(total.source.width))
    begin_step(total.update)
    sum_pieces(total, stage, 0, count_pieces(&total.segments))
    sum_entries(total, stage, 0, total.segments.entries + 1)


cdef Py_ssize_t update_by_row_bytes(Py_ssize_t count, const Update* update) noexcept nogil:
    cdef Grouping groups
    return (plan_grouping(&groups, count, update.table.rows, 1)
            + bytes_to_sum_here(count, update.table.width))


cdef void update_by_row(Update* update, const int64_t* rows, const int64_t* labels,
                        Py_ssize_t count, const Table* vectors, const int64_t* source,
                        const void* share, char* memory) noexcept nogil:
    """One step, on the gradient in which rows[i] gets share[e] vectors[source[e]], for
    e = labels[i]."""
    cdef Lookup lookup
    cdef Grouping groups
    cdef SegmentSum total
    bind_memory(&lookup.ids, rows, INT64, sizeof(int64_t), count)
    lookup.table_rows, lookup.padding = update.table.rows, no_padding()
    plan_grouping(&groups, count, update.table.rows, 1)
    give_grouping_memory(&groups, &memory)
    enter_ids(&groups, 0, &lookup, 0, count, labels)
    sort_by_row(&groups)
    total.source = vectors[0]
    sum_by_group(&total, &groups)
    total.update, total.in_float64 = update, update.in_float64
    total.spread.source, total.spread.share = <int64_t*>source, <void*>share
    sum_here(&total, memory)
