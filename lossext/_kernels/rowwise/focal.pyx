"""The softmax focal loss in full. `cross_entropy.labelled` has the first order for plain labels.

With p = softmax(x), c = -log p, the weighted target t and `focal_term`'s f, L = sum(t f(c)). That
is a cross-entropy whose target moves with x. With a = t f'(c) and b = t f''(c):

    gradient = p sum(a) - a
    H u = sum(a) p w + (p sum(s) - s),     where w = u - p.u, and s = -b w is the step of a
"""

from ..arrays.domains import NON_NEGATIVE

from libc.math cimport INFINITY

from ..arrays.request cimport DIAGONAL, PRODUCT, SAVE, VALUE
from ..simd.vmath cimport real, select, times
from .reductions cimport find_sum, find_top
from .softmax cimport SUMMARY, TOP_COMPLEMENT, centre, focal_term, negative_log_p, softmax
from .sweeps cimport begin_together, end_together
from .targets cimport add_gradient_for, find_target, sum_apart, weigh
from .tiles cimport ITEMS, Tile, dispatch, fill, item_of, make_formula

cdef struct Focal:
    double gamma

# The work tiles.
cdef enum:
    P_TILE, B_TILE, A_TILE, SLOPE_TILE, SPARE_TILE, CENTRED_TILE, WORK_TILES


cdef inline void find_terms(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                            const real* summary, const real* target, real* f, real* slope,
                            real* b) noexcept nogil:
    """f(c), f'(c) and b. An infinite f beside a target of 0 counts as 0."""
    cdef const real* x = <const real*>tile.array[0]
    cdef real* complement = f  # 1 - p, until the loop replaces it
    cdef real gamma = <real>(<Focal*>tile.options).gamma, term, term_slope, curvature
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for i in range(tile.rows * width):
        complement[i] = <real>1 - p[i]
    for k in range(tile.items):
        complement[top[k]] = summary[TOP_COMPLEMENT + k]
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            term = focal_term(negative_log_p(x[i], summary, k), p[i], complement[i], gamma,
                              &term_slope, &curvature)
            f[i] = select((term == <real>INFINITY) & (target[i] == 0), <real>0, term)
            slope[i], b[i] = term_slope, target[i] * curvature


cdef inline void find_diagonal(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                               const real* summary, const real* a_sum, real* b) noexcept nogil:
    """With m = 1 - p: m (m b + p sum(a)) + p^2 (sum(b) - b)."""
    cdef real* to = <real*>tile.product[0]
    cdef real top_b[ITEMS]
    cdef real other_bs[ITEMS]
    cdef real m
    cdef Py_ssize_t r, j, i, k, width = tile.width
    sum_apart(tile, top, b, &top_b[0], &other_bs[0])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            m = <real>1 - p[i]
            to[i] = (m * (m * b[i] + p[i] * a_sum[k])
                     + p[i] * (p[i] * (top_b[k] + (other_bs[k] - b[i]))))
    for k in range(tile.items):
        i, m = top[k], summary[TOP_COMPLEMENT + k]
        to[i] = m * (m * top_b[k] + p[i] * a_sum[k]) + p[i] * p[i] * other_bs[k]


cdef inline void product_by_input(const Tile* tile, bint by_item, const real* p,
                                  const Py_ssize_t* top, const real* summary, const real* a_sum,
                                  const real* centred, real* a_step, real* to) noexcept nogil:
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = a_sum[item_of(by_item, r, j)] * p[i] * centred[i]
    add_gradient_for(tile, by_item, p, top, summary, a_step, to)


cdef inline void find_products(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                               const real* summary, const real* a_sum,
                               const real* b) noexcept nogil:
    """A step v of the target adds f'(c) v to the step of a. The product by it is -f'(c) w."""
    cdef const real* slope = <real*>tile.work[SLOPE_TILE]
    cdef real* centred = <real*>tile.work[CENTRED_TILE]
    cdef real* a_step = <real*>tile.work[A_TILE]
    cdef real* spare = <real*>tile.work[SPARE_TILE]
    cdef real mean[ITEMS]
    cdef Py_ssize_t i, size = tile.rows * tile.width
    centre(tile, by_item, p, top, <const real*>tile.vector[0], centred, &mean[0])
    if tile.product[1]:
        for i in range(size):
            spare[i] = slope[i] * centred[i]
        weigh(tile, by_item, spare, -<real>1, <real>0, <real*>tile.product[1])
    if not tile.product[0]:
        return
    for i in range(size):
        a_step[i] = b[i] * -centred[i]
    if tile.vector[1]:
        weigh(tile, by_item, <const real*>tile.vector[1], <real>1, <real>0, spare)
        for i in range(size):
            a_step[i] += slope[i] * spare[i]
    product_by_input(tile, by_item, p, top, summary, a_sum, centred, a_step, <real*>tile.product[0])


