"""Checking and summing weights and labels, before a loss writes anything."""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.stdint cimport int64_t, uint64_t

from ..runtime.threads cimport run, team_size
from ..simd.sums cimport add_block, block_sum, is_moderate
from ..simd.vmath cimport real, select
from .operands cimport (BOOL, Frame, Operand, allocate, bind, ceil_div, frame_like, holds, load,
                        read, read_whole)
from .outcomes cimport BLOCK, Outcome, TASK, conclude, fail, fresh_outcome
from .request cimport BoundLabels, Labels, bind_labels

cnp.import_array()

cdef struct WeightSum:
    BoundLabels labels
    Operand weight
    Py_ssize_t size
    Outcome* outcomes


cdef Py_ssize_t read_labels(const BoundLabels* labels, const Operand* sample_weight,
                            Py_ssize_t start, Py_ssize_t n, int64_t* label,
                            real* weight) noexcept nogil:
    """Up to BLOCK labels that are safe to index with, and their items' sample weights.

    An ignored or bad label becomes class 0 with weight 0. Returns the first bad one's index, or -1.
    """
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* raw = NULL
    cdef uint64_t classes = labels.classes
    cdef int64_t ignored = labels.ignored, excused = labels.excused, bad = 0
    cdef Py_ssize_t i, first = -1
    cdef bint counts
    if sample_weight.data:
        load(sample_weight, start, n, weight)
    else:
        for i in range(n):
            weight[i] = 1
    if not labels.operand.data:
        return -1
    raw = read_whole(&labels.operand, start, n, buffer)
    for i in range(n):
        bad |= (<uint64_t>raw[i] >= classes) & (raw[i] != excused)
    if bad:
        for i in reversed(range(n)):
            if <uint64_t>raw[i] >= classes and raw[i] != excused and weight[i] != 0:
                first = i
    for i in range(n):
        counts = (<uint64_t>raw[i] < classes) & (raw[i] != ignored)
        label[i] = raw[i] & -<int64_t>counts
        weight[i] = select(counts, weight[i], <real>0)
    return first


cdef void weigh_classes(const BoundLabels* labels, const int64_t* label, Py_ssize_t n,
                        real* weight) noexcept nogil:
    cdef const double* class_weight = labels.class_weight
    cdef Py_ssize_t i
    if class_weight:
        for i in range(n):
            weight[i] = <real>(weight[i] * class_weight[label[i]])


cdef void add_weights(const Operand* operand, Py_ssize_t start, Py_ssize_t n, real* buffer,
                      Outcome* outcome) noexcept nogil:
    cdef const real* weight = read(operand, start, n, buffer)
    cdef double total = block_sum(weight, n)
    cdef Py_ssize_t i
    cdef int negative = 0
    for i in range(n):
        negative += weight[i] < 0
    if negative or not is_moderate(total):
        for i in range(n):
            if not 0 <= weight[i] <= DBL_MAX:
                fail(outcome, -1, start + i)
    add_block(&outcome.total, total, weight, n)


cdef void task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const WeightSum* call = <WeightSum*>context
    cdef Outcome outcome = fresh_outcome()
    cdef double weight[BLOCK]
    cdef int64_t label[BLOCK]
    cdef Py_ssize_t n, bad, start = index * TASK, end = min(start + TASK, call.size)
    while start < end and not outcome.failed:
        n = min(end - start, <Py_ssize_t>BLOCK)
        if call.labels.operand.data:
            bad = read_labels(&call.labels, &call.weight, start, n, &label[0], &weight[0])
            if bad >= 0:
                fail(&outcome, 1, start + bad)
            weigh_classes(&call.labels, &label[0], n, &weight[0])
            outcome.total.moderate += block_sum(&weight[0], n)
        elif call.weight.kind == BOOL or holds(&call.weight, <float*>weight):
            add_weights(&call.weight, start, n, <float*>weight, &outcome)
        else:
            add_weights(&call.weight, start, n, &weight[0], &outcome)
        start += n
    call.outcomes[index] = outcome


cpdef double sum_item_weights(cnp.ndarray sample_weight, Labels labels) except? -1:
    """The sum of the items' weights. Raises BadElement.

    Without labels it checks the weights; with labels it checks those alone.
    """
    cdef WeightSum call
    cdef Frame frame
    frame_like(&frame, sample_weight if labels is None else labels.array)
    bind(&call.weight, sample_weight, &frame)
    bind_labels(&call.labels, labels, &frame)
    call.size = frame.size
    cdef Py_ssize_t tasks = ceil_div(frame.size, TASK)
    cdef Outcome only
    call.outcomes = &only
    if tasks > 1:
        _owner = allocate(tasks * sizeof(Outcome), <void**>&call.outcomes)
    with nogil:
        run(task, &call, tasks, team_size(tasks, frame.size))
    return conclude(call.outcomes, tasks, 1, &frame)
