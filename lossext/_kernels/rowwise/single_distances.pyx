"""The cosine loss and the Euclidean triplet loss of float32 vectors, to first order.

float64 holds the square of any float32, and a sum of them with digits to spare. So, unlike
cosine.pyx and triplet.pyx, these need no rescaling and no work tiles: one pass over a tile finds
its sums, and a second its gradients. Those files have the maths.
"""

from ..arrays.request cimport VALUE
from ..simd.vmath cimport fma, select, sqrt
from .norms cimport cosine_loss, is_active
from .tiles cimport ITEMS, OnTile, RowFormula, Tile, item_of, make_formula

cdef double EPSILON = <float>1e-12  # as in cosine.pyx
cdef double NEARLY_PARALLEL = 1e-6  # below which 1 - cos has lost too many of float64's digits

cdef struct Hinge:
    double margin, eps
    long long flat_corner  # whether the gradient at the hinge's corner is 0

cdef enum:
    LANES = 16  # so that three sums fit in the registers

# Which two vectors u and v are multiplied, for the tile's arrays a, b and c.
cdef enum Pair:
    THEMSELVES  # a and b
    UNIT_DIFFERENCE  # a / |a| - b / |b|, twice
    FROM_ANCHOR  # a - b + eps and a - c + eps

# For each item of a tile.
cdef struct Products:
    double uu[ITEMS]
    double uv[ITEMS]
    double vv[ITEMS]

cdef struct Vectors:
    const float* a
    const float* b
    const float* c
    const double* over_a  # 1 / |a|, for each item
    const double* over_b
    double eps


cdef inline void add_products(Pair pair, const Vectors* x, Py_ssize_t i, Py_ssize_t item,
                              double* uu, double* uv, double* vv) noexcept nogil:
    """They share a pass, since widening an element costs more than its products."""
    cdef double u = x.a[i], v = x.b[i]
    if pair == UNIT_DIFFERENCE:
        u = v = u * x.over_a[item] - v * x.over_b[item]
    elif pair == FROM_ANCHOR:
        u, v = (u - v) + x.eps, (u - x.c[i]) + x.eps
    uu[0], uv[0], vv[0] = fma(u, u, uu[0]), fma(u, v, uv[0]), fma(v, v, vv[0])


cdef inline double fold(double* lanes) noexcept nogil:
    cdef int j
    for j in range(4):
        lanes[j] = (lanes[j] + lanes[j + 4]) + (lanes[j + 8] + lanes[j + 12])
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])


