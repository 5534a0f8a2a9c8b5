"""Formulas of the margin losses over C classes. Class weights are w."""

from ..arrays.request cimport DIAGONAL, VALUE
from ..simd.logistic cimport NLL_P, NLL_Q, P, PARTS, Q, logistic, logistic_gradient
from ..simd.vmath cimport is_infinite, real, select, times
from .broadcast cimport add_multiple, measure_from, multiply_by, weigh
from .reductions cimport find_sum, pick
from .tiles cimport ITEMS, Tile, dispatch_type, fill, item_of, make_formula

cdef struct MultiMargin:
    double power, margin


cdef void sum_to_label(const Tile* tile, real* x, real sign) noexcept nogil:
    """Each label gets `sign` times the sum of the other classes."""
    cdef real total[ITEMS]
    cdef Py_ssize_t k
    for k in range(tile.items):
        x[tile.label_index[k]] = 0
    find_sum(tile, x, &total[0])
    for k in range(tile.items):
        x[tile.label_index[k]] = sign * total[k]


cdef void margin_second_order(const Tile* tile, const real* gradient, real second) noexcept nogil:
    """Each active gap has that second derivative, between its own class and the label."""
    cdef const real* u = <const real*>tile.vector[0]
    cdef real* to = <real*>tile.hessian[0]
    cdef real label_step[ITEMS]
    cdef Py_ssize_t i, size = tile.rows * tile.width
    if tile.order == DIAGONAL:
        fill(to, size, <real>1)
    else:
        pick(tile, u, tile.label_index, &label_step[0])
        measure_from(tile, &label_step[0], u, to)
    for i in range(size):
        to[i] *= select(gradient[i] > 0, second, <real>0)
    sum_to_label(tile, to, <real>(1 if tile.order == DIAGONAL else -1))


cdef inline void find_gaps(const Tile* tile, bint by_item, const real* label_score, real* terms,
                           real* gradient) noexcept nogil:
    cdef const MultiMargin* options = <MultiMargin*>tile.options
    cdef const real* x = <const real*>tile.array[0]
    cdef real margin = <real>options.margin, power = <real>options.power, one = 1, zero = 0, gap
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            gap = max((x[i] - label_score[item_of(by_item, r, j)]) + margin, zero)
            gradient[i] = select(power == 2, gap + gap, select(gap > 0, one, zero))
            terms[i] = gap * select(power == 2, gap, one)


cdef void multi_margin_tile(const Tile* tile, real* value) noexcept nogil:
    """L = w[label] / C sum(gap^power) over the other classes, for a power of 1 or 2 and
    gap = max(0, margin - x[label] + x). The label's gradient is minus the sum of the others'."""
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* class_weight = <const real*>tile.class_input
    cdef real* gradient = <real*>tile.gradient[0]
    cdef real* terms = <real*>tile.work[0]
    cdef real* factor = <real*>tile.factor
    cdef real power = <real>(<MultiMargin*>tile.options).power, one = 1, zero = 0
    cdef real label_score[ITEMS]
    cdef Py_ssize_t k, items = tile.items
    pick(tile, x, tile.label_index, &label_score[0])
    for k in range(items):
        factor[k] = (class_weight[tile.label[k]] if class_weight else one) / <real>tile.classes
    if tile.by_item:
        find_gaps(tile, True, &label_score[0], terms, gradient)
    else:
        find_gaps(tile, False, &label_score[0], terms, gradient)
    for k in range(items):  # the label has no term, but passes on a NaN
        terms[tile.label_index[k]] = select(label_score[k] == label_score[k], zero, label_score[k])
    find_sum(tile, terms, value)
    for k in range(items):
        value[k] = times(factor[k], value[k])
    if tile.hessian[0]:
        margin_second_order(tile, gradient, power * (power - one))
    if tile.order != VALUE:
        sum_to_label(tile, gradient, -one)


cdef void on_multi_margin(const Tile* tile) noexcept nogil:
    dispatch_type(tile, multi_margin_tile[float], multi_margin_tile[double])


def multi_margin(*, int p, double margin):
    cdef MultiMargin options = MultiMargin(power=p, margin=margin)
    return make_formula(on_multi_margin, 1, &options, sizeof(options))


cdef inline void weigh_classes(const Tile* tile, real* x) noexcept nogil:
    if tile.class_input:
        weigh(tile, x, <real>1, <real>0, x)


cdef void soft_margin_tile(const Tile* tile, real* value) noexcept nogil:
    """L = sum(w (-t log P - (1 - t) log Q)) / C, for P = sigmoid(x) and Q = 1 - P.

    1 / C is the item's factor. Before that and w: L_x = P - t, L_t = -x, L_xx = P Q and
    L_xt = -1.
    """
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef const real* input_step = <const real*>tile.vector[0]
    cdef const real* target_step = <const real*>tile.vector[1]
    cdef real* gradient = <real*>tile.gradient[0]
    cdef real* grad_target = <real*>tile.gradient[1]
    cdef real* hvp = <real*>tile.hessian[0]
    cdef real* terms = <real*>tile.work[0]
    cdef real* second_order = <real*>tile.work[1]
    cdef real s[PARTS]
    cdef real one = 1, zero = 0, over_c = one / <real>tile.classes
    cdef Py_ssize_t i, size = tile.rows * tile.width
    for i in range(size):
        logistic(x[i], &s[0])
        terms[i] = times(t[i], s[NLL_P]) + times(one - t[i], s[NLL_Q])
        gradient[i] = logistic_gradient(x[i], &s[0], t[i], one - t[i])
        second_order[i] = s[P] * s[Q]
    if grad_target:
        for i in range(size):
            grad_target[i] = select(is_infinite(x[i]) & (terms[i] == 0), zero, x[i])
        weigh(tile, grad_target, -one, zero, grad_target)
    weigh_classes(tile, terms)
    find_sum(tile, terms, value)
    for i in range(tile.items):
        value[i] *= over_c
        (<real*>tile.factor)[i] = over_c
    if tile.order != VALUE:
        weigh_classes(tile, gradient)
    if tile.hessian[1]:
        weigh(tile, input_step, -one, zero, <real*>tile.hessian[1])
    if hvp:
        if input_step:
            multiply_by(tile, input_step, second_order)
        if target_step:
            add_multiple(tile, -one, target_step, second_order)
        weigh(tile, second_order, one, zero, hvp)


cdef void on_soft_margin(const Tile* tile) noexcept nogil:
    dispatch_type(tile, soft_margin_tile[float], soft_margin_tile[double])


def soft_margin():
    return make_formula(on_soft_margin, 2, NULL, 0)
