# The hinges max(0, 1 - x[label] + x[rival]) between an item's labels and its other classes.

from libc.math cimport NAN
from libc.stdint cimport int64_t

from ..arrays.operands cimport Operand, read
from ..arrays.outcomes cimport BLOCK
from ..simd.sums cimport block_sum
from ..simd.vmath cimport is_infinite, real, select, times
from .softmax cimport shifted

cdef enum:
    FEW_LABELS = 192  # up to here, comparing each with every class beats sorting them by score
    LABEL_ARRAYS = 6

ctypedef fused sortable:
    float
    double
    int64_t

# One item's labels. Each array has room for one more, and the untyped ones hold `real`.
cdef struct LabelSet:
    Py_ssize_t count
    Py_ssize_t met  # how many lie in the blocks so far
    # By class:
    int64_t* ids
    void* scores
    int64_t* beaten  # by how many rivals
    # By score, where they are many:
    void* ordered
    void* spans  # summed distances down to the lower labels
    int64_t* rivals_at  # at m, how many beat just the lowest m labels


cdef inline void sift(sortable* x, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    cdef sortable moved = x[at]
    cdef Py_ssize_t child = 2 * at + 1
    while child < n:
        child += child + 1 < n and x[child + 1] > x[child]
        if x[child] <= moved:
            break
        x[at] = x[child]
        at, child = child, 2 * child + 1
    x[at] = moved


cdef inline void heap_sort(sortable* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in reversed(range(n // 2)):
        sift(x, i, n)
    for i in range(n - 1, 0, -1):
        x[0], x[i] = x[i], x[0]
        sift(x, 0, i)


cdef inline void order_labels(LabelSet* labels, const Operand* input, Py_ssize_t start,
                              real* buffer) noexcept nogil:
    """Given their ids, and the position in `input` of the item's first class."""
    cdef real* scores = <real*>labels.scores
    cdef real* ordered = <real*>labels.ordered
    cdef double span = 0
    cdef Py_ssize_t j, count = labels.count
    heap_sort(labels.ids, count)
    labels.met = 0
    for j in range(count):
        scores[j], labels.beaten[j] = read(input, start + labels.ids[j], 1, buffer)[0], 0
    if count <= FEW_LABELS:
        return
    for j in range(count):
        ordered[j], labels.rivals_at[j + 1] = scores[j], 0
    heap_sort(ordered, count)
    for j in range(count):
        span += times(<real>j, shifted(ordered[j], ordered[j - (j > 0)]))
        (<real*>labels.spans)[j] = <real>span


cdef inline void count_beaten(const LabelSet* labels, const real* x, Py_ssize_t n, real margin,
                              Py_ssize_t* to) noexcept nogil:
    """For each x, how many of the ordered scores lie below x + margin.

    The binary searches advance side by side, so that none waits for its own last probe.
    """
    cdef const real* ordered = <real*>labels.ordered
    cdef Py_ssize_t i, half, left = labels.count
    for i in range(n):
        to[i] = 0
    while left:
        half = max(left // 2, 1)
        for i in range(n):
            to[i] += half & -<Py_ssize_t>((x[i] - ordered[to[i] + half - 1]) + margin > 0)
        left -= half


cdef inline void meet_many(LabelSet* labels, const real* x, const real* rival, Py_ssize_t n,
                           real* gradient, real* terms) noexcept nogil:
    """Each rival finds the m labels that it beats by a search among their ordered scores. Its terms
    are m times its gap to the highest of them, plus that label's span."""
    cdef const real* ordered = <real*>labels.ordered
    cdef real one = 1
    cdef Py_ssize_t found[BLOCK]
    cdef Py_ssize_t i, m
    count_beaten(labels, x, n, one, &found[0])
    for i in range(n):
        m = found[i]
        if rival[i] and m:
            gradient[i] = m
            terms[i] = m * ((x[i] - ordered[m - 1]) + one) + (<real*>labels.spans)[m - 1]
            labels.rivals_at[m] += 1
        if rival[i] and is_infinite(x[i]) and x[i] in (ordered[0], ordered[labels.count - 1]):
            terms[i] = NAN


cdef inline void meet_few(LabelSet* labels, const real* x, const real* rival, Py_ssize_t n,
                          real* gradient, real* terms) noexcept nogil:
    cdef real one = 1, zero = 0, label_score, gap
    cdef Py_ssize_t i, j
    cdef int beaten
    for j in range(labels.count):
        label_score, beaten = (<real*>labels.scores)[j], 0
        for i in range(n):
            gap = times(rival[i], max((x[i] - label_score) + one, zero))
            terms[i] += gap
            gradient[i] += select(gap > 0, one, zero)
            beaten += gap > 0
        labels.beaten[j] += beaten


cdef inline double meet_rivals(LabelSet* labels, const real* x, Py_ssize_t first, Py_ssize_t n,
                               real* gradient) noexcept nogil:
    """The sum of the hinges for the next block of classes, from class `first` on. `gradient` gets
    how many labels each rival beats."""
    cdef real rival[BLOCK]
    cdef real terms[BLOCK]
    cdef Py_ssize_t i
    for i in range(n):
        rival[i], gradient[i], terms[i] = 1, 0, select(x[i] == x[i], <real>0, x[i])
    while labels.met < labels.count and labels.ids[labels.met] < first + n:
        rival[labels.ids[labels.met] - first] = 0
        labels.met += 1
    if labels.count <= FEW_LABELS:
        meet_few(labels, x, &rival[0], n, gradient, &terms[0])
    else:
        meet_many(labels, x, &rival[0], n, gradient, &terms[0])
    return block_sum(&terms[0], n)


cdef inline Py_ssize_t finish_labels(LabelSet* labels, real* like) noexcept nogil:
    """Once all the rivals are met, leave each distinct label in `ids` and its violated pairs in
    `beaten`. Returns how many there are."""
    cdef Py_ssize_t j, below, distinct = 0, count = labels.count
    if count > FEW_LABELS:
        for j in reversed(range(1, count)):
            labels.rivals_at[j] += labels.rivals_at[j + 1]
        for j in range(count):
            count_beaten(labels, <real*>labels.scores + j, 1, <real>0, &below)
            labels.beaten[j] = labels.rivals_at[min(below + 1, count)]
    for j in range(count):
        if j and labels.ids[j] == labels.ids[distinct - 1]:
            labels.beaten[distinct - 1] += labels.beaten[j]
        else:
            labels.ids[distinct], labels.beaten[distinct] = labels.ids[j], labels.beaten[j]
            distinct += 1
    return distinct
