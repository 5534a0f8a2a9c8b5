from ..simd.vmath cimport real
from .tiles cimport Tile

# Over each item's classes.
cdef void find_max(const Tile* tile, const real* x, real* to) noexcept nogil
cdef void find_top(const Tile* tile, const real* x, real* largest, Py_ssize_t* top) noexcept nogil
cdef void find_sum(const Tile* tile, const real* x, real* to) noexcept nogil
cdef void find_dot(const Tile* tile, const real* weight, const real* x, real* to) noexcept nogil
cdef void sum_apart(const Tile* tile, const Py_ssize_t* index, real* x, real* at_index,
                    real* others) noexcept nogil
# Over each class's items.
cdef void add_by_class(const Tile* tile, const real* x, double* to) noexcept nogil


cdef inline void pick(const Tile* tile, const real* x, const Py_ssize_t* index,
                      real* to) noexcept nogil:
    """One element of each item."""
    cdef Py_ssize_t k
    for k in range(tile.items):
        to[k] = x[index[k]]
