"""A run of items' losses and gradients, from the table's rows as they lie.

A few items at a time, it takes the dot products, runs the loss's formula on them as a tile, and
sums the same rows again for the queries' gradient. No row is copied.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memset

from ..arrays.operands cimport (
    FLOAT32, FLOAT64, Frame, bind, c_frame, carve, load, read_whole, whole_lines,
)
from ..arrays.request cimport GRADIENT
from ..embedding.row_sums cimport SKIP, add_many_rows
from ..embedding.rows cimport bind_table, prefetch_row, read_row
from ..rowwise.tiles cimport RowFormula, Tile, fill, place_of
from ..simd.short_rows cimport row_dot
from ..simd.vmath cimport times

cdef enum:
    MANY_CLASSES = 96  # from which a tile is one item
    ROWS_AHEAD = 18


cdef inline void bind_whole(Operand* operand, object array) noexcept:
    cdef Frame frame
    if array is not None:
        c_frame(&frame, array)
    bind(operand, array, &frame)


cdef int bind_scoring(Scoring* scoring, object arrays) except -1:
    """`arrays` is a lossext._sampled.scoring.Scoring."""
    cdef RowFormula formula = arrays.formula
    scoring.on_tile, scoring.options = formula.on_tile, &formula.options
    scoring.classes, scoring.temperature = 1 + arrays.negatives.shape[1], arrays.temperature
    bind_table(&scoring.table, arrays.table)
    bind_whole(&scoring.bias, arrays.bias)
    bind_whole(&scoring.log_q, arrays.log_q)
    bind_whole(&scoring.target, arrays.target)
    bind_whole(&scoring.negatives, arrays.negatives)
    return 0


cdef inline Py_ssize_t tile_items(const Scoring* scoring) noexcept nogil:
    return TILE_ITEMS if scoring.classes < MANY_CLASSES else 1


cdef inline Py_ssize_t tile_bytes(const Scoring* scoring) noexcept nogil:
    return whole_lines(tile_items(scoring) * scoring.classes * sizeof(double))


cdef Py_ssize_t scoring_bytes(const Scoring* scoring) noexcept nogil:
    """The scratch that a thread needs: three tiles and two rows."""
    return 3 * tile_bytes(scoring) + whole_lines(2 * scoring.table.width * sizeof(double))


cdef void read_rows(const Scoring* scoring, Py_ssize_t first, Py_ssize_t count, int64_t* rows,
                    char* scratch) noexcept nogil:
    """A negative equal to the target is left out. So is an id that is no row, which only an item of
    weight 0 can have."""
    cdef int64_t buffer[TILE_ITEMS]
    cdef const int64_t* target
    cdef const int64_t* negative = NULL
    cdef uint64_t row, limit = scoring.table.rows
    cdef Py_ssize_t k, c, n, negatives = scoring.classes - 1, end = first + count
    while first < end:
        n = min(tile_items(scoring), end - first)
        target = read_whole(&scoring.target, first, n, buffer)
        if negatives:
            negative = read_whole(&scoring.negatives, first * negatives, n * negatives,
                                  <int64_t*>scratch)
        for k in range(n):
            row = target[k]
            rows[0] = <int64_t>row if row < limit else SKIP
            for c in range(negatives):
                row = negative[k * negatives + c]
                rows[1 + c] = <int64_t>row if (row < limit) & (<int64_t>row != rows[0]) else SKIP
            rows += scoring.classes
        first += n


cdef inline double entry_of(const Operand* array, int64_t row) noexcept nogil:
    """0 if the array is absent."""
    cdef double value = 0
    if array.dense and array.kind == FLOAT32:
        return (<const float*>array.data)[row]
    if array.dense and array.kind == FLOAT64:
        return (<const double*>array.data)[row]
    if array.data:
        load(array, row, 1, &value)
    return value


cdef inline bint find_scores(const Scoring* scoring, const Items* items, Py_ssize_t first,
                             const Tile* tile, real* buffer) noexcept nogil:
    """Returns whether every dot product is finite."""
    cdef const Table* table = &scoring.table
    cdef Py_ssize_t k, c, classes = scoring.classes, width = table.width
    cdef Py_ssize_t entry = first * classes, last = items.count * classes - 1
    cdef bint adjusted = scoring.bias.data or scoring.log_q.data or scoring.temperature != 1
    cdef real* scores = <real*>tile.array[0]
    cdef const real* query
    cdef real score, spoiled = 0
    cdef int64_t row
    for k in range(tile.items):
        query = <const real*>items.queries + (first + k) * items.pitch
        for c in range(classes):
            prefetch_row(table, items.rows[min(entry + ROWS_AHEAD, last)])
            row, score = items.rows[entry], -INFINITY
            if row != SKIP:
                score = row_dot(query, read_row(table, row, buffer), width)
                spoiled += score - score
                if adjusted:
                    score = <real>((score + entry_of(&scoring.bias, row)) / scoring.temperature
                                   - entry_of(&scoring.log_q, row))
            scores[place_of(tile, tile.by_item, k, c)] = score
            entry += 1
    return spoiled == 0


cdef inline void find_gradients(const Scoring* scoring, const Items* items, Py_ssize_t first,
                                const Tile* tile, real* buffers) noexcept nogil:
    cdef const real* gradient = <real*>tile.gradient[0]
    cdef const real* value = <real*>tile.value
    cdef Py_ssize_t k, c, classes = scoring.classes
    cdef real* slopes = <real*>items.slopes + first * classes
    cdef real factor, inverse_temperature = <real>(1 / scoring.temperature)
    for k in range(tile.items):
        # A NaN in an item reaches all its derivatives.
        factor = (<real*>tile.factor)[k] * inverse_temperature if value[k] == value[k] else value[k]
        factor = times((<const real*>items.factor)[first + k], factor)
        for c in range(classes):
            slopes[k * classes + c] = times(factor, gradient[place_of(tile, tile.by_item, k, c)])
    if items.by_query:
        for k in range(tile.items):
            add_many_rows(&scoring.table, items.rows + (first + k) * classes, slopes + k * classes,
                          classes, <real*>items.by_query + (first + k) * items.pitch, buffers)


cdef bint score_items(const Scoring* scoring, const Items* items, real* scratch) noexcept nogil:
    """Returns whether every dot product is finite."""
    cdef Tile tile
    cdef int64_t label[TILE_ITEMS]
    cdef real factor[TILE_ITEMS]
    cdef char* memory = <char*>scratch
    cdef Py_ssize_t entry, first = 0
    cdef bint finite = True
    memset(&tile, 0, sizeof(tile))
    memset(label, 0, sizeof(label))
    tile.array[0] = carve(&memory, tile_bytes(scoring))
    tile.gradient[0] = carve(&memory, tile_bytes(scoring))
    tile.work[0] = carve(&memory, tile_bytes(scoring))
    tile.classes, tile.by_item = scoring.classes, scoring.classes >= MANY_CLASSES
    tile.in_float64, tile.order, tile.options = sizeof(real) == 8, GRADIENT, scoring.options
    tile.label, tile.factor = &label[0], &factor[0]
    for entry in range(min(<Py_ssize_t>ROWS_AHEAD, items.count * scoring.classes)):
        prefetch_row(&scoring.table, items.rows[entry])
    while first < items.count:
        tile.items = min(tile_items(scoring), items.count - first)
        tile.rows = tile.items if tile.by_item else tile.classes
        tile.width = tile.classes if tile.by_item else tile.items
        tile.value = <real*>items.values + first
        fill(&factor[0], tile.items, <real>1)
        finite &= find_scores(scoring, items, first, &tile, <real*>memory)
        scoring.on_tile(&tile)
        find_gradients(scoring, items, first, &tile, <real*>memory)
        first += tile.items
    return finite
