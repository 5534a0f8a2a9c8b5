"""L = sum(max(0, 1 - x[label] + x[rival])) / C, over an item's labels and its rivals, which are the
other classes. Each violated pair adds 1 / C to the rival's slope and takes it from the label's.

Every class meets labels from anywhere in the row, which no section of a tile could hold. So this
has a loop of its own, which keeps an item's labels and reads its classes a block at a time. A task
is a run of items.
"""

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int64_t

from ..arrays.items cimport load_weights, record_values
from ..arrays.operands cimport (Frame, Operand, allocate, bind, carve, ceil_div, drop_axis,
                                frame_like, move_axis, read, read_whole, store, whole_lines, window,
                                write)
from ..arrays.outcomes cimport BLOCK, Outcome, conclude, fresh_outcome
from ..arrays.request cimport (GRADIENT, PRODUCT, Request, is_second_order, item_factors, slot,
                               unpack_request)
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport block_sum
from ..simd.vmath cimport real, select, times
from .label_pairs cimport LABEL_ARRAYS, LabelSet, finish_labels, meet_rivals, order_labels
from .tiles cimport fill

cnp.import_array()

cdef enum:
    TASK_ELEMENTS = 32768
    LIST_BLOCK = 32  # entries of a list read at a time, since most lists are short

cdef struct Job:
    Request request
    Operand input, lists, vector, out  # over (items, classes)
    Py_ssize_t items, classes, task_items
    Py_ssize_t longest  # of the lists
    char* scratch
    Py_ssize_t array_bytes  # a thread has LABEL_ARRAYS of these
    Outcome* outcomes


cdef inline Py_ssize_t read_list(const Job* job, Py_ssize_t item, int64_t* to) noexcept nogil:
    """An item's labels, up to the first entry that is no class. `to` is NULL to only count them."""
    cdef int64_t buffer[LIST_BLOCK]
    cdef const int64_t* entry
    cdef Py_ssize_t j, n, count = 0
    while count < job.longest:
        n = min(job.longest - count, <Py_ssize_t>LIST_BLOCK)
        entry = read_whole(&job.lists, item * job.classes + count, n, buffer)
        for j in range(n):
            if not 0 <= entry[j] < job.classes:
                return count + j
            if to:
                to[count + j] = entry[j]
        count += n
    return count


cdef inline double use_slopes(const Job* job, Py_ssize_t position, Py_ssize_t n, real* slope,
                              real factor) noexcept nogil:
    """Write them times the factor, or return their dot product with the vector."""
    cdef real buffer[BLOCK]
    cdef const real* step
    cdef real* to
    cdef Py_ssize_t i
    if job.request.order == PRODUCT:
        step = read(&job.vector, position, n, &buffer[0])
        for i in range(n):
            slope[i] = times(slope[i], step[i])
        return block_sum(slope, n)
    if job.request.order == GRADIENT and job.out.data:
        to = window(&job.out, position, slope)
        for i in range(n):
            to[i] = times(factor, slope[i])
        write(&job.out, position, n, to)
    return 0


cdef void fill_row(const Job* job, Py_ssize_t start, real value) noexcept nogil:
    cdef real values[BLOCK]
    cdef Py_ssize_t first = 0
    fill(&values[0], min(job.classes, <Py_ssize_t>BLOCK), value)
    while first < job.classes:
        store(&job.out, start + first, min(job.classes - first, <Py_ssize_t>BLOCK), &values[0])
        first += BLOCK


