"""The Dice loss on p = sigmoid(x), with q = 1 - p. overlap.pxd has its derivatives by p, and
dp/dx = p q and d2p/dx2 = p q (q - p) carry them to x."""

from ..arrays.domains import UNIT_INTERVAL

from ..arrays.request cimport DIAGONAL, PRODUCT
from ..simd.logistic cimport P, PARTS, Q, logistic
from ..simd.vmath cimport real
from .overlap cimport (BASE, add_steps, add_sums, affine, dice_of, error_of, find_curvature,
                       find_product_by_target, find_slope_step, make_dice)
from .tiles cimport Tile, dispatch

# The work tiles.
cdef enum:
    P_TILE, Q_TILE, SLOPE_TILE, STEP_TILE, WORK_TILES


cdef inline void sigmoid(const Tile* tile, real* p, real* q) noexcept nogil:
    cdef const real* x = <const real*>tile.array[0]
    cdef real parts[PARTS]
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        logistic(x[i], &parts[0])
        p[i], q[i] = parts[P], parts[Q]


cdef inline void sums_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Adds error and overlap to the class sums and, given vectors, how those move along them.

    Its gradient is dp/dx, which `from_saved` can finish without a second sigmoid.
    """
    cdef const real* t = <const real*>tile.array[1]
    cdef const real* u = <const real*>tile.vector[0]
    cdef real* p = <real*>tile.work[P_TILE]
    cdef real* q = <real*>tile.work[Q_TILE]
    cdef real* error = <real*>tile.work[SLOPE_TILE]
    cdef real* overlap = <real*>tile.work[STEP_TILE]
    cdef real* p_slope = <real*>tile.gradient[0]
    cdef real a = <real>dice_of(tile).a, b = <real>dice_of(tile).b
    cdef Py_ssize_t i, count = tile.rows * tile.width
    sigmoid(tile, p, q)
    for i in range(count):
        error[i] = error_of(a, b, p[i], q[i], t[i])
        overlap[i], p_slope[i] = p[i] * t[i], p[i] * q[i]
    add_sums(tile, 0, error, overlap)
    if u:
        for i in range(count):
            overlap[i] = p_slope[i] * u[i]
        add_steps(tile, p, t, overlap, error)


cdef void on_sums(const Tile* tile) noexcept nogil:
    dispatch(tile, sums_tile[float], sums_tile[double])


def sums(*, double alpha, double beta):
    return make_dice(on_sums, WORK_TILES, alpha, beta, None, (None, UNIT_INTERVAL))


cdef inline void find_products(const Tile* tile, bint by_item, const real* p, const real* q,
                               const real* slope) noexcept nogil:
    """For a step u of x, the product by x is p q (the slope's own step + slope (q - p) u)."""
    cdef const real* u = <const real*>tile.vector[0]
    cdef real* step = <real*>tile.work[STEP_TILE]
    cdef real* by_input = <real*>tile.product[0]
    cdef Py_ssize_t i, count = tile.rows * tile.width
    if by_input:
        find_slope_step(tile, by_item, <const real*>tile.array[1], step)
        for i in range(count):
            by_input[i] = p[i] * q[i] * (step[i] + slope[i] * (q[i] - p[i]) * u[i])
    if tile.product[1]:
        for i in range(count):
            step[i] = p[i] * q[i] * u[i]
        find_product_by_target(tile, by_item, p, step)


cdef inline void derivatives_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    cdef const real* t = <const real*>tile.array[1]
    cdef real* p = <real*>tile.work[P_TILE]
    cdef real* q = <real*>tile.work[Q_TILE]
    cdef real* slope = <real*>tile.work[SLOPE_TILE]  # by p
    cdef real* curvature = <real*>tile.work[STEP_TILE]  # by p
    cdef real* gradient = <real*>tile.gradient[0]
    cdef real* diagonal = <real*>tile.product[0]
    cdef Py_ssize_t i, count = tile.rows * tile.width
    sigmoid(tile, p, q)
    affine(tile, by_item, dice_of(tile).a, BASE, t, slope)
    for i in range(count):
        gradient[i] = p[i] * q[i] * slope[i]
    if tile.gradient[1]:
        affine(tile, by_item, dice_of(tile).b, BASE, p, <real*>tile.gradient[1])
    if tile.order == DIAGONAL:
        find_curvature(tile, by_item, t, slope, curvature)
        for i in range(count):
            diagonal[i] = (q[i] - p[i]) * gradient[i] + p[i] * q[i] * p[i] * q[i] * curvature[i]
    elif tile.order == PRODUCT:
        find_products(tile, by_item, p, q, slope)


cdef void on_derivatives(const Tile* tile) noexcept nogil:
    dispatch(tile, derivatives_tile[float], derivatives_tile[double])


def derivatives(*, double alpha, double beta, coefficients):
    return make_dice(on_derivatives, WORK_TILES, alpha, beta, coefficients, ())


cdef inline void from_saved_tile(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """The gradient by x alone. The first array holds dp/dx."""
    cdef const real* p_slope = <const real*>tile.array[0]
    cdef real* gradient = <real*>tile.gradient[0]
    cdef Py_ssize_t i
    affine(tile, by_item, dice_of(tile).a, BASE, <const real*>tile.array[1], gradient)
    for i in range(tile.rows * tile.width):
        gradient[i] *= p_slope[i]


cdef void on_from_saved(const Tile* tile) noexcept nogil:
    dispatch(tile, from_saved_tile[float], from_saved_tile[double])


def from_saved(*, double alpha, double beta, coefficients):
    return make_dice(on_from_saved, 0, alpha, beta, coefficients, ())
