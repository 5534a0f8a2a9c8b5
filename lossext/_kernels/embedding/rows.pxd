# An array of any type and layout as rows along its last axis.

cimport numpy as cnp
from libc.stdint cimport int64_t

from ..arrays.operands cimport (CACHE_LINE, FLOAT32, FLOAT64, Frame, Operand, bind, bind_memory,
                                c_frame, holds, load, store, whole_lines)
from ..simd.vmath cimport prefetch, prefetch_write, real

cdef enum:
    MOST_AHEAD = 48
    MOST_VECTORS = 16  # of a row to prefetch; past them the processor's own prefetcher takes over

cdef struct Table:
    Operand all
    Py_ssize_t rows, width
    bint packed  # each row is a run of aligned, native elements, `stride` bytes after the last
    Py_ssize_t stride
    Py_ssize_t lines  # to prefetch, of each row

# Where a packed table's rows lie. A hot loop keeps this in registers, while it would read a Table's
# fields again after every store.
cdef struct Addresses:
    size_t first
    Py_ssize_t stride, lines


cdef inline void set_stride(Table* table, bint packed, Py_ssize_t stride) noexcept nogil:
    """Every row gets the same count of lines to prefetch, so that no branch is mispredicted."""
    cdef size_t steps = <size_t>stride | CACHE_LINE
    cdef Py_ssize_t grain = steps & (~steps + 1)  # by which rows' offsets in their lines can differ
    cdef Py_ssize_t reach = (<size_t>table.all.data % grain + CACHE_LINE - grain
                             + table.width * table.all.itemsize)
    table.packed, table.stride = packed, stride
    table.lines = min(whole_lines(reach) // CACHE_LINE, <Py_ssize_t>MOST_VECTORS) if packed else 0


cdef inline void bind_table(Table* table, cnp.ndarray array) noexcept:
    cdef Frame frame
    cdef Operand* all = &table.all
    cdef int axis
    c_frame(&frame, array)
    bind(all, array, &frame)
    table.rows, table.width = 1, frame.shape[frame.ndim - 1]
    for axis in range(frame.ndim - 1):
        table.rows *= frame.shape[axis]
    if all.dense:
        set_stride(table, True, table.width * all.itemsize)
    else:
        set_stride(table, all.native and all.ndim == 2 and all.shape[1] == table.width
                   and all.strides[1] == all.itemsize, all.strides[0])


cdef inline void bind_columns(Table* table, cnp.ndarray matrix, Py_ssize_t first,
                              Py_ssize_t width) noexcept:
    """As `matrix[:, first:first + width]`, without making that view."""
    cdef Operand* all = &table.all
    bind_table(table, matrix)
    if width == table.width:
        return
    all.data += first * matrix.strides[1]
    all.ndim, all.dense = 2, False
    all.shape[0], all.shape[1] = table.rows, width
    all.strides[0], all.strides[1] = matrix.strides[0], matrix.strides[1]
    table.width = width
    set_stride(table, all.native and all.strides[1] == all.itemsize, matrix.strides[0])


cdef inline void bind_packed(Table* table, const real* data, Py_ssize_t rows, Py_ssize_t width,
                             Py_ssize_t stride) noexcept nogil:
    """Rows in memory, `stride` elements apart. They may overlap, and must be read as `real`."""
    bind_memory(&table.all, data, FLOAT32 if sizeof(real) == 4 else FLOAT64, sizeof(real), 0)
    table.rows, table.width = rows, width
    set_stride(table, True, stride * sizeof(real))


cdef inline Py_ssize_t row_bytes(const Table* table) noexcept nogil:
    """Scratch for one row in any precision, in whole cache lines."""
    return whole_lines(table.width * sizeof(double))


cdef inline bint is_direct(const Table* table, const real* like) noexcept nogil:
    return table.packed and holds(&table.all, like)


cdef inline real* row_window(const Table* table, Py_ssize_t row, real* buffer) noexcept nogil:
    """The row's own memory if that is a run of `real`, or else the buffer."""
    return <real*>(table.all.data + row * table.stride) if is_direct(table, buffer) else buffer


cdef inline real* read_row(const Table* table, Py_ssize_t row, real* buffer) noexcept nogil:
    if not is_direct(table, buffer):
        load(&table.all, row * table.width, table.width, buffer)
    return row_window(table, row, buffer)


cdef inline void write_row(const Table* table, Py_ssize_t row, real* values) noexcept nogil:
    """Finish a row that came from row_window or read_row."""
    if not is_direct(table, values):
        store(&table.all, row * table.width, table.width, values)


cdef inline Addresses addresses_of(const Table* table) noexcept nogil:
    return Addresses(<size_t>table.all.data, table.stride, table.lines)


cdef inline char* row_address(Addresses rows, int64_t row) noexcept nogil:
    return <char*>(rows.first + <size_t>row * <size_t>rows.stride)


cdef inline void prefetch_lines(const char* start, Py_ssize_t lines, bint to_write) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(lines):
        if to_write:
            prefetch_write(<char*>(<size_t>start + line * CACHE_LINE))
        else:
            prefetch(<char*>(<size_t>start + line * CACHE_LINE))


cdef inline void prefetch_bytes(const char* start, Py_ssize_t size, bint to_write) noexcept nogil:
    size = min(size, <Py_ssize_t>(MOST_VECTORS * CACHE_LINE)) + <size_t>start % CACHE_LINE
    prefetch_lines(start, (size + CACHE_LINE - 1) >> 6, to_write)


cdef inline void prefetch_at(Addresses rows, int64_t row, bint to_write) noexcept nogil:
    """Harmless for a row that does not exist."""
    prefetch_lines(row_address(rows, row), rows.lines, to_write)


cdef inline void prefetch_row(const Table* table, Py_ssize_t row) noexcept nogil:
    prefetch_at(addresses_of(table), row, False)


cdef inline void prefetch_for_writing(const Table* table, Py_ssize_t row) noexcept nogil:
    prefetch_at(addresses_of(table), row, True)


cdef inline Py_ssize_t rows_ahead(const Table* table) noexcept nogil:
    """How far ahead to prefetch, in rows, to cover the time that memory takes."""
    return max(2, min(<Py_ssize_t>MOST_AHEAD, 8192 // max(table.width * table.all.itemsize, 1)))