cdef inline void focal_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef real* p = <real*>(tile.saved[0] if tile.order == SAVE else tile.work[P_TILE])
    cdef real* b = <real*>(tile.saved[1] if tile.order == SAVE else tile.work[B_TILE])
    cdef real* a = <real*>tile.work[A_TILE]
    cdef real* target = a  # until it is multiplied by the slope
    cdef real* slope = <real*>tile.work[SLOPE_TILE]
    cdef real* f = <real*>tile.work[SPARE_TILE]
    cdef real* a_sum = <real*>tile.saved_factor[0]
    cdef real* factor = <real*>tile.factor
    cdef real one = 1, zero = 0
    cdef real summary[SUMMARY]
    cdef real label_weight[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t i, k, size = tile.rows * tile.width

    find_target(tile, by_item, one, zero, target, &label_weight[0])
    softmax(tile, by_item, <const real*>tile.array[0], one, p, top, &summary[0])
    find_terms(tile, by_item, p, top, &summary[0], target, f, slope, b)
    if tile.gradient[1]:
        weigh(tile, by_item, f, one, zero, <real*>tile.gradient[1])
    for i in range(size):
        f[i] *= target[i]
        a[i] = target[i] * slope[i]
    begin_together(tile)
    find_sum(tile, f, value)
    find_sum(tile, a, a_sum)
    end_together(tile)
    fill(<real*>tile.saved_factor[1], tile.items, one)
    for k in range(tile.items):
        factor[k] = select(label_weight[k] == 0, zero, one)
        value[k] = times(factor[k], value[k])
    if tile.order == VALUE or tile.order == SAVE:
        return

    fill(<real*>tile.gradient[0], size, zero)
    add_gradient_for(tile, by_item, p, top, &summary[0], a, <real*>tile.gradient[0])
    if tile.order == DIAGONAL:
        find_diagonal(tile, by_item, p, top, &summary[0], a_sum, b)
    elif tile.order == PRODUCT:
        find_products(tile, by_item, p, top, &summary[0], a_sum, b)


cdef void on_focal(const Tile* tile) noexcept nogil:
    dispatch(tile, focal_tile[float], focal_tile[double])


def focal(*, double gamma):
    cdef Focal options = Focal(gamma=gamma)
    return make_formula(on_focal, WORK_TILES, &options, sizeof(options), (None, NON_NEGATIVE))


cdef inline void saved_product_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Its gradient is H u. The arrays are the saved p, u and the saved b; the item inputs are the
    factors of p w and of b."""
    cdef const real* p = <const real*>tile.array[0]
    cdef const real* b = <const real*>tile.array[2]
    cdef const real* b_factor = <real*>tile.item_input[1]
    cdef real* centred = <real*>tile.work[0]
    cdef real* a_step = <real*>tile.work[1]
    cdef real* p_copy = a_step  # until that is needed
    cdef real summary[SUMMARY]
    cdef real top_p[ITEMS]
    cdef real mean[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    find_top(tile, p, &top_p[0], top)
    for i in range(tile.rows * width):
        p_copy[i] = p[i]
    sum_apart(tile, top, p_copy, &top_p[0], &summary[TOP_COMPLEMENT])
    centre(tile, by_item, p, top, <const real*>tile.array[1], centred, &mean[0])
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            a_step[i] = -b_factor[item_of(by_item, r, j)] * (b[i] * centred[i])
    product_by_input(tile, by_item, p, top, &summary[0], <real*>tile.item_input[0], centred, a_step,
                     <real*>tile.gradient[0])
    for k in range(tile.items):
        value[k] = 0
        (<real*>tile.factor)[k] = select(b_factor[k] == 0, <real>0, <real>1)


cdef void on_saved_product(const Tile* tile) noexcept nogil:
    dispatch(tile, saved_product_tile[float], saved_product_tile[double])


def saved_product():
    return make_formula(on_saved_product, 2, NULL, 0)
