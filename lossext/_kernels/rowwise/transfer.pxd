from ..arrays.operands cimport Operand
from ..simd.vmath cimport real
from .tiles cimport Stream, Tile

cdef enum:
    ABSENT = -2
    IN_PLACE = -1

cdef enum:
    SHARING_ROWS = 4  # to a tile of long rows that share their cache lines

cdef struct Layout:
    Py_ssize_t items, classes
    bint by_item
    Py_ssize_t width  # of every tile, where they lie class after class and are all alike; or else 0
    Py_ssize_t spare  # the offset of a tile through which other types are transposed, or ABSENT

# An array with a class axis, and where its current tile lies.
cdef struct Tiled:
    Operand operand  # over (items, classes) if by_item, and otherwise over (classes, items)
    Py_ssize_t offset  # into a thread's scratch, or ABSENT or IN_PLACE

cdef void transpose(const real* source, Py_ssize_t rows, Py_ssize_t columns,
                    real* to) noexcept nogil
cdef bint lies_as_tile(const Layout* layout, const Operand* operand, real* like) noexcept nogil
cdef bint lies_transposed(const Layout* layout, const Operand* operand) noexcept nogil
# `start` is a tile's first item.
cdef void read_tile(const Layout* layout, const Operand* operand, const Tile* tile,
                    Py_ssize_t start, real* to, char* scratch) noexcept nogil
cdef void write_tile(const Layout* layout, const Operand* operand, const Tile* tile,
                     Py_ssize_t start, real* values, const real* factor,
                     char* scratch) noexcept nogil
cdef Stream stream_of(const Layout* layout, const Operand* operand, Py_ssize_t start,
                      Py_ssize_t width) noexcept nogil
