"""L = sum(max(0, 1 - x[label] + x[rival])) / C, over an item's labels and its rivals, which are the
other classes. Each violated pair adds 1 / C to the rival's gradient and takes that from the
label's.

Most items have few labels, so this has a loop of its own and no tiles. It keeps an item's labels,
and reads its classes a block at a time. A task is a run of items.
"""

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int64_t

from ..arrays.items cimport load_weights, record_values
from ..arrays.operands cimport (Frame, Operand, allocate, bind, carve, ceil_div, drop_axis,
                                frame_like, move_axis, read, read_whole, store, whole_lines, window,
                                write)
from ..arrays.outcomes cimport BLOCK, Outcome, conclude, fresh_outcome
from ..arrays.request cimport (GRADIENT, HVP, BoundRequest, Request, bind_request, is_second_order,
                               item_factors, slot)
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport block_sum
from ..simd.vmath cimport real, select, times
from .label_pairs cimport LABEL_ARRAYS, LabelSet, finish_labels, meet_rivals, order_labels
from .tiles cimport fill

cnp.import_array()

cdef enum:
    TASK_ELEMENTS = 32768
    LIST_BLOCK = 32  # entries of a list read at a time, since most lists are short

cdef struct MultilabelCall:
    BoundRequest request
    Operand input, lists, vector, out  # over (items, classes)
    Py_ssize_t items, classes, task_items
    Py_ssize_t longest  # of the lists
    char* scratch
    Py_ssize_t array_bytes  # a thread has LABEL_ARRAYS of these
    Outcome* outcomes


cdef Py_ssize_t read_list(const MultilabelCall* call, Py_ssize_t item, int64_t* to) noexcept nogil:
    """An item's labels, up to the first entry that is no class. `to` is NULL to only count them."""
    cdef int64_t buffer[LIST_BLOCK]
    cdef const int64_t* entry
    cdef Py_ssize_t j, n, count = 0
    while count < call.longest:
        n = min(call.longest - count, <Py_ssize_t>LIST_BLOCK)
        entry = read_whole(&call.lists, item * call.classes + count, n, buffer)
        for j in range(n):
            if not 0 <= entry[j] < call.classes:
                return count + j
            if to:
                to[count + j] = entry[j]
        count += n
    return count


cdef double use_gradient(const MultilabelCall* call, Py_ssize_t position, Py_ssize_t n,
                         real* gradient, real factor) noexcept nogil:
    """Write it times the factor, or return its dot product with the vector."""
    cdef real buffer[BLOCK]
    cdef const real* step
    cdef real* to
    cdef Py_ssize_t i
    if call.request.order == HVP:
        step = read(&call.vector, position, n, &buffer[0])
        for i in range(n):
            gradient[i] = times(gradient[i], step[i])
        return block_sum(gradient, n)
    if call.request.order == GRADIENT and call.out.data:
        to = window(&call.out, position, gradient)
        for i in range(n):
            to[i] = times(factor, gradient[i])
        write(&call.out, position, n, to)
    return 0


cdef void fill_row(const MultilabelCall* call, Py_ssize_t start, real value) noexcept nogil:
    cdef real values[BLOCK]
    cdef Py_ssize_t first = 0
    fill(&values[0], min(call.classes, <Py_ssize_t>BLOCK), value)
    while first < call.classes:
        store(&call.out, start + first, min(call.classes - first, <Py_ssize_t>BLOCK), &values[0])
        first += BLOCK


