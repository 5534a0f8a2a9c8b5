"""Summing terms over the axes along which an array was broadcast, in float64.

The work is cut so that one task owns each sum, or each partial sum of a long one.
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from ..runtime.threads cimport run
from ..simd.sums cimport LANES, block_sum
from .operands cimport Frame, allocate, bind, ceil_div, move_axis, store
from .outcomes cimport BLOCK, TASK

cnp.import_array()


cdef void repeat_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """The task's terms are rows of `width`, `repeats` of them to each row of sums."""
    cdef const RepeatSum* cut = <RepeatSum*>context
    cdef double sums[BLOCK]
    cdef double terms[BLOCK]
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
        cut.find_terms(cut.context, thread, start, rows * width, &terms[0])
        start += rows * cut.inner
        left -= rows
        used = 0
        if width == 1 and repeats < LANES and not summed:  # whole short sums, side by side
            length = rows // repeats
            for used in range(repeats):
                for i in range(length):
                    into[i] += terms[i * repeats + used]
            used, into = length * repeats, into + length
        while used < rows:
            length = 1
            if width == 1:
                length = min(rows - used, repeats - summed)
                into[0] += block_sum(&terms[used], length)
            else:
                for i in range(width):
                    into[i] += terms[used * width + i]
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


cdef void plan_repeats(RepeatSum* cut, Frame* frame, cnp.ndarray out) noexcept:
    """Order the frame as (outer, repeats, inner) for an array of out's shape, and size tasks.
    The frame must have elements, and more of them than `out`."""
    cdef Frame own = frame[0]
    cdef int k, axis, missing = frame.ndim - out.ndim, moved = 0, last = frame.ndim - 1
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
            move_axis(frame, axis, moved)
            moved += 1
    cut.repeats = frame.size // (cut.outer * cut.inner)
    cut.strips = ceil_div(cut.inner, BLOCK)
    # Chunks of at least BLOCK repeats keep the partial sums under 1% of the arrays.
    cut.chunk = max(<Py_ssize_t>BLOCK, TASK // cut.inner)
    cut.chunks = ceil_div(cut.repeats, cut.chunk)
    cut.group = max(1, min(BLOCK // cut.inner, TASK // (cut.repeats * cut.inner)))
    cut.tasks = ceil_div(cut.outer, cut.group) * cut.chunks * cut.strips


cdef int sum_repeats(RepeatSum* cut, FindTerms find_terms, void* context, int team) except -1:
    """Fill the `out` of `plan_repeats`. The terms' arrays are bound to the frame that it left."""
    cdef Py_ssize_t i, chunk, count = cut.outer * cut.inner
    cut.find_terms, cut.context = find_terms, context
    _owner = allocate(cut.chunks * count * sizeof(double) if cut.chunks > 1 else 0,
                      <void**>&cut.partial)
    with nogil:
        run(repeat_task, cut, cut.tasks, team)
        if cut.chunks > 1:
            for chunk in range(1, cut.chunks):
                for i in range(count):
                    cut.partial[i] += cut.partial[chunk * count + i]
            store(&cut.out, 0, count, cut.partial)
    return 0
