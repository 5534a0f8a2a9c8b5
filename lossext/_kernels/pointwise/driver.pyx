"""The driver of every pointwise loss.

Items are visited in the order of the leading array's memory, and cut into tasks of TASK items. A
task works through them a block at a time (blocks.pyx), and the tasks' sums are added in order.

The derivative of a broadcast array is a sum over its repeats. That takes a second pass, which is
cut so that one task owns each sum, or each partial sum of a long one.
"""

import numpy as np

cimport numpy as cnp
from libc.string cimport memcpy, memset

from ..arrays.formulas cimport ARRAYS
from ..arrays.operands cimport (Frame, Operand, allocate, bind, c_frame, ceil_div, frame_like,
                                move_axis, store)
from ..arrays.outcomes cimport BLOCK, TASK, Outcome, conclude, fresh_outcome
from ..arrays.request cimport (DIAGONAL, is_second_order, plain_request, scalar_like, slot,
                               unpack_request)
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport LANES, block_sum
from .blocks cimport Diversion, Job, do_block, scratch_bytes
from .formula cimport (ALL_CURVATURES, ALL_SLOPES, CURVATURE, LOSS_ONLY, SLOPE, PointwiseFormula,
                       Wanted)

cnp.import_array()

# The second pass, with the items visited as (outer, repeats, inner).
cdef struct RepeatSum:
    Job* job
    int array
    Operand out  # over (outer, inner)
    Py_ssize_t outer, repeats, inner
    # A task takes `group` of outer, `chunk` of repeats and one of the `strips` of inner.
    Py_ssize_t group, chunk, chunks, strips
    double* partial  # (chunks, outer, inner), if there is more than one chunk


cdef void item_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Outcome outcome = fresh_outcome()
    cdef Py_ssize_t start = task * TASK, end = min(start + TASK, job.size)
    while start < end and not outcome.failed:
        do_block(job, member, start, min(end - start, <Py_ssize_t>BLOCK), &outcome, NULL)
        start += BLOCK
    job.outcomes[task] = outcome


