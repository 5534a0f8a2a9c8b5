"""L = 1 - cos for a target of 1, max(0, cos - margin) for -1, and 0 for any other.

For vectors a and b, with norms |a| = sqrt(a.a + EPSILON) and unit vectors A and B: cos = A.B, and
its gradient with respect to a is (B - cos A) / |a|.

Both cancel for vectors that nearly agree. So the formula runs in float64, takes 1 - cos from
|A - B|^2 / 2, and writes the gradient as ((1 - cos) A - (A - B)) / |a|. The tile's derivatives are
the cosine's own; the item's factor of 1, -1 or 0 makes them the loss's.
"""

from libc.math cimport INFINITY

from ..arrays.request cimport HVP, VALUE
from ..simd.vmath cimport select, sqrt
from .norms cimport cosine_loss, find_largest, rescale
from .reductions cimport find_dot
from .tiles cimport ITEMS, Tile, fill, item_of, make_formula

cdef double EPSILON = <float>1e-12  # rounded as torch rounds it

cdef struct Cosine:
    double margin
    long long flat_corner  # whether the gradient at the hinge's corner is 0

# The work tiles. Units and steps come in pairs.
cdef enum:
    UNIT_TILES = 0
    DIFFERENCE_TILE = 2
    STEP_TILES = 3
    WORK_TILES = 5


cdef inline void combine(const Tile* tile, bint by_item, const double* a, const double* x,
                         const double* b, const double* y, double* to) noexcept nogil:
    """a x + b y, where a and b hold a number per item."""
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            to[i] = a[k] * x[i] + b[k] * y[i]


cdef void rescale_overflows(const Tile* tile, const double* x, double* to, double* squares,
                            double* divisor, double* work) noexcept nogil:
    """Copy x, dividing the items whose `squares` overflowed, and mend those sums."""
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for i in range(tile.rows * width):
        to[i] = x[i]
    find_largest(tile, to, divisor, work)
    rescale(tile, to, divisor)
    find_dot(tile, to, to, work)
    for k in range(tile.items):
        divisor[k] = select(squares[k] == INFINITY, divisor[k], 1.0)
        squares[k] = select(squares[k] == INFINITY, work[k], squares[k])
    for r in range(tile.rows):
        for j in range(width):
            if divisor[item_of(tile.by_item, r, j)] == 1:
                to[r * width + j] = x[r * width + j]


cdef inline void normalise(const Tile* tile, bint by_item, const double* x, double* unit,
                           double* inverse_norm, double* work) noexcept nogil:
    cdef double squares[ITEMS]
    cdef double divisor[ITEMS]
    cdef Py_ssize_t r, j, k, width = tile.width
    cdef bint overflows = False
    find_dot(tile, x, x, &squares[0])
    for k in range(tile.items):
        overflows |= squares[k] == INFINITY
        squares[k] += EPSILON
        divisor[k] = 1
    if overflows:
        rescale_overflows(tile, x, unit, &squares[0], &divisor[0], work)
        x = unit
    for k in range(tile.items):
        inverse_norm[k] = 1 / sqrt(squares[k])
    for r in range(tile.rows):
        for j in range(width):
            unit[r * width + j] = x[r * width + j] * inverse_norm[item_of(by_item, r, j)]
    for k in range(tile.items):
        inverse_norm[k] /= divisor[k]


