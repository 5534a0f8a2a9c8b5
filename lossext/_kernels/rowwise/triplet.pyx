"""L = max(0, margin + d(anchor, positive) - d(anchor, negative)), for d(a, b) = |a - b + eps|_p.

With `swap`, the second distance gives way to d(positive, negative) where that is smaller, and a tie
is shared. For the norm n of a difference v, the gradient and the HVP for a step u are

    g = sign(v) (|v| / n)^(p - 1)          H u = (p - 1) / n ((|v| / n)^(p - 2) u - (g.u) g)

Distance number d lies between arrays d // 2 and min(d + 1, 2), and has work tile d.
"""

from libc.math cimport INFINITY

from ..arrays.request cimport HVP, VALUE
from ..simd.vmath cimport exp, log, real, select, sqrt
from .broadcast cimport add_multiple, scale_items
from .norms cimport find_largest, rescale, sign_of
from .reductions cimport find_dot
from .tiles cimport ITEMS, Tile, dispatch_type, fill, item_of, make_formula

cdef struct Triplet:
    double margin, p, eps
    Py_ssize_t distances  # 3 with swap, and otherwise 2
    long long flat_corner  # whether the gradient at the hinge's corner is 0

cdef enum:
    SPARE_TILE = 3
    WORK_TILES = 4


cdef inline real power_of(real x, real exponent) noexcept nogil:
    """|x|^exponent, and 0 at 0 where that would be infinite."""
    return select(x == 0, <real>0, exp(exponent * log(abs(x))))


cdef void sum_powers(const Tile* tile, real p, real* v, real* total) noexcept nogil:
    """sum(|v|^p), for a v whose largest absolute value is 1. v becomes sign(v) |v|^(p - 1)."""
    cdef real* before = <real*>tile.work[SPARE_TILE]
    cdef Py_ssize_t i, size = tile.rows * tile.width
    if p == 2:
        find_dot(tile, v, v, total)
        return
    for i in range(size):
        before[i] = v[i]
        v[i] = sign_of(v[i])
    if p == <real>INFINITY:  # ties share the gradient
        for i in range(size):
            v[i] = select(abs(before[i]) < <real>1, <real>0, v[i])
    elif p != 1:
        for i in range(size):
            v[i] *= power_of(before[i], p - <real>1)
    find_dot(tile, v, before, total)


cdef void find_difference(const Tile* tile, const real* a, const real* b, real* to,
                          real* largest) noexcept nogil:
    cdef real eps = <real>(<Triplet*>tile.options).eps
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        to[i] = (a[i] - b[i]) + eps
    find_largest(tile, to, largest, <real*>tile.work[SPARE_TILE])


cdef void find_distance(const Tile* tile, real* gradient, real* norm) noexcept nogil:
    """`gradient` comes as the difference, and `norm` as its largest absolute value."""
    cdef real p = <real>(<Triplet*>tile.options).p
    cdef real total[ITEMS]
    cdef real scaled_norm[ITEMS]
    cdef real scale[ITEMS]
    cdef Py_ssize_t k
    rescale(tile, gradient, norm)
    sum_powers(tile, p, gradient, &total[0])
    if p == 2:
        for k in range(tile.items):
            scaled_norm[k] = sqrt(total[k])
    else:
        for k in range(tile.items):
            scaled_norm[k] = select((total[k] > 0) & (p != 1), exp(log(total[k]) / p), total[k])
    for k in range(tile.items):
        norm[k] *= scaled_norm[k]
        scale[k] = select(total[k] == 0, <real>0, scaled_norm[k] / total[k])
    scale_items(tile, &scale[0], gradient)


