"""Formulas of the losses on distances between vectors. A tile's classes are their features."""

from libc.math cimport INFINITY

from ..arrays.jobs cimport PRODUCT, VALUE
from .tiles cimport ITEMS, Tile, dispatch, find_dot, find_max, item_of
from ..simd.vmath cimport at_least, at_most, exp, isunordered, log, magnitude, real, root, select

cdef double EPSILON = <float>1e-12  # rounded as torch rounds it


cdef inline void mix(const Tile* tile, bint by_item, const real* a, const real* x, const real* b,
                     const real* y, real* to) noexcept nogil:
    """a x + b y, where a and b hold a number per item."""
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = a[k] * x[i] + b[k] * y[i]


cdef inline real sign_of(real x) noexcept nogil:
    return select(x > 0, <real>1, select(x < 0, -<real>1, x))


cdef inline void shrink(const Tile* tile, bint by_item, real* x, real* largest,
                        real* work) noexcept nogil:
    """Divide each item by its largest magnitude, so that no power of it overflows."""
    cdef Py_ssize_t r, j, i, width = tile.width
    cdef real size
    for i in range(tile.rows * width):
        work[i] = magnitude(x[i])
    find_max(tile, work, largest)
    for r in range(tile.rows):
        for j in range(width):
            i, size = r * width + j, largest[item_of(by_item, r, j)]
            x[i] = select(work[i] == size, sign_of(x[i]), x[i] / size)


# ---- cosine, always in float64: 1 - cos keeps the digits of float32 vectors that nearly agree

cdef inline void normalise(const Tile* tile, bint by_item, const double* x, double* unit,
                           double* inverse, double* work) noexcept nogil:
    """x / sqrt(x.x + EPSILON), and 1 over that root."""
    cdef double largest[ITEMS]
    cdef Py_ssize_t r, j, k, width = tile.width
    cdef bint overflows = False
    find_dot(tile, x, x, inverse)
    for k in range(tile.items):
        overflows |= inverse[k] == INFINITY
        largest[k] = 1
    if overflows:
        for j in range(tile.rows * width):
            unit[j] = x[j]
        shrink(tile, by_item, unit, &largest[0], work)
        find_dot(tile, unit, unit, work)
        for k in range(tile.items):
            largest[k] = select(inverse[k] == INFINITY, largest[k], 1.0)
            inverse[k] = select(inverse[k] == INFINITY, work[k], inverse[k] + EPSILON)
        for r in range(tile.rows):
            for j in range(width):
                if largest[item_of(by_item, r, j)] == 1:
                    unit[r * width + j] = x[r * width + j]
        x = unit
    for k in range(tile.items):
        inverse[k] = 1 / root(inverse[k] + (0 if overflows else EPSILON))
    for r in range(tile.rows):
        for j in range(width):
            unit[r * width + j] = x[r * width + j] * inverse[item_of(by_item, r, j)]
    for k in range(tile.items):
        inverse[k] /= largest[k]


cdef inline void cosine_product(const Tile* tile, bint by_item, double** unit, double** inverse,
                                const double* cos) noexcept nogil:
    cdef double along[2][ITEMS]
    cdef double turn[ITEMS]
    cdef double part[ITEMS]
    cdef double* step[2]  # of the unit vectors
    cdef double* to
    cdef Py_ssize_t r, j, i, k, width = tile.width
    cdef int a
    for k in range(tile.items):
        turn[k] = along[1][k] = 0
    for a in range(2):
        step[a] = <double*>tile.work[3 + a]
        if not tile.vector[a]:
            for i in range(tile.rows * width):
                step[a][i] = 0
            continue
        find_dot(tile, unit[a], <const double*>tile.vector[a], &along[a][0])
        for k in range(tile.items):
            along[a][k] *= -inverse[a][k]
        mix(tile, by_item, inverse[a], <const double*>tile.vector[a], &along[a][0], unit[a],
            step[a])
        find_dot(tile, unit[1 - a], step[a], &part[0])
        for k in range(tile.items):
            turn[k] += part[k]
    for a in range(2):
        to = <double*>tile.product[a]
        for r in range(tile.rows if to else 0):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                to[i] = (along[a][k] * (<double*>tile.gradient[a])[i] + inverse[a][k]
                         * (step[1 - a][i] - turn[k] * unit[a][i] - cos[k] * step[a][i]))


