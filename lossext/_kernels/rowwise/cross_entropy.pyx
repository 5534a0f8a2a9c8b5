"""Formulas of cross-entropy, with the log-softmax fused. Throughout, p = softmax(x)."""

from libc.math cimport INFINITY

from ..arrays.request cimport DIAGONAL, HVP, SAVE, VALUE
from ..simd.vmath cimport exp_nonpositive, log1p, real, select, times
from .broadcast cimport shift_items, weigh
from .reductions cimport find_max, find_sum, find_top, pick, sum_apart
from .softmax cimport (LOG_SUM, MAX, SUMMARY, TOP_COMPLEMENT, add_gradient_for, centre, find_target,
                       focal_term, hessian_diagonal, negative_log_p, shifted, softmax, softmax_hvp,
                       unless_tied)
from .tiles cimport ITEMS, Tile, dispatch_type, fetch_ahead, item_of, make_formula

# ---- labels, to first order

cdef struct Labelled:
    double gamma, label_smoothing  # of which at least one is 0


cdef inline void exponentiate(const Tile* tile, bint by_item, const real* x, const real* maximum,
                              real* e) noexcept nogil:
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        fetch_ahead(tile, r)
        for j in range(width):
            i = r * width + j
            e[i] = exp_nonpositive(shifted(x[i], maximum[item_of(by_item, r, j)]))


cdef inline void find_distances(const Tile* tile, bint by_item, real share, const real* x,
                                const real* maximum, real* to) noexcept nogil:
    """share (max - x)."""
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = -share * shifted(x[i], maximum[item_of(by_item, r, j)])


cdef void labelled_tile(const Tile* tile, real* value) noexcept nogil:
    """L = w f(c), for c = -log p[label] and the label's class weight w, in the fewest passes.

    f(c) is c, or the focal term for a gamma above 0. The gradient is w f'(c) (p - one_hot). The
    tile gets e = exp(x - max), and 1 / sum(e) joins the item's factor. At the label, p - 1 is minus
    the sum of the other classes, so that a confident right answer keeps its digits.

    Smoothing by s, which comes without class weights, gives each of C classes the target s / C and
    the label 1 - s more. So e loses s sum(e) / C at each class, and gains s sum(e) at the label.
    """
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* class_weight = <const real*>tile.class_input
    cdef real* e = <real*>tile.gradient[0]
    cdef real* factor = <real*>tile.factor
    cdef real maximum[ITEMS]
    cdef real label_logit[ITEMS]
    cdef real label_e[ITEMS]
    cdef real others[ITEMS]
    cdef real scale[ITEMS]  # of e, in the gradient
    cdef real distances[ITEMS]
    cdef real lost[ITEMS]  # by each e, to smoothing
    cdef const Labelled* options = <Labelled*>tile.options
    cdef real rest, first, second, gamma = <real>options.gamma
    cdef real share = <real>(options.label_smoothing / tile.classes)
    cdef real of_label = <real>(1 - options.label_smoothing)
    cdef Py_ssize_t k, items = tile.items
    find_max(tile, x, &maximum[0])
    if share:
        if tile.by_item:
            find_distances(tile, True, share, x, &maximum[0], e)
        else:
            find_distances(tile, False, share, x, &maximum[0], e)
        find_sum(tile, e, &distances[0])
    if tile.by_item:
        exponentiate(tile, True, x, &maximum[0], e)
    else:
        exponentiate(tile, False, x, &maximum[0], e)
    pick(tile, x, tile.label_index, &label_logit[0])
    sum_apart(tile, tile.label_index, e, &label_e[0], &others[0])
    for k in range(items):
        rest = unless_tied(others[k] + (label_e[k] - <real>1), maximum[k])
        value[k] = log1p(rest) - times(of_label, shifted(label_logit[k], maximum[k]))
        scale[k] = <real>1 / (<real>1 + rest)
    if share:
        for k in range(items):
            value[k] += distances[k]
            lost[k] = share * (others[k] + label_e[k])
            # Two forms of one number. Each cancels where the other does not.
            others[k] = select(label_e[k] > others[k],
                               others[k] - <real>(tile.classes - 1) * lost[k],
                               of_label * (others[k] + label_e[k]) + lost[k] - label_e[k])
    if gamma:
        for k in range(items):
            value[k] = focal_term(value[k], label_e[k] * scale[k], others[k] * scale[k], gamma,
                                  &first, &second)
            scale[k] *= first
    if class_weight:
        for k in range(items):
            factor[k] = class_weight[tile.label[k]]
    for k in range(items):
        value[k] = times(factor[k], value[k])
        factor[k] = times(factor[k], scale[k])
    if tile.order == VALUE:
        return
    if share:
        shift_items(tile, &lost[0], e)
    for k in range(items):
        e[tile.label_index[k]] = -others[k]


