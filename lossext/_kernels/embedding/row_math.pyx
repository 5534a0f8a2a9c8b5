"""The arithmetic on rows other than sums and updates: maxima, dots, norms and first values.

Where a function takes `rows`, an entry may be SKIP, and MOST_AHEAD more follow, to prefetch.
"""

from libc.math cimport INFINITY, pow
from libc.string cimport memcpy

from ..simd.random cimport random_bits, unit_interval
from ..simd.sums cimport block_sum
from ..simd.vmath cimport exp_nonpositive, log, select
from .row_sums cimport SKIP
from .rows cimport prefetch_row, read_row, rows_ahead, write_row


cdef bint keep_maxima(const Table* table, const int64_t* rows, Py_ssize_t n, int32_t rank,
                      bint is_empty, real* best, int32_t* winner, real* buffer) noexcept nogil:
    """Take n more rows into a bag's maxima, and return whether the bag is still empty.

    A tie goes to the first entry, and a NaN beats every number. `winner`, unless NULL, gets the
    rank in the bag of each maximum. rows[0] has the rank `rank`.
    """
    cdef Py_ssize_t i, j, width = table.width, ahead = rows_ahead(table)
    cdef const real* x
    cdef bint wins
    for i in range(n):
        prefetch_row(table, rows[i + ahead])
        if rows[i] == SKIP:
            continue
        x = read_row(table, rows[i], buffer)
        if is_empty:
            memcpy(best, x, width * sizeof(real))
        if winner:
            for j in range(width):
                wins = is_empty | ((not x[j] <= best[j]) & (best[j] == best[j]))
                winner[j] = max(winner[j], ((rank + <int32_t>i + 1) & -<int32_t>wins) - 1)
        for j in range(width):
            best[j] = select((x[j] > best[j]) | (x[j] != x[j]), x[j], best[j])
        is_empty = False
    return is_empty


cdef void dot_rows(const Table* table, const int64_t* rows, Py_ssize_t n, const real* vector,
                   double* dots, real* buffers) noexcept nogil:
    """dots[i] = vector . table[rows[i]], and 0 for SKIP. `buffers` holds two rows."""
    cdef Py_ssize_t i, j, width = table.width, ahead = rows_ahead(table)
    cdef real* terms = buffers + width
    cdef const real* x
    for i in range(n):
        prefetch_row(table, rows[i + ahead])
        dots[i] = 0
        if rows[i] != SKIP:
            x = read_row(table, rows[i], buffers)
            for j in range(width):
                terms[j] = vector[j] * x[j]
            dots[i] = block_sum(terms, width)


cdef inline double norm_of(const double* x, Py_ssize_t n, double power,
                           double* terms) noexcept nogil:
    """(sum |x|^power)^(1 / power), in units of the largest element so that no power overflows."""
    cdef double largest = 0
    cdef Py_ssize_t i
    for i in range(n):
        largest = max(largest, abs(x[i]))
    if largest == 0 or largest == INFINITY or power == INFINITY:
        return largest
    for i in range(n):
        terms[i] = abs(x[i]) / largest
    if power == 2:
        for i in range(n):
            terms[i] *= terms[i]
    elif power != 1:
        for i in range(n):
            terms[i] = exp_nonpositive(power * log(terms[i]))
    return largest * pow(block_sum(terms, n), 1 / power)


cdef void limit_norm(const Table* table, int64_t row, double max_norm, double power,
                     double* buffers) noexcept nogil:
    """x *= max_norm / (norm + 1e-7), if its norm is above max_norm. `buffers` holds two rows."""
    cdef double* x = read_row(table, row, buffers)
    cdef double scale, norm = norm_of(x, table.width, power, buffers + table.width)
    cdef Py_ssize_t j
    if norm > max_norm:
        scale = max_norm / (norm + 1e-7)
        for j in range(table.width):
            x[j] *= scale
        write_row(table, row, x)


cdef void draw_uniform(uint64_t key, double bound, Py_ssize_t n, float* to) noexcept nogil:
    """From -bound to bound."""
    cdef Py_ssize_t j
    for j in range(n):
        to[j] = <float>(bound * (2 * unit_interval(random_bits(key, j)) - 1))