cdef inline void products_of_item(Pair pair, const Vectors* x, Py_ssize_t k, Py_ssize_t n,
                                  Products* to) noexcept nogil:
    cdef double uu[LANES]
    cdef double uv[LANES]
    cdef double vv[LANES]
    cdef Py_ssize_t i, j
    for j in range(LANES):
        uu[j], uv[j], vv[j] = 0, 0, 0
    for i in range(n // LANES):
        for j in range(LANES):
            add_products(pair, x, k * n + i * LANES + j, k, &uu[j], &uv[j], &vv[j])
    to.uu[k], to.uv[k], to.vv[k] = fold(uu), fold(uv), fold(vv)
    for i in range(n - n % LANES, n):
        add_products(pair, x, k * n + i, k, &to.uu[k], &to.uv[k], &to.vv[k])


cdef inline void sum_products(const Tile* tile, bint by_item, Pair pair, Vectors x,
                              Products* to) noexcept nogil:
    cdef Py_ssize_t r, j, width = tile.width
    if by_item:
        for r in range(tile.rows):
            products_of_item(pair, &x, r, width, to)
        return
    for j in range(width):
        to.uu[j], to.uv[j], to.vv[j] = 0, 0, 0
    for r in range(tile.rows):
        for j in range(width):
            add_products(pair, &x, r * width + j, j, &to.uu[j], &to.uv[j], &to.vv[j])


cdef inline bint is_idle(const Tile* tile, bint by_item, Py_ssize_t r) noexcept nogil:
    """Whether a run's gradient will be multiplied by 0, and so need not be found."""
    return by_item and (<float*>tile.factor)[r] == 0


cdef RowFormula make_distance(OnTile on_tile, Hinge options):
    cdef RowFormula formula = make_formula(on_tile, 0, &options, sizeof(options))
    formula.long_row = 2 * LANES  # the arithmetic is too light to pay for transposing
    return formula


# ---- cosine

cdef inline void cosine_gradients(const Tile* tile, bint by_item, bint nearly_parallel, Vectors x,
                                  const double* cos, const double* distance) noexcept nogil:
    """That of a is (B - cos A) / |a|, for the unit vectors A and B. Where that would cancel, it is
    ((1 - cos) A - (A - B)) / |a|. Likewise for b."""
    cdef float* grad_a = <float*>tile.gradient[0]
    cdef float* grad_b = <float*>tile.gradient[1]
    cdef double a, b, of_a, of_b
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        if is_idle(tile, by_item, r):
            continue
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            a, b = x.a[i], x.b[i]
            if nearly_parallel:
                a, b = a * x.over_a[k], b * x.over_b[k]
                of_a = (distance[k] * a - (a - b)) * x.over_a[k]
                of_b = (distance[k] * b - (b - a)) * x.over_b[k]
            else:
                of_a = fma(-cos[k] * x.over_a[k] * x.over_a[k], a, x.over_a[k] * x.over_b[k] * b)
                of_b = fma(-cos[k] * x.over_b[k] * x.over_b[k], b, x.over_a[k] * x.over_b[k] * a)
            grad_a[i] = <float>of_a
            if grad_b:
                grad_b[i] = <float>of_b


cdef inline void cosine_tile(const Tile* tile, bint by_item) noexcept nogil:
    cdef const Hinge* hinge = <Hinge*>tile.options
    cdef const float* target = <float*>tile.item_input[0]
    cdef float* value = <float*>tile.value
    cdef float* factor = <float*>tile.factor
    cdef Products products
    cdef double over_a[ITEMS]
    cdef double over_b[ITEMS]
    cdef double cos[ITEMS]
    cdef double distance[ITEMS]  # 1 - cos
    cdef double gap
    cdef Vectors x = Vectors(<float*>tile.array[0], <float*>tile.array[1], NULL, &over_a[0],
                             &over_b[0], 0)
    cdef Py_ssize_t k, parallel = 0
    sum_products(tile, by_item, THEMSELVES, x, &products)
    for k in range(tile.items):
        over_a[k] = 1 / sqrt(products.uu[k] + EPSILON)
        over_b[k] = 1 / sqrt(products.vv[k] + EPSILON)
        cos[k] = products.uv[k] * (over_a[k] * over_b[k])
        distance[k] = 1 - cos[k]
        parallel += distance[k] < NEARLY_PARALLEL
    if parallel:
        sum_products(tile, by_item, UNIT_DIFFERENCE, x, &products)
        for k in range(tile.items):
            gap = products.uu[k] + EPSILON * (over_a[k] * over_a[k] + over_b[k] * over_b[k])
            distance[k] = select(distance[k] < NEARLY_PARALLEL, 0.5 * gap, distance[k])
    for k in range(tile.items):
        value[k] = <float>cosine_loss(distance[k], cos[k] - hinge.margin, target[k],
                                      hinge.flat_corner, &factor[k])
    if tile.order != VALUE and parallel:
        cosine_gradients(tile, by_item, True, x, &cos[0], &distance[0])
    elif tile.order != VALUE:
        cosine_gradients(tile, by_item, False, x, &cos[0], &distance[0])


cdef void on_cosine(const Tile* tile) noexcept nogil:
    if tile.by_item:
        cosine_tile(tile, True)
    else:
        cosine_tile(tile, False)


def cosine(*, double margin, bint flat_corner=False):
    """It needs the targets as an item input."""
    cdef Hinge options = Hinge(margin=margin, eps=0, flat_corner=flat_corner)
    return make_distance(on_cosine, options)


# ---- triplet

cdef inline void triplet_gradients(const Tile* tile, bint by_item, Vectors x,
                                   const double* over_near, const double* over_far) noexcept nogil:
    """The positive's is -(anchor - positive + eps) / near, the negative's is (anchor - negative +
    eps) / far, and the anchor's is minus their sum."""
    cdef float* grad_anchor = <float*>tile.gradient[0]
    cdef float* grad_positive = <float*>tile.gradient[1]
    cdef float* grad_negative = <float*>tile.gradient[2]
    cdef float of_positive, of_negative
    cdef Py_ssize_t r, j, i, k, width = tile.width
    for r in range(tile.rows):
        if is_idle(tile, by_item, r):
            continue
        for j in range(width):
            i, k = r * width + j, item_of(by_item, r, j)
            of_positive = <float>(over_near[k] * ((<double>x.b[i] - x.a[i]) - x.eps))
            of_negative = <float>(over_far[k] * ((<double>x.a[i] - x.c[i]) + x.eps))
            grad_anchor[i] = -of_positive - of_negative
            if grad_positive:
                grad_positive[i] = of_positive
            if grad_negative:
                grad_negative[i] = of_negative


cdef inline void triplet_tile(const Tile* tile, bint by_item) noexcept nogil:
    cdef const Hinge* hinge = <Hinge*>tile.options
    cdef Vectors x = Vectors(<float*>tile.array[0], <float*>tile.array[1], <float*>tile.array[2],
                             NULL, NULL, hinge.eps)
    cdef Products squares
    cdef double over_near[ITEMS]
    cdef double over_far[ITEMS]
    cdef double near, far, gap
    cdef Py_ssize_t k
    sum_products(tile, by_item, FROM_ANCHOR, x, &squares)
    for k in range(tile.items):
        near, far = sqrt(squares.uu[k]), sqrt(squares.vv[k])
        gap = (near - far) + hinge.margin
        (<float*>tile.value)[k] = <float>max(gap, 0.0)
        (<float*>tile.factor)[k] = is_active(gap, hinge.flat_corner)
        over_near[k], over_far[k] = select(near == 0, 0.0, 1 / near), select(far == 0, 0.0, 1 / far)
    if tile.order != VALUE:
        triplet_gradients(tile, by_item, x, &over_near[0], &over_far[0])


cdef void on_triplet(const Tile* tile) noexcept nogil:
    if tile.by_item:
        triplet_tile(tile, True)
    else:
        triplet_tile(tile, False)


def triplet(*, double margin, double eps, bint flat_corner=False):
    """For p = 2, without swap."""
    cdef Hinge options = Hinge(margin=margin, eps=eps, flat_corner=flat_corner)
    return make_distance(on_triplet, options)
