"""Connectionist temporal classification, in float64 logarithms, a sequence to a task.

A path moves through states that alternate between the blank and the sequence's labels. alpha[t, s]
is the log of the summed probability of the paths that reach state s at step t, and beta is the same
from the end. L = -alpha at the last states, and the gradient of a class's score at a step is minus
the sum of exp(alpha + beta + L) over that class's states.

The forward pass cuts time into spans. It keeps the last span of the lattice, and the row before
each other one, from which the backward pass recomputes it. So scratch memory stays small for
sequences of any length.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from ..arrays.operands cimport (Frame, Operand, allocate, bind, bind_memory, c_frame, ceil_div,
                                load_at, store)
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport exp_nonpositive, log1p, log1p_unit, select

cnp.import_array()

cdef enum:
    LANES = 8  # states are padded to whole vectors
    SHORT_ROWS_KEPT = 20480  # about 4 MB
    FIXED_ROWS = 5  # of scratch, besides the forward pass's
    CLASS_BLOCK = 32768  # of a step's gradient, at a time

cdef struct CtcCall:
    Operand scores, out  # over (time, batch, classes)
    Py_ssize_t steps, batch, classes, blank
    Py_ssize_t strides[3]
    const int64_t* labels
    const int64_t* starts  # of each sequence's labels
    const int64_t* label_counts
    const int64_t* lengths  # -1 for a masked sequence
    const double* factors
    double* losses
    bint zero_infinity
    double* scratch
    Py_ssize_t thread_size

# One direction of one sequence. A row holds `width` blanks, then the labels after one -inf.
cdef struct Lattice:
    Py_ssize_t count, width, row
    Py_ssize_t* offsets  # in bytes within a time step: each label's score, then the blank's
    double* repeats  # 1 where a label is the same as the one before
    double* scores
    Operand operand
    char* first
    Py_ssize_t stride
    bint saw_nan

# A thread's scratch memory, after a row for each lattice.
cdef struct Rows:
    double* scores
    double* current
    double* next
    double* recent  # alpha before a span of steps, and then after each of them
    double* checkpoints  # alpha before each span
    double* gradient  # of one step


cdef inline Py_ssize_t width_for(Py_ssize_t count) noexcept nogil:
    return ceil_div(count + 1, LANES) * LANES


cdef inline Py_ssize_t row_for(Py_ssize_t count) noexcept nogil:
    return 2 * width_for(count) + LANES


cdef inline Py_ssize_t span_for(Py_ssize_t length, Py_ssize_t row) noexcept nogil:
    """sqrt(time) takes the least memory. The rows of a few labels are so short that many fit."""
    cdef Py_ssize_t cheap = SHORT_ROWS_KEPT if row == row_for(0) else 0
    return max(<Py_ssize_t>sqrt(length) + 1, min(length, cheap))


cdef inline double ratio(double a, double b) noexcept nogil:
    """exp(-|a - b|). Dropping those under exp(-300) keeps clear of slow subnormal numbers."""
    cdef double gap = select(a == b, 0.0, -abs(a - b))
    return exp_nonpositive(select(gap < -300, -INFINITY, gap))


cdef inline double add_logs(double a, double b) noexcept nogil:
    return max(a, b) + log1p_unit(ratio(a, b))


cdef void prepare(Lattice* lattice, const CtcCall* call, Py_ssize_t item, bint backwards,
                  double* memory) noexcept nogil:
    """Takes one row of memory, and leaves `scores` to the caller."""
    cdef Py_ssize_t s, count = call.label_counts[item]
    cdef const int64_t* label = call.labels + call.starts[item]
    lattice.count, lattice.width, lattice.row = count, width_for(count), row_for(count)
    lattice.offsets, lattice.repeats = <Py_ssize_t*>memory, memory + lattice.width
    bind_memory(&lattice.operand, NULL, call.scores.kind, call.scores.itemsize, 0)
    lattice.operand.swapped, lattice.saw_nan = call.scores.swapped, False
    lattice.first, lattice.stride = call.scores.data + item * call.strides[1], call.strides[0]
    memset(lattice.repeats, 0, lattice.width * sizeof(double))
    for s in range(count):
        lattice.offsets[s] = label[count - 1 - s if backwards else s] * call.strides[2]
    for s in range(1, count):
        lattice.repeats[s] = (label[count - 1 - s] == label[count - s] if backwards
                              else label[s] == label[s - 1])
    lattice.offsets[count] = call.blank * call.strides[2]


cdef inline void clear(double* row, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t s
    for s in range(n):
        row[s] = -INFINITY


cdef void begin(const Lattice* lattice, double* row) noexcept nogil:
    clear(row, lattice.row)
    row[0] = 0


cdef inline void advance_one(const double* before, double* after) noexcept nogil:
    """One label has three states, and only two of them are sums."""
    cdef double first[2]
    cdef double sums[2]
    cdef double label = before[LANES + 1]
    cdef Py_ssize_t s
    first[0], first[1] = before[0], before[1]
    for s in range(2):
        sums[s] = add_logs(first[s], label)
    clear(after, 3 * LANES)
    after[0], after[LANES + 1], after[1] = first[0], sums[0], sums[1]


cdef inline void advance_few(const double* repeats, const double* before,
                             double* after) noexcept nogil:
    """With one vector of states, waiting for the blanks' sums costs more than a third term. The
    exponentials come first and the logarithms next, so that the processor overlaps them."""
    cdef double blanks[LANES]
    cdef double labels[LANES]
    cdef double blank, earlier, same, skipped, higher, top, of_blank, of_label
    cdef Py_ssize_t s
    for s in range(LANES):
        blank, earlier, same = before[s], before[LANES + s], before[LANES + 1 + s]
        skipped, higher = select(repeats[s] != 0, -INFINITY, earlier), max(same, blank)
        top = max(higher, skipped)
        of_label = ratio(min(same, blank), top) + ratio(min(higher, skipped), top)
        of_blank = ratio(blank, earlier)
        labels[s] = top + log1p(of_label)
        blanks[s] = max(blank, earlier) + log1p_unit(of_blank)
    memcpy(after, blanks, sizeof(blanks))
    memcpy(after + LANES + 1, labels, sizeof(labels))


cdef void advance(const Lattice* lattice, const double* before, double* after) noexcept nogil:
    """Sum the paths into each state."""
    cdef Py_ssize_t s, width = lattice.width
    cdef const double* repeats = lattice.repeats
    after[width] = -INFINITY
    if lattice.count <= 1:
        advance_one(before, after)
        return
    if width == LANES:
        advance_few(repeats, before, after)
        return
    for s in range(width):
        after[s] = add_logs(before[s], before[width + s])
    for s in range(width):
        after[width + 1 + s] = add_logs(before[width + 1 + s],
                                        select(repeats[s] != 0, before[s], after[s]))


cdef inline void read_scores(Lattice* lattice, Py_ssize_t t) noexcept nogil:
    """Called before `advance`, so that the loads do not wait for it."""
    lattice.operand.data = lattice.first + t * lattice.stride
    load_at(&lattice.operand, lattice.offsets, lattice.count + 1, lattice.scores)


cdef inline void add_scores(Lattice* lattice, Py_ssize_t width, double* row) noexcept nogil:
    cdef const double* scores = lattice.scores
    cdef Py_ssize_t s, count = lattice.count
    cdef double blank = scores[count], score
    cdef int64_t nans = blank != blank
    for s in range(width):
        row[s] += blank
    for s in range(width):
        score = select(s < count, scores[s], -INFINITY)
        row[width + 1 + s] += score
        nans += score != score
    lattice.saw_nan |= nans != 0


cdef void emit(Lattice* lattice, double* row) noexcept nogil:
    """Add the scores that were last read."""
    if lattice.width == LANES:
        add_scores(lattice, LANES, row)
    else:
        add_scores(lattice, lattice.width, row)


cdef void write_step(const CtcCall* call, Py_ssize_t item, Py_ssize_t t, const Lattice* forward,
                     const double* alpha, const double* beta, double loss, double* shares,
                     double* gradient) noexcept nogil:
    """Minus each class's share of the paths. `beta` runs backwards, and lacks this step."""
    cdef Py_ssize_t s, n, first = 0, count = forward.count, width = forward.width
    cdef Py_ssize_t position = (t * call.batch + item) * call.classes
    cdef const int64_t* label = call.labels + call.starts[item]
    cdef double blanks = 0, factor = call.factors[item]
    cdef double* of_labels = shares + count + 1
    memset(of_labels + count, 0, 3 * sizeof(double))
    for s in range(count + 1):
        shares[s] = alpha[s] + beta[count - s]
    for s in range(count):
        of_labels[s] = alpha[width + 1 + s] + beta[width + count - s]
    for s in range((2 * count + 4) & -4):
        shares[s] = exp_nonpositive(min(shares[s] + loss, 0.0))
    for s in range(count):
        blanks += shares[s]
    while first < call.classes:
        n = min(call.classes - first, <Py_ssize_t>CLASS_BLOCK)
        memset(gradient, 0, n * sizeof(double))
        for s in range(count):
            if first <= label[s] < first + n:
                gradient[label[s] - first] -= factor * of_labels[s]
        if first <= call.blank < first + n:
            gradient[call.blank - first] -= factor * (blanks + shares[count])
        store(&call.out, position + first, n, gradient)
        first += n


