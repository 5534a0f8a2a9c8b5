"""The softmax p of a tile, its derivatives, and the target of a loss on it.

1 - p loses all its digits for a confident class. So each item's top class, whose exp(x - max) is
exactly 1, is kept apart from the sum s of the rest: log-sum-exp = max + log1p(s), and
1 - p[top] = s / (1 + s).

The Hessian of a softmax loss takes two numbers per item:

    H = jacobian_weight (diag p - p p') + outer_weight p p'
"""

from ..simd.vmath cimport log1p
from .broadcast cimport measure_from, multiply_by, scale_items, shift_items, weigh
from .reductions cimport find_dot, find_sum, find_top, pick, sum_apart
from .tiles cimport class_of, fetch_ahead, fill, item_of


cdef inline void exponentiate(const Tile* tile, bint by_item, const real* x, const real* maximum,
                              real scale, real* to) noexcept nogil:
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        fetch_ahead(tile, r)
        for j in range(width):
            i = r * width + j
            to[i] = exp_nonpositive(shifted(x[i], maximum[item_of(by_item, r, j)]) * scale)


cdef void softmax(const Tile* tile, const real* x, real scale, real* p, Py_ssize_t* top,
                  real* summary) noexcept nogil:
    """p = softmax(scale x); `top` is the index in the tile of each item's largest."""
    cdef real inverse[ITEMS]
    cdef real rest[ITEMS]
    cdef Py_ssize_t k
    find_top(tile, x, summary + MAX, top)
    if tile.by_item:
        exponentiate(tile, True, x, summary + MAX, scale, p)
    else:
        exponentiate(tile, False, x, summary + MAX, scale, p)
    for k in range(tile.items):
        p[top[k]] -= <real>1  # which leaves 0, or a NaN
    find_sum(tile, p, &rest[0])
    for k in range(tile.items):
        p[top[k]] = 1
    for k in range(tile.items):
        rest[k] = unless_tied(rest[k], summary[MAX + k])
        inverse[k] = <real>1 / (<real>1 + rest[k])
        summary[LOG_SUM + k] = log1p(rest[k])
        summary[TOP_COMPLEMENT + k] = rest[k] * inverse[k]
    scale_items(tile, &inverse[0], p)


cdef void centre(const Tile* tile, const real* p, const Py_ssize_t* top, const real* u,
                 real* centred, real* mean) noexcept nogil:
    """u less its mean under p, so that p * centred is the softmax's Jacobian times u.

    Measuring from the top class keeps that class's digits.
    """
    cdef real origin[ITEMS]
    cdef Py_ssize_t k
    pick(tile, u, top, &origin[0])
    measure_from(tile, &origin[0], u, centred)
    find_dot(tile, p, centred, mean)
    shift_items(tile, mean, centred)
    for k in range(tile.items):
        mean[k] += origin[k]


cdef void times_jacobian(const Tile* tile, const real* p, const Py_ssize_t* top, const real* u,
                         real* to) noexcept nogil:
    """The softmax's Jacobian, which is symmetric, times u."""
    cdef real mean[ITEMS]
    centre(tile, p, top, u, to, &mean[0])
    multiply_by(tile, p, to)


cdef inline void hvp_in_layout(const Tile* tile, bint by_item, const real* p,
                               const real* jacobian_weight, const real* outer_weight,
                               const real* centred, const real* mean, real* to) noexcept nogil:
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = p[i] * (jacobian_weight[k] * centred[i] + outer_weight[k] * mean[k])


cdef void softmax_hvp(const Tile* tile, const real* p, const real* jacobian_weight,
                      const real* outer_weight, const real* centred, const real* mean,
                      real* to) noexcept nogil:
    """H u, from what `centre` made of u."""
    if tile.by_item:
        hvp_in_layout(tile, True, p, jacobian_weight, outer_weight, centred, mean, to)
    else:
        hvp_in_layout(tile, False, p, jacobian_weight, outer_weight, centred, mean, to)


cdef inline void diagonal_in_layout(const Tile* tile, bint by_item, const real* p,
                                    const real* jacobian_weight, const real* outer_weight,
                                    real* to) noexcept nogil:
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = p[i] * (jacobian_weight[k] * (<real>1 - p[i]) + outer_weight[k] * p[i])


cdef void hessian_diagonal(const Tile* tile, const real* p, const Py_ssize_t* top,
                           const real* summary, const real* jacobian_weight,
                           const real* outer_weight) noexcept nogil:
    cdef real* to = <real*>tile.hessian[0]
    cdef Py_ssize_t i, k
    if tile.by_item:
        diagonal_in_layout(tile, True, p, jacobian_weight, outer_weight, to)
    else:
        diagonal_in_layout(tile, False, p, jacobian_weight, outer_weight, to)
    for k in range(tile.items):
        i = top[k]
        to[i] = p[i] * (jacobian_weight[k] * summary[TOP_COMPLEMENT + k] + outer_weight[k] * p[i])


# ---- targets

cdef inline void fill_by_class(const Tile* tile, bint by_item, real scale, const real* of_class,
                               real* to) noexcept nogil:
    cdef Py_ssize_t r, j, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            to[r * width + j] = scale * of_class[class_of(by_item, r, j)]


cdef void find_target(const Tile* tile, real scale, real offset, real* target,
                      real* label_weight) noexcept nogil:
    """class weight * (scale t + offset), for the probabilities or the one-hot labels t.
    `label_weight` gets the class weight of each item's label, or 1."""
    cdef const real* class_weight = <const real*>tile.class_input
    cdef Py_ssize_t k
    fill(label_weight, tile.items, <real>1)
    if not tile.label:
        weigh(tile, <const real*>tile.array[1], scale, offset, target)
        return
    if not class_weight:
        fill(target, tile.rows * tile.width, offset)
    elif tile.by_item:
        fill_by_class(tile, True, offset, class_weight, target)
    else:
        fill_by_class(tile, False, offset, class_weight, target)
    for k in range(tile.items):
        if class_weight:
            label_weight[k] = class_weight[tile.label[k]]
        target[tile.label_index[k]] += scale * label_weight[k]


cdef inline void add_residual(const Tile* tile, bint by_item, const real* total, const real* p,
                              const real* target, real* to) noexcept nogil:
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] += total[item_of(by_item, r, j)] * p[i] - target[i]


cdef void add_gradient_for(const Tile* tile, const real* p, const Py_ssize_t* top,
                           const real* summary, real* target, real* to) noexcept nogil:
    """Add p sum(target) - target, the gradient of -sum(target log p). `target` is used up.

    At the top class that is p others - target (1 - p), which does not cancel.
    """
    cdef real at_top[ITEMS]
    cdef real others[ITEMS]
    cdef real total[ITEMS]
    cdef real top_result[ITEMS]
    cdef Py_ssize_t i, k
    sum_apart(tile, top, target, &at_top[0], &others[0])
    for k in range(tile.items):
        i, total[k] = top[k], others[k] + at_top[k]
        top_result[k] = to[i] + (others[k] * p[i] - at_top[k] * summary[TOP_COMPLEMENT + k])
    if tile.by_item:
        add_residual(tile, True, &total[0], p, target, to)
    else:
        add_residual(tile, False, &total[0], p, target, to)
    for k in range(tile.items):
        to[top[k]] = top_result[k]
