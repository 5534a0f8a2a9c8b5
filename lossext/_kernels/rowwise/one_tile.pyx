"""One tile of a loss over classes: read the arrays, run the formula, weigh and write its results.

driver.pyx and resized.pyx cut the work into tiles.
"""

from libc.stdint cimport int64_t

from ..arrays.formulas cimport any_outside, is_outside
from ..arrays.operands cimport load, store
from ..arrays.outcomes cimport fail
from ..arrays.request cimport PRODUCT, SAVE, VALUE, item_factors
from ..arrays.weights cimport read_labels
from ..simd.sums cimport add_block, block_sum
from ..simd.vmath cimport select, times
from .tiles cimport ITEMS, Tile, class_of, fill, find_dot, item_of
from .transfer cimport IN_PLACE, read_tile, stream_of, tile_of, write_tile

# Rows of ITEMS numbers, one for each item of a tile.
cdef enum:
    WEIGHT_ROW = 0
    VALUE_ROW = 1
    FACTOR_ROW = 2
    INPUT_ROW = 3
    SAVED_ROW = INPUT_ROW + EXTRAS
    ITEM_ROWS = SAVED_ROW + EXTRAS


cdef inline bint is_bare(const Job* job) noexcept nogil:
    """Whether there is nothing to do for each item, which with few classes is much of the work."""
    return job.has_no_values and not job.labels.operand.data


