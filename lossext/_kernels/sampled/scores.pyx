"""A run of items' losses and gradients, from the table's rows as they lie.

A few items at a time, it takes the dot products, runs the loss's formula on them as a tile, and
sums the same rows again for the queries' gradient. No row is copied.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memset

from ..arrays.operands cimport Frame, bind, c_frame, carve, holds, read_whole, whole_lines
from ..arrays.request cimport GRADIENT
from ..embedding.row_sums cimport RUN, SKIP
from ..embedding.rows cimport (
    Addresses, addresses_of, bind_table, is_direct, prefetch_at, prefetch_row, read_row,
    row_address, row_bytes,
)
from ..rowwise.tiles cimport RowFormula, Tile
from ..simd.short_rows cimport ROWS_AT_ONCE, add_multiples, row_dots
from ..simd.vmath cimport prefetch, select, times

cdef enum:
    ROWS_AHEAD = 18  # of an item that is a whole tile

# The rows of a tile's entries, and the scratch to read them.
cdef struct TileRows:
    const Table* table
    Addresses addresses
    const int64_t* row
    Py_ssize_t items, classes, width
    Py_ssize_t ahead, known  # how many entries ahead to prefetch, and how many `row` has
    const void* zeros  # stands for a row that is left out
    void* buffers  # for ROWS_AT_ONCE rows
    double* total


cdef inline void bind_whole(Operand* operand, object array) noexcept:
    cdef Frame frame
    if array is not None:
        c_frame(&frame, array)
    bind(operand, array, &frame)


cdef int bind_scoring(Scoring* scoring, object arrays) except -1:
    """`arrays` is a lossext._sampled.scoring.Scoring."""
    cdef RowFormula formula = arrays.formula
    scoring.on_tile, scoring.options = formula.on_tile, &formula.options
    scoring.classes = 1 + arrays.negatives.shape[arrays.negatives.ndim - 1]
    scoring.temperature = arrays.temperature
    bind_table(&scoring.table, arrays.table)
    bind_whole(&scoring.bias, arrays.bias)
    bind_whole(&scoring.log_q, arrays.log_q)
    bind_whole(&scoring.target, arrays.target)
    bind_whole(&scoring.negatives, arrays.negatives)
    return 0


cdef inline Py_ssize_t tile_bytes(const Scoring* scoring) noexcept nogil:
    return whole_lines(tile_items(scoring) * scoring.classes * sizeof(double))


cdef Py_ssize_t scoring_bytes(const Scoring* scoring) noexcept nogil:
    """The scratch that a thread needs: three tiles and the rows of a TileRows."""
    return 3 * tile_bytes(scoring) + (ROWS_AT_ONCE + 2) * row_bytes(&scoring.table)


cdef void list_items(const Scoring* scoring, Py_ssize_t first, Py_ssize_t count,
                     int64_t* to) noexcept nogil:
    """The item of each entry, for a run of items."""
    cdef Py_ssize_t k, c, n, end = first + count
    while first < end:
        n = min(tile_items(scoring), end - first)
        for c in range(scoring.classes):
            for k in range(n):
                to[c * n + k] = first + k
        to, first = to + n * scoring.classes, first + n


cdef void read_rows(const Scoring* scoring, Py_ssize_t first, Py_ssize_t count, int64_t* rows,
                    char* scratch) noexcept nogil:
    """A negative equal to the target is left out. So is an id that is no row, as padding and
    the items of weight 0 may have."""
    cdef int64_t buffer[TILE_ITEMS]
    cdef const int64_t* target
    cdef const int64_t* negative = NULL
    cdef int64_t row
    cdef uint64_t limit = scoring.table.rows
    cdef Py_ssize_t k, c, n, negatives = scoring.classes - 1, end = first + count
    while first < end:
        n = min(tile_items(scoring), end - first)
        target = read_whole(&scoring.target, first, n, buffer)
        if negatives:
            negative = read_whole(&scoring.negatives, first * negatives, n * negatives,
                                  <int64_t*>scratch)
        for k in range(n):
            rows[k] = target[k] if <uint64_t>target[k] < limit else SKIP
        for c in range(negatives):
            rows += n
            for k in range(n):
                row = negative[k * negatives + c]
                rows[k] = row if (<uint64_t>row < limit) & (row != target[k]) else SKIP
        rows, first = rows + n, first + n


cdef inline int read_some(const TileRows* rows, bint direct, Py_ssize_t item, Py_ssize_t first,
                          const real** to) noexcept nogil:
    """Point at an item's rows from a class on, and return how many. `direct` is a constant."""
    cdef int k, count = min(rows.classes - first, <Py_ssize_t>ROWS_AT_ONCE)
    cdef int64_t row
    for k in range(count):
        row = rows.row[(first + k) * rows.items + item]
        if row == SKIP:
            to[k] = <const real*>rows.zeros
        elif direct:
            to[k] = <const real*>row_address(rows.addresses, row)
        else:
            to[k] = read_row(rows.table, row, <real*>rows.buffers + k * rows.width)
    return count


