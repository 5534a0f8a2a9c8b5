"""The driver of the losses that read every class of an item: tiles, weights and threads."""

cimport numpy as cnp
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..arrays.jobs cimport (ARRAYS, DIAGONAL, KEEP, OPTIONS, PRODUCT, VALUE, Domain, Outcome, Request,
                    any_outside, conclude, fail, fresh_outcome, is_outside, item_factors, stiffen,
                    unpack_formula, unpack_request)
from ..arrays.operands cimport (CACHE_LINE, Frame, Operand, allocate, bind, ceil_div, data_of, drop_axis,
                        frame_like, holds, load, locate, move_axis, store, window)
from ..simd.sums cimport add_block, block_sum
from ..runtime.threads cimport run, team_size
from .tiles cimport ITEMS, WORK, RowFormula, Stream, Tile, class_of, find_dot, item_of
from ..simd.vmath cimport real, select, times
from ..arrays.weights cimport Labels, read_labels, unpack_labels

cnp.import_array()

cdef extern from "simd/transpose.h" nogil:
    void transpose "lx_transpose"(const void* source, Py_ssize_t rows, Py_ssize_t columns,
                                  void* to, size_t itemsize)

cdef enum:
    TILE_BYTES = 24576
    TASK_ELEMENTS = 32768
    NARROWEST = 16  # items across a tile
    LONG_ROW = 96  # classes from which vectors go along an item
    SUMMED_ITEMS = 1024  # to a task that keeps sums by class, so that those stay small

cdef struct Job:
    RowFormula formula
    Request request
    Labels labels
    double option[OPTIONS]
    Domain domain[ARRAYS]
    const void* class_weight
    # Over (items, classes) if by_item, and otherwise over (classes, items).
    Operand array[ARRAYS]
    Operand vector[ARRAYS]
    Operand out[ARRAYS]
    Operand slopes
    Operand kept[2]
    bint by_item
    bint overwrites
    int work
    Py_ssize_t items, classes, tile_items, task_items
    char* scratch
    Py_ssize_t tile_bytes, member_bytes
    double* class_sums  # `sums` for each task
    Py_ssize_t sums
    Outcome* outcomes


cdef inline bint lies_as_tile(const Job* job, const Operand* operand, real* like) noexcept nogil:
    return job.by_item and operand.dense and holds(operand, like)


cdef inline bint lies_transposed(const Job* job, const Operand* operand, real* like) noexcept nogil:
    return (holds(operand, like) and operand.ndim == 2 and operand.shape[0] == job.classes
            and operand.strides[0] == sizeof(real)
            and operand.strides[1] == job.classes * <Py_ssize_t>sizeof(real))