cdef void fill_steps(const CtcCall* call, Py_ssize_t item, Py_ssize_t start, Py_ssize_t end,
                     double value, double* gradient) noexcept nogil:
    cdef Py_ssize_t t, first, block = min(call.classes, <Py_ssize_t>CLASS_BLOCK)
    for t in range(block):
        gradient[t] = value
    for t in range(start, end):
        first = 0
        while first < call.classes:
            store(&call.out, (t * call.batch + item) * call.classes + first,
                  min(call.classes - first, block), gradient)
            first += block


cdef inline Py_ssize_t scratch_rows(Py_ssize_t length, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t span = span_for(length, row)
    return FIXED_ROWS + span + 1 + length // span + 1


cdef Rows rows_in(double* memory, Py_ssize_t row, Py_ssize_t length) noexcept nogil:
    cdef Rows rows
    rows.scores, rows.current, rows.next = memory + 2 * row, memory + 3 * row, memory + 4 * row
    rows.recent = memory + FIXED_ROWS * row
    rows.checkpoints = rows.recent + (span_for(length, row) + 1) * row
    rows.gradient = memory + scratch_rows(length, row) * row
    return rows


cdef double* fill_span(Lattice* forward, const double* before, Py_ssize_t first, Py_ssize_t end,
                       double* alpha) noexcept nogil:
    """Returns its last row."""
    cdef Py_ssize_t t, row = forward.row
    memcpy(alpha, before, row * sizeof(double))
    for t in range(first, end):
        read_scores(forward, t)
        advance(forward, alpha, alpha + row)
        alpha += row
        emit(forward, alpha)
    return alpha


cdef double forward_pass(Lattice* forward, Py_ssize_t length, Rows rows) noexcept nogil:
    """Returns the loss, and leaves alpha as it was before each span, and all through the last."""
    cdef Py_ssize_t first = 0, row = forward.row, span = span_for(length, row)
    cdef double* checkpoint = rows.checkpoints
    cdef double* alpha = rows.current
    begin(forward, alpha)
    while first < length:
        memcpy(checkpoint, alpha, row * sizeof(double))
        alpha = fill_span(forward, checkpoint, first, min(first + span, length), rows.recent)
        first, checkpoint = first + span, checkpoint + row
    if forward.saw_nan:
        return NAN
    return 0 - add_logs(alpha[forward.count], alpha[forward.width + forward.count])


cdef void backward_pass(const CtcCall* call, Py_ssize_t item, Lattice* forward, Lattice* backward,
                        double loss, Rows rows) noexcept nogil:
    cdef Py_ssize_t t, first, end = call.lengths[item], row = forward.row, span = span_for(end, row)
    cdef double* beta = rows.current
    cdef double* earlier = rows.next
    begin(backward, beta)
    while end:
        first = (end - 1) // span * span
        if end < call.lengths[item]:
            fill_span(forward, rows.checkpoints + first // span * row, first, end, rows.recent)
        for t in reversed(range(first, end)):
            read_scores(backward, t)
            advance(backward, beta, earlier)
            # The old beta is free now, and serves as scratch.
            write_step(call, item, t, forward, rows.recent + (t - first + 1) * row, earlier, loss,
                       beta, rows.gradient)
            emit(backward, earlier)
            beta, earlier = earlier, beta
        end = first


cdef void task(void* context, Py_ssize_t item, int thread) noexcept nogil:
    cdef const CtcCall* call = <CtcCall*>context
    cdef Py_ssize_t length = max(call.lengths[item], 0), row = row_for(call.label_counts[item])
    cdef double* memory = call.scratch + thread * call.thread_size
    cdef Rows rows = rows_in(memory, row, length)
    cdef Lattice forward, backward
    cdef double loss = 0
    forward.scores = backward.scores = rows.scores
    if call.lengths[item] >= 0:
        prepare(&forward, call, item, False, memory)
        loss = forward_pass(&forward, length, rows)
    if loss == INFINITY and call.zero_infinity:
        loss, length = 0, 0
    call.losses[item] = loss
    if not call.out.data:
        return
    length = length if call.factors[item] else 0
    if length < call.steps:
        fill_steps(call, item, length, call.steps, 0, rows.gradient)
    if length and abs(loss) < INFINITY:
        prepare(&backward, call, item, True, memory + row)
        backward_pass(call, item, &forward, &backward, loss, rows)
    else:
        fill_steps(call, item, 0, length, NAN, rows.gradient)


def evaluate(cnp.ndarray scores, alignment, cnp.ndarray factors, out, cnp.ndarray losses, *,
             Py_ssize_t blank, bint zero_infinity):
    """`alignment` is a checked lossext._losses.sequence.Alignment; its arrays are contiguous int64,
    and `factors` and `losses` contiguous float64."""
    cdef CtcCall call
    cdef Frame frame
    cdef cnp.ndarray labels = alignment.labels, starts = alignment.starts
    cdef cnp.ndarray label_counts = alignment.label_counts, lengths = alignment.lengths
    c_frame(&frame, scores)
    bind(&call.scores, scores, &frame)
    bind(&call.out, out, &frame)
    call.steps, call.batch, call.classes = scores.shape[0], scores.shape[1], scores.shape[2]
    call.strides[:] = [scores.strides[0], scores.strides[1], scores.strides[2]]
    call.labels, call.starts = <int64_t*>labels.data, <int64_t*>starts.data
    call.label_counts, call.lengths = <int64_t*>label_counts.data, <int64_t*>lengths.data
    call.factors, call.losses = <double*>factors.data, <double*>losses.data
    call.blank, call.zero_infinity = blank, zero_infinity

    cdef Py_ssize_t item, length, row, work = 0, size = 0
    for item in range(call.batch):
        length, row = max(call.lengths[item], 0), row_for(call.label_counts[item])
        size = max(size, scratch_rows(length, row) * row)
        work += 16 * length * row + call.steps * call.classes
    call.thread_size = size + ceil_div(min(call.classes, <Py_ssize_t>CLASS_BLOCK), LANES) * LANES
    cdef int team = team_size(call.batch, work)
    _owner = allocate(team * call.thread_size * sizeof(double), <void**>&call.scratch)
    with nogil:
        run(task, &call, call.batch, team)
