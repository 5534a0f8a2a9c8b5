"""L = sum(max(0, 1 - x[label] + x[rival])) / C, over an item's labels and its rivals, which are the
other classes. Each violated pair adds 1 / C to the rival's slope and takes it from the label's.

Array 1 lists each item's labels up to the first -1. They are checked unless the item is masked.
"""

from libc.math cimport NAN
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..simd.vmath cimport at_least, is_infinite, real, select, times
from .reductions cimport find_sum
from .softmax cimport shifted
from .tiles cimport RowFormula, Tile, fill, make_formula

cdef enum:
    FEW_LABELS = 192  # up to here, comparing each with every class beats sorting them
    CACHED_CLASSES = 1024  # which every label meets before the next ones are read
    SEARCHES = 64  # at a time

# The work tiles.
cdef enum:
    TERMS_TILE, RIVAL_TILE, ORDERED_TILE, SPANS_TILE, BEATEN_TILE, WORK_TILES


cdef inline void sift(real* x, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    cdef real moved = x[at]
    cdef Py_ssize_t child = 2 * at + 1
    while child < n:
        child += child + 1 < n and x[child + 1] > x[child]
        if x[child] <= moved:
            break
        x[at] = x[child]
        at, child = child, 2 * child + 1
    x[at] = moved


cdef void heap_sort(real* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in reversed(range(n // 2)):
        sift(x, i, n)
    for i in range(n - 1, 0, -1):
        x[0], x[i] = x[i], x[0]
        sift(x, 0, i)


cdef inline void count_beaten(const real* ordered, Py_ssize_t n, const real* x, Py_ssize_t count,
                              real margin, Py_ssize_t* to) noexcept nogil:
    """For each x, how many of the n ordered scores lie below x + margin.

    The binary searches advance side by side, so that none waits for its own last probe.
    """
    cdef Py_ssize_t i, half
    for i in range(count):
        to[i] = 0
    while n:
        half = max(n // 2, 1)
        for i in range(count):
            to[i] += half & -<Py_ssize_t>((x[i] - ordered[to[i] + half - 1]) + margin > 0)
        n -= half


cdef inline void many_labels(const real* x, const real* listed, Py_ssize_t count,
                             const Tile* tile, real* slope, real* terms) noexcept nogil:
    """Each rival finds the m labels that it beats by a search among their ordered scores. Its terms
    are m times its gap to the highest of them, plus that label's span."""
    cdef const real* rival = <real*>tile.work[RIVAL_TILE]
    cdef real* ordered = <real*>tile.work[ORDERED_TILE]
    cdef real* spans = <real*>tile.work[SPANS_TILE]  # summed distances down to the lower labels
    cdef real* beaten = <real*>tile.work[BEATEN_TILE]  # by how many rivals
    cdef real one = 1
    cdef double span = 0
    cdef Py_ssize_t found[SEARCHES]
    cdef Py_ssize_t i, j, m, n, first = 0
    for j in range(count):
        ordered[j], beaten[j] = x[<Py_ssize_t>listed[j]], 0
    heap_sort(ordered, count)
    for j in range(count):
        span += times(<real>j, shifted(ordered[j], ordered[j - (j > 0)]))
        spans[j] = <real>span
    while first < tile.classes:
        n = min(tile.classes - first, <Py_ssize_t>SEARCHES)
        count_beaten(ordered, count, x + first, n, one, &found[0])
        for i in range(first, first + n):
            m = found[i - first]
            if rival[i] and m:
                slope[i] = m
                terms[i] = m * ((x[i] - ordered[m - 1]) + one) + spans[m - 1]
                beaten[m - 1] += one
            if rival[i] and is_infinite(x[i]) and x[i] in (ordered[0], ordered[count - 1]):
                terms[i] = NAN
        first += n
    for j in reversed(range(count - 1)):
        beaten[j] += beaten[j + 1]
    for j in range(count):
        i = <Py_ssize_t>listed[j]
        count_beaten(ordered, count, x + i, 1, <real>0, &m)
        slope[i] -= beaten[m]


cdef inline void few_labels(const real* x, const real* listed, Py_ssize_t count,
                            const Tile* tile, real* slope, real* terms) noexcept nogil:
    cdef const real* rival = <real*>tile.work[RIVAL_TILE]
    cdef real one = 1, zero = 0, label_score, gap
    cdef Py_ssize_t i, j, end, start = 0
    cdef int beaten
    cdef int64_t totals[FEW_LABELS]
    memset(totals, 0, count * sizeof(int64_t))
    while start < tile.classes:
        end = min(start + CACHED_CLASSES, tile.classes)
        for j in range(count):
            label_score, beaten = x[<Py_ssize_t>listed[j]], 0
            for i in range(start, end):
                gap = times(rival[i], at_least((x[i] - label_score) + one, zero))
                terms[i] += gap
                slope[i] += select(gap > 0, one, zero)
                beaten += gap > 0
            totals[j] += beaten
        start = end
    for j in range(count):
        slope[<Py_ssize_t>listed[j]] -= totals[j]


cdef inline void margin_tile(const Tile* tile, real* value) noexcept nogil:
    cdef Py_ssize_t r, i, count, classes = tile.classes
    cdef const real* x
    cdef const real* listed
    cdef real* slope
    cdef real* terms
    cdef real* rival = <real*>tile.work[RIVAL_TILE]
    for r in range(tile.items):
        x, listed = (<const real*>tile.array[0] + r * classes,
                     <const real*>tile.array[1] + r * classes)
        slope = <real*>tile.gradient[0] + r * classes
        terms = <real*>tile.work[TERMS_TILE] + r * classes
        for i in range(classes):
            rival[i], slope[i] = 1, 0
            terms[i] = select(x[i] == x[i], <real>0, x[i])
        count = 0
        while count < classes and 0 <= listed[count] < classes:
            rival[<Py_ssize_t>listed[count]] = 0
            count += 1
        if count <= FEW_LABELS:
            few_labels(x, listed, count, tile, slope, terms)
        elif count:
            many_labels(x, listed, count, tile, slope, terms)
    find_sum(tile, <real*>tile.work[TERMS_TILE], value)
    for r in range(tile.items):
        (<real*>tile.factor)[r] = <real>1 / <real>classes
        value[r] /= <real>classes
    if tile.product[0]:
        fill(<real*>tile.product[0], tile.items * classes, <real>0)


cdef void on_margin(const Tile* tile) noexcept nogil:
    if tile.in_float64:
        margin_tile(tile, <double*>tile.value)
    else:
        margin_tile(tile, <float*>tile.value)


def multilabel_margin():
    cdef RowFormula formula = make_formula(on_margin, WORK_TILES, NULL, 0)
    formula.needs_whole_rows = True
    return formula
