# A tile holds every class of a few items, as `rows` packed runs of `width`.
#
# Long rows of classes lie as they do in memory, one item to a run. Short or strided ones are
# gathered one class to a run, so that vectors go across items. A formula is written once:
#
#     for r in range(tile.rows):
#         for j in range(tile.width):
#             i, k = r * tile.width + j, item_of(by_item, r, j)
#
# and `dispatch` compiles it for both layouts and both precisions.

from libc.stdint cimport int64_t

from ..arrays.jobs cimport ARRAYS, BLOCK, Order
from ..arrays.operands cimport CACHE_LINE
from ..simd.vmath cimport prefetch_far, real

cdef enum:
    ITEMS = BLOCK  # the most in a tile
    WORK = 6

# Memory that the driver will soon need: some cache lines for each run, `pitch` bytes apart.
cdef struct Stream:
    size_t start, pitch
    Py_ssize_t lines

cdef struct Tile:
    Py_ssize_t items, classes, rows, width
    bint by_item  # a run is an item
    bint wide
    Order order
    const double* option
    const void* class_weight  # or NULL
    double* class_sums  # rows of `classes` to add to, or NULL
    # Given: tiles (NULL where there is none), and a label and a weight per item.
    const void* array[ARRAYS]
    const void* vector[ARRAYS]
    const int64_t* label
    const void* weight
    # To fill where not NULL: tiles. gradient[0] is always there, as scratch if nothing else, and
    # so is the gradient of an array that has a vector or a product.
    # DIAGONAL fills gradient[0] and puts the diagonal in product[0]; KEEP fills `gradient`.
    void* gradient[ARRAYS]
    void* product[ARRAYS]
    void* work[WORK]
    # To fill, per item. `factor` starts as 1 and multiplies all the derivatives; 0 masks them.
    void* value
    void* factor
    void* kept[2]  # written by KEEP; otherwise given
    Stream upcoming[2]  # the next tile's input, and this one's output

ctypedef void (*RowFormula)(const Tile* tile) noexcept nogil
ctypedef void (*RowFormula32)(const Tile* tile, bint by_item, float* value) noexcept nogil
ctypedef void (*RowFormula64)(const Tile* tile, bint by_item, double* value) noexcept nogil

# Reductions over each item's classes.
cdef void find_max(const Tile* tile, const real* x, real* to) noexcept nogil
cdef void find_place(const Tile* tile, const real* x, const real* sought,
                     Py_ssize_t* to) noexcept nogil
cdef void find_sum(const Tile* tile, const real* x, real* to) noexcept nogil
cdef void find_dot(const Tile* tile, const real* weight, const real* x, real* to) noexcept nogil
# And over each class's items.
cdef void add_by_class(const Tile* tile, const real* x, double* to) noexcept nogil


cdef inline Py_ssize_t item_of(bint by_item, Py_ssize_t r, Py_ssize_t j) noexcept nogil:
    return r if by_item else j


cdef inline Py_ssize_t class_of(bint by_item, Py_ssize_t r, Py_ssize_t j) noexcept nogil:
    return j if by_item else r


cdef inline Py_ssize_t place_of(const Tile* tile, bint by_item, Py_ssize_t item,
                                Py_ssize_t label) noexcept nogil:
    return item * tile.width + label if by_item else label * tile.width + item


cdef inline void fetch_ahead(const Tile* tile, Py_ssize_t r) noexcept nogil:
    """Called for each run of a formula's slowest loop, so that memory works while it computes."""
    cdef Py_ssize_t line
    cdef int k
    for k in range(2):
        for line in range(tile.upcoming[k].lines):
            prefetch_far(<char*>(tile.upcoming[k].start + r * tile.upcoming[k].pitch
                                 + line * CACHE_LINE))


cdef inline void dispatch(const Tile* tile, RowFormula32 single, RowFormula64 wide) noexcept nogil:
    if tile.wide and tile.by_item:
        wide(tile, True, <double*>tile.value)
    elif tile.wide:
        wide(tile, False, <double*>tile.value)
    elif tile.by_item:
        single(tile, True, <float*>tile.value)
    else:
        single(tile, False, <float*>tile.value)
