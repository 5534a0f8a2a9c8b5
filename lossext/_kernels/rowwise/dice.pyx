"""The two passes of the Dice loss: sums by class, then derivatives from those sums.

With p = softmax(x), a class's loss is L = error / (error + 2 overlap + smooth), where error sums
p (1 - t) + t (1 - p) over the batch and overlap sums p t. In this form it keeps its digits when the
fit is good. Its slope by p is BASE + MATCH t, and by t it is BASE + MATCH p, with coefficients per
class that lossext._losses.dice finds between the passes. The softmax's Jacobian carries it to x.
"""

from ..arrays.domains import UNIT_INTERVAL

cimport numpy as cnp

from ..arrays.request cimport DIAGONAL, PRODUCT
from ..simd.vmath cimport real
from .softmax cimport SUMMARY, TOP_COMPLEMENT, centre, softmax
from .tiles cimport (ITEMS, RowFormula, Tile, add_by_class, class_of, dispatch, fill, find_dot,
                     item_of, make_formula, place_of)

cnp.import_array()

cdef struct Derivatives:
    const void* coefficients

# Their rows. A STEP is how a coefficient moves along the vectors.
cdef enum:
    BASE, MATCH, BASE_STEP, MATCH_STEP, INVERSE_DENOMINATOR


cdef inline const real* target_of(const Tile* tile, bint by_item, real* one_hot) noexcept nogil:
    cdef Py_ssize_t i
    if not tile.label:
        return <const real*>tile.array[1]
    fill(one_hot, tile.rows * tile.width, <real>0)
    for i in range(tile.items):
        one_hot[place_of(tile, by_item, i, tile.label[i])] = 1
    return one_hot


cdef inline void times_jacobian(const Tile* tile, bint by_item, const real* p,
                                const Py_ssize_t* top, const real* u, real* to) noexcept nogil:
    """The softmax's Jacobian, which is symmetric, times u."""
    cdef real mean[ITEMS]
    cdef Py_ssize_t i
    centre(tile, by_item, p, top, u, to, &mean[0])
    for i in range(tile.rows * tile.width):
        to[i] *= p[i]


