"""The innermost loop of every lookup and backward pass: a weighted sum of a few rows.

It goes through the rows once for each group of columns, and keeps that group's sums in registers.
"""

from libc.stdint cimport uint16_t
from libc.string cimport memset

from ..arrays.convert cimport from_bfloat16, widen_float16
from ..arrays.operands cimport BFLOAT16, CACHE_LINE, FLOAT16, FLOAT32, Kind
from ..simd.vmath cimport fma, prefetch
from .rows cimport is_direct, prefetch_row, read_row

# What a pass over the rows needs.
cdef struct Rows:
    const char* data
    Py_ssize_t pitch, n, ahead
    const int64_t* row
    bint straddle  # whether a group of columns may end on one more cache line


cdef inline void add_columns(const Rows* rows, Kind kind, const real* weight, Py_ssize_t first,
                             Py_ssize_t width, real* to) noexcept nogil:
    """`kind` and `width` are constants. A `kind` that is no half type stands for `real`."""
    cdef real sums[64]
    cdef real widened[64]
    cdef Py_ssize_t i, j, itemsize = 2 if kind == FLOAT16 or kind == BFLOAT16 else sizeof(real)
    cdef const char* column = rows.data + first * itemsize
    cdef const char* at
    cdef const real* x
    for j in range(width):
        sums[j] = 0
    for i in range(rows.n):
        at = column + rows.row[i + rows.ahead] * rows.pitch
        for j in range(width * itemsize // CACHE_LINE):
            prefetch(at + j * CACHE_LINE)
        if width * itemsize < CACHE_LINE or rows.straddle:
            prefetch(at + width * itemsize - 1)
        if rows.row[i] == SKIP:
            continue
        at, x = column + rows.row[i] * rows.pitch, &widened[0]
        if kind == FLOAT16:
            widen_float16(<const uint16_t*>at, width, &widened[0])
        elif kind == BFLOAT16:
            for j in range(width):
                widened[j] = from_bfloat16((<const uint16_t*>at)[j])
        else:
            x = <const real*>at
        for j in range(width):
            sums[j] = fma(weight[i], x[j], sums[j])
    for j in range(width):
        to[first + j] = sums[j]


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


cdef void add_rows(const Table* table, const int64_t* row, const real* weight, Py_ssize_t n,
                   Py_ssize_t ahead, real* to, real* buffer) noexcept nogil:
    """to = sum(weight[i] table[row[i]]). `row` has `ahead` more entries, which are prefetched."""
    cdef Rows rows = Rows(table.all.data, table.pitch, n, ahead, row,
                          (<size_t>table.all.data | table.pitch) % CACHE_LINE != 0)
    cdef const real* x
    cdef Py_ssize_t i, j
    if is_direct(table, to):
        add_in_groups(&rows, FLOAT32, weight, table.width, to)
    elif real is float and table.packed and table.all.kind == FLOAT16:
        add_in_groups(&rows, FLOAT16, weight, table.width, to)
    elif real is float and table.packed and table.all.kind == BFLOAT16:
        add_in_groups(&rows, BFLOAT16, weight, table.width, to)
    else:
        memset(to, 0, table.width * sizeof(real))
        for i in range(n):
            prefetch_row(table, row[i + ahead])
            if row[i] != SKIP:
                x = read_row(table, row[i], buffer)
                for j in range(table.width):
                    to[j] = fma(weight[i], x[j], to[j])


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
