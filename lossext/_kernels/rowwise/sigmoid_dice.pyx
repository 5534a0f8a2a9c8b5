"""The Dice loss on p = sigmoid(x), with q = 1 - p. overlap.pyx has its derivatives with respect to
p, and dp/dx = p q and d2p/dx2 = p q (q - p) carry them to x."""

from libc.math cimport NAN

from ..arrays.request cimport DIAGONAL, HVP
from ..simd.logistic cimport P, PARTS, Q, logistic
from ..simd.vmath cimport real, select
from .broadcast cimport multiply, multiply_by
from .overlap cimport (BASE, Dice, add_steps, add_sums, affine, apply_weights, dice_of, error_of,
                       find_grad_p_step, find_hessian_p, find_hvp_target, find_weights, make_dice)
from .tiles cimport Tile, dispatch_type

# The work tiles of the derivatives. The last is for the second order alone.
cdef enum:
    P_TILE, Q_TILE, GRAD_P_TILE, WEIGHT_TILE, STEP_TILE


cdef void sums_tile(const Tile* tile, real* value) noexcept nogil:
    """Adds error and overlap to the class sums and, given vectors, how those move along them.

    Its gradient is the weighted dp/dx, which `from_saved` can finish without a second sigmoid.
    """
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef real* p = <real*>tile.work[0]
    cdef real* error = <real*>tile.work[1]
    cdef real* overlap = <real*>tile.work[2]
    cdef const real* weight = find_weights(tile, <real*>tile.work[3])
    cdef real* dp_dx = <real*>tile.gradient[0]
    cdef real s[PARTS]
    cdef real a = <real>dice_of(tile).a, b = <real>dice_of(tile).b
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        logistic(x[i], &s[0])
        error[i], overlap[i] = error_of(a, b, s[P], s[Q], t[i]), s[P] * t[i]
        p[i], dp_dx[i] = s[P], s[P] * s[Q]
    add_sums(tile, 0, weight, error, overlap)
    if tile.vector[0]:
        multiply(tile, dp_dx, <const real*>tile.vector[0], overlap)
        add_steps(tile, weight, p, t, overlap, error)
    apply_weights(tile, weight, dp_dx)


cdef void on_sums(const Tile* tile) noexcept nogil:
    dispatch_type(tile, sums_tile[float], sums_tile[double])


def sums(*, double alpha, double beta, double void_value):
    """A third array weighs the elements."""
    return make_dice(on_sums, 4, 0, Dice(2 * alpha, 2 * beta, void_value))


cdef void find_hvps(const Tile* tile, const real* p, const real* q,
                    const real* grad_p) noexcept nogil:
    """For a step u of x, the HVP of x is p q (the step of grad_p + grad_p (q - p) u)."""
    cdef const real* u = <const real*>tile.vector[0]
    cdef real* step = <real*>tile.work[STEP_TILE]
    cdef real* hvp = <real*>tile.hessian[0]
    cdef Py_ssize_t i
    if hvp:
        find_grad_p_step(tile, <const real*>tile.array[1], step)
        for i in range(tile.rows * tile.width):
            hvp[i] = p[i] * q[i] * (step[i] + grad_p[i] * (q[i] - p[i]) * u[i])
    if tile.hessian[1]:
        multiply(tile, p, q, step)
        multiply_by(tile, u, step)
        find_hvp_target(tile, p, step)


cdef void derivatives_tile(const Tile* tile, real* value) noexcept nogil:
    cdef const real* x = <const real*>tile.array[0]
    cdef const real* t = <const real*>tile.array[1]
    cdef real* p = <real*>tile.work[P_TILE]
    cdef real* q = <real*>tile.work[Q_TILE]
    cdef real* grad_p = <real*>tile.work[GRAD_P_TILE]
    cdef real* hessian_p = <real*>tile.work[STEP_TILE]
    cdef const real* weight = find_weights(tile, <real*>tile.work[WEIGHT_TILE])
    cdef real* gradient = <real*>tile.gradient[0]
    cdef real* diagonal = <real*>tile.hessian[0]
    cdef Py_ssize_t i, size = tile.rows * tile.width
    cdef real s[PARTS]
    cdef int a
    affine(tile, dice_of(tile).a, BASE, t, grad_p)
    for i in range(size):
        logistic(x[i], &s[0])
        gradient[i] = s[P] * s[Q] * grad_p[i]
        p[i], q[i] = s[P], s[Q]
    if tile.gradient[1]:
        affine(tile, dice_of(tile).b, BASE, p, <real*>tile.gradient[1])
    if tile.order == DIAGONAL:
        find_hessian_p(tile, t, grad_p, hessian_p)
        apply_weights(tile, weight, hessian_p)
        for i in range(size):
            diagonal[i] = (q[i] - p[i]) * gradient[i] + p[i] * q[i] * p[i] * q[i] * hessian_p[i]
    elif tile.order == HVP:
        find_hvps(tile, p, q, grad_p)
    for a in range(2):
        apply_weights(tile, weight, <real*>tile.gradient[a])
        apply_weights(tile, weight, <real*>tile.hessian[a])


cdef void on_derivatives(const Tile* tile) noexcept nogil:
    dispatch_type(tile, derivatives_tile[float], derivatives_tile[double])


def derivatives(*, double alpha, double beta, double void_value):
    """Its class input holds the coefficients."""
    return make_dice(on_derivatives, STEP_TILE, 1, Dice(2 * alpha, 2 * beta, void_value))


cdef void from_saved_tile(const Tile* tile, real* value) noexcept nogil:
    """The gradient of x alone. The first array holds the weighted dp/dx."""
    cdef const real* dp_dx = <const real*>tile.array[0]
    cdef real* gradient = <real*>tile.gradient[0]
    cdef Py_ssize_t i
    affine(tile, dice_of(tile).a, BASE, <const real*>tile.array[1], gradient)
    for i in range(tile.rows * tile.width):  # a weight of 0 is in one factor or the other
        gradient[i] = select((gradient[i] == 0) | (dp_dx[i] == 0), <real>0, gradient[i] * dp_dx[i])


cdef void on_from_saved(const Tile* tile) noexcept nogil:
    dispatch_type(tile, from_saved_tile[float], from_saved_tile[double])


def from_saved(*, double alpha, double beta):
    return make_dice(on_from_saved, 0, 0, Dice(2 * alpha, 2 * beta, NAN))
