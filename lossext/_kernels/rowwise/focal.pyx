"""The softmax focal loss in full. `cross_entropy.labelled` has the first order for labels.

With p = softmax(x), c = -log p, the weighted target t and `focal_term`'s f, L = sum(t f(c)). That
is a cross-entropy whose target moves with x. With a = t f'(c) and b = t f''(c):

    gradient = p sum(a) - a
    H u = sum(a) p w + (p sum(s) - s),     where w = u - p.u, and s = -b w is the step of a
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from ..arrays.request cimport DIAGONAL, HVP, SAVE, VALUE
from ..simd.vmath cimport real, select, times
from .broadcast cimport add_multiple, multiply, multiply_by, scale_items, weigh
from .reductions cimport find_sum, find_top, sum_apart
from .softmax cimport (SUMMARY, TOP_COMPLEMENT, add_gradient_for, centre, find_target, focal_term,
                       negative_log_p, softmax, softmax_hvp)
from .tiles cimport ITEMS, RowFormula, Tile, dispatch_type, fill, item_of, make_formula

cdef struct Focal:
    double gamma

# The work tiles. The last two are for the second order alone.
cdef enum:
    P_TILE, B_TILE, A_TILE, SPARE_TILE, FIRST_TILE, CENTRED_TILE


cdef inline void find_nll(const Tile* tile, bint by_item, const real* summary,
                          real* to) noexcept nogil:
    cdef const real* x = <const real*>tile.array[0]
    cdef Py_ssize_t r, j, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            to[r * width + j] = negative_log_p(x[r * width + j], summary, item_of(by_item, r, j))


cdef void find_terms(const Tile* tile, const real* p, const Py_ssize_t* top, const real* summary,
                     const real* target, real* f, real* first, real* b) noexcept nogil:
    """f(c), f'(c) and b. An infinite f beside a target of 0 counts as 0."""
    cdef real* c = f  # until the last loop replaces it
    cdef real* complement = first  # 1 - p; likewise
    cdef real gamma = <real>(<Focal*>tile.options).gamma, term, term_first, term_second
    cdef Py_ssize_t i, k, size = tile.rows * tile.width
    if tile.by_item:
        find_nll(tile, True, summary, c)
    else:
        find_nll(tile, False, summary, c)
    for i in range(size):
        complement[i] = <real>1 - p[i]
    for k in range(tile.items):
        complement[top[k]] = summary[TOP_COMPLEMENT + k]
    for i in range(size):
        term = focal_term(c[i], p[i], complement[i], gamma, &term_first, &term_second)
        f[i] = select((term == <real>INFINITY) & (target[i] == 0), <real>0, term)
        first[i], b[i] = term_first, target[i] * term_second


cdef inline void diagonal_in_layout(const Tile* tile, bint by_item, const real* p, const real* b,
                                    const real* a_sum, const real* top_b,
                                    const real* other_bs) noexcept nogil:
    cdef real* to = <real*>tile.hessian[0]
    cdef real m
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            m = <real>1 - p[i]
            to[i] = (m * (m * b[i] + p[i] * a_sum[k])
                     + p[i] * (p[i] * (top_b[k] + (other_bs[k] - b[i]))))


cdef void find_diagonal(const Tile* tile, const real* p, const Py_ssize_t* top, const real* summary,
                        const real* a_sum, real* b) noexcept nogil:
    """With m = 1 - p: m (m b + p sum(a)) + p^2 (sum(b) - b)."""
    cdef real* to = <real*>tile.hessian[0]
    cdef real top_b[ITEMS]
    cdef real other_bs[ITEMS]
    cdef real m
    cdef Py_ssize_t i, k
    sum_apart(tile, top, b, &top_b[0], &other_bs[0])
    if tile.by_item:
        diagonal_in_layout(tile, True, p, b, a_sum, &top_b[0], &other_bs[0])
    else:
        diagonal_in_layout(tile, False, p, b, a_sum, &top_b[0], &other_bs[0])
    for k in range(tile.items):
        i, m = top[k], summary[TOP_COMPLEMENT + k]
        to[i] = m * (m * top_b[k] + p[i] * a_sum[k]) + p[i] * p[i] * other_bs[k]


cdef void find_hvp_input(const Tile* tile, const real* p, const Py_ssize_t* top,
                         const real* summary, const real* a_sum, const real* centred, real* a_step,
                         real* to) noexcept nogil:
    cdef real zeros[ITEMS]
    fill(&zeros[0], tile.items, <real>0)
    softmax_hvp(tile, p, a_sum, &zeros[0], centred, &zeros[0], to)
    add_gradient_for(tile, p, top, summary, a_step, to)


