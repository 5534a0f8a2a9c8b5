"""Moving tiles between arrays and a thread's scratch memory."""

from ..arrays.convert cimport decode, encode
from ..arrays.operands cimport CACHE_LINE, holds, load, locate, store, window
from ..simd.vmath cimport times

cdef extern from "simd/transpose.h" nogil:
    void transpose "lx_transpose"(const void* source, Py_ssize_t rows, Py_ssize_t columns,
                                  void* to, size_t itemsize)


cdef bint lies_as_tile(const Layout* layout, const Operand* operand, real* like) noexcept nogil:
    return (layout.by_item or layout.classes == 1) and operand.dense and holds(operand, like)


cdef bint lies_transposed(const Layout* layout, const Operand* operand) noexcept nogil:
    """Whether memory holds item after item, where a tile holds class after class."""
    return (not layout.by_item and operand.plain and operand.ndim == 2
            and operand.shape[0] == layout.classes and operand.strides[0] == operand.itemsize
            and operand.strides[1] == layout.classes * operand.itemsize)


cdef inline char* item_address(const Operand* operand, Py_ssize_t item) noexcept nogil:
    """In an array that lies transposed."""
    return operand.data + item * operand.strides[1]


cdef real* tile_of(const Layout* layout, const Tiled* tiled, Py_ssize_t start,
                   real* scratch) noexcept nogil:
    """Where the tile that starts at an item lies."""
    if tiled.offset == ABSENT:
        return NULL
    if tiled.offset == IN_PLACE:
        return <real*>tiled.operand.data + start * layout.classes
    return <real*>(<char*>scratch + tiled.offset)


cdef real* read_tile(const Layout* layout, const Tiled* tiled, Py_ssize_t start, Py_ssize_t n,
                     real* scratch) noexcept nogil:
    cdef const Operand* operand = &tiled.operand
    cdef real* to = tile_of(layout, tiled, start, scratch)
    cdef real* packed
    cdef Py_ssize_t c, classes = layout.classes
    if tiled.offset == IN_PLACE or not operand.data:  # absent, or filled by the caller
        return to
    if layout.by_item:
        load(operand, start * classes, n * classes, to)
    elif lies_transposed(layout, operand):
        packed = <real*>item_address(operand, start)
        if not holds(operand, to):
            packed = <real*>(<char*>scratch + layout.spare)
            decode(operand.kind, item_address(operand, start), n * classes, packed)
        transpose(packed, n, classes, to, sizeof(real))
    else:
        for c in range(classes):
            load(operand, c * layout.items + start, n, to + c * n)
    return to


cdef inline real* run_window(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                             real* buffer) noexcept nogil:
    """The array's own memory if these positions are one run of `real` there, or else the buffer."""
    cdef Py_ssize_t offset, length = operand.shape[operand.ndim - 1]
    if not (holds(operand, buffer) and operand.strides[operand.ndim - 1] == sizeof(real)
            and start % length + n <= length):
        return buffer
    locate(operand, start, 1, &offset)
    return <real*>(operand.data + offset)


cdef void write_tile(const Layout* layout, const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                     real* tile, const real* factor, char* scratch) noexcept nogil:
    """Store the tile times each item's factor. The tile is used up."""
    cdef Py_ssize_t k, c, classes = layout.classes
    cdef real* row
    cdef real* to
    cdef real scale
    if layout.by_item:
        for k in range(n):
            row, scale = tile + k * classes, factor[k]
            to = window(operand, (start + k) * classes, row)
            for c in range(classes):
                to[c] = times(scale, row[c])
        if not lies_as_tile(layout, operand, tile):
            store(operand, start * classes, n * classes, tile)
        return
    cdef bint transposed = lies_transposed(layout, operand)
    cdef bint in_place = tile == window(operand, start * classes, <real*>NULL)
    for c in range(classes):
        row = tile + c * n
        to = row if transposed else run_window(operand, c * layout.items + start, n, row)
        for k in range(n):
            to[k] = times(factor[k], row[k])
        if to == row and not (transposed or in_place):
            store(operand, c * layout.items + start, n, row)
    if transposed and holds(operand, tile):
        transpose(tile, classes, n, item_address(operand, start), sizeof(real))
    elif transposed:
        to = <real*>(scratch + layout.spare)
        transpose(tile, classes, n, to, sizeof(real))
        encode(operand.kind, to, n * classes, item_address(operand, start))


cdef Stream stream_of(const Layout* layout, const Operand* operand, Py_ssize_t start,
                      Py_ssize_t width) noexcept nogil:
    """The memory of the tile that starts at an item. The processor follows long runs by itself."""
    cdef Py_ssize_t first, second, size = width * operand.itemsize
    if not operand.data or start >= layout.items or layout.classes < 2 or size > 4096:
        return Stream(0, 0, 0)
    locate(operand, start * layout.classes if layout.by_item else start, 1, &first)
    second = first + size
    if not layout.by_item and operand.strides[operand.ndim - 1] == operand.itemsize:
        locate(operand, layout.items + start, 1, &second)
    return Stream(<size_t>operand.data + first, second - first, size // CACHE_LINE + 1)