cdef Stream stream_of(const Job* job, const Operand* operand, Py_ssize_t start,
                      Py_ssize_t width) noexcept nogil:
    """The memory of the tile that starts at an item. The processor follows long runs by itself."""
    cdef Py_ssize_t first, below, size = width * operand.itemsize
    if not operand.data or start >= job.items or job.classes < 2 or size > 4096:
        return Stream(0, 0, 0)
    locate(operand, start * job.classes if job.by_item else start, 1, &first)
    below = first + size
    if not job.by_item and operand.strides[operand.ndim - 1] == operand.itemsize:
        locate(operand, job.items + start, 1, &below)
    return Stream(<size_t>operand.data + first, below - first, size // CACHE_LINE + 1)


cdef inline real* take(const Job* job, real** scratch) noexcept nogil:
    cdef real* tile = scratch[0]
    scratch[0] += job.tile_bytes // sizeof(real)
    return tile


cdef const real* read_tile(const Job* job, const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                           real** scratch) noexcept nogil:
    if not operand.data:
        return NULL
    if lies_as_tile(job, operand, scratch[0]):
        return <real*>operand.data + start * job.classes
    cdef real* to = take(job, scratch)
    cdef Py_ssize_t c
    if job.by_item:
        load(operand, start * job.classes, n * job.classes, to)
    elif lies_transposed(job, operand, to):
        transpose(<real*>operand.data + start * job.classes, n, job.classes, to, sizeof(real))
    else:
        for c in range(job.classes):
            load(operand, c * job.items + start, n, to + c * n)
    return to


cdef real* result_tile(const Job* job, int array, bint is_output, Py_ssize_t start,
                       real** scratch) noexcept nogil:
    """Where a formula puts a derivative: in the output itself if it can."""
    if is_output and not job.overwrites and lies_as_tile(job, &job.out[array], scratch[0]):
        return <real*>job.out[array].data + start * job.classes
    return take(job, scratch)


cdef inline real* run_window(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                             real* buffer) noexcept nogil:
    """The array's own memory if these positions are one run of `real` there, or else the buffer."""
    cdef Py_ssize_t offset, length = operand.shape[operand.ndim - 1]
    if not (holds(operand, buffer) and operand.strides[operand.ndim - 1] == sizeof(real)
            and start % length + n <= length):
        return buffer
    locate(operand, start, 1, &offset)
    return <real*>(operand.data + offset)


cdef void write_tile(const Job* job, const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                     real* tile, const real* factor) noexcept nogil:
    cdef Py_ssize_t k, c, classes = job.classes
    cdef real* row
    cdef real* to
    cdef real scale
    if job.by_item:
        for k in range(n):
            row, scale = tile + k * classes, factor[k]
            to = window(operand, (start + k) * classes, row)
            for c in range(classes):
                to[c] = times(scale, row[c])
        if not lies_as_tile(job, operand, tile):
            store(operand, start * classes, n * classes, tile)
        return
    cdef bint transposed = lies_transposed(job, operand, tile)
    for c in range(classes):
        row = tile + c * n
        to = row if transposed else run_window(operand, c * job.items + start, n, row)
        for k in range(n):
            to[k] = times(factor[k], row[k])
        if to == row and not transposed:
            store(operand, c * job.items + start, n, row)
    if transposed:
        transpose(tile, classes, n, <real*>operand.data + start * classes, sizeof(real))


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
                k, c = item_of(job.by_item, r, j), class_of(job.by_item, r, j)
                if is_outside(&job.domain[array], x[r * tile.width + j]) and weight[k] != 0:
                    fail(outcome, array, (start + k) * job.classes + c if job.by_item
                         else c * job.items + start + k)
    return not outcome.failed


cdef inline bint is_second(const Job* job) noexcept nogil:
    return job.request.order == PRODUCT or job.request.order == DIAGONAL


cdef void do_tile(const Job* job, real* scratch, Py_ssize_t start, Py_ssize_t n,
                  double* class_sums, Outcome* outcome) noexcept nogil:
    cdef const Request* request = &job.request
    cdef Tile tile
    cdef int64_t label[ITEMS]
    cdef real weight[ITEMS]
    cdef real value[ITEMS]
    cdef real factor[ITEMS]
    cdef real scale[ITEMS]
    cdef real kept[2][ITEMS]
    cdef Py_ssize_t k
    cdef int a
    cdef bint second = is_second(job), wanted

    tile.items, tile.classes, tile.by_item = n, job.classes, job.by_item
    tile.rows = n if job.by_item else job.classes
    tile.width = job.classes if job.by_item else n
    tile.wide, tile.order, tile.option = request.wide, request.order, <double*>job.option
    tile.class_weight, tile.value, tile.factor = job.class_weight, &value[0], &factor[0]
    tile.weight, tile.class_sums = &weight[0], class_sums
    tile.label = &label[0] if job.labels.operand.data else NULL
    read_labels(&job.labels, &request.weight, start, n, &label[0], &weight[0])
    for a in range(ARRAYS):
        tile.array[a] = read_tile(job, &job.array[a], start, n, &scratch)
        tile.vector[a] = read_tile(job, &job.vector[a], start, n, &scratch)
        tile.gradient[a] = tile.product[a] = NULL
        wanted = job.out[a].data != NULL
        if a == 0 or job.vector[a].data or wanted:
            tile.gradient[a] = result_tile(job, a, wanted and not second, start, &scratch)
        if wanted and second:
            tile.product[a] = result_tile(job, a, True, start, &scratch)
    for a in range(job.work):
        tile.work[a] = take(job, &scratch)
    for a in range(2):
        tile.kept[a] = &kept[a][0]
        if job.kept[a].data and request.order != KEEP:
            load(&job.kept[a], start, n, &kept[a][0])
    if not in_domain(job, &tile, &weight[0], start, outcome):
        return
    for k in range(n):
        factor[k] = 1
    tile.upcoming[0] = stream_of(job, &job.array[0], start + n, tile.width)
    tile.upcoming[1] = stream_of(job, &job.out[0], start, tile.width)
    job.formula(&tile)

    for k in range(n):  # a NaN in an item reaches all its derivatives
        factor[k] = select(value[k] == value[k], factor[k], value[k])
    if request.order == PRODUCT:
        for k in range(n):
            value[k] = 0
        for a in range(ARRAYS):
            if tile.vector[a]:
                find_dot(&tile, <real*>tile.gradient[a], <const real*>tile.vector[a], &scale[0])
                for k in range(n):
                    value[k] += times(factor[k], scale[k])
    for k in range(n):
        value[k] = times(weight[k], value[k])
    add_block(&outcome.total, block_sum(&value[0], n), &value[0], n)
    if request.values.data:
        store(&request.values, start, n, &value[0])
    if request.order == VALUE:
        return

    item_factors(request, &weight[0], start, n, &scale[0])
    for k in range(n):
        scale[k] = times(scale[k], factor[k])
    if request.order == KEEP:
        for a in range(2):
            for k in range(n):
                kept[a][k] = times(scale[k], kept[a][k])
            store(&job.kept[a], start, n, &kept[a][0])
        for k in range(n):
            scale[k] = 1
    if job.slopes.data:
        stiffen(&request.newton, <real*>NULL, <real*>NULL, <real*>tile.gradient[0],
                <real*>tile.product[0], n * job.classes)
        write_tile(job, &job.slopes, start, n, <real*>tile.gradient[0], &scale[0])
    for a in range(ARRAYS):
        if job.out[a].data:
            write_tile(job, &job.out[a], start, n,
                       <real*>(tile.product[a] if second else tile.gradient[a]), &scale[0])


cdef int tiles_needed(const Job* job, real* like) noexcept:
    """As many as do_tile takes from its scratch."""
    cdef int a, count = job.work
    cdef bint in_place
    for a in range(ARRAYS):
        in_place = not job.overwrites and lies_as_tile(job, &job.out[a], like)
        count += job.array[a].data != NULL and not lies_as_tile(job, &job.array[a], like)
        count += job.vector[a].data != NULL and not lies_as_tile(job, &job.vector[a], like)
        count += job.out[a].data != NULL and not in_place
        count += is_second(job) if job.out[a].data else a == 0 or job.vector[a].data != NULL
    return count


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Outcome outcome = fresh_outcome()
    cdef char* scratch = job.scratch + member * job.member_bytes
    cdef Py_ssize_t n, start = index * job.task_items, end = min(start + job.task_items, job.items)
    cdef double* class_sums = job.class_sums + index * job.sums
    memset(class_sums, 0, job.sums * sizeof(double))
    while start < end and not outcome.failed:
        n = min(end - start, job.tile_items)
        if job.request.wide:
            do_tile(job, <double*>scratch, start, n, class_sums, &outcome)
        else:
            do_tile(job, <float*>scratch, start, n, class_sums, &outcome)
        start += n
    job.outcomes[index] = outcome


cdef void choose_tiles(Job* job, Frame* frame, int axis, bint by_item) noexcept:
    """Choose the layout and size of the tiles, and order the frame to match."""
    cdef Py_ssize_t itemsize = 8 if job.request.wide else 4, after = 1
    cdef int k = frame.ndim - 1
    while frame.order[k] != axis:
        after *= frame.shape[frame.order[k]]
        k -= 1
    job.by_item = (job.classes >= LONG_ROW and after < NARROWEST or job.items < NARROWEST // 2
                   or job.classes > INT_MAX or by_item)
    move_axis(frame, axis, frame.ndim - 1 if job.by_item else 0)
    cdef Py_ssize_t fit = min(TILE_BYTES // (job.classes * itemsize), <Py_ssize_t>ITEMS)
    if job.by_item:
        job.tile_items = max(fit, 1)
    else:
        job.tile_items = max(fit // NARROWEST, 1) * NARROWEST
    job.tile_items = max(min(job.tile_items, job.items), 1)
    job.task_items = job.tile_items * ceil_div(TASK_ELEMENTS, job.tile_items * job.classes)
    if job.sums:
        job.task_items *= ceil_div(SUMMED_ITEMS, job.task_items)
    job.tile_bytes = ceil_div(job.tile_items * job.classes * itemsize, CACHE_LINE) * CACHE_LINE


def evaluate(formula, list arrays, int axis, labels, class_weight, tuple kept, request):
    """Fill the request's outputs and return its reduced value.

    `class_weight` has the type computed in.
    """
    cdef Job job
    cdef Frame frame, items
    cdef list vectors = request.vectors, outs = request.outs
    cdef int a
    assert formula.work <= WORK
    frame_like(&frame, arrays[0])
    items = frame
    drop_axis(&items, axis)
    job.formula = <RowFormula>unpack_formula(formula, job.option, job.domain)
    job.work, job.items, job.classes = formula.work, items.size, frame.shape[axis]
    job.class_weight = data_of(class_weight)
    unpack_request(&job.request, request, &items)
    unpack_labels(&job.labels, labels, &items)
    job.sums = 0 if request.class_sums is None else request.class_sums.size
    choose_tiles(&job, &frame, axis, formula.by_item)
    bind(&job.slopes, request.slopes, &frame)
    for a in range(ARRAYS):
        bind(&job.array[a], arrays[a] if a < len(arrays) else None, &frame)
        bind(&job.vector[a], vectors[a] if a < len(vectors) else None, &frame)
        bind(&job.out[a], outs[a] if a < len(outs) else None, &frame)
    for a in range(2):
        bind(&job.kept[a], kept[a] if a < len(kept) else None, &items)
    job.overwrites = job.out[0].data == job.array[0].data

    cdef Py_ssize_t tasks = ceil_div(job.items, job.task_items)
    cdef int team = team_size(tasks, 4 * frame.size)
    job.member_bytes = job.tile_bytes * (
        tiles_needed(&job, <double*>NULL) if job.request.wide else tiles_needed(&job, <float*>NULL))
    _owner = allocate(team * job.member_bytes + tasks * (sizeof(Outcome) + 8 * job.sums),
                      <void**>&job.scratch)
    job.outcomes = <Outcome*>(job.scratch + team * job.member_bytes)
    job.class_sums = <double*>(job.outcomes + tasks)
    cdef double* class_sums = <double*>data_of(request.class_sums)
    cdef Py_ssize_t index, j
    with nogil:
        run(task, &job, tasks, team)
        for index in range(tasks):
            for j in range(job.sums):
                class_sums[j] += job.class_sums[index * job.sums + j]
    return conclude(job.outcomes, tasks, request.divisor, &frame)