cdef void find_hvps(const Tile* tile, const real* p, const Py_ssize_t* top, const real* summary,
                    const real* a_sum, const real* b) noexcept nogil:
    """A step v of the target adds f'(c) v to the step of a. The target's HVP is -f'(c) w."""
    cdef const real* first = <real*>tile.work[FIRST_TILE]
    cdef real* centred = <real*>tile.work[CENTRED_TILE]
    cdef real* a_step = <real*>tile.work[A_TILE]
    cdef real* spare = <real*>tile.work[SPARE_TILE]
    cdef real mean[ITEMS]
    cdef Py_ssize_t i
    centre(tile, p, top, <const real*>tile.vector[0], centred, &mean[0])
    if tile.hessian[1]:
        multiply(tile, first, centred, spare)
        weigh(tile, spare, -<real>1, <real>0, <real*>tile.hessian[1])
    if not tile.hessian[0]:
        return
    for i in range(tile.rows * tile.width):
        a_step[i] = b[i] * -centred[i]
    if tile.vector[1]:
        weigh(tile, <const real*>tile.vector[1], <real>1, <real>0, spare)
        multiply_by(tile, first, spare)
        add_multiple(tile, <real>1, spare, a_step)
    find_hvp_input(tile, p, top, summary, a_sum, centred, a_step, <real*>tile.hessian[0])


cdef void focal_tile(const Tile* tile, real* value) noexcept nogil:
    cdef real* p = <real*>(tile.hessian[0] if tile.order == SAVE else tile.work[P_TILE])
    cdef real* b = <real*>(tile.hessian[1] if tile.order == SAVE else tile.work[B_TILE])
    cdef real* a = <real*>tile.work[A_TILE]
    cdef real* target = a  # until it is multiplied by f'(c)
    cdef real* first = <real*>(tile.work[FIRST_TILE] if tile.order == HVP else tile.gradient[0])
    cdef real* f = <real*>tile.work[SPARE_TILE]
    cdef real* a_sum = <real*>tile.item_output[0]
    cdef real* factor = <real*>tile.factor
    cdef real one = 1, zero = 0
    cdef real summary[SUMMARY]
    cdef real label_weight[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t i, k, size = tile.rows * tile.width

    find_target(tile, one, zero, target, &label_weight[0])
    softmax(tile, <const real*>tile.array[0], one, p, top, &summary[0])
    find_terms(tile, p, top, &summary[0], target, f, first, b)
    if tile.gradient[1]:
        weigh(tile, f, one, zero, <real*>tile.gradient[1])
    for i in range(size):
        f[i] *= target[i]
        a[i] = target[i] * first[i]
    find_sum(tile, f, value)
    find_sum(tile, a, a_sum)
    fill(<real*>tile.item_output[1], tile.items, one)
    for k in range(tile.items):
        factor[k] = select(label_weight[k] == 0, zero, one)
        value[k] = times(factor[k], value[k])
    if tile.order == VALUE or tile.order == SAVE:
        return

    fill(<real*>tile.gradient[0], size, zero)
    add_gradient_for(tile, p, top, &summary[0], a, <real*>tile.gradient[0])
    if tile.order == DIAGONAL:
        find_diagonal(tile, p, top, &summary[0], a_sum, b)
    elif tile.order == HVP:
        find_hvps(tile, p, top, &summary[0], a_sum, b)


cdef void on_focal(const Tile* tile) noexcept nogil:
    dispatch_type(tile, focal_tile[float], focal_tile[double])


def focal(*, double gamma):
    cdef Focal options = Focal(gamma=gamma)
    cdef RowFormula formula = make_formula(on_focal, FIRST_TILE, &options, sizeof(options))
    formula.second_order_tiles = 2
    return formula


cdef void saved_product_tile(const Tile* tile, real* value) noexcept nogil:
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
    cdef real negated[ITEMS]
    cdef real mean[ITEMS]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t k
    find_top(tile, p, &top_p[0], top)
    memcpy(p_copy, p, tile.rows * tile.width * sizeof(real))
    sum_apart(tile, top, p_copy, &top_p[0], &summary[TOP_COMPLEMENT])
    centre(tile, p, top, <const real*>tile.array[1], centred, &mean[0])
    for k in range(tile.items):
        value[k], negated[k] = 0, -b_factor[k]
        (<real*>tile.factor)[k] = select(b_factor[k] == 0, <real>0, <real>1)
    multiply(tile, b, centred, a_step)
    scale_items(tile, &negated[0], a_step)
    find_hvp_input(tile, p, top, &summary[0], <real*>tile.item_input[0], centred, a_step,
                   <real*>tile.gradient[0])


cdef void on_saved_product(const Tile* tile) noexcept nogil:
    dispatch_type(tile, saved_product_tile[float], saved_product_tile[double])


def saved_product():
    return make_formula(on_saved_product, 2, NULL, 0)