cdef void open_tile(const Job* job, Tile* tile, real* scratch, real* per_item, int64_t* label,
                    Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Read what the formula is given, and point it at what it fills."""
    cdef const Layout* layout = &job.layout
    cdef int a
    tile.items, tile.classes, tile.by_item = n, layout.classes, layout.by_item
    tile.rows = n if layout.by_item else layout.classes
    tile.width = layout.classes if layout.by_item else n
    tile.in_float64, tile.order, tile.options = sizeof(real) == 8, job.request.order, job.options
    tile.class_weight, tile.label = job.class_weight, label if job.labels.operand.data else NULL
    tile.weight = per_item + WEIGHT_ROW * ITEMS
    tile.value, tile.factor = per_item + VALUE_ROW * ITEMS, per_item + FACTOR_ROW * ITEMS
    if is_bare(job):
        tile.weight = NULL
    else:
        fill(<real*>tile.factor, n, <real>1)
        read_labels(&job.labels, &job.request.weight, start, n, label, <real*>tile.weight)
    for a in range(ARRAYS):
        tile.array[a] = read_tile(layout, &job.array[a], start, n, scratch)
        tile.vector[a] = read_tile(layout, &job.vector[a], start, n, scratch)
        tile.gradient[a] = tile_of(layout, &job.gradient[a], start, scratch)
        tile.product[a] = tile_of(layout, &job.product[a], start, scratch)
    for a in range(job.work_tiles):
        tile.work[a] = <char*>scratch + job.work[a]
    for a in range(EXTRAS):
        tile.saved[a] = tile_of(layout, &job.saved[a], start, scratch)
        tile.saved_factor[a] = per_item + (SAVED_ROW + a) * ITEMS
        tile.item_input[a] = NULL
        if job.item_input[a].data:
            tile.item_input[a] = per_item + (INPUT_ROW + a) * ITEMS
            load(&job.item_input[a], start, n, <real*>tile.item_input[a])
    tile.upcoming[0] = stream_of(layout, &job.array[0].operand, start + n, tile.width)
    cdef const Tiled* out = &job.gradient[0]
    if tile.product[0]:
        out = &job.product[0]
    tile.upcoming[1] = stream_of(layout, &out.operand, start, tile.width)


cdef bint in_domain(const Job* job, const Tile* tile, const real* weight, Py_ssize_t start,
                    Outcome* outcome) noexcept nogil:
    cdef const real* x
    cdef Py_ssize_t r, j, k, c
    cdef int array
    for array in range(ARRAYS):
        x = <const real*>tile.array[array]
        if not (x and job.domain[array].bounded):
            continue
        if not any_outside(&job.domain[array], x, tile.rows * tile.width):
            continue
        for r in range(tile.rows):
            for j in range(tile.width):
                k, c = item_of(tile.by_item, r, j), class_of(tile.by_item, r, j)
                if weight and weight[k] == 0:
                    continue
                if is_outside(&job.domain[array], x[r * tile.width + j]):
                    fail(outcome, array, (start + k) * tile.classes + c if tile.by_item
                         else c * job.layout.items + start + k)
    return not outcome.failed


cdef void find_directional_slope(const Tile* tile, real* to) noexcept nogil:
    """A product's value is the dot product of the vectors with the gradient."""
    cdef const real* factor = <real*>tile.factor
    cdef real dot[ITEMS]
    cdef Py_ssize_t k
    cdef int a
    fill(to, tile.items, <real>0)
    for a in range(ARRAYS):
        if tile.vector[a]:
            find_dot(tile, <real*>tile.gradient[a], <const real*>tile.vector[a], &dot[0])
            for k in range(tile.items):
                to[k] += times(factor[k], dot[k])


cdef void write_values(const Job* job, const Tile* tile, real* value, Py_ssize_t start,
                       Outcome* outcome) noexcept nogil:
    cdef const real* weight = <real*>tile.weight
    cdef real* factor = <real*>tile.factor
    cdef Py_ssize_t k, n = tile.items
    for k in range(n):  # a NaN in an item reaches all its derivatives
        factor[k] = select(value[k] == value[k], factor[k], value[k])
    if tile.order == PRODUCT:
        find_directional_slope(tile, value)
    for k in range(n):
        value[k] = times(weight[k], value[k])
    add_block(&outcome.total, block_sum(value, n), value, n)
    if job.request.values.data:
        store(&job.request.values, start, n, value)


cdef inline bint needs_writing(const Job* job, const Tiled* tiled) noexcept nogil:
    return tiled.operand.data != NULL and not (tiled.offset == IN_PLACE and is_bare(job))


cdef void write_derivatives(const Job* job, const Tile* tile, const real* factor,
                            Py_ssize_t start, char* scratch) noexcept nogil:
    cdef int a
    for a in range(ARRAYS):
        if needs_writing(job, &job.gradient[a]):
            write_tile(&job.layout, &job.gradient[a].operand, start, tile.items,
                       <real*>tile.gradient[a], factor, scratch)
        if needs_writing(job, &job.product[a]):
            write_tile(&job.layout, &job.product[a].operand, start, tile.items,
                       <real*>tile.product[a], factor, scratch)


cdef void write_saved(const Job* job, const Tile* tile, const real* factor, Py_ssize_t start,
                      char* scratch) noexcept nogil:
    cdef real ones[ITEMS]
    cdef real* saved
    cdef Py_ssize_t k, n = tile.items
    cdef int a
    fill(&ones[0], n, <real>1)
    for a in range(EXTRAS):
        saved = <real*>tile.saved_factor[a]
        for k in range(n):
            saved[k] = times(factor[k], saved[k])
        store(&job.saved_factor[a], start, n, saved)
        if tile.saved[a]:
            write_tile(&job.layout, &job.saved[a].operand, start, n, <real*>tile.saved[a], &ones[0],
                       scratch)


cdef void do_tile(const Job* job, real* scratch, Py_ssize_t start, Py_ssize_t n, real* factor,
                  double* class_sums, Outcome* outcome) noexcept nogil:
    """`factor` receives what multiplies each item's derivatives."""
    cdef Tile tile
    cdef int64_t label[ITEMS]
    cdef real per_item[ITEM_ROWS * ITEMS]
    cdef Py_ssize_t k
    open_tile(job, &tile, scratch, &per_item[0], &label[0], start, n)
    tile.class_sums, tile.group = class_sums, start // job.group_items
    if not in_domain(job, &tile, <real*>tile.weight, start, outcome):
        return
    job.on_tile(&tile)
    if is_bare(job):
        if tile.order != VALUE:
            fill(factor, n, <real>1)
            write_derivatives(job, &tile, factor, start, <char*>scratch)
        return
    if not job.has_no_values:
        write_values(job, &tile, <real*>tile.value, start, outcome)
    if tile.order == VALUE:
        return
    item_factors(&job.request, <real*>tile.weight, start, n, factor)
    for k in range(n):
        factor[k] = times(factor[k], (<real*>tile.factor)[k])
    if tile.order == SAVE:
        write_saved(job, &tile, factor, start, <char*>scratch)
    else:
        write_derivatives(job, &tile, factor, start, <char*>scratch)
