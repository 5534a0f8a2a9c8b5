"""The Dice loss on p = softmax(x). overlap.pyx has its derivatives with respect to p, and the
softmax's Jacobian carries them to x."""

from libc.math cimport NAN

from ..arrays.request cimport DIAGONAL, HVP
from ..simd.vmath cimport real
from .broadcast cimport add_multiple, multiply, multiply_by
from .overlap cimport (BASE, Dice, add_steps, add_sums, affine, dice_of, error_of, find_grad_p_step,
                       find_hessian_p, find_hvp_target, find_weights, make_dice)
from .reductions cimport sum_apart
from .softmax cimport SUMMARY, TOP_COMPLEMENT, centre, softmax, times_jacobian
from .tiles cimport ITEMS, Tile, dispatch_type, fill, item_of


cdef const real* target_of(const Tile* tile, real* one_hot) noexcept nogil:
    cdef Py_ssize_t k
    if not tile.label:
        return <const real*>tile.array[1]
    fill(one_hot, tile.rows * tile.width, <real>0)
    for k in range(tile.items):
        one_hot[tile.label_index[k]] = 1
    return one_hot


cdef void sums_tile(const Tile* tile, real* value) noexcept nogil:
    """Adds error and overlap to the class sums and, given vectors, how those move along them."""
    cdef real* p = <real*>tile.gradient[0]
    cdef real* error = <real*>tile.work[0]
    cdef real* overlap = <real*>tile.work[1]
    cdef const real* t = target_of(tile, <real*>tile.work[2])
    cdef const real* weight = NULL
    cdef real one = 1, a = <real>dice_of(tile).a, b = <real>dice_of(tile).b
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    cdef Py_ssize_t i, k
    if not tile.label:
        weight = find_weights(tile, <real*>tile.work[2])
    softmax(tile, <const real*>tile.array[0], one, p, top, &summary[0])
    for i in range(tile.rows * tile.width):
        error[i] = error_of(a, b, p[i], one - p[i], t[i])
        overlap[i] = p[i] * t[i]
    for k in range(tile.items):
        i = top[k]
        error[i] = error_of(a, b, p[i], summary[TOP_COMPLEMENT + k], t[i])
    add_sums(tile, 0, weight, error, overlap)
    if tile.vector[0]:
        times_jacobian(tile, p, top, <const real*>tile.vector[0], overlap)
        add_steps(tile, weight, p, t, overlap, error)


cdef void on_sums(const Tile* tile) noexcept nogil:
    dispatch_type(tile, sums_tile[float], sums_tile[double])


def sums(*, double alpha, double beta):
    return make_dice(on_sums, 3, 0, Dice(2 * alpha, 2 * beta, NAN))


cdef inline void diagonal_in_layout(const Tile* tile, bint by_item, const real* p, const real* p_h,
                                    const real* total) noexcept nogil:
    cdef const real* gradient = <real*>tile.gradient[0]
    cdef real* to = <real*>tile.hessian[0]
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = ((<real>1 - <real>2 * p[i]) * (gradient[i] + p[i] * p_h[i])
                     + p[i] * p[i] * total[item_of(by_item, r, j)])


cdef void find_diagonal(const Tile* tile, const real* p, const Py_ssize_t* top, const real* summary,
                        const real* t, const real* grad_p) noexcept nogil:
    """For the gradient g and h = d2L/dp2: (1 - 2p)(g + p^2 h) + p^2 sum(p^2 h)."""
    cdef real* p_h = <real*>tile.work[3]
    cdef const real* gradient = <real*>tile.gradient[0]
    cdef real* to = <real*>tile.hessian[0]
    cdef real complement
    cdef real at_top[ITEMS]
    cdef real rest[ITEMS]
    cdef real total[ITEMS]
    cdef Py_ssize_t i, k
    find_hessian_p(tile, t, grad_p, p_h)
    multiply_by(tile, p, p_h)
    multiply(tile, p, p_h, to)
    sum_apart(tile, top, to, &at_top[0], &rest[0])
    for k in range(tile.items):
        total[k] = rest[k] + at_top[k]
    if tile.by_item:
        diagonal_in_layout(tile, True, p, p_h, &total[0])
    else:
        diagonal_in_layout(tile, False, p, p_h, &total[0])
    for k in range(tile.items):
        i, complement = top[k], summary[TOP_COMPLEMENT + k]
        to[i] = ((complement - p[i]) * gradient[i] + complement * complement * at_top[k]
                 + p[i] * p[i] * rest[k])


cdef void find_hvps(const Tile* tile, const real* p, const Py_ssize_t* top, const real* t,
                    real* grad_p) noexcept nogil:
    """For a step u of x, p moves by p w, where w = u - p.u. The HVP of x is the Jacobian times
    the step of grad_p plus w (grad_p - p.grad_p)."""
    cdef real* centred = <real*>tile.work[3]
    cdef real* step = <real*>tile.work[4]
    cdef real mean[ITEMS]
    centre(tile, p, top, <const real*>tile.vector[0], centred, &mean[0])
    if tile.hessian[0]:
        find_grad_p_step(tile, t, step)
        centre(tile, p, top, grad_p, grad_p, &mean[0])
        multiply_by(tile, centred, grad_p)
        add_multiple(tile, <real>1, grad_p, step)
        times_jacobian(tile, p, top, step, <real*>tile.hessian[0])
    if tile.hessian[1]:
        multiply(tile, p, centred, step)
        find_hvp_target(tile, p, step)


cdef void derivatives_tile(const Tile* tile, real* value) noexcept nogil:
    cdef real* p = <real*>tile.work[0]
    cdef real* grad_p = <real*>tile.work[1]
    cdef const real* t = target_of(tile, <real*>tile.work[2])
    cdef real summary[SUMMARY]
    cdef Py_ssize_t top[ITEMS]
    softmax(tile, <const real*>tile.array[0], <real>1, p, top, &summary[0])
    affine(tile, dice_of(tile).a, BASE, t, grad_p)
    times_jacobian(tile, p, top, grad_p, <real*>tile.gradient[0])
    if tile.gradient[1]:
        affine(tile, dice_of(tile).b, BASE, p, <real*>tile.gradient[1])
    if tile.order == DIAGONAL:
        find_diagonal(tile, p, top, &summary[0], t, grad_p)
    elif tile.order == HVP:
        find_hvps(tile, p, top, t, grad_p)


cdef void on_derivatives(const Tile* tile) noexcept nogil:
    dispatch_type(tile, derivatives_tile[float], derivatives_tile[double])


def derivatives(*, double alpha, double beta):
    """Its class input holds the coefficients."""
    return make_dice(on_derivatives, 3, 2, Dice(2 * alpha, 2 * beta, NAN))
