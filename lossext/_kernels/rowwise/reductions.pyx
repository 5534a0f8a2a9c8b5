"""The reductions that formulas over tiles share."""

from libc.math cimport INFINITY

from ..arrays.outcomes cimport BLOCK
from ..simd.sums cimport LANES, fold_lanes
from ..simd.vmath cimport times
from .tiles cimport ITEMS, index_of

cdef enum:
    # Additions in `real` before a sum moves to float64.
    RUN = BLOCK // LANES
    FEW = 8  # terms, which are quicker to add one by one than to fold


cdef inline real run_max(const real* x, Py_ssize_t n) noexcept nogil:
    cdef real lanes[LANES]
    cdef real best = -INFINITY
    cdef Py_ssize_t i, j
    if n < LANES:
        for j in range(n):
            best = max(best, x[j])
        return best
    # The last LANES elements overlap the whole groups, which a maximum does not mind.
    for j in range(LANES):
        lanes[j] = max(best, x[n - LANES + j])
    for i in range(n // LANES):
        for j in range(LANES):
            lanes[j] = max(lanes[j], x[i * LANES + j])
    for j in range(8):
        lanes[j] = max(max(lanes[j], lanes[j + 8]), max(lanes[j + 16], lanes[j + 24]))
    for j in range(8):
        best = max(best, lanes[j])
    return best


cdef void find_max(const Tile* tile, const real* x, real* to) noexcept nogil:
    """NaN is passed over."""
    cdef Py_ssize_t r, j, width = tile.width
    if tile.by_item:
        for r in range(tile.rows):
            to[r] = run_max(x + r * width, width)
        return
    for j in range(width):
        to[j] = -INFINITY
    for r in range(tile.rows):
        for j in range(width):
            to[j] = max(to[j], x[r * width + j])


cdef inline Py_ssize_t run_index(const real* x, Py_ssize_t n, real sought) noexcept nogil:
    cdef Py_ssize_t j, start = 0
    cdef int hits
    while start + 2 * LANES < n:
        hits = 0
        for j in range(2 * LANES):
            hits += x[start + j] == sought
        if hits:
            break
        start += 2 * LANES
    while start < n - 1 and x[start] != sought:
        start += 1
    return start


cdef inline void find_class(const Tile* tile, const real* x, const real* sought,
                            Py_ssize_t* to) noexcept nogil:
    """The class that has each item's sought value; any class if it is not there."""
    cdef int found[ITEMS]
    cdef Py_ssize_t r, j, width = tile.width
    if tile.by_item:
        for r in range(tile.rows):
            to[r] = run_index(x + r * width, width, sought[r])
        return
    for j in range(width):
        found[j] = 0
    for r in range(1, tile.rows):
        for j in range(width):
            found[j] = max(found[j], <int>r & -<int>(x[r * width + j] == sought[j]))
    for j in range(width):
        to[j] = found[j]


cdef void find_top(const Tile* tile, const real* x, real* largest, Py_ssize_t* top) noexcept nogil:
    """Each item's largest element, and its index in the tile."""
    cdef Py_ssize_t k
    find_max(tile, x, largest)
    find_class(tile, x, largest, top)
    for k in range(tile.items):
        top[k] = index_of(tile, k, top[k])


cdef inline real term(const real* weight, const real* x, Py_ssize_t i, bint dot) noexcept nogil:
    return times(weight[i], x[i]) if dot else x[i]


cdef inline real run_sum(const real* weight, const real* x, Py_ssize_t start, Py_ssize_t end,
                         bint dot) noexcept nogil:
    cdef real lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t i, j, groups
    if end - start < FEW:
        for i in range(start, end):
            total += term(weight, x, i, dot)
        return <real>total
    while start < end:
        groups = min((end - start) // LANES, <Py_ssize_t>RUN)
        for j in range(LANES):
            lanes[j] = 0
        for i in range(groups):
            for j in range(LANES):
                lanes[j] += term(weight, x, start + i * LANES + j, dot)
        start += groups * LANES
        if end - start < LANES:
            for j in range(end - start):
                lanes[j] += term(weight, x, start + j, dot)
            start = end
        total += fold_lanes(&lanes[0])
    return <real>total


cdef inline void sum_classes(const Tile* tile, const real* weight, const real* x, real* to,
                             bint dot) noexcept nogil:
    cdef double totals[ITEMS]
    cdef Py_ssize_t r, j, first = 0, width = tile.width
    if tile.by_item:
        for r in range(tile.rows):
            to[r] = run_sum(weight, x, r * width, (r + 1) * width, dot)
        return
    while first < tile.rows:
        for j in range(width):
            to[j] = term(weight, x, first * width + j, dot)
        for r in range(first + 1, min(first + 2 * RUN, tile.rows)):
            for j in range(width):
                to[j] += term(weight, x, r * width + j, dot)
        if tile.rows <= 2 * RUN:
            return
        for j in range(width):
            totals[j] = totals[j] + to[j] if first else to[j]
        first += 2 * RUN
    for j in range(width):
        to[j] = <real>totals[j]


cdef void find_sum(const Tile* tile, const real* x, real* to) noexcept nogil:
    sum_classes(tile, x, x, to, False)


cdef void find_dot(const Tile* tile, const real* weight, const real* x, real* to) noexcept nogil:
    """A weight of 0 adds 0 whatever x holds."""
    sum_classes(tile, weight, x, to, True)


cdef void sum_apart(const Tile* tile, const Py_ssize_t* index, real* x, real* at_index,
                    real* others) noexcept nogil:
    """Move one class of each item out of x, leaving 0, and sum its other classes."""
    cdef Py_ssize_t k
    for k in range(tile.items):
        at_index[k] = x[index[k]]
        x[index[k]] = 0
    find_sum(tile, x, others)


cdef void add_by_class(const Tile* tile, const real* x, double* to) noexcept nogil:
    """Each item counts by its weight, if there are weights."""
    cdef const real* weight = <const real*>tile.weight
    cdef Py_ssize_t r, j, width = tile.width
    cdef real of_row
    for r in range(tile.rows):
        if tile.by_item:
            of_row = weight[r] if weight else 1
            for j in range(width if of_row else 0):
                to[j] += of_row * x[r * width + j]
        elif weight:
            to[r] += run_sum(weight, x + r * width, 0, width, True)
        else:
            to[r] += run_sum(weight, x + r * width, 0, width, False)
