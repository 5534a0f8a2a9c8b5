"""The innermost loop of every lookup and backward pass: a weighted sum of a few rows.

It goes through the rows once for each group of columns, and keeps that group's sums in registers.
"""

from libc.stdint cimport uint16_t
from libc.string cimport memset

from ..arrays.convert cimport from_bfloat16, widen_float16
from ..arrays.operands cimport BFLOAT16, CACHE_LINE, FLOAT16, FLOAT32, Kind
from ..simd.short_rows cimport Line, fma_line, line_of, load_line, store_line
from ..simd.vmath cimport fma, prefetch
from .rows cimport is_direct, prefetch_lines, prefetch_row, read_row

# What a pass over the rows needs.
cdef struct Rows:
    const char* data
    Py_ssize_t stride, ahead
    const int64_t* row
    bint straddle  # whether a group of columns may end on one more cache line
    Runs runs


cdef inline void prefetch_columns(const Rows* rows, const char* column, Py_ssize_t i,
                                  Py_ssize_t size) noexcept nogil:
    cdef const char* at = column + rows.row[i + rows.ahead] * rows.stride
    cdef Py_ssize_t j
    for j in range(size // CACHE_LINE):
        prefetch(at + j * CACHE_LINE)
    if size < CACHE_LINE or rows.straddle:
        prefetch(at + size - 1)


cdef inline Py_ssize_t size_of(Kind kind, const real* like) noexcept nogil:
    return 2 if kind == FLOAT16 or kind == BFLOAT16 else sizeof(real)


cdef inline const real* widen(Kind kind, const char* at, Py_ssize_t n, real* buffer) noexcept nogil:
    """The elements where they lie, unless they have a half type."""
    cdef Py_ssize_t j
    if kind == FLOAT16:
        widen_float16(<const uint16_t*>at, n, buffer)
    elif kind == BFLOAT16:
        for j in range(n):
            buffer[j] = from_bfloat16((<const uint16_t*>at)[j])
    else:
        return <const real*>at
    return buffer


cdef inline void add_lines(const Rows* rows, Kind kind, const char* column, const float* weight,
                           const Py_ssize_t* edge, int lines, float* to) noexcept nogil:
    """As `add_elements`, for whole lines of float32, whose sums then never pass through memory."""
    cdef Line sums[4]
    cdef Line x
    cdef float widened[16]
    cdef Py_ssize_t i, size = 16 * size_of(kind, to)
    cdef int j
    for j in range(lines):
        sums[j] = line_of(0)
    for i in range(edge[0], edge[1]):
        prefetch_columns(rows, column, i, lines * size)
        if rows.row[i] != SKIP:
            for j in range(lines):
                x = load_line(widen(kind, column + rows.row[i] * rows.stride + j * size, 16,
                                    &widened[0]))
                sums[j] = fma_line(line_of(weight[i]), x, sums[j])
    for j in range(lines):
        store_line(to + 16 * j, sums[j])


cdef inline void add_elements(const Rows* rows, Kind kind, const char* column, const real* weight,
                              const Py_ssize_t* edge, Py_ssize_t width, real* to) noexcept nogil:
    """One run's sum, for a group of columns."""
    cdef real sums[32]
    cdef real widened[32]
    cdef const real* x
    cdef Py_ssize_t i, j
    for j in range(width):
        sums[j] = 0
    for i in range(edge[0], edge[1]):
        prefetch_columns(rows, column, i, width * size_of(kind, to))
        if rows.row[i] != SKIP:
            x = widen(kind, column + rows.row[i] * rows.stride, width, &widened[0])
            for j in range(width):
                sums[j] = fma(weight[i], x[j], sums[j])
    for j in range(width):
        to[j] = sums[j]


cdef inline void add_columns(const Rows* rows, Kind kind, const real* weight, Py_ssize_t first,
                             Py_ssize_t width, real* to) noexcept nogil:
    """`kind` and `width` are constants. A `kind` that is no half type stands for `real`."""
    cdef const char* column = rows.data + first * size_of(kind, to)
    cdef Py_ssize_t k
    to += first
    for k in range(rows.runs.count):
        if rows.runs.out_ahead:
            prefetch_lines(<char*>(<size_t>to + rows.runs.out_ahead),
                           (width * sizeof(real) + CACHE_LINE - 1) // CACHE_LINE, True)
        if real is float and width % 16 == 0:
            add_lines(rows, kind, column, <float*>weight, rows.runs.edges + k, width // 16,
                      <float*>to)
        else:
            add_elements(rows, kind, column, weight, rows.runs.edges + k, width, to)
        to = <real*>(<char*>to + rows.runs.out_stride)


cdef inline void add_in_groups(const Rows* rows, Kind kind, const real* weight, Py_ssize_t width,
                               real* to) noexcept nogil:
    """Groups of 4, 2 and 1 cache lines, or half of one. The last may overlap the one before."""
    cdef Py_ssize_t line = CACHE_LINE // sizeof(real), at = 0
    if width < line // 2:
        while at + 3 <= width:
            add_columns(rows, kind, weight, at, 3, to)
            at += 3
        if at + 2 == width:
            add_columns(rows, kind, weight, at, 2, to)
        elif at < width:
            add_columns(rows, kind, weight, at, 1, to)
        return
    while at < width:
        at = min(at, width - line // 2)
        if width - at >= 4 * line:
            add_columns(rows, kind, weight, at, 4 * line, to)
            at += 4 * line
        elif width - at >= 2 * line:
            add_columns(rows, kind, weight, at, 2 * line, to)
            at += 2 * line
        elif width - at >= line:
            add_columns(rows, kind, weight, at, line, to)
            at += line
        else:
            add_columns(rows, kind, weight, at, line // 2, to)
            at += line // 2


cdef void add_runs_of_rows(const Table* table, const int64_t* row, const real* weight,
                           const Runs* runs, Py_ssize_t ahead, real* to,
                           real* buffer) noexcept nogil:
    """For each run, sum(weight[i] table[row[i]]). `row` has `ahead` more entries, which are
    prefetched."""
    cdef Rows rows = Rows(table.all.data, table.stride, ahead, row,
                          (<size_t>table.all.data | table.stride) % CACHE_LINE != 0, runs[0])
    cdef const real* x
    cdef Py_ssize_t i, j, k
    if is_direct(table, to):
        add_in_groups(&rows, FLOAT32, weight, table.width, to)
    elif real is float and table.packed and table.all.kind == FLOAT16:
        add_in_groups(&rows, FLOAT16, weight, table.width, to)
    elif real is float and table.packed and table.all.kind == BFLOAT16:
        add_in_groups(&rows, BFLOAT16, weight, table.width, to)
    else:
        for k in range(runs.count):
            memset(to, 0, table.width * sizeof(real))
            for i in range(runs.edges[k], runs.edges[k + 1]):
                prefetch_row(table, row[i + ahead])
                if row[i] != SKIP:
                    x = read_row(table, row[i], buffer)
                    for j in range(table.width):
                        to[j] = fma(weight[i], x[j], to[j])
            to = <real*>(<char*>to + runs.out_stride)


cdef void add_many_rows(const Table* table, const int64_t* row, const real* weight, Py_ssize_t n,
                        real* to, real* buffers) noexcept nogil:
    """Likewise for any number of rows that are in the cache. `buffers` holds two rows of
    float64."""
    cdef Py_ssize_t j, first = 0, width = table.width
    cdef double* total = <double*>buffers + width
    if n <= RUN:
        add_rows(table, row, weight, n, 0, to, buffers)
        return
    memset(total, 0, width * sizeof(double))
    while first < n:
        add_rows(table, row + first, weight + first, min(n - first, <Py_ssize_t>RUN), 0, to,
                 buffers)
        for j in range(width):
            total[j] += to[j]
        first += RUN
    for j in range(width):
        to[j] = <real>total[j]