cdef inline void sums_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Adds error and overlap to the class sums and, given vectors, how those move along them."""
    cdef real* p = <real*>tile.gradient[0]
    cdef real* error = <real*>tile.work[0]
    cdef real* overlap = <real*>tile.work[1]
    cdef const real* t = target_of(tile, by_item, <real*>tile.work[2])
    cdef const real* target_step = <const real*>tile.vector[1]
    cdef real one = 1, two = 2
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t i, k, count = tile.rows * tile.width
    softmax(tile, by_item, <const real*>tile.array[0], one, p, top, &summary[0])
    for i in range(count):
        error[i] = p[i] * (one - t[i]) + t[i] * (one - p[i])
        overlap[i] = p[i] * t[i]
    for k in range(tile.items):
        i, value[k] = top[k], 0
        error[i] = p[i] * (one - t[i]) + t[i] * summary[TOP_COMPLEMENT + k]
    add_by_class(tile, error, tile.class_sums)
    add_by_class(tile, overlap, tile.class_sums + tile.classes)
    if not tile.vector[0]:
        return
    times_jacobian(tile, by_item, p, top, <const real*>tile.vector[0], overlap)
    for i in range(count):
        error[i] = (one - two * t[i]) * overlap[i]
        overlap[i] *= t[i]
    if target_step:
        for i in range(count):
            error[i] += (one - two * p[i]) * target_step[i]
            overlap[i] += p[i] * target_step[i]
    add_by_class(tile, error, tile.class_sums + 2 * tile.classes)
    add_by_class(tile, overlap, tile.class_sums + 3 * tile.classes)


cdef void on_sums(const Tile* tile) noexcept nogil:
    dispatch(tile, sums_tile[float], sums_tile[double])


def sums():
    return make_formula(on_sums, 3, NULL, 0, (None, UNIT_INTERVAL))


cdef inline const void* coefficients_of(const Tile* tile) noexcept nogil:
    return (<Derivatives*>tile.options).coefficients


cdef inline void affine(const Tile* tile, bint by_item, int row, const real* x,
                        real* to) noexcept nogil:
    """A row of the coefficients, plus the next row times x."""
    cdef const real* base = <const real*>coefficients_of(tile) + row * tile.classes
    cdef const real* match = base + tile.classes
    cdef Py_ssize_t r, j, c, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            c = class_of(by_item, r, j)
            to[r * width + j] = base[c] + match[c] * x[r * width + j]


cdef inline void add_matched(const Tile* tile, bint by_item, const real* x,
                             real* to) noexcept nogil:
    cdef const real* match = <const real*>coefficients_of(tile) + MATCH * tile.classes
    cdef Py_ssize_t r, j, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            to[r * width + j] += match[class_of(by_item, r, j)] * x[r * width + j]


cdef inline void diagonal(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                          const real* summary, real* slope) noexcept nogil:
    """With g the gradient and h = -2 slope / denominator, the second derivative by p:
    (1 - 2p)(g + p^2 h) + p^2 sum(p^2 h). `slope` is used up, and holds p h."""
    cdef const real* inverse = <real*>coefficients_of(tile) + INVERSE_DENOMINATOR * tile.classes
    cdef const real* gradient = <real*>tile.gradient[0]
    cdef real* to = <real*>tile.product[0]
    cdef real one = 1, two = 2, complement
    cdef real at_top[ITEMS]
    cdef real rest[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            slope[r * width + j] *= -two * inverse[class_of(by_item, r, j)] * p[r * width + j]
    for k in range(tile.items):
        at_top[k] = slope[top[k]] * p[top[k]]
        slope[top[k]] = 0
    find_dot(tile, p, slope, &rest[0])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = ((one - two * p[i]) * (gradient[i] + p[i] * slope[i])
                     + p[i] * p[i] * (rest[k] + at_top[k]))
    for k in range(tile.items):
        i, complement = top[k], summary[TOP_COMPLEMENT + k]
        to[i] = ((complement - p[i]) * gradient[i] + complement * complement * at_top[k]
                 + p[i] * p[i] * rest[k])


cdef inline void find_products(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                               const real* t, real* slope) noexcept nogil:
    """For a step u of x, p moves by p w, where w = u - p.u. The product by x is the Jacobian times
    the slope's own step plus w (slope - p.slope)."""
    cdef real* centred = <real*>tile.work[3]
    cdef real* slope_step = <real*>tile.work[4]
    cdef real* p_step = centred  # once that has been used
    cdef real mean[ITEMS]
    cdef Py_ssize_t i, count = tile.rows * tile.width
    centre(tile, by_item, p, top, <const real*>tile.vector[0], centred, &mean[0])
    if tile.product[0]:
        affine(tile, by_item, BASE_STEP, t, slope_step)
        if tile.vector[1]:
            add_matched(tile, by_item, <const real*>tile.vector[1], slope_step)
        centre(tile, by_item, p, top, slope, slope, &mean[0])
        for i in range(count):
            slope_step[i] += centred[i] * slope[i]
        times_jacobian(tile, by_item, p, top, slope_step, <real*>tile.product[0])
    if tile.product[1]:
        affine(tile, by_item, BASE_STEP, p, <real*>tile.product[1])
        for i in range(count):
            p_step[i] = centred[i] * p[i]
        add_matched(tile, by_item, p_step, <real*>tile.product[1])


cdef inline void derivatives_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef real* p = <real*>tile.work[0]
    cdef real* slope = <real*>tile.work[1]  # by p
    cdef const real* t = target_of(tile, by_item, <real*>tile.work[2])
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    softmax(tile, by_item, <const real*>tile.array[0], <real>1, p, top, &summary[0])
    fill(value, tile.items, <real>0)
    affine(tile, by_item, BASE, t, slope)
    times_jacobian(tile, by_item, p, top, slope, <real*>tile.gradient[0])
    if tile.gradient[1]:
        affine(tile, by_item, BASE, p, <real*>tile.gradient[1])
    if tile.order == DIAGONAL:
        diagonal(tile, by_item, p, top, &summary[0], slope)
    elif tile.order == PRODUCT:
        find_products(tile, by_item, p, top, t, slope)


cdef void on_derivatives(const Tile* tile) noexcept nogil:
    dispatch(tile, derivatives_tile[float], derivatives_tile[double])


def derivatives(*, cnp.ndarray coefficients):
    """They are C-ordered, in the type computed in."""
    cdef Derivatives options = Derivatives(coefficients=coefficients.data)
    cdef RowFormula formula = make_formula(on_derivatives, 5, &options, sizeof(options))
    formula.owner = coefficients
    return formula
