from ..simd.vmath cimport real
from .tiles cimport Tile

cdef void multiply(const Tile* tile, const real* x, const real* y, real* to) noexcept nogil
cdef void multiply_by(const Tile* tile, const real* y, real* x) noexcept nogil
cdef void add_multiple(const Tile* tile, real scale, const real* x, real* to) noexcept nogil
cdef void scale_items(const Tile* tile, const real* scale, real* x) noexcept nogil
cdef void shift_items(const Tile* tile, const real* origin, real* x) noexcept nogil
cdef void measure_from(const Tile* tile, const real* origin, const real* x,
                       real* to) noexcept nogil
cdef void add_scaled_items(const Tile* tile, const real* scale, const real* x,
                           real* to) noexcept nogil
cdef void weigh(const Tile* tile, const real* x, real scale, real offset, real* to) noexcept nogil
