# built once
"""The driver of the losses that read every class of an item.

Items are cut into tiles that fit the first-level cache (tiles.pxd), and a task is a run of tiles of
about TASK_ELEMENTS elements. A task works through them a tile at a time (one_tile.pyx), and the
tasks' sums are added in order. A row that is longer than that is a tile by itself.
"""

cimport numpy as cnp
from libc.limits cimport INT_MAX
from libc.string cimport memset

from ..arrays.formulas cimport ARRAYS
from ..arrays.operands cimport (CACHE_LINE, Frame, allocate, bind, ceil_div, data_of, drop_axis,
                                elements_within, frame_like, move_axis)
from ..arrays.outcomes cimport Outcome, conclude, fresh_outcome
from ..arrays.request cimport GRADIENT, HVP, Labels, Request, bind_labels, bind_request, slot
from ..runtime.threads cimport run, team_size
from .one_tile cimport do_tile
from .tiles cimport ITEM_ARRAYS, ITEMS, RowFormula
from .transfer cimport ABSENT, IN_PLACE, SHARING_ROWS, Tiled, lies_as_tile, lies_transposed

cnp.import_array()

cdef enum:
    STREAMED_TILE_BYTES = 163840
    TASK_ELEMENTS = 32768
    NARROWEST = 16  # items across a tile
    MANY_STREAMS = 96  # classes
    SUMMED_ITEMS = 1024  # to a task that keeps sums by class, so that those stay small
    # Of a thread's scratch memory, in bytes:
    MOST_ACROSS = 8_000_000  # for vectors that go across items
    ALWAYS_ALLOWED = 1_000_000  # however small the input


cdef void task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const TiledCall* call = <TiledCall*>context
    cdef Outcome outcome = fresh_outcome()
    cdef char* scratch = call.scratch + thread * call.thread_bytes
    cdef double factor[ITEMS]
    cdef Py_ssize_t n, group_start = index // call.group_tasks * call.group_items
    cdef Py_ssize_t start = group_start + index % call.group_tasks * call.task_items
    cdef Py_ssize_t end = min(start + call.task_items, group_start + call.group_items)
    cdef double* class_sums = call.class_sums + index * call.sums
    memset(class_sums, 0, call.sums * sizeof(double))
    while start < end and not outcome.failed:
        n = min(end - start, call.tile_items)
        if call.request.in_float64:
            do_tile(call, <double*>scratch, start, n, &factor[0], class_sums, &outcome)
        else:
            do_tile(call, <float*>scratch, start, n, <float*>factor, class_sums, &outcome)
        start += n
    call.outcomes[index] = outcome


# ---- cutting the work

