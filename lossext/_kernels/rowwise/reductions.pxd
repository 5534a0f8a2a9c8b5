from ..simd.vmath cimport real
from .sweeps cimport carry_sum
from .tiles cimport Tile, nowhere

# Over each item's classes.
cdef void find_max(const Tile* tile, const real* x, real* to) noexcept nogil
cdef void find_top(const Tile* tile, const real* x, real* largest, Py_ssize_t* place) noexcept nogil
cdef void find_sum(const Tile* tile, const real* x, real* to) noexcept nogil
cdef void find_dot(const Tile* tile, const real* weight, const real* x, real* to) noexcept nogil
# Over each class's items.
cdef void add_by_class(const Tile* tile, const real* x, double* to) noexcept nogil


cdef inline void pick(const Tile* tile, const real* x, const Py_ssize_t* place,
                      real* to) noexcept nogil:
    """Each item's element at a place. It is a reduction, since another section may hold it."""
    cdef Py_ssize_t k
    for k in range(tile.items):
        to[k] = x[place[k]]
    if tile.section:
        for k in range(tile.items):
            if place[k] == nowhere(tile):
                to[k] = 0
        carry_sum(tile, to)