cdef inline void _cosine(const Tile* tile, bint by_item) noexcept nogil:
    """The tile's gradients are those of the cosine. The targets come as kept[0]."""
    cdef const double* target = <double*>tile.kept[0]
    cdef double* value = <double*>tile.value
    cdef double* apart = <double*>tile.work[2]
    cdef double* unit[2]
    cdef double* inverse[2]
    cdef double inverses[2][ITEMS]
    cdef double cos[ITEMS]
    cdef double distance[ITEMS]  # 1 - cos
    cdef double inward[ITEMS]
    cdef double across[ITEMS]
    cdef double gap
    cdef Py_ssize_t i, k
    cdef int a
    for a in range(2):
        unit[a], inverse[a] = <double*>tile.work[a], &inverses[a][0]
        normalise(tile, by_item, <const double*>tile.array[a], unit[a], inverse[a], apart)
    for i in range(tile.rows * tile.width):
        apart[i] = unit[0][i] - unit[1][i]
    find_dot(tile, apart, apart, &distance[0])
    find_dot(tile, unit[0], unit[1], &cos[0])
    for k in range(tile.items):
        distance[k] = 0.5 * (distance[k] + EPSILON * (inverses[0][k] * inverses[0][k]
                                                      + inverses[1][k] * inverses[1][k]))
        gap = cos[k] - tile.option[0]
        value[k] = select(target[k] == 1, distance[k],
                          select(target[k] == -1, at_least(gap, 0.0), 0.0))
        value[k] = select(isunordered(distance[k], target[k]), distance[k] + target[k], value[k])
        (<double*>tile.factor)[k] = select(target[k] == 1, -1.0,
                                           select((target[k] == -1) & (gap >= 0), 1.0, 0.0))
    for a in range(0 if tile.order == VALUE else 2):
        for k in range(tile.items):
            inward[k], across[k] = inverse[a][k] * distance[k], inverse[a][k] * (2 * a - 1)
        if tile.gradient[a]:
            mix(tile, by_item, &inward[0], unit[a], &across[0], apart, <double*>tile.gradient[a])
    if tile.order == PRODUCT:
        cosine_product(tile, by_item, &unit[0], &inverse[0], &cos[0])


cdef api void cosine(const Tile* tile) noexcept nogil:
    if tile.by_item:
        _cosine(tile, True)
    else:
        _cosine(tile, False)


# ---- triplets

cdef inline real power_of(real x, real exponent) noexcept nogil:
    """|x|**exponent, and 0 at 0 where that would be infinite."""
    return select(x == 0, <real>0, exp(exponent * log(magnitude(x))))