cdef Py_ssize_t choose_tiles(TiledCall* call, Frame* frame, int axis, RowFormula formula) noexcept:
    """Choose the layout and size of the tiles, and order the frame to match. Returns how many items
    lie side by side in memory, between one class and the next."""
    cdef Py_ssize_t items = call.layout.items, classes = call.layout.classes
    cdef Py_ssize_t side_by_side = elements_within(frame, axis)
    call.layout.by_item = (classes >= formula.long_row and side_by_side < NARROWEST
                           or items < NARROWEST // 2 or classes > INT_MAX)
    move_axis(frame, axis, frame.ndim - 1 if call.layout.by_item else 0)
    # With many classes far apart, short runs would be more streams than memory can follow.
    streams = not call.layout.by_item and side_by_side >= ITEMS and classes >= MANY_STREAMS
    cut_evenly(call, items_in(call, STREAMED_TILE_BYTES if streams else TILE_BYTES))
    return side_by_side


cdef void cut_evenly(TiledCall* call, Py_ssize_t tile_items) noexcept:
    size_tiles(call, tile_items)
    is_even = not call.layout.by_item and call.group_items % call.tile_items == 0
    call.layout.width = call.tile_items if is_even else 0


cdef Py_ssize_t items_in(const TiledCall* call, Py_ssize_t tile_bytes) noexcept:
    cdef Py_ssize_t item_bytes = call.layout.classes * (8 if call.request.in_float64 else 4)
    cdef Py_ssize_t fit = min(tile_bytes // item_bytes, <Py_ssize_t>ITEMS)
    return fit if call.layout.by_item else max(fit // NARROWEST, 1) * NARROWEST


cdef void size_tiles(TiledCall* call, Py_ssize_t tile_items) noexcept:
    cdef Py_ssize_t items = call.group_items, classes = call.layout.classes
    cdef Py_ssize_t itemsize = 8 if call.request.in_float64 else 4
    call.tile_items = max(min(tile_items, items), 1)
    call.task_items = call.tile_items * ceil_div(TASK_ELEMENTS, call.tile_items * classes)
    if call.sums:
        call.task_items *= ceil_div(SUMMED_ITEMS, call.task_items)
    call.group_tasks = ceil_div(items, call.task_items)
    call.tile_bytes = ceil_div(call.tile_items * classes * itemsize, CACHE_LINE) * CACHE_LINE


cdef Py_ssize_t reserve_tile(TiledCall* call) noexcept:
    call.thread_bytes += call.tile_bytes
    return call.thread_bytes - call.tile_bytes


cdef void bind_tiled(TiledCall* call, Tiled* tiled, object array, const Frame* frame) noexcept:
    """Bind an array, and give its tiles scratch memory unless they can stay where they are."""
    bind(&tiled.operand, array, frame)
    if array is None:
        tiled.offset = ABSENT
    elif (lies_as_tile(&call.layout, &tiled.operand, <double*>NULL) if call.request.in_float64
          else lies_as_tile(&call.layout, &tiled.operand, <float*>NULL)):
        tiled.offset = IN_PLACE
    else:
        tiled.offset = reserve_tile(call)
        if call.layout.spare == ABSENT and lies_transposed(&call.layout, &tiled.operand):
            call.layout.spare = reserve_tile(call)


cdef int bind_all(TiledCall* call, const Frame* frame, tuple given) except -1:
    cdef tuple arrays, vectors, gradients, hessians
    arrays, vectors, gradients, hessians = given
    cdef Tiled* gradient
    cdef bint in_hvp
    cdef int a
    call.thread_bytes, call.layout.spare = 0, ABSENT
    for a in range(ARRAYS):
        gradient = &call.gradient[a]
        bind_tiled(call, &call.array[a], slot(arrays, a), frame)
        bind_tiled(call, &call.vector[a], slot(vectors, a), frame)
        bind_tiled(call, gradient, slot(gradients, a), frame)
        bind_tiled(call, &call.hessian[a], slot(hessians, a), frame)
        if gradient.offset == ABSENT:
            in_hvp = call.vector[a].offset != ABSENT or call.hessian[a].offset != ABSENT
            if a == 0 or in_hvp and call.request.order == HVP:
                gradient.offset = reserve_tile(call)
        elif gradient.offset == IN_PLACE and (call.request.accumulate or gradient.operand.data
                                              == call.array[a].operand.data):
            gradient.offset = reserve_tile(call)  # what this would overwrite is still needed
        if call.hessian[a].offset == IN_PLACE and call.request.accumulate:
            call.hessian[a].offset = reserve_tile(call)
    for a in range(call.work_tiles):
        call.work[a] = reserve_tile(call)
    return 0


cdef void start_call(TiledCall* call, RowFormula formula, cnp.ndarray first, int axis, Frame* frame,
                     Frame* items) noexcept:
    """To first order, with nothing by class and no item inputs or outputs."""
    cdef int a
    frame_like(frame, first)
    items[0] = frame[0]
    drop_axis(items, axis)
    call.on_tile, call.options, call.bounds = formula.on_tile, &formula.options, formula.bounds
    call.has_no_values = formula.has_no_values
    call.work_tiles, call.sums = formula.work_tiles, 0
    call.class_input, call.class_input_stride = NULL, 0
    call.layout.items, call.layout.classes, call.layout.width = items.size, frame.shape[axis], 0
    call.group_items = max(items.size, 1)
    for a in range(ITEM_ARRAYS):
        call.item_input[a].data = call.item_output[a].data = NULL


cdef int unpack(TiledCall* call, RowFormula formula, const Frame* items, Request request,
                Labels labels, cnp.ndarray class_input, cnp.ndarray class_sums,
                Py_ssize_t groups) except -1:
    call.class_input = <char*>data_of(class_input)
    if class_input is not None and groups > 1:
        call.class_input_stride = class_input.strides[0]
    if items.size:
        call.sums = 0 if class_sums is None else cnp.PyArray_SIZE(class_sums) // groups
        call.group_items = items.size // groups
    bind_request(&call.request, request, items)
    if call.request.order > GRADIENT:
        call.work_tiles += formula.second_order_tiles
    if call.request.accumulate and not call.work_tiles:
        call.work_tiles = 1
    return bind_labels(&call.labels, labels, items)


cdef object give_memory(TiledCall* call, Py_ssize_t tasks, int team):
    """Returns its owner."""
    owner = allocate(team * call.thread_bytes + tasks * (sizeof(Outcome) + 8 * call.sums),
                     <void**>&call.scratch)
    call.outcomes = <Outcome*>(call.scratch + team * call.thread_bytes)
    call.class_sums = <double*>(call.outcomes + tasks)
    return owner


cdef void add_class_sums(const TiledCall* call, Py_ssize_t tasks, double* to) noexcept nogil:
    cdef Py_ssize_t index, j
    for index in range(tasks):
        for j in range(call.sums):
            to[index // call.group_tasks * call.sums + j] += call.class_sums[index * call.sums + j]


cdef int shrink_tiles(TiledCall* call, Frame* frame, int axis, Py_ssize_t side_by_side, tuple given,
                      Py_ssize_t most_bytes) except -1:
    """Long rows that lie side by side: find tiles that take a thread less scratch memory."""
    if NARROWEST < side_by_side <= ITEMS:
        cut_evenly(call, side_by_side)  # a tile of all those items may need no copy
        bind_all(call, frame, given)
        if call.thread_bytes <= min(most_bytes, <Py_ssize_t>MOST_ACROSS):
            return 0
    call.layout.by_item = True
    move_axis(frame, axis, frame.ndim - 1)
    cut_evenly(call, SHARING_ROWS)
    bind_all(call, frame, given)
    if call.thread_bytes > most_bytes:
        cut_evenly(call, 1)
        bind_all(call, frame, given)
    if side_by_side > NARROWEST and call.task_items < NARROWEST:  # or two would write to each line
        call.task_items, call.group_tasks = NARROWEST, ceil_div(call.group_items, NARROWEST)
    return 0


cdef double cut_and_run(TiledCall* call, Frame* frame, int axis, RowFormula formula, tuple given,
                        double divisor, double* class_sums) except? -1:
    """The threads' scratch memory is at most twice the input, unless one thread's alone is more."""
    cdef Py_ssize_t side_by_side = choose_tiles(call, frame, axis, formula)
    cdef Py_ssize_t input_bytes = 0
    cdef int a
    bind_all(call, frame, given)
    for a in range(ARRAYS):
        if call.array[a].operand.data:
            input_bytes += frame.size * call.array[a].operand.itemsize
    input_bytes = max(input_bytes, <Py_ssize_t>ALWAYS_ALLOWED)
    if not call.layout.by_item and call.thread_bytes > min(input_bytes, <Py_ssize_t>MOST_ACROSS):
        shrink_tiles(call, frame, axis, side_by_side, given, input_bytes)
    cdef Py_ssize_t tasks = call.layout.items // call.group_items * call.group_tasks
    cdef Py_ssize_t affordable = max(2 * input_bytes // max(call.thread_bytes, 1), 1)
    cdef int team = team_size(min(tasks, affordable), 4 * frame.size)
    _owner = give_memory(call, tasks, team if tasks else 0)
    if call.sums and call.group_tasks == 1:  # so a task's sums are its group's
        call.class_sums = class_sums
    with nogil:
        run(task, call, tasks, team)
        if call.class_sums != class_sums:
            add_class_sums(call, tasks, class_sums)
    return conclude(call.outcomes, tasks, divisor, frame)


def evaluate(RowFormula formula not None, tuple arrays, int axis, Request request not None,
             Labels labels=None, tuple item_inputs=(), tuple item_outputs=(),
             cnp.ndarray class_input=None, cnp.ndarray class_sums=None, Py_ssize_t groups=1):
    """Fill the request's outputs and return its reduced value.

    The arrays broadcast to the first, which has the classes along `axis`. Its other axes are the
    items', to which `labels`, `item_inputs` and `item_outputs` broadcast. `groups` is 1, or the
    length of the first axis. `class_input`, in the type computed in, and `class_sums`, in float64,
    are C-ordered and of shape (groups, rows, classes). `class_sums` starts as zeros. tiles.pxd says
    what a formula sees of each.
    """
    cdef TiledCall call
    cdef Frame frame, items
    cdef int a
    start_call(&call, formula, arrays[0], axis, &frame, &items)
    if groups > 1:
        move_axis(&frame, 0, 0)
        move_axis(&items, 0, 0)
    unpack(&call, formula, &items, request, labels, class_input, class_sums, groups)
    for a in range(ITEM_ARRAYS):
        bind(&call.item_input[a], slot(item_inputs, a), &items)
        bind(&call.item_output[a], slot(item_outputs, a), &items)
    given = arrays, request.vectors, request.gradients, request.hessians
    return cut_and_run(&call, &frame, axis, formula, given, request.divisor,
                       <double*>data_of(class_sums))