cdef inline void prefetch_some(const TileRows* rows, Py_ssize_t item, Py_ssize_t first,
                               int count) noexcept nogil:
    cdef Py_ssize_t entry
    cdef int k
    for k in range(count):
        entry = min((first + k) * rows.items + item + rows.ahead, rows.known - 1)
        prefetch_at(rows.addresses, rows.row[entry], False)


cdef inline void prefetch_entries(const Operand* array, const TileRows* rows) noexcept nogil:
    """Of an array with a number for each row, for the next tile."""
    cdef size_t first = <size_t>array.data, stride = array.strides[0]
    cdef Py_ssize_t entry
    for entry in range(rows.ahead, min(rows.ahead + rows.items * rows.classes, rows.known)):
        prefetch(<char*>(first + <size_t>rows.row[entry] * stride))


cdef inline void find_dots(const TileRows* rows, bint direct, const real* queries,
                           Py_ssize_t stride, real* to) noexcept nogil:
    cdef const real* some[ROWS_AT_ONCE]
    cdef real dots[ROWS_AT_ONCE]
    cdef Py_ssize_t item, c
    cdef int k, count
    for item in range(rows.items):
        c = 0
        while c < rows.classes:
            count = read_some(rows, direct, item, c, &some[0])
            prefetch_some(rows, item, c, count)
            row_dots(queries + item * stride, &some[0], count, rows.width, &dots[0])
            for k in range(count):
                to[(c + k) * rows.items + item] = dots[k]
            c += count


cdef inline bint finish_scores(const Scoring* scoring, const int64_t* row, Py_ssize_t count,
                               real* score) noexcept nogil:
    """From the dot products. Returns whether every one of those is finite."""
    cdef Py_ssize_t e
    cdef int spoiled = 0
    cdef const char* bias = scoring.bias.data
    cdef Py_ssize_t stride = scoring.bias.strides[0] if bias else 0
    cdef bint is_scaled = scoring.log_q.data or scoring.temperature != 1
    for e in range(count):
        spoiled |= (row[e] != SKIP) & (score[e] - score[e] != 0)
    if bias and not is_scaled and holds(&scoring.bias, score) and scoring.table.rows:
        for e in range(count):
            score[e] += (<const real*>(bias + max(row[e], 0) * stride))[0]
    elif bias or is_scaled:
        for e in range(count):
            if row[e] != SKIP:
                score[e] = <real>((score[e] + entry_of(&scoring.bias, row[e])) / scoring.temperature
                                  - entry_of(&scoring.log_q, row[e]))
    for e in range(count):
        score[e] = select(row[e] == SKIP, -<real>INFINITY, score[e])
    return not spoiled


cdef inline void find_grad_dots(const Tile* tile, const real* item_factor, real inverse_temperature,
                                real* to) noexcept nogil:
    cdef const real* gradient = <real*>tile.gradient[0]
    cdef const real* value = <real*>tile.value
    cdef real* factor = <real*>tile.factor
    cdef Py_ssize_t k, c, n = tile.items
    for k in range(n):  # a NaN in an item reaches all its derivatives
        factor[k] = times(item_factor[k],
                          select(value[k] == value[k], factor[k] * inverse_temperature, value[k]))
    if n == 1:
        for c in range(tile.classes):
            to[c] = times(factor[0], gradient[c])
        return
    for c in range(tile.classes):
        for k in range(n):
            to[c * n + k] = times(factor[k], gradient[c * n + k])


cdef inline int add_some(const TileRows* rows, bint direct, const real* grad_dots, Py_ssize_t item,
                         Py_ssize_t first, bint keeps, real* to) noexcept nogil:
    """`add_multiples` for a few of an item's classes. Returns how many."""
    cdef const real* some[ROWS_AT_ONCE]
    cdef real factors[ROWS_AT_ONCE]
    cdef int k, count = read_some(rows, direct, item, first, &some[0])
    for k in range(count):
        factors[k] = grad_dots[(first + k) * rows.items + item]
    add_multiples(to, keeps, &factors[0], &some[0], count, rows.width)
    return count


cdef inline Py_ssize_t add_run(const TileRows* rows, bint direct, const real* grad_dots,
                               Py_ssize_t item, Py_ssize_t first, real* to) noexcept nogil:
    """to = sum(grad_dot row) over at most RUN of an item's classes. Returns the next class."""
    cdef Py_ssize_t c = first + add_some(rows, direct, grad_dots, item, first, False, to)
    while c < rows.classes and c + ROWS_AT_ONCE <= first + RUN:
        c += add_some(rows, direct, grad_dots, item, c, True, to)
    return c