cdef inline void find_norm(const Tile* tile, bint by_item, const real* x, const real* y,
                           real* slope, real* norm) noexcept nogil:
    """The p-norm of x - y + eps, and its slope."""
    cdef real* work = <real*>tile.work[3]
    cdef real p = <real>tile.option[1], eps = <real>tile.option[2], one = 1, zero = 0
    cdef real total[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, size = tile.rows * width
    for i in range(size):
        slope[i] = (x[i] - y[i]) + eps
    shrink(tile, by_item, slope, norm, work)
    if p == 2:
        find_dot(tile, slope, slope, &total[0])
    else:
        for i in range(size):
            work[i] = slope[i]
            slope[i] = sign_of(slope[i])
        if p == <real>INFINITY:  # ties share the slope
            for i in range(size):
                slope[i] = select(magnitude(work[i]) < one, zero, slope[i])
        elif p != 1:
            for i in range(size):
                slope[i] *= power_of(work[i], p - one)
        find_dot(tile, slope, work, &total[0])
    for k in range(tile.items):
        work[k] = root(total[k])
    for k in range(0 if p == 2 else tile.items):
        work[k] = select((total[k] > 0) & (p != 1), exp(log(total[k]) / p), total[k])
    for k in range(tile.items):
        norm[k] *= work[k]
        total[k] = select(total[k] == 0, zero, work[k] / total[k])
    for r in range(tile.rows):
        for j in range(width):
            slope[r * width + j] *= total[item_of(by_item, r, j)]


cdef inline void bend_norm(const Tile* tile, bint by_item, const real* v, const real* w,
                           const real* norm, real* slope) noexcept nogil:
    """Replace the norm's slope by its Hessian times v - w. Either may be absent."""
    cdef real* step = <real*>tile.work[3]
    cdef real p = <real>tile.option[1], one = 1, zero = 0
    cdef bint flat = p == 1 or p == <real>INFINITY
    cdef real along[ITEMS]
    cdef real scale[ITEMS]
    cdef Py_ssize_t r, j, i, k, width = tile.width, size = tile.rows * width
    for i in range(size):
        step[i] = 0
    for i in range(size if v else 0):
        step[i] = v[i]
    for i in range(size if w else 0):
        step[i] -= w[i]
    find_dot(tile, slope, step, &along[0])
    for i in range(0 if p == 2 or flat else size):
        step[i] *= power_of(slope[i], (p - <real>2) / (p - one))
    for k in range(tile.items):
        scale[k] = select(flat | (norm[k] == 0), zero, (p - one) / norm[k])
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            slope[i] = scale[k] * (step[i] - along[k] * slope[i])


cdef inline void distribute(const Tile* tile, bint by_item, const real* swapped,
                            void** outs) noexcept nogil:
    """Each array's share of the three distances' terms, which lie in the work tiles."""
    cdef const real* near = <real*>tile.work[0]
    cdef const real* far = <real*>tile.work[1]
    cdef const real* other = <real*>tile.work[2 if tile.option[3] else 1]
    cdef real* to
    cdef real by_near[3]
    cdef real by_far[3]
    cdef real by_other[3]
    cdef Py_ssize_t r, j, i, k, width = tile.width
    cdef int a
    by_near[:], by_far[:], by_other[:] = [1, -1, 0], [-1, 0, 1], [0, -1, 1]
    for a in range(3):
        to = <real*>outs[a]
        for r in range(tile.rows if to else 0):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                to[i] = (by_near[a] * near[i] + by_far[a] * (<real>1 - swapped[k]) * far[i]
                         + by_other[a] * swapped[k] * other[i])


cdef inline void _triplet(const Tile* tile, bint by_item, real* value) noexcept nogil:
    """Distance d lies between arrays d // 2 and min(d + 1, 2)."""
    cdef real norm[3][ITEMS]
    cdef real swapped[ITEMS]  # the share of the third distance
    cdef real gap, far, other
    cdef Py_ssize_t k
    cdef int d, distances = 3 if tile.option[3] else 2
    for d in range(distances):
        find_norm(tile, by_item, <const real*>tile.array[d // 2],
                  <const real*>tile.array[min(d + 1, 2)], <real*>tile.work[d], &norm[d][0])
    for k in range(tile.items):
        far, other = norm[1][k], norm[distances - 1][k]
        swapped[k] = select(other == far, <real>0.5 * (distances - 2), <real>(other < far))
        gap = (norm[0][k] - at_most(far, other)) + <real>tile.option[0]
        value[k] = at_least(gap, <real>0)
        (<real*>tile.factor)[k] = gap >= 0
    if tile.order != VALUE:
        distribute(tile, by_item, &swapped[0], <void**>tile.gradient)
    if tile.order == PRODUCT:
        for d in range(distances):
            bend_norm(tile, by_item, <const real*>tile.vector[d // 2],
                      <const real*>tile.vector[min(d + 1, 2)], &norm[d][0], <real*>tile.work[d])
        distribute(tile, by_item, &swapped[0], <void**>tile.product)


cdef api void triplet(const Tile* tile) noexcept nogil:
    dispatch(tile, _triplet[float], _triplet[double])
