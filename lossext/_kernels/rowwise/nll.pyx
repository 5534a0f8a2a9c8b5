"""Negative log-likelihood in any rank. For item i, with label t[i] and weight w[i]:

    L[i] = -w[i] x[i, t[i]]        dL[i]/dx[i, c] = -w[i] where c = t[i], and 0 elsewhere

One element is read, and one written, for each item, so this has a loop of its own and no tiles.
Most of the time goes to the gradient's zeros, which each task writes just before its own items.
"""

import numpy as np

from ..._core.kernel import ClassKernel

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..._core.batch cimport Batch, check_labels
from ..arrays.intake cimport empty_like, float_type
from ..arrays.operands cimport (Frame, Operand, allocate, bind, bind_without, ceil_div, drop_axis,
                                elements_within, frame_like, load_at, locate, move_axis, store,
                                store_at)
from ..arrays.outcomes cimport BLOCK, Outcome, conclude, fresh_outcome
from ..arrays.request cimport (GRADIENT, HVP, BoundLabels, BoundRequest, Labels, Request,
                               bind_labels, bind_request, is_second_order, item_factors, slot)
from ..arrays.weights cimport read_labels, weigh_classes
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport add_block, block_sum, is_moderate
from ..simd.vmath cimport real, select, times

cnp.import_array()

cdef enum:
    TASK_ELEMENTS = 128 * BLOCK  # about how many a task's items span, over all their classes
    MOST_ITEMS = 4 * BLOCK  # to a task
    FEWEST_ACROSS = 256  # items of a task that zeroes a run in each class
    FRESH_BYTES = 32 << 20  # from which glibc never reuses memory

# An array with a class axis: element [i, c] lies c strides after element i of `class_0`.
cdef struct ByClass:
    Operand class_0
    Py_ssize_t stride

cdef struct NLLCall:
    BoundRequest request
    BoundLabels labels
    ByClass input, vector, out
    Operand to_zero  # `out` as a whole, unless it holds zeros already
    bint in_one_run  # a task's elements are neighbours there; or else it is (classes, items)
    Py_ssize_t items, classes, task_items
    Outcome* outcomes


class NLLKernel(ClassKernel):
    name: str = "NLLLoss"

    def check(self, tuple arrays not None, cnp.ndarray weight):
        return check_labels(arrays, weight, self.axis, self.class_weight, self.ignore_index)

    def new_derivative(self, cnp.ndarray input not None, index):
        return fresh_zeros(input) if gets_fresh_pages(input) else empty_like(input)

    def compute(self, Batch batch not None, Request request not None):
        return evaluate(batch.arrays[0], batch.axis, batch.labels, request, False)

    def compute_new(self, Batch batch not None, Request request not None):
        cdef bint is_zeroed = gets_fresh_pages(batch.arrays[0])
        return evaluate(batch.arrays[0], batch.axis, batch.labels, request, is_zeroed)

    def save_hessian(self, Batch batch not None, request):
        dtype = float_type(batch.arrays[0])
        return lambda vector: np.zeros(vector.shape, dtype)


cdef void locate_labels(const ByClass* array, Py_ssize_t start, Py_ssize_t n, const int64_t* label,
                        Py_ssize_t* offsets) noexcept nogil:
    """The byte offsets of array[i, label[i]]."""
    cdef Py_ssize_t i, stride = array.stride
    locate(&array.class_0, start, n, offsets)
    for i in range(n):
        offsets[i] += label[i] * stride


cdef bint try_block(const NLLCall* nll, Py_ssize_t start, Py_ssize_t n, Outcome* outcome,
                    real* like) noexcept nogil:
    """Compute n items in the type of `like`. Returns False if float32 did not hold them."""
    cdef const BoundRequest* request = &nll.request
    cdef int64_t label[BLOCK]
    cdef Py_ssize_t offsets[BLOCK]
    cdef real w[BLOCK]
    cdef real x[BLOCK]
    cdef real value[BLOCK]
    cdef real derivative[BLOCK]
    cdef real buffer[BLOCK]
    cdef const real* factor
    cdef real per_weight = -1 if request.order == GRADIENT else 0  # second derivatives are 0
    cdef Py_ssize_t i

    read_labels(&nll.labels, &request.weight, start, n, &label[0], &w[0])
    weigh_classes(&nll.labels, &label[0], n, &w[0])
    locate_labels(&nll.input, start, n, label, offsets)
    load_at(&nll.input.class_0, offsets, n, &x[0])
    if request.order == HVP:  # whose value is vector . gradient
        locate_labels(&nll.vector, start, n, label, offsets)
        load_at(&nll.vector.class_0, offsets, n, &buffer[0])
        for i in range(n):
            value[i] = times(w[i], unless_nan(x[i], -buffer[i]))
    else:
        for i in range(n):
            value[i] = times(w[i], -x[i])

    cdef double total = block_sum(&value[0], n)
    if real is float:
        if not is_moderate(total):
            return False
    add_block(&outcome.total, total, &value[0], n)
    if request.values.data:
        store(&request.values, start, n, &value[0])

    if nll.out.class_0.data:
        factor = item_factors(request, &w[0], start, n, &buffer[0])  # w, times any upstream
        for i in range(n):
            derivative[i] = times(factor[i], unless_nan(x[i], per_weight))
        locate_labels(&nll.out, start, n, label, offsets)
        store_at(&nll.out.class_0, offsets, n, &derivative[0])
    return True


