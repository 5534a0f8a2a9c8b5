# A tile holds every class of a few items, as `rows` packed runs of `width`.
#
# Long rows of classes lie as they do in memory, one item to a run. Short or strided ones are
# gathered one class to a run, so that vectors go across items. A formula is written once:
#
#     for r in range(tile.rows):
#         for j in range(tile.width):
#             i, k = r * tile.width + j, item_of(by_item, r, j)
#
# where i is always an element of the tile and k an item. `dispatch` compiles it for both layouts
# and both precisions.
#
# Of a very long row, a tile holds only a section (sweeps.pxd). So whatever a formula needs from
# an item's other classes, it gets from the reductions in reductions.pxd.

from libc.stdint cimport int64_t

from ..arrays.formulas cimport ARRAYS, Formula, Options
from ..arrays.operands cimport CACHE_LINE
from ..arrays.outcomes cimport BLOCK
from ..arrays.request cimport Order
from ..simd.vmath cimport prefetch_far, real

cdef enum:
    ITEMS = BLOCK  # the most in a tile
    WORK = 6  # the most work tiles
    EXTRAS = 2  # the most of each kind of extra array
    SECTION_ITEMS = 64  # the most in a tile that is cut into sections
    MOST_REDUCTIONS = 32  # of a formula
    MOST_PENDING = 6  # reductions that one sweep can find

# Memory that the driver will soon need: some cache lines for each run, `pitch` bytes apart.
cdef struct Stream:
    size_t start, pitch
    Py_ssize_t lines

cdef enum Combining:
    ADDED, LARGEST

# A reduction's result for one item, over some of its classes or all.
cdef struct Part:
    double value
    Py_ssize_t found_at  # the class of a largest value

# The reductions that earlier sweeps finished, and those that a task is working on.
cdef struct Known:
    int count
    Part parts[MOST_REDUCTIONS][SECTION_ITEMS]

cdef struct Pending:
    int count
    Combining how[MOST_PENDING]
    Part parts[MOST_PENDING][SECTION_ITEMS]

cdef struct Section:
    Py_ssize_t first_class, classes
    const Known* known
    Pending* pending
    int met  # reductions so far
    int together  # how many `begin_together` are open
    bint halted

cdef struct Tile:
    Py_ssize_t first_item, items
    Py_ssize_t classes  # of a whole row
    Py_ssize_t first_class, held_classes
    Py_ssize_t rows, width
    Section* section  # NULL for whole rows
    bint by_item  # a run is an item
    bint in_float64
    Order order
    Py_ssize_t group  # which sample the items belong to, where sums by class are kept for each
    const Options* options
    Stream upcoming[2]  # the next tile's input, and this one's output

    # Given, or NULL where the call has none.
    const void* array[ARRAYS]  # tiles
    const void* vector[ARRAYS]  # tiles
    const int64_t* label  # per item
    const Py_ssize_t* label_place  # per item
    const void* weight  # per item; NULL only for a formula that has no values
    const void* item_input[EXTRAS]  # per item
    const void* class_weight  # per class

    # To fill, per item.
    void* value
    void* factor  # starts as 1, and multiplies all the derivatives; 0 masks them
    # Tiles to fill where not NULL. gradient[0] is always there, as scratch if nothing else, and so
    # is the gradient of an array that has a vector or a product.
    void* gradient[ARRAYS]
    void* product[ARRAYS]  # the Hessian times the vectors, or for DIAGONAL its diagonal
    # To fill for SAVE: tiles, and numbers per item, which the driver multiplies by the factors.
    void* saved[EXTRAS]
    void* saved_factor[EXTRAS]
    double* class_sums  # rows of `classes` to add to, or NULL
    void* work[WORK]

ctypedef void (*OnTile)(const Tile* tile) noexcept nogil
ctypedef void (*OnTile32)(const Tile* tile, bint by_item, float* value) noexcept nogil
ctypedef void (*OnTile64)(const Tile* tile, bint by_item, double* value) noexcept nogil


cdef class RowFormula(Formula):
    cdef OnTile on_tile
    cdef int work_tiles
    cdef Py_ssize_t long_row  # classes from which vectors go along an item, if those lie together
    cdef bint has_no_values  # nor factors, as in a loss whose own items are the classes


cdef RowFormula make_formula(OnTile on_tile, int work_tiles, const void* options, size_t size,
                             tuple domains=*)


cdef inline Py_ssize_t item_of(bint by_item, Py_ssize_t r, Py_ssize_t j) noexcept nogil:
    return r if by_item else j


cdef inline Py_ssize_t class_of(bint by_item, Py_ssize_t r, Py_ssize_t j) noexcept nogil:
    """Counted from the tile's first class."""
    return j if by_item else r


cdef inline Py_ssize_t nowhere(const Tile* tile) noexcept nogil:
    """The place of a class that another section holds: a spare element past the tile's end."""
    return tile.items * tile.held_classes


cdef inline Py_ssize_t place_of(const Tile* tile, Py_ssize_t item, Py_ssize_t label) noexcept nogil:
    label -= tile.first_class
    if tile.section and not 0 <= label < tile.held_classes:
        return nowhere(tile)
    return item * tile.width + label if tile.by_item else label * tile.width + item


cdef inline void fetch_ahead(const Tile* tile, Py_ssize_t r) noexcept nogil:
    """Called for each run of a formula's slowest loop, so that memory works while it computes."""
    cdef Py_ssize_t line
    cdef int k
    for k in range(2):
        for line in range(tile.upcoming[k].lines):
            prefetch_far(<char*>(tile.upcoming[k].start + r * tile.upcoming[k].pitch
                                 + line * CACHE_LINE))


cdef inline void fill(real* to, Py_ssize_t n, real value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        to[i] = value


cdef inline void dispatch(const Tile* tile, OnTile32 in_float32,
                          OnTile64 in_float64) noexcept nogil:
    if tile.in_float64 and tile.by_item:
        in_float64(tile, True, <double*>tile.value)
    elif tile.in_float64:
        in_float64(tile, False, <double*>tile.value)
    elif tile.by_item:
        in_float32(tile, True, <float*>tile.value)
    else:
        in_float32(tile, False, <float*>tile.value)
