"""One tile of a loss over classes: read the arrays, run the formula, weigh and write its results.

driver.pyx and resized.pyx cut the work into tiles.
"""

from libc.stdint cimport int64_t

from ..arrays.formulas cimport any_outside, is_outside
from ..arrays.items cimport record_values
from ..arrays.operands cimport load, store
from ..arrays.outcomes cimport fail
from ..arrays.request cimport HVP, SAVE, VALUE, item_factors
from ..arrays.weights cimport read_labels
from ..simd.vmath cimport select, times
from .reductions cimport find_dot
from .tiles cimport ITEMS, Tile, class_of, fill, index_of, item_of
from .transfer cimport ABSENT, IN_PLACE, read_tile, stream_of, write_tile

# Rows of ITEMS numbers, one for each item of a tile.
cdef enum:
    WEIGHT_ROW = 0
    VALUE_ROW = 1
    FACTOR_ROW = 2
    INPUT_ROW = 3
    OUTPUT_ROW = INPUT_ROW + ITEM_ARRAYS
    ITEM_ROWS = OUTPUT_ROW + ITEM_ARRAYS


cdef inline bint is_bare(const TiledCall* call) noexcept nogil:
    """Whether there is nothing to do for each item, which with few classes is much of the work."""
    return call.has_no_values and not (call.labels.operand.data or call.request.weight.data)


cdef inline real* memory_of(const Tiled* tiled, Py_ssize_t position, real* scratch) noexcept nogil:
    if tiled.offset == ABSENT:
        return NULL
    if tiled.offset == IN_PLACE:
        return <real*>tiled.operand.data + position
    return <real*>(<char*>scratch + tiled.offset)


cdef inline real* fetch(const TiledCall* call, const Tiled* tiled, const Tile* tile,
                        Py_ssize_t start, real* scratch) noexcept nogil:
    """A tile that has memory but no array was filled by the driver."""
    cdef real* to = memory_of(tiled, start * tile.classes, scratch)
    if tiled.operand.data and tiled.offset != IN_PLACE:
        read_tile(&call.layout, &tiled.operand, tile, start, to, <char*>scratch)
    return to


cdef void open_tile(const TiledCall* call, Tile* tile, Py_ssize_t start, Py_ssize_t n,
                    real* scratch, real* per_item, int64_t* label,
                    Py_ssize_t* label_index) noexcept nogil:
    """Read what the formula is given, and point it at what it fills."""
    cdef const Layout* layout = &call.layout
    cdef Py_ssize_t k
    cdef int a
    tile.items, tile.classes, tile.by_item = n, layout.classes, layout.by_item
    tile.rows = n if tile.by_item else tile.classes
    tile.width = tile.classes if tile.by_item else n
    tile.in_float64, tile.order, tile.options = sizeof(real) == 8, call.request.order, call.options
    tile.class_input = call.class_input
    if call.class_input_stride:
        tile.class_input = call.class_input + start // call.group_items * call.class_input_stride
    tile.label = label if call.labels.operand.data else NULL
    tile.weight = per_item + WEIGHT_ROW * ITEMS
    tile.value, tile.factor = per_item + VALUE_ROW * ITEMS, per_item + FACTOR_ROW * ITEMS
    if is_bare(call):
        tile.weight = NULL
    else:
        fill(<real*>tile.factor, n, <real>1)
        read_labels(&call.labels, &call.request.weight, start, n, label, <real*>tile.weight)
    tile.label_index = label_index
    if tile.label:
        for k in range(n):
            label_index[k] = index_of(tile, k, label[k])
    for a in range(ARRAYS):
        tile.array[a] = fetch(call, &call.array[a], tile, start, scratch)
        tile.vector[a] = fetch(call, &call.vector[a], tile, start, scratch)
        tile.gradient[a] = memory_of(&call.gradient[a], start * tile.classes, scratch)
        tile.hessian[a] = memory_of(&call.hessian[a], start * tile.classes, scratch)
    for a in range(call.work_tiles):
        tile.work[a] = <char*>scratch + call.work[a]
    for a in range(ITEM_ARRAYS):
        tile.item_output[a] = per_item + (OUTPUT_ROW + a) * ITEMS
        tile.item_input[a] = NULL
        if call.item_input[a].data:
            tile.item_input[a] = per_item + (INPUT_ROW + a) * ITEMS
            load(&call.item_input[a], start, n, <real*>tile.item_input[a])
    tile.upcoming[0] = stream_of(layout, &call.array[0].operand, start + n, tile.width)
    cdef const Tiled* out = &call.gradient[0]
    if tile.hessian[0]:
        out = &call.hessian[0]
    tile.upcoming[1] = stream_of(layout, &out.operand, start, tile.width)


