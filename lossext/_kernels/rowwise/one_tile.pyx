"""One tile of a loss over classes: read the arrays, run the formula, weigh and write its results.

driver.pyx, sections.pyx and resized.pyx cut the work into tiles.
"""

from libc.stdint cimport int64_t

from ..arrays.formulas cimport any_outside, is_outside
from ..arrays.items cimport record_values
from ..arrays.operands cimport load, store
from ..arrays.outcomes cimport fail
from ..arrays.request cimport PRODUCT, SAVE, VALUE, item_factors
from ..arrays.weights cimport read_labels
from ..simd.vmath cimport select, times
from .reductions cimport find_dot
from .tiles cimport ITEMS, Tile, class_of, fill, item_of, place_of
from .transfer cimport IN_PLACE, memory_of, read_tile, stream_of, write_tile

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


cdef inline void shape_tile(const Job* job, Tile* tile, Py_ssize_t start, Py_ssize_t n,
                            Section* section) noexcept nogil:
    tile.first_item, tile.items, tile.group = start, n, start // job.group_items
    tile.classes, tile.by_item, tile.section = job.layout.classes, job.layout.by_item, section
    tile.first_class = section.first_class if section else 0
    tile.held_classes = section.classes if section else tile.classes
    tile.rows = n if tile.by_item else tile.held_classes
    tile.width = tile.held_classes if tile.by_item else n


cdef void open_tile(const Job* job, Tile* tile, real* scratch, real* per_item, int64_t* label,
                    Py_ssize_t* label_place) noexcept nogil:
    """Read what the formula is given, and point it at what it fills."""
    cdef const Layout* layout = &job.layout
    cdef Py_ssize_t k, start = tile.first_item, n = tile.items
    cdef int a
    tile.in_float64, tile.order, tile.options = sizeof(real) == 8, job.request.order, job.options
    tile.class_weight, tile.label = job.class_weight, label if job.labels.operand.data else NULL
    tile.weight = per_item + WEIGHT_ROW * ITEMS
    tile.value, tile.factor = per_item + VALUE_ROW * ITEMS, per_item + FACTOR_ROW * ITEMS
    if is_bare(job):
        tile.weight = NULL
    else:
        fill(<real*>tile.factor, n, <real>1)
        read_labels(&job.labels, &job.request.weight, start, n, label, <real*>tile.weight)
    tile.label_place = label_place
    if tile.label:
        for k in range(n):
            label_place[k] = place_of(tile, k, label[k])
    for a in range(ARRAYS):
        tile.array[a] = read_tile(layout, &job.array[a], tile, scratch)
        tile.vector[a] = read_tile(layout, &job.vector[a], tile, scratch)
        tile.gradient[a] = memory_of(&job.gradient[a], tile, scratch)
        tile.product[a] = memory_of(&job.product[a], tile, scratch)
    for a in range(job.work_tiles):
        tile.work[a] = <char*>scratch + job.work[a]
    for a in range(EXTRAS):
        tile.saved[a] = memory_of(&job.saved[a], tile, scratch)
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


cdef bint in_domain(const Job* job, const Tile* tile, const real* weight,
                    Outcome* outcome) noexcept nogil:
    cdef const real* x
    cdef Py_ssize_t r, j, k, c, start = tile.first_item
    cdef int array
    for array in range(ARRAYS):
        x = <const real*>tile.array[array]
        if not (x and job.domain[array].bounded):
            continue
        if not any_outside(&job.domain[array], x, tile.rows * tile.width):
            continue
        for r in range(tile.rows):
            for j in range(tile.width):
                k, c = item_of(tile.by_item, r, j), tile.first_class + class_of(tile.by_item, r, j)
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


cdef inline void finish_values(const Tile* tile, real* value) noexcept nogil:
    cdef real* factor = <real*>tile.factor
    cdef Py_ssize_t k
    for k in range(tile.items):  # a NaN in an item reaches all its derivatives
        factor[k] = select(value[k] == value[k], factor[k], value[k])
    if tile.order == PRODUCT:
        find_directional_slope(tile, value)


cdef inline bint needs_writing(const Job* job, const Tiled* tiled) noexcept nogil:
    return tiled.operand.data != NULL and not (tiled.offset == IN_PLACE and is_bare(job))


cdef void write_derivatives(const Job* job, const Tile* tile, const real* factor,
                            char* scratch) noexcept nogil:
    cdef int a
    for a in range(ARRAYS):
        if needs_writing(job, &job.gradient[a]):
            write_tile(&job.layout, &job.gradient[a].operand, tile, <real*>tile.gradient[a], factor,
                       scratch)
        if needs_writing(job, &job.product[a]):
            write_tile(&job.layout, &job.product[a].operand, tile, <real*>tile.product[a], factor,
                       scratch)


cdef void write_saved(const Job* job, const Tile* tile, const real* factor,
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
        if tile.first_class == 0:
            store(&job.saved_factor[a], tile.first_item, n, saved)
        if tile.saved[a]:
            write_tile(&job.layout, &job.saved[a].operand, tile, <real*>tile.saved[a], &ones[0],
                       scratch)


cdef void do_tile(const Job* job, real* scratch, Py_ssize_t start, Py_ssize_t n, Section* section,
                  real* factor, double* class_sums, Outcome* outcome) noexcept nogil:
    """`section` is NULL for whole rows. `factor` receives what multiplies each item's derivatives.
    """
    cdef Tile tile
    cdef int64_t label[ITEMS]
    cdef Py_ssize_t label_place[ITEMS]
    cdef real per_item[ITEM_ROWS * ITEMS]
    cdef Py_ssize_t k
    shape_tile(job, &tile, start, n, section)
    open_tile(job, &tile, scratch, &per_item[0], &label[0], &label_place[0])
    tile.class_sums = class_sums
    cdef bint is_checked = section and section.known.count  # by the first sweep
    if not (is_checked or in_domain(job, &tile, <real*>tile.weight, outcome)):
        return
    job.on_tile(&tile)
    if not job.has_no_values:
        finish_values(&tile, <real*>tile.value)
    if section and section.halted:
        return
    if not job.has_no_values and tile.first_class == 0:  # every section has the same values
        record_values(&job.request, start, n, <real*>tile.weight, <real*>tile.value, outcome)
    if tile.order == VALUE:
        return
    if is_bare(job):
        fill(factor, n, <real>1)
    else:
        item_factors(&job.request, <real*>tile.weight, start, n, factor)
        for k in range(n):
            factor[k] = times(factor[k], (<real*>tile.factor)[k])
    if tile.order == SAVE:
        write_saved(job, &tile, factor, <char*>scratch)
    else:
        write_derivatives(job, &tile, factor, <char*>scratch)
