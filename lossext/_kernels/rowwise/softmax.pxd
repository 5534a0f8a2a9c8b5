# The softmax of a tile. 1 - p loses all its digits for a confident class, so each item's largest
# class is kept apart from the sum of the rest.

from libc.math cimport NAN

from .tiles cimport ITEMS, Tile, fetch_ahead, find_dot, find_max, find_place, find_sum, item_of
from ..simd.vmath cimport (at_most, decay, is_infinite, log, log1p, real, select, smallest_normal,
                     times)

# Rows of the per-item array that `softmax` fills.
cdef enum:
    PEAK = 0 * ITEMS  # the largest logit
    LOG_SUM = 1 * ITEMS  # the log-sum-exp, less the peak
    MISS = 2 * ITEMS  # 1 - the largest probability
    SUMMARY = 3 * ITEMS


cdef inline real below(real x, real peak) noexcept nogil:
    """x - peak; 0 for an infinite peak itself, which is the limit."""
    return select(x == peak, <real>0, x - peak)


cdef inline real unless_tied(real rest, real peak) noexcept nogil:
    """Several logits of +inf, or nothing but -inf, have no limit."""
    return select(is_infinite(peak) & (rest > 0), <real>NAN, rest)


cdef inline void softmax(const Tile* tile, bint by_item, const real* x, real sharpness, real* p,
                         Py_ssize_t* top, real* summary) noexcept nogil:
    """p = softmax(sharpness x); `top` is the place of each item's largest."""
    cdef real inverse[ITEMS]
    cdef real rest
    cdef Py_ssize_t r, j, i, k, width = tile.width
    find_max(tile, x, summary + PEAK)
    find_place(tile, x, summary + PEAK, top)
    for r in range(tile.rows):
        fetch_ahead(tile, r)
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            p[i] = decay(below(x[i], summary[PEAK + k]) * sharpness)
    for k in range(tile.items):
        p[top[k]] -= <real>1
    find_sum(tile, p, summary + MISS)
    for k in range(tile.items):
        p[top[k]] = 1
    for k in range(tile.items):
        rest = unless_tied(summary[MISS + k], summary[PEAK + k])
        inverse[k] = <real>1 / (<real>1 + rest)
        summary[LOG_SUM + k] = log1p(rest)
        summary[MISS + k] = rest * inverse[k]
    for r in range(tile.rows):
        for j in range(width):
            p[r * width + j] *= inverse[item_of(by_item, r, j)]


cdef inline void centre(const Tile* tile, bint by_item, const real* p, const Py_ssize_t* top,
                        const real* u, real* centred, real* mean) noexcept nogil:
    """u less its mean under p. Measuring from the top class keeps that class's digits."""
    cdef real origin[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for k in range(tile.items):
        origin[k] = u[top[k]]
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            centred[i] = u[i] - origin[item_of(by_item, r, j)]
    find_dot(tile, p, centred, mean)
    for r in range(tile.rows):
        for j in range(width):
            centred[r * width + j] -= mean[item_of(by_item, r, j)]
    for k in range(tile.items):
        mean[k] += origin[k]


# The Hessian of a softmax loss is spread (diag p - p p') + shift p p', with two numbers per item.

cdef inline void hessian_product(const Tile* tile, bint by_item, const real* p, const real* spread,
                                 const real* shift, const real* centred, const real* mean,
                                 real* to) noexcept nogil:
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = p[i] * (spread[k] * centred[i] + shift[k] * mean[k])


cdef inline void hessian_diagonal(const Tile* tile, bint by_item, const real* p,
                                  const Py_ssize_t* top, const real* summary, const real* spread,
                                  const real* shift) noexcept nogil:
    cdef real* to = <real*>tile.product[0]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = p[i] * (spread[k] * (<real>1 - p[i]) + shift[k] * p[i])
    for k in range(tile.items):
        to[top[k]] = p[top[k]] * (spread[k] * summary[MISS + k] + shift[k] * p[top[k]])


cdef inline real focus_terms(real cost, real p, real miss, real gamma, real* pull,
                             real* bend) noexcept nogil:
    """miss**gamma cost, for cost = -log p and miss = 1 - p. Its first two derivatives by the cost
    are left in `pull` and `bend`."""
    cdef bint gone = miss < smallest_normal(p)
    cdef real one = 1, focus = decay(times(gamma, log(at_most(miss, one))))
    cdef real ratio = select(gone, one, times(p, cost / miss))
    pull[0] = focus * (one + gamma * ratio)
    bend[0] = select(gone, <real>0,
                     times(gamma * p, focus / miss * (<real>2 - cost + (gamma - one) * ratio)))
    return focus * cost