cdef inline void find_query_gradient(const TileRows* rows, bint direct, const real* grad_dots,
                                     Py_ssize_t item, real* to) noexcept nogil:
    """sum(grad_dot row). The sums of several runs are added in float64."""
    cdef Py_ssize_t j, width = rows.width, c = add_run(rows, direct, grad_dots, item, 0, to)
    cdef double* total = rows.total
    if c == rows.classes:
        return
    for j in range(width):
        total[j] = to[j]
    while c < rows.classes:
        c = add_run(rows, direct, grad_dots, item, c, to)
        for j in range(width):
            total[j] += to[j]
    for j in range(width):
        to[j] = <real>total[j]


cdef bint score_dots(const Scoring* scoring, const Items* items, Py_ssize_t first,
                     Py_ssize_t count, real* scratch) noexcept nogil:
    """Find the values and grad_dots of one tile of the items, whose dot products begin the scratch.
    Returns whether every one of those is finite."""
    cdef Tile tile
    cdef int64_t label[TILE_ITEMS]
    cdef Py_ssize_t label_index[TILE_ITEMS]
    cdef real factor[TILE_ITEMS]
    cdef char* memory = <char*>scratch
    cdef Py_ssize_t k, classes = scoring.classes
    memset(&tile, 0, sizeof(tile))
    for k in range(TILE_ITEMS):  # a tile lies class after class, or has one item
        label[k], label_index[k], factor[k] = 0, k, 1
    tile.array[0] = carve(&memory, tile_bytes(scoring))
    tile.gradient[0] = carve(&memory, tile_bytes(scoring))
    tile.work[0] = carve(&memory, tile_bytes(scoring))
    tile.classes = classes
    tile.items, tile.by_item = count, classes >= MANY_CLASSES
    tile.rows = count if tile.by_item else classes
    tile.width = classes if tile.by_item else count
    tile.in_float64, tile.order, tile.options = sizeof(real) == 8, GRADIENT, scoring.options
    tile.label, tile.label_index, tile.factor = &label[0], &label_index[0], &factor[0]
    tile.value = <real*>items.values + first

    cdef bint finite = finish_scores(scoring, items.rows + first * classes, count * classes,
                                     scratch)
    scoring.on_tile(&tile)
    find_grad_dots(&tile, <const real*>items.factor + first, <real>(1 / scoring.temperature),
                   <real*>items.grad_dots + first * classes)
    return finite


cdef inline bint score_tile(const Scoring* scoring, const Items* items, Py_ssize_t first,
                            TileRows rows, Py_ssize_t classes, bint direct,
                            real* scratch) noexcept nogil:
    """With a constant for `classes`, the loops over them unroll."""
    rows.classes = classes
    cdef real* grad_dots = <real*>items.grad_dots + first * rows.classes
    cdef real* grad_query = <real*>items.grad_query
    cdef Py_ssize_t k, stride = items.stride
    if scoring.bias.data:
        prefetch_entries(&scoring.bias, &rows)
    find_dots(&rows, direct, <const real*>items.queries + first * stride, stride, scratch)
    cdef bint finite = score_dots(scoring, items, first, rows.items, scratch)
    if grad_query:
        for k in range(rows.items):
            find_query_gradient(&rows, direct, grad_dots, k, grad_query + (first + k) * stride)
    return finite


cdef TileRows first_rows(const Scoring* scoring, const Items* items, char* memory) noexcept nogil:
    cdef const Table* table = &scoring.table
    cdef TileRows rows
    cdef Py_ssize_t entry
    rows.table, rows.row, rows.classes = table, items.rows, scoring.classes
    rows.addresses, rows.width = addresses_of(table), table.width
    rows.items, rows.known = 0, items.count * scoring.classes
    rows.ahead = TILE_ITEMS * rows.classes if rows.classes < MANY_CLASSES else ROWS_AHEAD
    for entry in range(min(rows.ahead, rows.known)):
        prefetch_row(table, rows.row[entry])
    rows.zeros = memset(carve(&memory, row_bytes(table)), 0, row_bytes(table))
    rows.total = <double*>carve(&memory, row_bytes(table))
    rows.buffers = memory
    return rows


cdef bint score_items(const Scoring* scoring, const Items* items, real* scratch) noexcept nogil:
    """Returns whether every dot product is finite."""
    cdef TileRows rows = first_rows(scoring, items, <char*>scratch + 3 * tile_bytes(scoring))
    cdef Py_ssize_t first = 0
    cdef bint finite = True
    while first < items.count:
        rows.items = min(tile_items(scoring), items.count - first)
        if not is_direct(rows.table, scratch):
            finite &= score_tile(scoring, items, first, rows, rows.classes, False, scratch)
        elif real is float and rows.classes == 6:  # as word2vec has
            finite &= score_tile(scoring, items, first, rows, 6, True, scratch)
        else:
            finite &= score_tile(scoring, items, first, rows, rows.classes, True, scratch)
        first += rows.items
        rows.row += rows.items * rows.classes
        rows.known -= rows.items * rows.classes
    return finite