cdef inline double do_item(const Job* job, Py_ssize_t item, LabelSet* labels,
                           real factor) noexcept nogil:
    """Write its derivatives. Returns C times its value, or for a product its slope along the
    vector."""
    cdef real buffer[BLOCK]
    cdef real slope[BLOCK]
    cdef double total = 0, along = 0
    cdef Py_ssize_t j, n, first = 0, start = item * job.classes
    labels.count = read_list(job, item, labels.ids)
    order_labels(labels, &job.input, start, &buffer[0])
    while first < job.classes:
        n = min(job.classes - first, <Py_ssize_t>BLOCK)
        total += meet_rivals(labels, read(&job.input, start + first, n, &buffer[0]), first, n,
                             &slope[0])
        along += use_slopes(job, start + first, n, &slope[0], factor)
        first += n
    for j in range(finish_labels(labels, &buffer[0])):
        slope[0] = -labels.beaten[j]
        along += use_slopes(job, start + labels.ids[j], 1, &slope[0], factor)
    # Second derivatives are 0, and a NaN in an item reaches all its derivatives.
    if job.out.data and (total != total or is_second_order(job.request.order)):
        fill_row(job, start, times(factor, select(total == total, <real>0, <real>NAN)))
    return along if job.request.order == PRODUCT and total == total else total


cdef void do_items(const Job* job, Py_ssize_t task, LabelSet* labels, real* like) noexcept nogil:
    cdef real weight[BLOCK]
    cdef real factor[BLOCK]
    cdef real value[BLOCK]
    cdef real over_c = <real>1 / <real>job.classes
    cdef Py_ssize_t k, first = task * job.task_items, n = min(job.task_items, job.items - first)
    load_weights(&job.request, first, n, &weight[0])
    item_factors(&job.request, &weight[0], first, n, &factor[0])
    for k in range(n):
        value[k] = <real>(do_item(job, first + k, labels, factor[k] * over_c) / job.classes)
    job.outcomes[task] = fresh_outcome()
    record_values(&job.request, first, n, &weight[0], &value[0], &job.outcomes[task])


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t size = job.array_bytes
    cdef char* memory = job.scratch + member * LABEL_ARRAYS * size
    cdef LabelSet labels
    labels.ids, labels.beaten = <int64_t*>carve(&memory, size), <int64_t*>carve(&memory, size)
    labels.scores, labels.ordered = carve(&memory, size), carve(&memory, size)
    labels.spans, labels.rivals_at = carve(&memory, size), <int64_t*>carve(&memory, size)
    if job.request.in_float64:
        do_items(job, index, &labels, <double*>NULL)
    else:
        do_items(job, index, &labels, <float*>NULL)


def evaluate(cnp.ndarray input, cnp.ndarray lists, request):
    """Fill the request's outputs and return its reduced value. Classes lie along the last axis."""
    cdef Job job
    cdef Frame frame, items
    cdef Py_ssize_t item, longest = 0
    cdef int axis = input.ndim - 1
    frame_like(&frame, input)
    move_axis(&frame, axis, axis)
    items = frame
    drop_axis(&items, axis)
    unpack_request(&job.request, request, &items)
    out = slot(request.products if is_second_order(job.request.order) else request.gradients, 0)
    bind(&job.input, input, &frame)
    bind(&job.lists, lists, &frame)
    bind(&job.vector, slot(request.vectors, 0), &frame)
    bind(&job.out, out, &frame)
    job.items, job.classes, job.longest = items.size, input.shape[axis], input.shape[axis]
    if job.classes > TASK_ELEMENTS:  # where room for a full list would be much
        for item in range(job.items):
            longest = max(longest, read_list(&job, item, NULL))
        job.longest = longest

    job.task_items = min(ceil_div(TASK_ELEMENTS, job.classes), <Py_ssize_t>BLOCK)
    job.array_bytes = whole_lines(8 * (job.longest + 1))
    cdef Py_ssize_t tasks = ceil_div(job.items, job.task_items)
    cdef int team = team_size(tasks, 4 * frame.size)
    cdef Py_ssize_t size = team * LABEL_ARRAYS * job.array_bytes
    _owner = allocate(size + tasks * sizeof(Outcome), <void**>&job.scratch)
    job.outcomes = <Outcome*>(job.scratch + size)
    with nogil:
        run(task, &job, tasks, team)
    return conclude(job.outcomes, tasks, request.divisor, &items)
