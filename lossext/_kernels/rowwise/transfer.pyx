"""Moving tiles between arrays and a thread's scratch memory."""

from libc.string cimport memcpy

from ..arrays.operands cimport CACHE_LINE, bind_memory, holds, load, locate, store
from ..simd.vmath cimport prefetch, times

cdef extern from "simd/transpose.h" nogil:
    void lx_transpose(const void* source, Py_ssize_t rows, Py_ssize_t columns, void* to,
                      size_t itemsize)

cdef enum:
    STRIDED_CLASSES = 256  # whose cache lines stay near while all the items of a tile use them
    AHEAD = 24  # classes


cdef void transpose(const real* source, Py_ssize_t rows, Py_ssize_t columns,
                    real* to) noexcept nogil:
    lx_transpose(source, rows, columns, to, sizeof(real))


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
    return (not layout.by_item and operand.native and operand.ndim == 2
            and operand.shape[0] == layout.classes and operand.strides[0] == operand.itemsize
            and operand.strides[1] == layout.classes * operand.itemsize)


cdef inline void bind_items(Operand* packed, const Operand* operand, const Tile* tile,
                            Py_ssize_t start) noexcept nogil:
    """A tile's elements in an array that lies transposed."""
    bind_memory(packed, operand.data + start * operand.strides[1], operand.kind, operand.itemsize,
                tile.items * tile.classes)


cdef inline real* first_run(const Layout* layout, const Operand* operand, Py_ssize_t start,
                            Py_ssize_t n, real* like, Py_ssize_t* stride) noexcept nogil:
    """The first class's memory if each class of the n items is a run of `real`, or else NULL.
    `stride` gets the elements from one class's run to the next."""
    cdef Py_ssize_t offset, last = operand.ndim - 1, length = operand.shape[last]
    if not (holds(operand, like) and operand.strides[last] == sizeof(real)
            and start % length + n <= length):
        return NULL
    if operand.dense or layout.classes == 1:
        stride[0] = layout.items
    elif operand.shape[0] == layout.classes and operand.strides[0] % sizeof(real) == 0:
        stride[0] = operand.strides[0] // <Py_ssize_t>sizeof(real)
    else:
        return NULL
    locate(operand, start, 1, &offset)
    return <real*>(operand.data + offset)


cdef inline void move_sharing(real* first, Py_ssize_t stride, Py_ssize_t width, real* values,
                              bint storing) noexcept nogil:
    """SHARING_ROWS items that lie side by side, with `stride` elements from class to class."""
    cdef real of_class[SHARING_ROWS]
    cdef Py_ssize_t r, c
    for c in range(width):
        prefetch(first + (c + AHEAD) * stride)
        if storing:
            for r in range(SHARING_ROWS):
                of_class[r] = values[r * width + c]
            memcpy(first + c * stride, of_class, sizeof(of_class))
        else:
            memcpy(of_class, first + c * stride, sizeof(of_class))
            for r in range(SHARING_ROWS):
                values[r * width + c] = of_class[r]


cdef void move_items(const Operand* operand, const Tile* tile, Py_ssize_t start, real* values,
                     bint storing) noexcept nogil:
    """Load or store a tile that lies by item. Strided items may share their cache lines, so those
    advance together."""
    cdef Py_ssize_t r, n, first = 0, rows = tile.rows, width = tile.width, block = STRIDED_CLASSES
    if (rows == SHARING_ROWS and holds(operand, values) and operand.ndim == 2
            and operand.shape[1] == width and operand.strides[0] == sizeof(real)):
        move_sharing(<real*>operand.data + start, operand.strides[1] // <Py_ssize_t>sizeof(real),
                     width, values, storing)
        return
    start *= width
    if rows == 1 or width <= block or operand.strides[operand.ndim - 1] == operand.itemsize:
        rows, width, block = 1, rows * width, rows * width
    while first < width:
        n = min(block, width - first)
        for r in range(rows):
            if storing:
                store(operand, start + r * width + first, n, values + r * width + first)
            else:
                load(operand, start + r * width + first, n, values + r * width + first)
        first += n


cdef void read_tile(const Layout* layout, const Operand* operand, const Tile* tile,
                    Py_ssize_t start, real* to, char* scratch) noexcept nogil:
    cdef Operand items
    cdef real* packed
    cdef const real* run
    cdef Py_ssize_t r, j, stride = 0, rows = tile.rows, width = tile.width
    if layout.by_item:
        move_items(operand, tile, start, to, False)
    elif lies_transposed(layout, operand):
        bind_items(&items, operand, tile, start)
        packed = <real*>items.data
        if not holds(operand, to):
            packed = <real*>(scratch + layout.spare)
            load(&items, 0, rows * width, packed)
        transpose(packed, width, rows, to)
    else:
        run = first_run(layout, operand, start, width, to, &stride)
        for r in range(rows):
            if run:
                for j in range(width):
                    to[r * width + j] = run[r * stride + j]
            else:
                load(operand, r * layout.items + start, width, to + r * width)


cdef inline void write_by_item(const Layout* layout, const Operand* operand, const Tile* tile,
                               Py_ssize_t start, real* values, const real* factor) noexcept nogil:
    cdef Py_ssize_t r, j, width = tile.width
    cdef bint direct = lies_as_tile(layout, operand, values)
    cdef real* to = <real*>operand.data + start * width if direct else values
    cdef real scale
    for r in range(tile.rows):
        scale = factor[r]
        for j in range(width):
            to[r * width + j] = times(scale, values[r * width + j])
    if not direct:
        move_items(operand, tile, start, values, True)


cdef void write_tile(const Layout* layout, const Operand* operand, const Tile* tile,
                     Py_ssize_t start, real* values, const real* factor,
                     char* scratch) noexcept nogil:
    """Store the values times each item's factor. They are used up."""
    if layout.by_item:
        write_by_item(layout, operand, tile, start, values, factor)
        return
    cdef Operand items
    cdef Py_ssize_t r, j, stride = 0, rows = tile.rows, width = tile.width
    cdef bint transposed = lies_transposed(layout, operand)
    cdef real* run = NULL
    cdef real* row
    cdef real* to
    if not transposed:
        run = first_run(layout, operand, start, width, values, &stride)
    for r in range(rows):
        row = values + r * width
        to = run + r * stride if run else row
        for j in range(width):
            to[j] = times(factor[j], row[j])
        if not (run or transposed):
            store(operand, r * layout.items + start, width, row)
    if not transposed:
        return
    bind_items(&items, operand, tile, start)
    to = <real*>(items.data if holds(operand, values) else scratch + layout.spare)
    transpose(values, rows, width, to)
    if not holds(operand, values):
        store(&items, 0, rows * width, to)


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