cdef double over_items(Job* job, PointwiseFormula formula, const Frame* frame,
                       double divisor) except? -1:
    """The first pass. Returns the reduced value."""
    cdef Py_ssize_t tasks = ceil_div(frame.size, TASK)
    cdef int team = team_size(tasks, frame.size * (1 + formula.work_rows // 2))
    job.sweep, job.options, job.domain = formula.sweep, &formula.options, formula.domain
    job.size, job.member_bytes = frame.size, scratch_bytes(formula.work_rows)
    _owner = allocate(team * job.member_bytes + tasks * sizeof(Outcome), <void**>&job.scratch)
    job.outcomes = <Outcome*>(job.scratch + team * job.member_bytes)
    with nogil:
        run(item_task, job, tasks, team)
    return conclude(job.outcomes, tasks, divisor, frame)


cdef void repeat_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    """The task's items are rows of `width`, `repeats` of them to each row of sums."""
    cdef const RepeatSum* cut = <RepeatSum*>context
    cdef Outcome outcome = fresh_outcome()
    cdef double sums[BLOCK]
    cdef double derivative[BLOCK]
    cdef Diversion diversion = Diversion(cut.array, &derivative[0])
    cdef Py_ssize_t column = task % cut.strips * BLOCK
    cdef Py_ssize_t chunk = task // cut.strips % cut.chunks
    cdef Py_ssize_t first = task // cut.strips // cut.chunks * cut.group
    cdef Py_ssize_t width = min(cut.inner - column, <Py_ssize_t>BLOCK)
    cdef Py_ssize_t repeats = min(cut.repeats - chunk * cut.chunk, cut.chunk)
    cdef Py_ssize_t group = min(cut.outer - first, cut.group)
    cdef Py_ssize_t start = (first * cut.repeats + chunk * cut.chunk) * cut.inner + column
    cdef Py_ssize_t i, rows, length, used, left = group * repeats, summed = 0
    cdef double* into = sums
    memset(sums, 0, group * width * sizeof(double))
    while left:
        rows = min(left, BLOCK // width) if cut.strips == 1 else 1
        do_block(cut.job, member, start, rows * width, &outcome, &diversion)
        start += rows * cut.inner
        left -= rows
        used = 0
        if width == 1 and repeats < LANES and not summed:  # whole short sums, side by side
            length = rows // repeats
            for used in range(repeats):
                for i in range(length):
                    into[i] += derivative[i * repeats + used]
            used, into = length * repeats, into + length
        while used < rows:
            length = 1
            if width == 1:
                length = min(rows - used, repeats - summed)
                into[0] += block_sum(&derivative[used], length)
            else:
                for i in range(width):
                    into[i] += derivative[used * width + i]
            used += length
            summed += length
            if summed == repeats:
                summed = 0
                into += width
    start = first * cut.inner + column
    if cut.chunks == 1:
        store(&cut.out, start, group * width, &sums[0])
    else:
        memcpy(cut.partial + chunk * cut.outer * cut.inner + start, sums, width * sizeof(double))


cdef void cut_repeats(RepeatSum* cut, Frame* frame, cnp.ndarray out) noexcept:
    """Order the frame as (outer, repeats, inner) for an array of out's shape, and size tasks."""
    cdef Frame own = frame[0]
    cdef int k, axis, missing = frame.ndim - out.ndim, placed = 0, last = frame.ndim - 1
    for axis in range(frame.ndim):
        own.shape[axis] = out.shape[axis - missing] if axis >= missing else 1
    bind(&cut.out, out, &own)
    cut.inner = cut.outer = 1
    while own.shape[frame.order[last]] == frame.shape[frame.order[last]]:
        cut.inner *= frame.shape[frame.order[last]]
        last -= 1
    for k in range(last):
        axis = frame.order[k]
        if own.shape[axis] == frame.shape[axis]:
            cut.outer *= frame.shape[axis]
            move_axis(frame, axis, placed)
            placed += 1
    cut.repeats = frame.size // (cut.outer * cut.inner)
    cut.strips = ceil_div(cut.inner, BLOCK)
    # Chunks of at least BLOCK repeats keep the partial sums under 1% of the arrays.
    cut.chunk = max(<Py_ssize_t>BLOCK, TASK // cut.inner)
    cut.chunks = ceil_div(cut.repeats, cut.chunk)
    cut.group = max(1, min(BLOCK // cut.inner, TASK // (cut.repeats * cut.inner)))


cdef int over_repeats(Job* job, Frame frame, tuple arrays, object request, int array,
                      cnp.ndarray out) except -1:
    """The second pass, for one broadcast array."""
    cdef RepeatSum cut
    cut.job, cut.array = job, array
    cut_repeats(&cut, &frame, out)
    bind_inputs(job, &frame, arrays, request)
    bind(&job.request.values, None, &frame)
    job.domain, job.wanted = NULL, terms_needed(job, True, array > 0)

    cdef Py_ssize_t i, chunk, count = cut.outer * cut.inner
    cdef Py_ssize_t tasks = ceil_div(cut.outer, cut.group) * cut.chunks * cut.strips
    cdef int team = team_size(tasks, frame.size)
    cdef Py_ssize_t partial_sums = cut.chunks * count if cut.chunks > 1 else 0
    _owner = allocate(team * job.member_bytes + partial_sums * sizeof(double), <void**>&job.scratch)
    cut.partial = <double*>(job.scratch + team * job.member_bytes)
    with nogil:
        run(repeat_task, &cut, tasks, team)
        if cut.chunks > 1:
            for chunk in range(1, cut.chunks):
                for i in range(count):
                    cut.partial[i] += cut.partial[chunk * count + i]
            store(&cut.out, 0, count, cut.partial)
    return 0


cdef void bind_arrays(Job* job, const Frame* frame, tuple arrays, tuple vectors) noexcept:
    cdef int k
    bind(&job.gradient, None, frame)
    for k in range(ARRAYS):
        bind(&job.array[k], slot(arrays, k), frame)
        bind(&job.vector[k], slot(vectors, k), frame)
        bind(&job.out[k], None, frame)


cdef int bind_inputs(Job* job, const Frame* frame, tuple arrays, object request) except -1:
    bind_arrays(job, frame, arrays, request.vectors)
    return unpack_request(&job.request, request, frame)


cdef Wanted terms_needed(const Job* job, bint by_first, bint by_others) noexcept:
    """For a pass that writes derivatives by the first array, or by others."""
    if is_second_order(job.request.order):
        by_others = by_others or job.vector[1].data or job.vector[2].data
        return ALL_CURVATURES if by_others else CURVATURE
    return ALL_SLOPES if by_others else SLOPE if by_first else LOSS_ONLY


def evaluate(PointwiseFormula formula not None, tuple arrays, cnp.ndarray lead, request):
    """Fill the request's outputs and return its reduced value. `lead` has the items' shape."""
    cdef Job job
    cdef Frame frame
    cdef int k
    frame_like(&frame, lead)
    bind_inputs(&job, &frame, arrays, request)
    cdef tuple outs = request.products if is_second_order(job.request.order) else request.gradients
    if job.request.order == DIAGONAL:
        bind(&job.gradient, slot(request.gradients, 0), &frame)
    broadcast = []
    for k in range(len(outs)):
        if outs[k] is None:
            continue
        if cnp.PyArray_SIZE(<cnp.ndarray>outs[k]) == frame.size:
            bind(&job.out[k], outs[k], &frame)
        else:
            broadcast.append(k)
    job.wanted = terms_needed(&job, job.out[0].data != NULL, job.out[1].data or job.out[2].data)
    value = over_items(&job, formula, &frame, request.divisor)
    for k in broadcast:
        if frame.size:
            over_repeats(&job, frame, arrays, request, k, outs[k])
        else:
            outs[k][...] = np.zeros((), outs[k].dtype)
    return value


cdef bint are_plain(tuple arrays):
    """Whether they are C-ordered, non-empty ndarrays of one shape, all float32 or all float64."""
    cdef cnp.ndarray first, array
    for each in arrays:
        if not cnp.PyArray_CheckExact(each):
            return False
        first, array = <cnp.ndarray>arrays[0], <cnp.ndarray>each
        if not (cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_SAMESHAPE(array, first)
                and cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(first)):
            return False
    return cnp.PyArray_TYPE(first) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) and cnp.PyArray_SIZE(first)


def evaluate_plain(PointwiseFormula formula not None, tuple arrays, bint mean, bint with_gradient,
                   double grad_output):
    """The commonest call with its checks compiled: the sum or the mean, and its gradient by the
    first array. Returns both, or None unless the arrays are plain."""
    if not are_plain(arrays):
        return None
    cdef cnp.ndarray first = <cnp.ndarray>arrays[0], gradient = None
    cdef Job job
    cdef Frame frame
    c_frame(&frame, first)
    cdef double divisor = frame.size if mean else 1
    bind_arrays(&job, &frame, arrays, ())
    plain_request(&job.request, first, with_gradient, grad_output / divisor)
    job.wanted = SLOPE if with_gradient else LOSS_ONLY
    if with_gradient:
        gradient = cnp.PyArray_EMPTY(first.ndim, first.shape, cnp.PyArray_TYPE(first), 0)
        bind(&job.out[0], gradient, &frame)
    return scalar_like(over_items(&job, formula, &frame, divisor), first), gradient