cdef inline void find_hvps(const Tile* tile, bint by_item, double** inverse_norm,
                           const double* cos) noexcept nogil:
    """A step u of a moves A by dA = (u - (A.u) A) / |a|, and cos by dA.B + A.dB. The HVP of a
    is (dB - dcos A - cos dA - (A.u) gradient) / |a|, and likewise of b."""
    cdef double** unit = <double**>&tile.work[UNIT_TILES]
    cdef double** step = <double**>&tile.work[STEP_TILES]
    cdef double radial[2][ITEMS]  # -(A.u) / |a|
    cdef double cos_step[ITEMS]
    cdef double part[ITEMS]
    cdef double* to
    cdef Py_ssize_t r, j, i, k, width = tile.width
    cdef int a
    fill(&cos_step[0], tile.items, 0.0)
    for a in range(2):
        if not tile.vector[a]:
            fill(&radial[a][0], tile.items, 0.0)
            fill(step[a], tile.rows * width, 0.0)
            continue
        find_dot(tile, unit[a], <const double*>tile.vector[a], &radial[a][0])
        for k in range(tile.items):
            radial[a][k] *= -inverse_norm[a][k]
        combine(tile, by_item, inverse_norm[a], <const double*>tile.vector[a], &radial[a][0],
                unit[a], step[a])
        find_dot(tile, unit[1 - a], step[a], &part[0])
        for k in range(tile.items):
            cos_step[k] += part[k]
    for a in range(2):
        to = <double*>tile.hessian[a]
        if not to:
            continue
        for r in range(tile.rows):
            for j in range(width):
                i, k = r * width + j, item_of(by_item, r, j)
                to[i] = (radial[a][k] * (<double*>tile.gradient[a])[i] + inverse_norm[a][k]
                         * (step[1 - a][i] - cos_step[k] * unit[a][i] - cos[k] * step[a][i]))


cdef void find_values(const Tile* tile, const double* cos, const double* distance) noexcept nogil:
    cdef const double* target = <double*>tile.item_input[0]
    cdef double* value = <double*>tile.value
    cdef double* factor = <double*>tile.factor
    cdef Cosine options = (<Cosine*>tile.options)[0]
    cdef Py_ssize_t k
    for k in range(tile.items):
        value[k] = cosine_loss(distance[k], cos[k] - options.margin, target[k],
                               options.flat_corner, &factor[k])


cdef inline void cosine_tile(const Tile* tile, bint by_item) noexcept nogil:
    cdef double** unit = <double**>&tile.work[UNIT_TILES]
    cdef double* difference = <double*>tile.work[DIFFERENCE_TILE]
    cdef double* inverse_norm[2]
    cdef double inverse_norms[2][ITEMS]
    cdef double cos[ITEMS]
    cdef double distance[ITEMS]  # 1 - cos
    cdef double of_unit[ITEMS]
    cdef double of_difference[ITEMS]
    cdef Py_ssize_t i, k
    cdef int a
    for a in range(2):
        inverse_norm[a] = &inverse_norms[a][0]
        normalise(tile, by_item, <const double*>tile.array[a], unit[a], inverse_norm[a], difference)
    for i in range(tile.rows * tile.width):
        difference[i] = unit[0][i] - unit[1][i]
    find_dot(tile, difference, difference, &distance[0])
    find_dot(tile, unit[0], unit[1], &cos[0])
    for k in range(tile.items):  # EPSILON leaves A and B a little short of length 1
        distance[k] = 0.5 * (distance[k] + EPSILON * (inverse_norm[0][k] * inverse_norm[0][k]
                                                      + inverse_norm[1][k] * inverse_norm[1][k]))
    find_values(tile, &cos[0], &distance[0])
    if tile.order == VALUE:
        return
    for a in range(2):
        for k in range(tile.items):
            of_unit[k] = inverse_norm[a][k] * distance[k]
            of_difference[k] = inverse_norm[a][k] * (2 * a - 1)
        if tile.gradient[a]:
            combine(tile, by_item, &of_unit[0], unit[a], &of_difference[0], difference,
                    <double*>tile.gradient[a])
    if tile.order == HVP:
        find_hvps(tile, by_item, &inverse_norm[0], &cos[0])


cdef void on_cosine(const Tile* tile) noexcept nogil:
    if tile.by_item:
        cosine_tile(tile, True)
    else:
        cosine_tile(tile, False)


def cosine(*, double margin, bint flat_corner=False):
    """It needs float64, and the targets as an item input."""
    cdef Cosine options = Cosine(margin=margin, flat_corner=flat_corner)
    return make_formula(on_cosine, WORK_TILES, &options, sizeof(options))
