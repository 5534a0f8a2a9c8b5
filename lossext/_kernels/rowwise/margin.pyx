"""Formulas of the margin losses over many classes."""

from libc.math cimport NAN

from ..arrays.jobs cimport DIAGONAL, VALUE
from ..simd.logistic cimport COST_P, COST_Q, P, PARTS, Q, logistic, logistic_slope
from .softmax cimport below
from .targets cimport weigh
from .tiles cimport ITEMS, Tile, dispatch, find_sum, item_of, place_of
from ..simd.vmath cimport at_least, is_infinite, real, select, times

cdef enum:
    FEW_LABELS = 192  # up to here, comparing each with every class beats sorting them


cdef inline void sum_to_label(const Tile* tile, bint by_item, real* x, real sign) noexcept nogil:
    """Each label's place gets `sign` times the sum of the other classes."""
    cdef real total[ITEMS]
    cdef Py_ssize_t k
    for k in range(tile.items):
        x[place_of(tile, by_item, k, tile.label[k])] = 0
    find_sum(tile, x, &total[0])
    for k in range(tile.items):
        x[place_of(tile, by_item, k, tile.label[k])] = sign * total[k]


cdef inline void _multi_margin(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* v = <const real*>tile.vector[0]
    cdef const real* class_weight = <const real*>tile.class_weight
    cdef real* slope = <real*>tile.gradient[0]
    cdef real* second = <real*>tile.product[0]
    cdef real* terms = <real*>tile.work[0]
    cdef real* factor = <real*>tile.factor
    cdef real margin = <real>tile.option[1], one = 1, zero = 0, gap
    cdef real power = <real>tile.option[0], bend = power * (power - one)
    cdef real own[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, items = tile.items
    for k in range(items):
        own[k] = x[place_of(tile, by_item, k, tile.label[k])]
        factor[k] = (class_weight[tile.label[k]] if class_weight else one) / <real>tile.classes
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            gap = at_least((x[i] - own[item_of(by_item, r, j)]) + margin, zero)
            slope[i] = select(power == 2, gap + gap, select(gap > 0, one, zero))
            terms[i] = gap * select(power == 2, gap, one)
    for k in range(items):
        terms[place_of(tile, by_item, k, tile.label[k])] = select(own[k] == own[k], zero, own[k])
    find_sum(tile, terms, value)
    for k in range(items):
        value[k] = times(factor[k], value[k])
    if tile.order == DIAGONAL:
        for i in range(tile.rows * width):
            second[i] = select(slope[i] > 0, bend, zero)
        sum_to_label(tile, by_item, second, one)
    elif second:
        for k in range(items):
            own[k] = v[place_of(tile, by_item, k, tile.label[k])]
        for r in range(tile.rows):
            for j in range(width):
                i = r * width + j
                second[i] = select(slope[i] > 0, bend, zero) * (v[i] - own[item_of(by_item, r, j)])
        sum_to_label(tile, by_item, second, -one)
    if tile.order != VALUE:
        sum_to_label(tile, by_item, slope, -one)


cdef api void multi_margin(const Tile* tile) noexcept nogil:
    dispatch(tile, _multi_margin[float], _multi_margin[double])


cdef inline void _soft_margin(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef const real* v = <const real*>tile.vector[0]
    cdef const real* target_step = <const real*>tile.vector[1]
    cdef real* slope = <real*>tile.gradient[0]
    cdef real* by_target = <real*>tile.gradient[1]
    cdef real* second = <real*>tile.product[0]
    cdef real* terms = <real*>tile.work[0]
    cdef real* spread = <real*>tile.work[1]
    cdef real s[PARTS]
    cdef real one = 1, zero = 0, share = one / <real>tile.classes
    cdef Py_ssize_t i, size = tile.rows * tile.width
    for i in range(size):
        logistic(x[i], &s[0])
        terms[i] = times(t[i], s[COST_P]) + times(one - t[i], s[COST_Q])
        slope[i] = logistic_slope(x[i], &s[0], t[i], one - t[i])
        spread[i] = s[P] * s[Q]
    if by_target:
        for i in range(size):
            by_target[i] = select(is_infinite(x[i]) & (terms[i] == 0), zero, x[i])
        weigh(tile, by_item, by_target, -share, zero, by_target)
    weigh(tile, by_item, terms, share, zero, terms)
    find_sum(tile, terms, value)
    if tile.order != VALUE:
        weigh(tile, by_item, slope, share, zero, slope)
    if tile.product[1]:
        weigh(tile, by_item, v, -share, zero, <real*>tile.product[1])
    if second:
        for i in range(size if v else 0):
            spread[i] *= v[i]
        for i in range(size if target_step else 0):
            spread[i] -= target_step[i]
        weigh(tile, by_item, spread, share, zero, second)


cdef api void soft_margin(const Tile* tile) noexcept nogil:
    dispatch(tile, _soft_margin[float], _soft_margin[double])


# ---- the multilabel margin, an item at a time

cdef inline void sift(real* x, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    cdef real moved = x[at]
    cdef Py_ssize_t child = 2 * at + 1
    while child < n:
        child += child + 1 < n and x[child + 1] > x[child]
        if x[child] <= moved:
            break
        x[at] = x[child]
        at, child = child, 2 * child + 1
    x[at] = moved


cdef void heap_sort(real* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in reversed(range(n // 2)):
        sift(x, i, n)
    for i in range(n - 1, 0, -1):
        x[0], x[i] = x[i], x[0]
        sift(x, 0, i)


cdef inline Py_ssize_t count_beaten(const real* ordered, Py_ssize_t n, real x,
                                    real margin) noexcept nogil:
    """How many of the ordered scores lie below x + margin, with no branch to mispredict."""
    cdef Py_ssize_t half, low = 0
    while n > 1:
        half = n // 2
        low += half & -<Py_ssize_t>((x - ordered[low + half - 1]) + margin > 0)
        n -= half
    return low + ((x - ordered[low]) + margin > 0)


cdef inline void many_labels(const real* x, const real* listed, Py_ssize_t count,
                             Py_ssize_t classes, const real* rival, real* slope, real* terms,
                             real** work) noexcept nogil:
    """Each rival finds the labels that it beats by a search among their ordered scores."""
    cdef real* ordered = work[0]
    cdef real* spans = work[1]  # the sum of the distances down to the lower labels
    cdef real* beaten = work[2]  # by how many rivals
    cdef real one = 1
    cdef double span = 0
    cdef Py_ssize_t i, j, m
    for j in range(count):
        ordered[j], beaten[j] = x[<Py_ssize_t>listed[j]], 0
    heap_sort(ordered, count)
    for j in range(count):
        span += times(<real>j, below(ordered[j], ordered[j - (j > 0)]))
        spans[j] = <real>span
    for i in range(classes):
        m = count_beaten(ordered, count, x[i], one) if rival[i] else 0
        if m:
            slope[i] = m
            terms[i] = m * ((x[i] - ordered[m - 1]) + one) + spans[m - 1]
            beaten[m - 1] += one
        if rival[i] and is_infinite(x[i]) and (x[i] == ordered[0] or x[i] == ordered[count - 1]):
            terms[i] = NAN
    for j in reversed(range(count - 1)):
        beaten[j] += beaten[j + 1]
    for j in range(count):
        i = <Py_ssize_t>listed[j]
        slope[i] -= beaten[count_beaten(ordered, count, x[i], <real>0)]


cdef inline void few_labels(const real* x, const real* listed, Py_ssize_t count,
                            Py_ssize_t classes, const real* rival, real* slope,
                            real* terms) noexcept nogil:
    cdef real one = 1, zero = 0, own, gap
    cdef Py_ssize_t i, j
    cdef int beaten
    for j in range(count):
        own, beaten = x[<Py_ssize_t>listed[j]], 0
        for i in range(classes):
            gap = times(rival[i], at_least((x[i] - own) + one, zero))
            terms[i] += gap
            slope[i] += select(gap > 0, one, zero)
            beaten += gap > 0
        slope[<Py_ssize_t>listed[j]] -= beaten


cdef inline void _multilabel_margin(const Tile* tile, real* value) noexcept nogil:
    """Array 1 lists each item's labels up to the first -1. They are checked unless it is masked."""
    cdef Py_ssize_t r, i, count, classes = tile.classes
    cdef const real* x
    cdef const real* listed
    cdef real* slope
    cdef real* terms
    cdef real* rival = <real*>tile.work[1]
    for r in range(tile.items):
        x, listed = (<const real*>tile.array[0] + r * classes,
                     <const real*>tile.array[1] + r * classes)
        slope, terms = <real*>tile.gradient[0] + r * classes, <real*>tile.work[0] + r * classes
        for i in range(classes):
            rival[i], slope[i] = 1, 0
            terms[i] = select(x[i] == x[i], <real>0, x[i])
        count = 0
        while count < classes and 0 <= listed[count] < classes:
            rival[<Py_ssize_t>listed[count]] = 0
            count += 1
        if count <= FEW_LABELS and classes < 1 << 30:
            few_labels(x, listed, count, classes, rival, slope, terms)
        elif count:
            many_labels(x, listed, count, classes, rival, slope, terms, <real**>&tile.work[2])
    find_sum(tile, <real*>tile.work[0], value)
    for r in range(tile.items):
        (<real*>tile.factor)[r] = <real>1 / <real>classes
        value[r] /= <real>classes
    for i in range(tile.items * classes if tile.product[0] else 0):
        (<real*>tile.product[0])[i] = 0


cdef api void multilabel_margin(const Tile* tile) noexcept nogil:
    """Needs tiles by item."""
    if tile.wide:
        _multilabel_margin(tile, <double*>tile.value)
    else:
        _multilabel_margin(tile, <float*>tile.value)
