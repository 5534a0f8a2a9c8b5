# A tile holds every class of a few items, as `rows` packed runs of `width`.
#
# Long rows of classes lie as they do in memory, one item to a run. Short or strided ones are
# gathered one class to a run, so that vectors go across items. A loop is written once:
#
#     for r in range(tile.rows):
#         for j in range(tile.width):
#             i, k = r * tile.width + j, item_of(by_item, r, j)
#
# where i is always an element of the tile and k an item. It vectorises only where `by_item` is a
# constant, so it is in an inline function, which is compiled for both layouts. Loops that do not
# depend on the layout go in ordinary functions, which are compiled once for each precision.

from libc.stdint cimport int64_t

from ..arrays.formulas cimport ARRAYS, Formula, Options
from ..arrays.operands cimport CACHE_LINE
from ..arrays.outcomes cimport BLOCK
from ..arrays.request cimport Order
from ..simd.vmath cimport prefetch_far, real

cdef enum:
    ITEMS = BLOCK  # the most in a tile
    WORK = 6  # the most work tiles
    ITEM_ARRAYS = 2  # the most item inputs, and item outputs

# Memory that the driver will soon need: some cache lines for each run, `stride` bytes apart.
cdef struct Stream:
    size_t start, stride
    Py_ssize_t lines

cdef struct Tile:
    Py_ssize_t items, classes, rows, width
    bint by_item  # a run is an item
    bint in_float64
    Order order
    const Options* options
    Stream upcoming[2]  # the next tile's input, and this one's output

    # Given, or NULL where the call has none.
    const void* array[ARRAYS]  # tiles
    const void* vector[ARRAYS]  # tiles
    const int64_t* label  # per item
    const Py_ssize_t* label_index  # per item: where its label lies in a tile
    const void* weight  # per item; NULL only for a formula that has no values
    const void* item_input[ITEM_ARRAYS]  # per item
    const void* class_input  # rows of `classes`; for most formulas, the one row of class weights

    # To fill, per item.
    void* value
    void* factor  # starts as 1, and multiplies all the derivatives; 0 masks them
    void* item_output[ITEM_ARRAYS]  # kept for SAVE, times the factor
    # Tiles to fill where not NULL. gradient[0] is always there, as scratch if nothing else, and so
    # is the gradient of each array that takes part in an HVP.
    void* gradient[ARRAYS]
    void* hessian[ARRAYS]  # by the order: the HVP, the diagonal, or what SAVE keeps
    double* class_sums  # rows of `classes` to add to
    void* work[WORK]

ctypedef void (*OnTile)(const Tile* tile) noexcept nogil
ctypedef void (*InLayout32)(const Tile* tile, bint by_item, float* value) noexcept nogil
ctypedef void (*InLayout64)(const Tile* tile, bint by_item, double* value) noexcept nogil
ctypedef void (*InType32)(const Tile* tile, float* value) noexcept nogil
ctypedef void (*InType64)(const Tile* tile, double* value) noexcept nogil


cdef class RowFormula(Formula):
    cdef OnTile on_tile
    cdef int work_tiles
    cdef int second_order_tiles  # more work tiles, beyond the gradient
    cdef Py_ssize_t long_row  # classes from which vectors go along an item, if those lie together
    cdef bint has_no_values  # nor factors, as in a loss whose own items are the classes


cdef RowFormula make_formula(OnTile on_tile, int work_tiles, const void* options, size_t size)


cdef inline Py_ssize_t item_of(bint by_item, Py_ssize_t r, Py_ssize_t j) noexcept nogil:
    return r if by_item else j


cdef inline Py_ssize_t class_of(bint by_item, Py_ssize_t r, Py_ssize_t j) noexcept nogil:
    return j if by_item else r


cdef inline Py_ssize_t index_of(const Tile* tile, Py_ssize_t item, Py_ssize_t label) noexcept nogil:
    return item * tile.width + label if tile.by_item else label * tile.width + item


cdef inline void fetch_ahead(const Tile* tile, Py_ssize_t r) noexcept nogil:
    """Called for each run of a formula's slowest loop, so that memory works while it computes."""
    cdef Py_ssize_t line
    cdef int k
    for k in range(2):
        for line in range(tile.upcoming[k].lines):
            prefetch_far(<char*>(tile.upcoming[k].start + r * tile.upcoming[k].stride
                                 + line * CACHE_LINE))


cdef inline void fill(real* to, Py_ssize_t n, real value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        to[i] = value


cdef inline void dispatch(const Tile* tile, InLayout32 in_float32,
                          InLayout64 in_float64) noexcept nogil:
    """Compiles an inline formula for both layouts and both precisions."""
    if tile.in_float64 and tile.by_item:
        in_float64(tile, True, <double*>tile.value)
    elif tile.in_float64:
        in_float64(tile, False, <double*>tile.value)
    elif tile.by_item:
        in_float32(tile, True, <float*>tile.value)
    else:
        in_float32(tile, False, <float*>tile.value)


cdef inline void dispatch_type(const Tile* tile, InType32 in_float32,
                               InType64 in_float64) noexcept nogil:
    """For a formula that leaves the layout to the functions that it calls."""
    if tile.in_float64:
        in_float64(tile, <double*>tile.value)
    else:
        in_float32(tile, <float*>tile.value)