cdef inline bint is_suspect(const Tile* tile, const Bounds* bounds, const real* x,
                            Py_ssize_t r) noexcept nogil:
    """Whether a run needs a closer look. Void pixels are common, and may hold anything under a
    weight of 0."""
    cdef const real* weight = <const real*>tile.weight
    cdef Bounds own = bounds[0]
    cdef Py_ssize_t j
    cdef int found = 0
    if not weight or tile.by_item:
        return not weight or weight[r] != 0
    for j in range(tile.width):
        found |= is_outside(&own, x[j]) & (weight[j] != 0)
    return found != 0


cdef bint in_domain(const TiledCall* call, const Tile* tile, Py_ssize_t start, const real* weight,
                    Outcome* outcome) noexcept nogil:
    cdef const Bounds* bounds
    cdef const real* x
    cdef Py_ssize_t r, j, k, c, width = tile.width
    cdef int array
    for array in range(ARRAYS):
        x, bounds = <const real*>tile.array[array], &call.bounds[array]
        if not (x and bounds.bounded and any_outside(bounds, x, tile.rows * width)):
            continue
        for r in range(tile.rows):
            for j in range(width if is_suspect(tile, bounds, x + r * width, r) else 0):
                k, c = item_of(tile.by_item, r, j), class_of(tile.by_item, r, j)
                if is_outside(bounds, x[r * width + j]) and not (weight and weight[k] == 0):
                    fail(outcome, array, (start + k) * tile.classes + c if tile.by_item
                         else c * call.layout.items + start + k)
    return not outcome.failed


cdef void find_directional_derivative(const Tile* tile, real* to) noexcept nogil:
    """An HVP's value is the dot product of the vectors with the gradient."""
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
    if tile.order == HVP:
        find_directional_derivative(tile, value)


cdef void add_held(const TiledCall* call, const Tiled* out, const Tile* tile, Py_ssize_t start,
                   real* values, const real* factor, char* scratch) noexcept nogil:
    """Apply the factors, and add what the array holds. The formula is done with its work tiles."""
    cdef real* held = <real*>tile.work[0]
    cdef real of_row
    cdef Py_ssize_t r, j, width = tile.width
    read_tile(&call.layout, &out.operand, tile, start, held, scratch)
    for r in range(tile.rows):
        if tile.by_item:
            of_row = factor[r]
            for j in range(r * width, (r + 1) * width):
                values[j] = held[j] + times(of_row, values[j])
        else:
            for j in range(width):
                values[r * width + j] = (held[r * width + j]
                                         + times(factor[j], values[r * width + j]))


cdef void write_derivative(const TiledCall* call, const Tiled* out, const Tile* tile,
                           Py_ssize_t start, real* values, const real* factor,
                           char* scratch) noexcept nogil:
    cdef real ones[ITEMS]
    if call.request.accumulate:
        add_held(call, out, tile, start, values, factor, scratch)
        fill(&ones[0], tile.items, <real>1)
        factor = &ones[0]
    if not (out.offset == IN_PLACE and is_bare(call)):
        write_tile(&call.layout, &out.operand, tile, start, values, factor, scratch)


cdef void write_item_outputs(const TiledCall* call, const Tile* tile, Py_ssize_t start,
                             const real* factor) noexcept nogil:
    cdef real* values
    cdef Py_ssize_t k
    cdef int a
    for a in range(ITEM_ARRAYS):
        values = <real*>tile.item_output[a]
        for k in range(tile.items):
            values[k] = times(factor[k], values[k])
        store(&call.item_output[a], start, tile.items, values)


cdef void do_tile(const TiledCall* call, real* scratch, Py_ssize_t start, Py_ssize_t n,
                  real* factor, double* class_sums, Outcome* outcome) noexcept nogil:
    """Items start to start + n. `factor` receives what multiplies each one's derivatives."""
    cdef Tile tile
    cdef int64_t label[ITEMS]
    cdef Py_ssize_t label_index[ITEMS]
    cdef real per_item[ITEM_ROWS * ITEMS]
    cdef Py_ssize_t k
    cdef int a
    open_tile(call, &tile, start, n, scratch, &per_item[0], &label[0], &label_index[0])
    tile.class_sums = class_sums
    if not in_domain(call, &tile, start, <real*>tile.weight, outcome):
        return
    call.on_tile(&tile)
    if not call.has_no_values:
        finish_values(&tile, <real*>tile.value)
        record_values(&call.request, start, n, <real*>tile.weight, <real*>tile.value, outcome)
    if tile.order == VALUE:
        return
    if not is_bare(call):
        item_factors(&call.request, <real*>tile.weight, start, n, factor)
        for k in range(n):
            factor[k] = times(factor[k], (<real*>tile.factor)[k])
    if tile.order == SAVE:
        write_item_outputs(call, &tile, start, factor)
    if tile.order == SAVE or is_bare(call):
        fill(factor, n, <real>1)
    for a in range(ARRAYS):
        if call.gradient[a].operand.data:
            write_derivative(call, &call.gradient[a], &tile, start, <real*>tile.gradient[a], factor,
                             <char*>scratch)
        if call.hessian[a].operand.data:
            write_derivative(call, &call.hessian[a], &tile, start, <real*>tile.hessian[a], factor,
                             <char*>scratch)
