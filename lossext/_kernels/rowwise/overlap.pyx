"""What the softmax's and the sigmoid's Dice losses share.

For probabilities p and a target t, a class's loss is L = error / D, where

    error = sum(a p (1 - t) + b t (1 - p))     overlap = sum(p t)
    D = error + 2 overlap + smooth

a = 2 alpha weighs false positives and b = 2 beta false negatives. In this form L keeps its digits
when the fit is good. dL/dp is a BASE + MATCH t, and dL/dt is b BASE + MATCH p, with coefficients
per class that dice_ratios.pyx finds between a pass for the sums and a pass for the derivatives.
A class of weight 0 has coefficients of 0.
"""

from libc.math cimport NAN

from ..simd.vmath cimport select, times
from .broadcast cimport scale_items
from .reductions cimport add_by_class
from .tiles cimport class_of, index_of, make_formula


cdef RowFormula make_dice(OnTile on_tile, int work_tiles, int second_order_tiles, Dice options):
    cdef RowFormula formula = make_formula(on_tile, work_tiles, &options, sizeof(options))
    formula.second_order_tiles, formula.has_no_values = second_order_tiles, True
    return formula


cdef inline const real* coefficient(const Tile* tile, int row, real* like) noexcept nogil:
    return <real*>tile.class_input + row * tile.classes


cdef inline bint is_unweighted(const Tile* tile, Py_ssize_t c, real* like) noexcept nogil:
    return coefficient(tile, BASE, like)[c] == 0 and coefficient(tile, MATCH, like)[c] == 0


cdef real* find_weights(const Tile* tile, real* to) noexcept nogil:
    """What each element counts for in the sums, or NULL if all count for 1.

    That is the third array, if there is one, but 0 for a void target or a class of weight 0. A
    target that is no probability gets NaN, which the caller finds in the loss unless its class has
    no weight.
    """
    cdef const real* t = <const real*>tile.array[1]
    cdef real void_value = <real>dice_of(tile).void_value, zero = 0, one = 1
    cdef Py_ssize_t i, c, k, size = tile.rows * tile.width
    cdef Py_ssize_t weighed_classes = tile.classes if tile.class_input else 0
    cdef int needed = tile.array[2] != NULL
    for i in range(size):
        needed |= (t[i] < zero) | (t[i] > one)
    for c in range(weighed_classes):
        needed |= is_unweighted(tile, c, to)
    if not needed:
        return NULL
    for i in range(size):
        to[i] = select(t[i] == void_value, zero,
                       select((t[i] < zero) | (t[i] > one), <real>NAN, one))
    apply_weights(tile, <const real*>tile.array[2], to)
    for c in range(weighed_classes):
        for k in range(tile.items if is_unweighted(tile, c, to) else 0):
            to[index_of(tile, k, c)] = 0
    return to


cdef void apply_weights(const Tile* tile, const real* weight, real* x) noexcept nogil:
    """Either may be NULL."""
    cdef Py_ssize_t i
    if weight and x:
        for i in range(tile.rows * tile.width):
            x[i] = times(weight[i], x[i])


cdef void add_sums(const Tile* tile, int row, const real* weight, real* error,
                   real* overlap) noexcept nogil:
    apply_weights(tile, weight, error)
    apply_weights(tile, weight, overlap)
    add_by_class(tile, error, tile.class_sums + row * tile.classes)
    add_by_class(tile, overlap, tile.class_sums + (row + 1) * tile.classes)


cdef void add_steps(const Tile* tile, const real* weight, const real* p, const real* t,
                    real* p_step, real* error) noexcept nogil:
    """Add how the sums move when p moves by p_step, which is used up, and t by its vector."""
    cdef const real* t_step = <const real*>tile.vector[1]
    cdef real* overlap = p_step
    cdef real a = <real>dice_of(tile).a, b = <real>dice_of(tile).b
    cdef Py_ssize_t i, size = tile.rows * tile.width
    for i in range(size):
        error[i] = (a - (a + b) * t[i]) * p_step[i]
        overlap[i] *= t[i]
    if t_step:
        for i in range(size):
            error[i] += (b - (a + b) * p[i]) * t_step[i]
            overlap[i] += p[i] * t_step[i]
    add_sums(tile, 2, weight, error, overlap)


cdef inline void affine_in_layout(const Tile* tile, bint by_item, real scale, const real* base,
                                  const real* x, real* to) noexcept nogil:
    cdef const real* match = base + tile.classes
    cdef Py_ssize_t r, j, c, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            c = class_of(by_item, r, j)
            to[r * width + j] = scale * base[c] + times(match[c], x[r * width + j])


cdef void affine(const Tile* tile, double scale, int row, const real* x, real* to) noexcept nogil:
    """scale times a row of the coefficients, plus the next row times x."""
    if tile.by_item:
        affine_in_layout(tile, True, <real>scale, coefficient(tile, row, to), x, to)
    else:
        affine_in_layout(tile, False, <real>scale, coefficient(tile, row, to), x, to)


cdef inline void matched_in_layout(const Tile* tile, bint by_item, const real* x,
                                   real* to) noexcept nogil:
    cdef const real* match = coefficient(tile, MATCH, to)
    cdef Py_ssize_t r, j, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            to[r * width + j] += times(match[class_of(by_item, r, j)], x[r * width + j])


cdef void add_matched(const Tile* tile, const real* x, real* to) noexcept nogil:
    """to += MATCH x."""
    if tile.by_item:
        matched_in_layout(tile, True, x, to)
    else:
        matched_in_layout(tile, False, x, to)


cdef void find_grad_p_step(const Tile* tile, const real* t, real* to) noexcept nogil:
    """How dL/dp moves along the vectors."""
    affine(tile, dice_of(tile).a, BASE_STEP, t, to)
    if tile.vector[1]:
        add_matched(tile, <const real*>tile.vector[1], to)


cdef void find_hvp_target(const Tile* tile, const real* p, const real* p_step) noexcept nogil:
    affine(tile, dice_of(tile).b, BASE_STEP, p, <real*>tile.hessian[1])
    add_matched(tile, p_step, <real*>tile.hessian[1])


cdef inline void hessian_in_layout(const Tile* tile, bint by_item, const real* t,
                                   const real* grad_p, real* to) noexcept nogil:
    cdef const real* inverse = coefficient(tile, INVERSE_DENOMINATOR, to)
    cdef real a = <real>dice_of(tile).a, rise = <real>(2 - dice_of(tile).a - dice_of(tile).b)
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = times(-<real>2 * grad_p[i],
                          (a + rise * t[i]) * inverse[class_of(by_item, r, j)])


cdef void find_hessian_p(const Tile* tile, const real* t, const real* grad_p,
                         real* to) noexcept nogil:
    """d2L/dp2 = -2 dL/dp D' / D, where D' = a + (2 - a - b) t. A pixel's weight comes in twice:
    here, and in the factor of all its derivatives."""
    if tile.by_item:
        hessian_in_layout(tile, True, t, grad_p, to)
    else:
        hessian_in_layout(tile, False, t, grad_p, to)
    if tile.weight:
        scale_items(tile, <const real*>tile.weight, to)