cdef inline double do_item(const MultilabelCall* call, Py_ssize_t item, LabelSet* labels,
                           real factor) noexcept nogil:
    """Write its derivatives. Returns C times its value, or for an HVP its derivative along the
    vector."""
    cdef real buffer[BLOCK]
    cdef real gradient[BLOCK]
    cdef double total = 0, along = 0
    cdef Py_ssize_t j, n, first = 0, start = item * call.classes
    labels.count = read_list(call, item, labels.ids)
    order_labels(labels, &call.input, start, &buffer[0])
    while first < call.classes:
        n = min(call.classes - first, <Py_ssize_t>BLOCK)
        total += meet_rivals(labels, read(&call.input, start + first, n, &buffer[0]), first, n,
                             &gradient[0])
        along += use_gradient(call, start + first, n, &gradient[0], factor)
        first += n
    for j in range(finish_labels(labels, &buffer[0])):
        gradient[0] = -labels.beaten[j]
        along += use_gradient(call, start + labels.ids[j], 1, &gradient[0], factor)
    # Second derivatives are 0, and a NaN in an item reaches all its derivatives.
    if call.out.data and (total != total or is_second_order(call.request.order)):
        fill_row(call, start, times(factor, select(total == total, <real>0, <real>NAN)))
    return along if call.request.order == HVP and total == total else total


cdef void do_items(const MultilabelCall* call, Py_ssize_t task, LabelSet* labels,
                   real* like) noexcept nogil:
    cdef real weight[BLOCK]
    cdef real factor[BLOCK]
    cdef real value[BLOCK]
    cdef real over_c = <real>1 / <real>call.classes
    cdef Py_ssize_t k, first = task * call.task_items, n = min(call.task_items, call.items - first)
    load_weights(&call.request, first, n, &weight[0])
    item_factors(&call.request, &weight[0], first, n, &factor[0])
    for k in range(n):
        value[k] = <real>(do_item(call, first + k, labels, factor[k] * over_c) / call.classes)
    call.outcomes[task] = fresh_outcome()
    record_values(&call.request, first, n, &weight[0], &value[0], &call.outcomes[task])


cdef void task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const MultilabelCall* call = <MultilabelCall*>context
    cdef Py_ssize_t size = call.array_bytes
    cdef char* memory = call.scratch + thread * LABEL_ARRAYS * size
    cdef LabelSet labels
    labels.ids, labels.beaten = <int64_t*>carve(&memory, size), <int64_t*>carve(&memory, size)
    labels.scores, labels.ordered = carve(&memory, size), carve(&memory, size)
    labels.spans, labels.rivals_at = carve(&memory, size), <int64_t*>carve(&memory, size)
    if call.request.in_float64:
        do_items(call, index, &labels, <double*>NULL)
    else:
        do_items(call, index, &labels, <float*>NULL)


def evaluate(cnp.ndarray input, cnp.ndarray lists, Request request not None):
    """Fill the request's outputs and return its reduced value. `input` and `lists` are both
    (..., classes). A list holds an item's labels, up to the first -1."""
    cdef MultilabelCall call
    cdef Frame frame, items
    cdef Py_ssize_t item, longest = 0
    cdef int axis = input.ndim - 1
    frame_like(&frame, input)
    move_axis(&frame, axis, axis)
    items = frame
    drop_axis(&items, axis)
    bind_request(&call.request, request, &items)
    out = slot(request.hessians if is_second_order(call.request.order) else request.gradients, 0)
    bind(&call.input, input, &frame)
    bind(&call.lists, lists, &frame)
    bind(&call.vector, slot(request.vectors, 0), &frame)
    bind(&call.out, out, &frame)
    call.items, call.classes, call.longest = items.size, input.shape[axis], input.shape[axis]
    if call.classes > TASK_ELEMENTS:  # where room for a full list would be much
        for item in range(call.items):
            longest = max(longest, read_list(&call, item, NULL))
        call.longest = longest

    call.task_items = min(ceil_div(TASK_ELEMENTS, call.classes), <Py_ssize_t>BLOCK)
    call.array_bytes = whole_lines(8 * (call.longest + 1))
    cdef Py_ssize_t tasks = ceil_div(call.items, call.task_items)
    cdef int team = team_size(tasks, 4 * frame.size)
    cdef Py_ssize_t size = team * LABEL_ARRAYS * call.array_bytes
    _owner = allocate(size + tasks * sizeof(Outcome), <void**>&call.scratch)
    call.outcomes = <Outcome*>(call.scratch + size)
    with nogil:
        run(task, &call, tasks, team)
    return conclude(call.outcomes, tasks, request.divisor, &items)