cdef void on_labelled(const Tile* tile) noexcept nogil:
    dispatch_type(tile, labelled_tile[float], labelled_tile[double])


def labelled(*, double gamma=0, double label_smoothing=0):
    cdef Labelled options = Labelled(gamma=gamma, label_smoothing=label_smoothing)
    return make_formula(on_labelled, 0, &options, sizeof(options))


# ---- any target, to second order

cdef struct General:
    double label_smoothing, z_loss


cdef inline void find_terms(const Tile* tile, bint by_item, const real* target, const real* summary,
                            real* to) noexcept nogil:
    """target (x - max)."""
    cdef const real* x = <const real*>tile.array[0]
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = times(target[i], shifted(x[i], summary[MAX + item_of(by_item, r, j)]))


cdef inline void find_grad_target(const Tile* tile, bint by_item, const real* target,
                                  const real* summary, real* to) noexcept nogil:
    """-log p, and 0 where that alone is infinite."""
    cdef const real* x = <const real*>tile.array[0]
    cdef real nll
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            nll = negative_log_p(x[i], summary, item_of(by_item, r, j))
            to[i] = select((nll == <real>INFINITY) & (target[i] == 0), <real>0, nll)


cdef inline void find_gradient(const Tile* tile, bint by_item, const real* total,
                               const real* target, real* p) noexcept nogil:
    """total p - target, in place of p."""
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            p[i] = total[item_of(by_item, r, j)] * p[i] - target[i]


cdef void find_hvps(const Tile* tile, const real* p, const Py_ssize_t* top, const real* summary,
                    real scale) noexcept nogil:
    """For steps u of x and v of the target, the HVP of x is H u plus the gradient for the target v.
    That of the target is -scale weight (u - p.u)."""
    cdef real* hvp = <real*>tile.hessian[0]
    cdef real* centred = <real*>tile.work[1]
    cdef real* target_step = centred  # once that has been used
    cdef real mean[ITEMS]
    centre(tile, p, top, <const real*>tile.vector[0], centred, &mean[0])
    if tile.hessian[1]:
        weigh(tile, centred, -scale, <real>0, <real*>tile.hessian[1])
    if not hvp:
        return
    softmax_hvp(tile, p, <real*>tile.item_output[0], <real*>tile.item_output[1], centred, &mean[0],
                hvp)
    if tile.vector[1]:
        weigh(tile, <const real*>tile.vector[1], scale, <real>0, target_step)
        add_gradient_for(tile, p, top, summary, target_step, hvp)


