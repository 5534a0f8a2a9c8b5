from libc.stdint cimport int64_t

from ..arrays.formulas cimport Options
from ..arrays.operands cimport FLOAT32, FLOAT64, Operand, load
from ..embedding.rows cimport Table
from ..rowwise.tiles cimport OnTile
from ..simd.vmath cimport real

cdef enum:
    TILE_ITEMS = 16  # few enough that their rows are still in the first-level cache when read again
    MANY_CLASSES = 96  # from which a tile is one item
    EXPLODED = 1000  # a mean loss for each score that no run reaches unless it diverges

# An item's classes are its target and then its negatives. Their scores are
# (query . table[row] + bias[row]) / temperature - log_q[row].
cdef struct Scoring:
    OnTile on_tile
    const Options* options
    Table table
    Operand bias, log_q, target, negatives
    Py_ssize_t classes
    double temperature

# A run of items. The arrays are packed, and hold the type computed in. Those with an entry for each
# class of each item are in the order of the tiles, and within a tile class after class.
cdef struct Items:
    Py_ssize_t count
    const void* queries
    Py_ssize_t stride  # from one query to the next, and likewise in `grad_query`
    const void* factor  # of each item's derivatives
    int64_t* rows  # of each item's classes; SKIP for one that is left out
    # Results:
    void* values
    void* grad_dots  # the derivatives with respect to each class's dot product
    void* grad_query  # or NULL

cdef int bind_scoring(Scoring* scoring, object arrays) except -1
cdef Py_ssize_t scoring_bytes(const Scoring* scoring) noexcept nogil
cdef void list_items(const Scoring* scoring, Py_ssize_t first, Py_ssize_t count,
                     int64_t* to) noexcept nogil
cdef void read_rows(const Scoring* scoring, Py_ssize_t first, Py_ssize_t count, int64_t* rows,
                    char* scratch) noexcept nogil
cdef bint score_items(const Scoring* scoring, const Items* items, real* scratch) noexcept nogil
cdef bint score_dots(const Scoring* scoring, const Items* items, Py_ssize_t first,
                     Py_ssize_t count, real* scratch) noexcept nogil


cdef inline Py_ssize_t tile_items(const Scoring* scoring) noexcept nogil:
    return TILE_ITEMS if scoring.classes < MANY_CLASSES else 1


cdef inline bint has_exploded(const Scoring* scoring, double total,
                              Py_ssize_t items) noexcept nogil:
    """Given the sum of some items' losses, before their weights. A NaN counts too."""
    return not total * min(scoring.temperature, 1.0) <= <double>EXPLODED * items * scoring.classes


cdef inline double entry_of(const Operand* array, int64_t row) noexcept nogil:
    """Of a 1-D array; 0 if it is absent."""
    cdef double value
    if not array.data:
        return 0
    if array.native and array.kind == FLOAT32:
        return (<const float*>(array.data + row * array.strides[0]))[0]
    if array.native and array.kind == FLOAT64:
        return (<const double*>(array.data + row * array.strides[0]))[0]
    load(array, row, 1, &value)
    return value
