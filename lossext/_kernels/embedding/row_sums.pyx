"""The arithmetic of every lookup and backward pass: weighted sums of rows.

    to[j] = sum over i of weight[i] source[row[i], j]

It goes through the rows once for each group of columns, and keeps that group's sums in registers.
"""

from libc.stdint cimport uint16_t
from libc.string cimport memset

from ..arrays.convert cimport from_bfloat16, widen_float16
from ..arrays.operands cimport BFLOAT16, CACHE_LINE, FLOAT16, FLOAT32, Kind
from ..simd.short_rows cimport (Vector, fma_vector, load_bfloat16, load_vector, store_vector,
                                vector_of)
from ..simd.vmath cimport fma, prefetch, select
from .rows cimport is_direct, prefetch_lines, prefetch_row, read_row

# What a pass over the rows needs, as a copy that no store can change.
cdef struct Pass:
    const char* data
    Py_ssize_t stride, ahead
    const int64_t* row
    bint straddle  # whether a group of columns may end on one more cache line
    Sums sums


cdef inline void prefetch_columns(const Pass* rows, const char* column, Py_ssize_t i,
                                  Py_ssize_t size) noexcept nogil:
    if not rows.ahead:
        return
    cdef const char* at = <char*>(<size_t>column + <size_t>rows.row[i + rows.ahead] * rows.stride)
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


cdef inline Vector vector_at(Kind kind, const char* row, int line) noexcept nogil:
    cdef float widened[16]
    cdef const char* at = row + line * 16 * size_of(kind, &widened[0])
    if kind == BFLOAT16:  # for which a compiler's own loop takes two more shuffles
        return load_bfloat16(at)
    return load_vector(widen(kind, at, 16, &widened[0]))


cdef inline void add_vectors(const Pass* rows, Kind kind, const char* column, const float* weight,
                             const Py_ssize_t* edge, int lines, float* to) noexcept nogil:
    """As `add_elements`, for 1 to 4 whole vectors of float32. In an array, their sums would pass
    through memory."""
    cdef Vector factor, a = vector_of(0), b = vector_of(0), c = vector_of(0), d = vector_of(0)
    cdef const char* row
    cdef Py_ssize_t i
    for i in range(edge[0], edge[1]):
        prefetch_columns(rows, column, i, lines * 16 * size_of(kind, to))
        if rows.row[i] == SKIP:
            continue
        factor, row = vector_of(weight[i]), column + rows.row[i] * rows.stride
        a = fma_vector(factor, vector_at(kind, row, 0), a)
        if lines > 1:
            b = fma_vector(factor, vector_at(kind, row, 1), b)
        if lines > 2:
            c = fma_vector(factor, vector_at(kind, row, 2), c)
        if lines > 3:
            d = fma_vector(factor, vector_at(kind, row, 3), d)
    store_vector(to, a)
    if lines > 1:
        store_vector(to + 16, b)
    if lines > 2:
        store_vector(to + 32, c)
    if lines > 3:
        store_vector(to + 48, d)


cdef inline void add_elements(const Pass* rows, Kind kind, const char* column, const real* weight,
                              const Py_ssize_t* edge, Py_ssize_t width, real* to) noexcept nogil:
    """to[j] = sum over i of weight[i] source[row[i], j], for one segment and a few columns."""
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


