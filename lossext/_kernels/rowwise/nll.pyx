"""Negative log-likelihood in any rank: L = -w[label] x[label], so the gradient is -w at the label.

One element is read, and one written, per item, so this has a loop of its own and no tiles. A task
is a run of items whose classes span about TASK_ELEMENTS elements.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..arrays.operands cimport (Frame, Operand, allocate, bind, bind_without, ceil_div, drop_axis,
                                elements_within, frame_like, load_at, locate, move_axis, store,
                                store_at)
from ..arrays.outcomes cimport BLOCK, Outcome, conclude, fresh_outcome
from ..arrays.request cimport (GRADIENT, PRODUCT, Request, is_second_order, item_factors,
                               plain_request, scalar_like, slot, unpack_request)
from ..arrays.weights cimport (Labels, bind_plain_labels, count_plain_labels, read_labels,
                               unpack_labels, weigh_classes)
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport add_block, block_sum, is_moderate
from ..simd.vmath cimport real, select, times

cnp.import_array()

cdef enum:
    MOST_ITEMS = 4 * BLOCK  # to a task
    FEWEST_ACROSS = 256  # items of a task that clears a run in each class
    TASK_ELEMENTS = 128 * BLOCK
    FRESH_BYTES = 32 << 20  # from which glibc never reuses memory

# An array with a class axis: its items' first classes, and the step to the next class.
cdef struct Scores:
    Operand first
    Py_ssize_t step

cdef struct Job:
    Request request
    Labels labels
    Scores input, vector, out
    Operand stale  # a gradient to clear
    bint in_one_run  # a task's elements are neighbours there; or else it is over (classes, items)
    Py_ssize_t size, classes, task_items
    Outcome* outcomes


cpdef bint gets_fresh_pages(cnp.ndarray array) noexcept:
    """Whether numpy.zeros makes its gradient at no cost. A smaller one it would clear on one
    thread, which the tasks do faster."""
    return cnp.PyArray_NBYTES(array) >= FRESH_BYTES


cdef void bind_scores(Scores* scores, object array, const Frame* items, int axis) noexcept:
    bind(&scores.first, None, items)
    if array is not None:
        bind_without(&scores.first, <cnp.ndarray>array, items, axis)
        scores.step = (<cnp.ndarray>array).strides[axis]


cdef void find(const Scores* scores, Py_ssize_t start, Py_ssize_t n, const int64_t* label,
               Py_ssize_t* offsets) noexcept nogil:
    cdef Py_ssize_t i, step = scores.step
    locate(&scores.first, start, n, offsets)
    for i in range(n):
        offsets[i] += label[i] * step


cdef bint try_block(const Job* job, Py_ssize_t start, Py_ssize_t n, Outcome* outcome,
                    real* like) noexcept nogil:
    """Compute n items. Returns False if float32 did not hold them."""
    cdef const Request* request = &job.request
    cdef int64_t label[BLOCK]
    cdef Py_ssize_t offsets[BLOCK]
    cdef real weight[BLOCK]
    cdef real slope[BLOCK]
    cdef real value[BLOCK]
    cdef const real* factor
    cdef Py_ssize_t i
    read_labels(&job.labels, &request.weight, start, n, &label[0], &weight[0])
    weigh_classes(&job.labels, &label[0], n, &weight[0])
    find(&job.input, start, n, label, offsets)
    load_at(&job.input.first, offsets, n, &value[0])
    for i in range(n):
        slope[i] = select(value[i] == value[i], -<real>1, value[i])
    if request.order == PRODUCT:
        find(&job.vector, start, n, label, offsets)
        load_at(&job.vector.first, offsets, n, &value[0])
    for i in range(n):
        value[i] = times(weight[i], slope[i] * value[i])
    cdef double total = block_sum(&value[0], n)
    if real is float:
        if not is_moderate(total):
            return False
    add_block(&outcome.total, total, &value[0], n)
    if request.values.data:
        store(&request.values, start, n, &value[0])
    if job.out.first.data:
        if request.order != GRADIENT:  # second derivatives are 0, or NaN for NaN
            for i in range(n):
                slope[i] -= slope[i]
        factor = item_factors(request, &weight[0], start, n, &value[0])
        for i in range(n):
            slope[i] = times(factor[i], slope[i])
        find(&job.out, start, n, label, offsets)
        store_at(&job.out.first, offsets, n, &slope[0])
    return True


cdef void clear(const Operand* out, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef float zeros[BLOCK]
    cdef Py_ssize_t offset, length = out.shape[out.ndim - 1]
    if out.strides[out.ndim - 1] == out.itemsize and start % length + end - start <= length:
        locate(out, start, 1, &offset)
        memset(out.data + offset, 0, (end - start) * out.itemsize)
        return
    memset(zeros, 0, sizeof(zeros))
    while start < end:
        store(out, start, min(end - start, <Py_ssize_t>BLOCK), &zeros[0])
        start += BLOCK


cdef void item_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Outcome outcome = fresh_outcome()
    cdef Py_ssize_t n, c, start = task * job.task_items, end = min(start + job.task_items, job.size)
    # Cleared a task at a time, so that the labels' elements are still in the cache.
    if job.stale.data and job.in_one_run:
        clear(&job.stale, start * job.classes, end * job.classes)
    elif job.stale.data:
        for c in range(job.classes):
            clear(&job.stale, c * job.size + start, c * job.size + end)
    while start < end:
        n = min(end - start, <Py_ssize_t>BLOCK)
        if job.request.in_float64 or not try_block(job, start, n, &outcome, <float*>NULL):
            try_block(job, start, n, &outcome, <double*>NULL)
        start += n
    job.outcomes[task] = outcome


cdef void bind_input(Job* job, cnp.ndarray input, int axis, Frame* frame, Frame* items) noexcept:
    frame_like(items, input)
    frame[0] = items[0]
    job.classes = input.shape[axis]
    cdef Py_ssize_t side_by_side = max(elements_within(frame, axis), 1)
    cdef Py_ssize_t fit = min(TASK_ELEMENTS // job.classes, <Py_ssize_t>MOST_ITEMS)
    job.in_one_run = side_by_side <= MOST_ITEMS
    if job.in_one_run:
        job.task_items = ceil_div(max(fit, 1), side_by_side) * side_by_side
    else:
        job.task_items = max(fit, <Py_ssize_t>FEWEST_ACROSS)
        move_axis(frame, axis, 0)
    drop_axis(items, axis)
    bind_scores(&job.input, input, items, axis)
    job.size = items.size


cdef double run_job(Job* job, const Frame* items, double divisor) except? -1:
    cdef Py_ssize_t tasks = ceil_div(job.size, job.task_items)
    cdef Py_ssize_t work = job.size * (8 + (job.classes // 4 if job.out.first.data else 0))
    _owner = allocate(tasks * sizeof(Outcome), <void**>&job.outcomes)
    with nogil:
        run(item_task, job, tasks, team_size(tasks, work))
    return conclude(job.outcomes, tasks, divisor, items)


def evaluate(cnp.ndarray input, int axis, labels, request):
    """Fill the request's outputs and return its reduced value."""
    cdef Job job
    cdef Frame items, frame
    bind_input(&job, input, axis, &frame, &items)
    out = slot(request.products if is_second_order(request.order) else request.gradients, 0)
    bind(&job.stale, None if request.zeroed else out, &frame)
    unpack_request(&job.request, request, &items)
    unpack_labels(&job.labels, labels, &items)
    bind_scores(&job.vector, slot(request.vectors, 0), &items, axis)
    bind_scores(&job.out, out, &items, axis)
    return run_job(&job, &items, request.divisor)