cdef void find_hvp(const Tile* tile, const real* a_step, const real* b_step, const real* norm,
                   real* g) noexcept nogil:
    """Replace a distance's gradient by H (a_step - b_step). Either step may be absent."""
    cdef real* u = <real*>tile.work[SPARE_TILE]
    cdef real p = <real>(<Triplet*>tile.options).p, one = 1
    cdef bint piecewise_linear = p == 1 or p == <real>INFINITY
    cdef real g_dot_u[ITEMS]
    cdef real scale[ITEMS]
    cdef Py_ssize_t i, k, size = tile.rows * tile.width
    fill(u, size, <real>0)
    if a_step:
        add_multiple(tile, one, a_step, u)
    if b_step:
        add_multiple(tile, -one, b_step, u)
    find_dot(tile, g, u, &g_dot_u[0])
    if p != 2 and not piecewise_linear:
        for i in range(size):
            u[i] *= power_of(g[i], (p - <real>2) / (p - one))
    for k in range(tile.items):
        scale[k] = select(piecewise_linear | (norm[k] == 0), <real>0, (one - p) / norm[k])
    scale_items(tile, &g_dot_u[0], g)
    add_multiple(tile, -one, u, g)
    scale_items(tile, &scale[0], g)


cdef inline void distribute_in_layout(const Tile* tile, bint by_item, const real* swapped,
                                      void** outs) noexcept nogil:
    cdef const real* positive = <real*>tile.work[0]
    cdef const real* negative = <real*>tile.work[1]
    cdef const real* third = <real*>tile.work[(<Triplet*>tile.options).distances - 1]
    cdef real* to
    cdef real of_positive[3]
    cdef real of_negative[3]
    cdef real of_third[3]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    cdef int a
    of_positive[:], of_negative[:], of_third[:] = [1, -1, 0], [-1, 0, 1], [0, -1, 1]
    for a in range(3):
        to = <real*>outs[a]
        if not to:
            continue
        for r in range(tile.rows):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                to[i] = (of_positive[a] * positive[i]
                         + of_negative[a] * (<real>1 - swapped[k]) * negative[i]
                         + of_third[a] * swapped[k] * third[i])


cdef void distribute(const Tile* tile, const real* swapped, void** outs) noexcept nogil:
    """Give each array its signed share of the distances' derivatives."""
    if tile.by_item:
        distribute_in_layout(tile, True, swapped, outs)
    else:
        distribute_in_layout(tile, False, swapped, outs)


cdef void triplet_tile(const Tile* tile, real* value) noexcept nogil:
    cdef const Triplet* triplet = <Triplet*>tile.options
    cdef real norm[3][ITEMS]
    cdef real swapped[ITEMS]  # the share of the third distance
    cdef real gap, negative, third, margin = <real>triplet.margin
    cdef Py_ssize_t k, d, distances = triplet.distances
    for d in range(distances):
        find_difference(tile, <const real*>tile.array[d // 2],
                        <const real*>tile.array[min(d + 1, 2)], <real*>tile.work[d], &norm[d][0])
        find_distance(tile, <real*>tile.work[d], &norm[d][0])
    for k in range(tile.items):
        negative, third = norm[1][k], norm[distances - 1][k]
        swapped[k] = select(third == negative, <real>0.5 * (distances - 2),
                            <real>(third < negative))
        gap = (norm[0][k] - min(negative, third)) + margin
        value[k] = max(gap, <real>0)
        (<real*>tile.factor)[k] = (gap > 0) | ((gap == 0) & (not triplet.flat_corner))
    if tile.order != VALUE:
        distribute(tile, &swapped[0], <void**>tile.gradient)
    if tile.order == HVP:
        for d in range(distances):
            find_hvp(tile, <const real*>tile.vector[d // 2],
                     <const real*>tile.vector[min(d + 1, 2)], &norm[d][0], <real*>tile.work[d])
        distribute(tile, &swapped[0], <void**>tile.hessian)


cdef void on_triplet(const Tile* tile) noexcept nogil:
    dispatch_type(tile, triplet_tile[float], triplet_tile[double])


def triplet(*, double margin, double p, double eps, bint swap, bint flat_corner=False):
    cdef Triplet options = Triplet(margin=margin, p=p, eps=eps, distances=3 if swap else 2,
                                   flat_corner=flat_corner)
    return make_formula(on_triplet, WORK_TILES, &options, sizeof(options))
