"""Moving tiles between arrays and a thread's scratch memory."""

from ..arrays.convert cimport decode, encode
from ..arrays.operands cimport CACHE_LINE, holds, load, locate, store, window
from ..simd.vmath cimport times

cdef extern from "simd/transpose.h" nogil:
    void transpose "lx_transpose"(const void* source, Py_ssize_t rows, Py_ssize_t columns,
                                  void* to, size_t itemsize)


cdef bint lies_as_tile(const Layout* layout, const Operand* operand, real* like) noexcept nogil:
    if not holds(operand, like):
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
    return (not layout.by_item and operand.plain and operand.ndim == 2
            and operand.shape[0] == layout.classes and operand.strides[0] == operand.itemsize
            and operand.strides[1] == layout.classes * operand.itemsize)


cdef inline char* item_address(const Operand* operand, Py_ssize_t item) noexcept nogil:
    """In an array that lies transposed."""
    return operand.data + item * operand.strides[1]


cdef inline real* first_run(const Layout* layout, const Operand* operand, Py_ssize_t start,
                            Py_ssize_t n, real* like, Py_ssize_t* pitch) noexcept nogil:
    """The first class's memory if each class of these items is a run of `real`, or else NULL.
    `pitch` gets the elements from one class's run to the next."""
    cdef Py_ssize_t offset, last = operand.ndim - 1, length = operand.shape[last]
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
    return <real*>(operand.data + offset)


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
    cdef const real* run
    cdef Py_ssize_t c, k, pitch = 0, classes = layout.classes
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
        run = first_run(layout, operand, start, n, to, &pitch)
        for c in range(classes):
            if run:
                for k in range(n):
                    to[c * n + k] = run[c * pitch + k]
            else:
                load(operand, c * layout.items + start, n, to + c * n)
    return to


cdef void write_tile(const Layout* layout, const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                     real* tile, const real* factor, char* scratch) noexcept nogil:
    """Store the tile times each item's factor. The tile is used up."""
    cdef Py_ssize_t k, c, pitch = 0, classes = layout.classes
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
    cdef real* run = NULL if transposed else first_run(layout, operand, start, n, tile, &pitch)
    for c in range(classes):
        row = tile + c * n
        to = run + c * pitch if run else row
        for k in range(n):
            to[k] = times(factor[k], row[k])
        if not (run or transposed):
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