cdef inline real unless_nan(real x, real result) noexcept nogil:
    """A NaN in the input reaches its item's derivatives too."""
    return select(x == x, result, x)


cdef void write_zeros(const Operand* out, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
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


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const NLLCall* nll = <NLLCall*>context
    cdef Outcome outcome = fresh_outcome()
    cdef Py_ssize_t start = task * nll.task_items, end = min(start + nll.task_items, nll.items)
    cdef Py_ssize_t n, c
    if nll.to_zero.data and nll.in_one_run:
        write_zeros(&nll.to_zero, start * nll.classes, end * nll.classes)
    elif nll.to_zero.data:
        for c in range(nll.classes):
            write_zeros(&nll.to_zero, c * nll.items + start, c * nll.items + end)
    while start < end:
        n = min(end - start, <Py_ssize_t>BLOCK)
        if nll.request.in_float64 or not try_block(nll, start, n, &outcome, <float*>NULL):
            try_block(nll, start, n, &outcome, <double*>NULL)
        start += n
    nll.outcomes[task] = outcome


cdef void size_tasks(NLLCall* nll, Frame* frame, int axis) noexcept:
    """And order the input's frame as `to_zero` needs it."""
    cdef Py_ssize_t side_by_side = max(elements_within(frame, axis), 1)  # items, within a class
    cdef Py_ssize_t fit = min(TASK_ELEMENTS // nll.classes, <Py_ssize_t>MOST_ITEMS)
    nll.in_one_run = side_by_side <= MOST_ITEMS
    if nll.in_one_run:
        nll.task_items = ceil_div(max(fit, 1), side_by_side) * side_by_side
    else:
        nll.task_items = max(fit, <Py_ssize_t>FEWEST_ACROSS)
        move_axis(frame, axis, 0)


cdef void bind_by_class(ByClass* to, cnp.ndarray array, const Frame* items, int axis) noexcept:
    bind(&to.class_0, None, items)
    if array is not None:
        bind_without(&to.class_0, array, items, axis)
        to.stride = array.strides[axis]


cdef inline bint gets_fresh_pages(cnp.ndarray input) noexcept:
    """Whether numpy.zeros makes its gradient at no cost. A smaller one it would zero on one
    thread, which the tasks do faster."""
    return cnp.PyArray_NBYTES(input) >= FRESH_BYTES


cdef cnp.ndarray fresh_zeros(cnp.ndarray input):
    """In the input's shape and layout."""
    cdef Frame frame
    frame_like(&frame, input)
    order = [frame.order[k] for k in range(frame.ndim)]
    zeros = np.zeros([frame.shape[axis] for axis in order], float_type(input))
    return zeros.transpose(np.argsort(order))  # zeros_like would write to every page


cdef double evaluate(cnp.ndarray input, int axis, Labels labels, Request request,
                     bint is_zeroed) except? -1:
    """Fill the request's outputs and return its reduced value.

    input: (..., classes, ...), with the classes along `axis`. Vectors and derivatives: the same.
    labels, weights and values: the input's shape without `axis`. The labels have been checked.
    is_zeroed: whether the derivative's array holds zeros already.
    """
    cdef NLLCall nll
    cdef Frame frame, items
    frame_like(&frame, input)
    items = frame
    drop_axis(&items, axis)
    nll.items, nll.classes = items.size, input.shape[axis]
    size_tasks(&nll, &frame, axis)

    out = slot(request.hessians if is_second_order(request.order) else request.gradients, 0)
    bind_request(&nll.request, request, &items)
    bind_labels(&nll.labels, labels, &items)
    bind_by_class(&nll.input, input, &items, axis)
    bind_by_class(&nll.vector, slot(request.vectors, 0), &items, axis)
    bind_by_class(&nll.out, out, &items, axis)
    bind(&nll.to_zero, None if is_zeroed else out, &frame)

    cdef Py_ssize_t tasks = ceil_div(nll.items, nll.task_items)
    cdef Py_ssize_t work = nll.items * (8 + (0 if out is None else nll.classes // 4))
    _owner = allocate(tasks * sizeof(Outcome), <void**>&nll.outcomes)
    with nogil:
        run(run_task, &nll, tasks, team_size(tasks, work))
    return conclude(nll.outcomes, tasks, request.divisor, &items)
