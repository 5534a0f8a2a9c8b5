# What the losses on distances share. A tile's classes are then the features of vectors.

from ..simd.vmath cimport magnitude, real, select
from .tiles cimport Tile, find_max, item_of


cdef inline real sign_of(real x) noexcept nogil:
    return select(x > 0, <real>1, select(x < 0, -<real>1, x))


cdef inline void rescale(const Tile* tile, bint by_item, real* x, real* largest,
                         real* work) noexcept nogil:
    """Divide each item by its largest magnitude, so that no power of it overflows."""
    cdef Py_ssize_t r, j, i, width = tile.width
    cdef real size
    for i in range(tile.rows * width):
        work[i] = magnitude(x[i])
    find_max(tile, work, largest)
    for r in range(tile.rows):
        for j in range(width):
            i, size = r * width + j, largest[item_of(by_item, r, j)]
            x[i] = select(work[i] == size, sign_of(x[i]), x[i] / size)