cdef void general_tile(const Tile* tile, real* value) noexcept nogil:
    """L = -sum(t log p) + z_loss w Z^2, for the weighted, smoothed target t, the label's class
    weight w and Z = logsumexp(x).

    With T = sum(t) + 2 z_loss w Z, the gradient is T p - t, and the Hessian has the weights T and
    2 z_loss w (softmax.pyx). The top class is kept apart, as in `add_gradient_for`.
    """
    cdef const General* general = <General*>tile.options
    cdef real* p = <real*>(tile.hessian[0] if tile.order == SAVE else tile.gradient[0])
    cdef real* target = <real*>tile.work[0]
    cdef real* terms = <real*>tile.work[1]
    cdef real* jacobian_weight = <real*>tile.item_output[0]
    cdef real* outer_weight = <real*>tile.item_output[1]
    cdef real* factor = <real*>tile.factor
    cdef real scale = <real>(1 - general.label_smoothing), z_loss = <real>general.z_loss
    cdef real total, log_sum_exp, z_gradient
    cdef real summary[SUMMARY]
    cdef real label_weight[ITEMS]
    cdef real top_target[ITEMS]
    cdef real other_targets[ITEMS]
    cdef real top_gradient[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t k, items = tile.items

    find_target(tile, scale, <real>(general.label_smoothing / tile.classes), target,
                &label_weight[0])
    softmax(tile, <const real*>tile.array[0], <real>1, p, top, &summary[0])
    sum_apart(tile, top, target, &top_target[0], &other_targets[0])
    if tile.by_item:
        find_terms(tile, True, target, &summary[0], terms)
    else:
        find_terms(tile, False, target, &summary[0], terms)
    find_sum(tile, terms, value)
    for k in range(items):
        total = top_target[k] + other_targets[k]
        log_sum_exp = summary[MAX + k] + summary[LOG_SUM + k]
        outer_weight[k] = label_weight[k] * (z_loss + z_loss)
        z_gradient = times(outer_weight[k], log_sum_exp)
        jacobian_weight[k] = total + z_gradient
        other_targets[k] += z_gradient
        # Only a label's class weight can switch a whole item off.
        factor[k] = select((total == 0) & (tile.label != NULL), <real>0, <real>1)
        value[k] = times(factor[k], total * summary[LOG_SUM + k] - value[k]
                         + times(z_gradient, <real>0.5 * log_sum_exp))
    if tile.order == VALUE or tile.order == SAVE:
        return

    if tile.order == DIAGONAL:
        hessian_diagonal(tile, p, top, &summary[0], jacobian_weight, outer_weight)
    elif tile.order == HVP:
        find_hvps(tile, p, top, &summary[0], scale)
    if tile.gradient[1]:
        if tile.by_item:
            find_grad_target(tile, True, target, &summary[0], terms)
        else:
            find_grad_target(tile, False, target, &summary[0], terms)
        weigh(tile, terms, scale, <real>0, <real*>tile.gradient[1])
    # Last, since the gradient takes the place of p.
    for k in range(items):
        top_gradient[k] = other_targets[k] * p[top[k]] - top_target[k] * summary[TOP_COMPLEMENT + k]
    if tile.by_item:
        find_gradient(tile, True, jacobian_weight, target, p)
    else:
        find_gradient(tile, False, jacobian_weight, target, p)
    for k in range(items):
        p[top[k]] = top_gradient[k]


cdef void on_general(const Tile* tile) noexcept nogil:
    dispatch_type(tile, general_tile[float], general_tile[double])


def general(*, double label_smoothing, double z_loss):
    cdef General options = General(label_smoothing=label_smoothing, z_loss=z_loss)
    return make_formula(on_general, 2, &options, sizeof(options))


# ---- HVPs with a saved Hessian

cdef void saved_product_tile(const Tile* tile, real* value) noexcept nogil:
    """Its gradient is H u. The arrays are the saved p and u; the item inputs are H's weights."""
    cdef const real* p = <const real*>tile.array[0]
    cdef const real* jacobian_weight = <real*>tile.item_input[0]
    cdef const real* outer_weight = <real*>tile.item_input[1]
    cdef real* factor = <real*>tile.factor
    cdef real* to = <real*>tile.gradient[0]
    cdef real largest[ITEMS]
    cdef real mean[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t k
    find_top(tile, p, &largest[0], top)
    centre(tile, p, top, <const real*>tile.array[1], to, &mean[0])
    softmax_hvp(tile, p, jacobian_weight, outer_weight, to, &mean[0], to)
    for k in range(tile.items):
        value[k] = 0
        factor[k] = select((jacobian_weight[k] == 0) & (outer_weight[k] == 0), <real>0, <real>1)


cdef void on_saved_product(const Tile* tile) noexcept nogil:
    dispatch_type(tile, saved_product_tile[float], saved_product_tile[double])


def saved_product():
    return make_formula(on_saved_product, 0, NULL, 0)
