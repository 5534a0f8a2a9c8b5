# What the losses on distances share. A tile's classes are then the features of vectors.

from ..simd.vmath cimport isunordered, real, select
from .reductions cimport find_max
from .tiles cimport Tile, item_of


cdef inline bint is_active(double gap, bint flat_corner) noexcept nogil:
    """Whether max(0, gap) has a gradient."""
    return (gap > 0) | ((gap == 0) & (not flat_corner))


cdef inline double cosine_loss(double distance, double gap, double target, bint flat_corner,
                               real* grad_cos) noexcept nogil:
    """Of an item with distance = 1 - cos and gap = cos - margin."""
    cdef double loss = select(target == 1, distance, select(target == -1, max(gap, 0.0), 0.0))
    grad_cos[0] = select(target == 1, -<real>1,
                         select((target == -1) & is_active(gap, flat_corner), <real>1, <real>0))
    return select(isunordered(distance, target), distance + target, loss)


cdef inline real sign_of(real x) noexcept nogil:
    return select(x > 0, <real>1, select(x < 0, -<real>1, x))


cdef inline void find_largest(const Tile* tile, const real* x, real* largest,
                              real* work) noexcept nogil:
    """Each item's largest absolute value."""
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        work[i] = abs(x[i])
    find_max(tile, work, largest)


cdef inline void rescale_in_layout(const Tile* tile, bint by_item, real* x,
                                   const real* largest) noexcept nogil:
    cdef Py_ssize_t r, j, i, width = tile.width
    cdef real size
    for r in range(tile.rows):
        for j in range(width):
            i, size = r * width + j, largest[item_of(by_item, r, j)]
            x[i] = select(abs(x[i]) == size, sign_of(x[i]), x[i] / size)


cdef inline void rescale(const Tile* tile, real* x, const real* largest) noexcept nogil:
    """Divide each item by its largest absolute value, so that no power of it overflows."""
    if tile.by_item:
        rescale_in_layout(tile, True, x, largest)
    else:
        rescale_in_layout(tile, False, x, largest)
