"""The Dice loss on p = softmax(x). overlap.pxd has its derivatives by p, and the softmax's Jacobian
carries them to x."""

from ..arrays.domains import UNIT_INTERVAL

from ..arrays.request cimport DIAGONAL, PRODUCT
from ..simd.vmath cimport real
from .overlap cimport (BASE, add_steps, add_sums, affine, dice_of, error_of, find_curvature,
                       find_product_by_target, find_slope_step, make_dice)
from .softmax cimport SUMMARY, TOP_COMPLEMENT, centre, softmax
from .targets cimport sum_apart
from .tiles cimport ITEMS, Tile, dispatch, fill, item_of


cdef inline const real* target_of(const Tile* tile, real* one_hot) noexcept nogil:
    cdef Py_ssize_t i
    if not tile.label:
        return <const real*>tile.array[1]
    fill(one_hot, tile.rows * tile.width, <real>0)
    for i in range(tile.items):
        one_hot[tile.label_place[i]] = 1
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
    cdef const real* t = target_of(tile, <real*>tile.work[2])
    cdef real one = 1, a = <real>dice_of(tile).a, b = <real>dice_of(tile).b
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t i, k
    softmax(tile, by_item, <const real*>tile.array[0], one, p, top, &summary[0])
    for i in range(tile.rows * tile.width):
        error[i] = error_of(a, b, p[i], one - p[i], t[i])
        overlap[i] = p[i] * t[i]
    for k in range(tile.items):
        i = top[k]
        error[i] = error_of(a, b, p[i], summary[TOP_COMPLEMENT + k], t[i])
    add_sums(tile, 0, error, overlap)
    if tile.vector[0]:
        times_jacobian(tile, by_item, p, top, <const real*>tile.vector[0], overlap)
        add_steps(tile, p, t, overlap, error)


cdef void on_sums(const Tile* tile) noexcept nogil:
    dispatch(tile, sums_tile[float], sums_tile[double])


def sums(*, double alpha, double beta):
    return make_dice(on_sums, 3, alpha, beta, None, (None, UNIT_INTERVAL))


cdef inline void diagonal(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                          const real* summary, const real* t, const real* slope) noexcept nogil:
    """For the gradient g and the curvature h by p: (1 - 2p)(g + p^2 h) + p^2 sum(p^2 h)."""
    cdef real* p_h = <real*>tile.work[3]
    cdef const real* gradient = <real*>tile.gradient[0]
    cdef real* to = <real*>tile.product[0]
    cdef real one = 1, two = 2, complement
    cdef real at_top[ITEMS]
    cdef real rest[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    find_curvature(tile, by_item, t, slope, p_h)
    for i in range(tile.rows * width):
        p_h[i] *= p[i]
    for i in range(tile.rows * width):
        to[i] = p[i] * p_h[i]
    sum_apart(tile, top, to, &at_top[0], &rest[0])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = ((one - two * p[i]) * (gradient[i] + p[i] * p_h[i])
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
        find_slope_step(tile, by_item, t, slope_step)
        centre(tile, by_item, p, top, slope, slope, &mean[0])
        for i in range(count):
            slope_step[i] += centred[i] * slope[i]
        times_jacobian(tile, by_item, p, top, slope_step, <real*>tile.product[0])
    if tile.product[1]:
        for i in range(count):
            p_step[i] = centred[i] * p[i]
        find_product_by_target(tile, by_item, p, p_step)


cdef inline void derivatives_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef real* p = <real*>tile.work[0]
    cdef real* slope = <real*>tile.work[1]  # by p
    cdef const real* t = target_of(tile, <real*>tile.work[2])
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    softmax(tile, by_item, <const real*>tile.array[0], <real>1, p, top, &summary[0])
    affine(tile, by_item, dice_of(tile).a, BASE, t, slope)
    times_jacobian(tile, by_item, p, top, slope, <real*>tile.gradient[0])
    if tile.gradient[1]:
        affine(tile, by_item, dice_of(tile).b, BASE, p, <real*>tile.gradient[1])
    if tile.order == DIAGONAL:
        diagonal(tile, by_item, p, top, &summary[0], t, slope)
    elif tile.order == PRODUCT:
        find_products(tile, by_item, p, top, t, slope)


cdef void on_derivatives(const Tile* tile) noexcept nogil:
    dispatch(tile, derivatives_tile[float], derivatives_tile[double])


def derivatives(*, double alpha, double beta, coefficients):
    return make_dice(on_derivatives, 5, alpha, beta, coefficients, ())
