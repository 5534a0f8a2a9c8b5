"""Moving tiles between arrays and a thread's scratch memory."""

from ..arrays.convert cimport decode, encode
from ..arrays.operands cimport CACHE_LINE, holds, load, locate, store, window, write
from ..simd.vmath cimport times

cdef extern from "simd/transpose.h" nogil:
    void transpose "lx_transpose"(const void* source, Py_ssize_t rows, Py_ssize_t columns,
                                  void* to, size_t itemsize)


cdef bint lies_as_tile(const Layout* layout, const Operand* operand, real* like) noexcept nogil:
    if layout.in_sections or not holds(operand, like):
        return False
    if layout.by_item or layout.classes == 1 or layout.width == layout.items:
        return operand.dense
    # In C order, with the shape (tiles, classes, width).
    cdef Py_ssize_t run = layout.width * sizeof(real)
    return (operand.ndim == 3 and operand.shape[0] == layout.classes and operand.strides[0] == run
            and operand.strides[1] == layout.classes * run
            and operand.shape[2] == layout.width and operand.strides[2] == sizeof(real))


cdef bint lies_transposed(const Layout* layout, const Operand* operand) noexcept nogil:
    """Whether memory holds item after item, where a tile holds class after class."""
    return (not (layout.by_item or layout.in_sections) and operand.plain and operand.ndim == 2
            and operand.shape[0] == layout.classes and operand.strides[0] == operand.itemsize
            and operand.strides[1] == layout.classes * operand.itemsize)


cdef inline char* item_address(const Operand* operand, Py_ssize_t item) noexcept nogil:
    """In an array that lies transposed."""
    return operand.data + item * operand.strides[1]


cdef inline real* first_run(const Layout* layout, const Operand* operand, const Tile* tile,
                            real* like, Py_ssize_t* pitch) noexcept nogil:
    """The first class's memory if each class of the tile is a run of `real`, or else NULL.
    `pitch` gets the elements from one class's run to the next."""
    cdef Py_ssize_t offset, last = operand.ndim - 1, length = operand.shape[last]
    cdef Py_ssize_t start = tile.first_item, n = tile.items
    if not (holds(operand, like) and operand.strides[last] == sizeof(real)
            and start % length + n <= length):
        return NULL
    if operand.dense:
        pitch[0] = layout.items
    elif operand.shape[0] == layout.classes and operand.strides[0] % sizeof(real) == 0:
        pitch[0] = operand.strides[0] // <Py_ssize_t>sizeof(real)
    else:
        return NULL
    locate(operand, start, 1, &offset)
    return <real*>(operand.data + offset) + tile.first_class * pitch[0]


cdef inline Py_ssize_t position_of(const Layout* layout, const Tile* tile,
                                   Py_ssize_t r) noexcept nogil:
    """Where a run of the tile starts in the arrays."""
    if layout.by_item:
        return (tile.first_item + r) * layout.classes + tile.first_class
    return (tile.first_class + r) * layout.items + tile.first_item


cdef real* memory_of(const Tiled* tiled, const Tile* tile, real* scratch) noexcept nogil:
    if tiled.offset == ABSENT:
        return NULL
    if tiled.offset == IN_PLACE:
        return <real*>tiled.operand.data + tile.first_item * tile.classes
    return <real*>(<char*>scratch + tiled.offset)


cdef real* read_tile(const Layout* layout, const Tiled* tiled, const Tile* tile,
                     real* scratch) noexcept nogil:
    cdef const Operand* operand = &tiled.operand
    cdef real* to = memory_of(tiled, tile, scratch)
    cdef real* packed
    cdef const real* run
    cdef Py_ssize_t r, j, pitch = 0, rows = tile.rows, width = tile.width
    if tiled.offset == IN_PLACE or not operand.data:  # absent, or filled by the caller
        return to
    if layout.by_item and not tile.section:
        load(operand, position_of(layout, tile, 0), rows * width, to)
    elif lies_transposed(layout, operand):
        packed = <real*>item_address(operand, tile.first_item)
        if not holds(operand, to):
            packed = <real*>(<char*>scratch + layout.spare)
            decode(operand.kind, item_address(operand, tile.first_item), rows * width, packed)
        transpose(packed, width, rows, to, sizeof(real))
    else:
        run = NULL if layout.by_item else first_run(layout, operand, tile, to, &pitch)
        for r in range(rows):
            if run:
                for j in range(width):
                    to[r * width + j] = run[r * pitch + j]
            else:
                load(operand, position_of(layout, tile, r), width, to + r * width)
    return to


cdef inline void write_by_item(const Layout* layout, const Operand* operand, const Tile* tile,
                               real* values, const real* factor) noexcept nogil:
    cdef Py_ssize_t r, j, width = tile.width
    cdef real* row
    cdef real* to
    cdef real scale
    for r in range(tile.rows):
        row, scale = values + r * width, factor[r]
        to = window(operand, position_of(layout, tile, r), row)
        for j in range(width):
            to[j] = times(scale, row[j])
        if tile.section:
            write(operand, position_of(layout, tile, r), width, to)
    if not (tile.section or lies_as_tile(layout, operand, values)):
        store(operand, position_of(layout, tile, 0), tile.rows * width, values)


cdef void write_tile(const Layout* layout, const Operand* operand, const Tile* tile, real* values,
                     const real* factor, char* scratch) noexcept nogil:
    """Store the values times each item's factor. They are used up."""
    if layout.by_item:
        write_by_item(layout, operand, tile, values, factor)
        return
    cdef Py_ssize_t r, j, pitch = 0, rows = tile.rows, width = tile.width
    cdef bint transposed = lies_transposed(layout, operand)
    cdef real* run = NULL if transposed else first_run(layout, operand, tile, values, &pitch)
    cdef real* row
    cdef real* to
    for r in range(rows):
        row = values + r * width
        to = run + r * pitch if run else row
        for j in range(width):
            to[j] = times(factor[j], row[j])
        if not (run or transposed):
            store(operand, position_of(layout, tile, r), width, row)
    if transposed and holds(operand, values):
        transpose(values, rows, width, item_address(operand, tile.first_item), sizeof(real))
    elif transposed:
        to = <real*>(scratch + layout.spare)
        transpose(values, rows, width, to, sizeof(real))
        encode(operand.kind, to, rows * width, item_address(operand, tile.first_item))


cdef Stream stream_of(const Layout* layout, const Operand* operand, Py_ssize_t start,
                      Py_ssize_t width) noexcept nogil:
    """The memory of the tile that starts at an item. The processor follows long runs by itself."""
    cdef Py_ssize_t first, second, size = width * operand.itemsize
    if (not operand.data or start >= layout.items or layout.classes < 2 or size > 4096
            or layout.in_sections):
        return Stream(0, 0, 0)
    locate(operand, start * layout.classes if layout.by_item else start, 1, &first)
    second = first + size
    if not layout.by_item and operand.strides[operand.ndim - 1] == operand.itemsize:
        locate(operand, layout.items + start, 1, &second)
    return Stream(<size_t>operand.data + first, second - first, size // CACHE_LINE + 1)