cdef inline void add_columns(const Pass* rows, Kind kind, const real* weight, Py_ssize_t first,
                             Py_ssize_t width, real* to) noexcept nogil:
    """`kind` and `width` are constants. A `kind` that is no half type stands for `real`."""
    cdef const char* column = rows.data + first * size_of(kind, to)
    cdef Py_ssize_t k
    to += first
    for k in range(rows.sums.count):
        if rows.sums.out_ahead:
            prefetch_lines(<char*>(<size_t>to + rows.sums.out_ahead),
                           (width * sizeof(real) + CACHE_LINE - 1) // CACHE_LINE, True)
        if real is float and width % 16 == 0:
            add_vectors(rows, kind, column, <float*>weight, rows.sums.edges + k, width // 16,
                        <float*>to)
        else:
            add_elements(rows, kind, column, weight, rows.sums.edges + k, width, to)
        to = <real*>(<char*>to + rows.sums.out_stride)


cdef inline void add_in_groups(const Pass* rows, Kind kind, const real* weight, Py_ssize_t width,
                               real* to) noexcept nogil:
    """Groups of 1 to 4 cache lines, or half of one. The last may overlap the one before."""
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
        elif real is float and width - at >= 3 * line:
            add_columns(rows, kind, weight, at, 3 * line, to)
            at += 3 * line
        elif width - at >= 2 * line:
            add_columns(rows, kind, weight, at, 2 * line, to)
            at += 2 * line
        elif width - at >= line:
            add_columns(rows, kind, weight, at, line, to)
            at += line
        else:
            add_columns(rows, kind, weight, at, line // 2, to)
            at += line // 2


cdef inline void add_any_rows(const Terms* terms, Py_ssize_t first, Py_ssize_t end,
                              real* to) noexcept nogil:
    """For rows that must be converted, and for the gradient of max bags, in which an entry gets
    only the columns where it was the largest."""
    cdef Py_ssize_t i, j, width = terms.source.width
    cdef const int32_t* winner
    cdef const real* x
    cdef int32_t rank
    cdef real weight
    memset(to, 0, width * sizeof(real))
    for i in range(first, end):
        prefetch_row(terms.source, terms.row[i + terms.ahead])
        if terms.row[i] == SKIP:
            continue
        x = read_row(terms.source, terms.row[i], <real*>terms.buffer)
        weight, rank = (<const real*>terms.weight)[i], terms.rank[i] if terms.rank else -1
        if rank < 0:
            for j in range(width):
                to[j] = fma(weight, x[j], to[j])
        else:
            winner = terms.winners + terms.row[i] * width
            for j in range(width):
                to[j] += select(winner[j] == rank, x[j], <real>0)


cdef void add_short_segments(const Terms* terms, const Sums* sums, real* to) noexcept nogil:
    """Each has at most RUN entries."""
    cdef const Table* source = terms.source
    cdef const real* weight = <const real*>terms.weight
    cdef Pass rows = Pass(source.all.data, source.stride, terms.ahead, terms.row,
                          (<size_t>source.all.data | source.stride) % CACHE_LINE != 0, sums[0])
    cdef bint in_groups = source.packed and not terms.rank
    cdef Py_ssize_t k
    if in_groups and is_direct(source, to):
        add_in_groups(&rows, FLOAT32, weight, source.width, to)
    elif real is float and in_groups and source.all.kind == FLOAT16:
        add_in_groups(&rows, FLOAT16, weight, source.width, to)
    elif real is float and in_groups and source.all.kind == BFLOAT16:
        add_in_groups(&rows, BFLOAT16, weight, source.width, to)
    else:
        for k in range(sums.count):
            add_any_rows(terms, sums.edges[k], sums.edges[k + 1],
                         <real*>(<char*>to + k * sums.out_stride))


cdef void sum_in_float64(const Terms* terms, Py_ssize_t first, Py_ssize_t end, double* total,
                         real* part) noexcept nogil:
    """One segment, RUN entries at a time. `total` gets its sum, and `part` is a row of scratch."""
    cdef Py_ssize_t j, width = terms.source.width
    cdef Py_ssize_t edges[2]
    cdef Sums run = Sums(&edges[0], 1, NULL, 0, 0)
    memset(total, 0, width * sizeof(double))
    while first < end:
        edges[0], edges[1] = first, min(first + RUN, end)
        add_short_segments(terms, &run, part)
        for j in range(width):
            total[j] += part[j]
        first += RUN


cdef void write_quotient(const double* total, double divisor, Py_ssize_t width,
                         real* to) noexcept nogil:
    """A mean of nothing is 0."""
    cdef Py_ssize_t j
    if divisor == 1:
        for j in range(width):
            to[j] = <real>total[j]
    else:
        for j in range(width):
            to[j] = <real>select(divisor == 0, 0.0, total[j] / divisor)


cdef void sum_segments(const Terms* terms, const Sums* sums, real* to) noexcept nogil:
    """Neighbouring short segments are summed in one go, and each longer one by itself."""
    cdef Py_ssize_t j, k = 0, first, width = terms.source.width
    cdef const Py_ssize_t* edge = sums.edges
    cdef Sums some = sums[0]
    cdef real* out
    cdef real divisor
    while k < sums.count:
        first, out = k, <real*>(<char*>to + k * sums.out_stride)
        while k < sums.count and edge[k + 1] - edge[k] <= RUN:
            k += 1
        if k == first:
            sum_in_float64(terms, edge[k], edge[k + 1], terms.total, out)
            write_quotient(terms.total, sums.divisors[k] if sums.divisors else 1.0, width, out)
            k += 1
            continue
        some.edges, some.count = edge + first, k - first
        add_short_segments(terms, &some, out)
        while sums.divisors and first < k:
            divisor = <real>sums.divisors[first]
            if divisor != 1:
                for j in range(width):
                    out[j] = select(divisor == 0, <real>0, out[j] / divisor)
            first, out = first + 1, <real*>(<char*>out + sums.out_stride)