def evaluate_plain(tuple arrays, int64_t ignored, bint mean, bint with_gradient,
                   double grad_output):
    """As the row driver's function of this name."""
    cdef Py_ssize_t kept = count_plain_labels(arrays[0], arrays[1], ignored)
    if not kept:
        return None
    cdef cnp.ndarray scores = <cnp.ndarray>arrays[0], gradient = None
    cdef Job job
    cdef Frame items, frame
    cdef double divisor = kept if mean else 1
    cdef bint zeroed = gets_fresh_pages(scores)
    if with_gradient and zeroed:
        gradient = cnp.PyArray_ZEROS(2, scores.shape, cnp.PyArray_TYPE(scores), 0)
    elif with_gradient:
        gradient = cnp.PyArray_EMPTY(2, scores.shape, cnp.PyArray_TYPE(scores), 0)
    bind_input(&job, scores, 1, &frame, &items)
    bind(&job.stale, None if zeroed else gradient, &frame)
    plain_request(&job.request, scores, with_gradient, grad_output / divisor)
    bind_plain_labels(&job.labels, arrays[1], &items, job.classes, ignored)
    bind_scores(&job.vector, None, &items, 1)
    bind_scores(&job.out, gradient, &items, 1)
    return scalar_like(run_job(&job, &items, divisor), scores), gradient
