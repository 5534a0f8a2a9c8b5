"""The cosine loss and the Euclidean triplet loss of long float32 vectors, to first order.

float64 holds the square of any float32, and a sum of them with digits to spare. So, unlike
cosine.pyx and triplet.pyx, these need no rescaling and no work tiles: one pass over an item finds
its sums, and a second its gradients. Those files have the maths.
"""

from ..arrays.request cimport VALUE
from ..simd.vmath cimport at_least, fma, root
from .tiles cimport RowFormula, Tile, make_formula

cdef double EPSILON = <float>1e-12  # as in cosine.pyx
cdef double NEARLY_PARALLEL = 1e-6  # below which 1 - cos has lost too many of float64's digits

cdef struct Hinge:
    double margin, eps
    long long flat_corner  # whether the slope at the hinge's corner is 0

cdef enum:
    PRODUCT_LANES = 16  # so that three sums fit in the registers

cdef struct Products:
    double aa, ab, bb


cdef inline double fold(double* lanes) noexcept nogil:
    cdef int j
    for j in range(4):
        lanes[j] = (lanes[j] + lanes[j + 4]) + (lanes[j + 8] + lanes[j + 12])
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])


cdef inline double element(const float* x, bint from_anchor, const float* anchor, double eps,
                           Py_ssize_t i) noexcept nogil:
    return (<double>anchor[i] - x[i]) + eps if from_anchor else x[i]


cdef inline Products products_of(const float* a, const float* b, bint from_anchor,
                                 const float* anchor, double eps, Py_ssize_t n) noexcept nogil:
    """The dot products of a and b, or of anchor - a + eps and anchor - b + eps. They share a pass,
    since widening an element costs more than its products."""
    cdef double aa[PRODUCT_LANES]
    cdef double ab[PRODUCT_LANES]
    cdef double bb[PRODUCT_LANES]
    cdef double x, y
    cdef Py_ssize_t i, j
    for j in range(PRODUCT_LANES):
        aa[j], ab[j], bb[j] = 0, 0, 0
    for i in range(n // PRODUCT_LANES):
        for j in range(PRODUCT_LANES):
            x = element(a, from_anchor, anchor, eps, i * PRODUCT_LANES + j)
            y = element(b, from_anchor, anchor, eps, i * PRODUCT_LANES + j)
            aa[j], ab[j], bb[j] = fma(x, x, aa[j]), fma(x, y, ab[j]), fma(y, y, bb[j])
    cdef Products sums = Products(fold(aa), fold(ab), fold(bb))
    for i in range(n - n % PRODUCT_LANES, n):
        x, y = element(a, from_anchor, anchor, eps, i), element(b, from_anchor, anchor, eps, i)
        sums = Products(fma(x, x, sums.aa), fma(x, y, sums.ab), fma(y, y, sums.bb))
    return sums


cdef inline double squared_gap(const float* a, const float* b, double u, double v,
                               Py_ssize_t n) noexcept nogil:
    """sum((u a - v b)^2)."""
    cdef double lanes[PRODUCT_LANES]
    cdef double gap, rest = 0
    cdef Py_ssize_t i, j
    for j in range(PRODUCT_LANES):
        lanes[j] = 0
    for i in range(n // PRODUCT_LANES):
        for j in range(PRODUCT_LANES):
            gap = u * a[i * PRODUCT_LANES + j] - v * b[i * PRODUCT_LANES + j]
            lanes[j] = fma(gap, gap, lanes[j])
    for i in range(n - n % PRODUCT_LANES, n):
        gap = u * a[i] - v * b[i]
        rest = fma(gap, gap, rest)
    return fold(lanes) + rest


cdef inline const float* vector_of(const Tile* tile, int array, Py_ssize_t item) noexcept nogil:
    return <const float*>tile.array[array] + item * tile.width


cdef inline float* gradient_of(const Tile* tile, int array, Py_ssize_t item) noexcept nogil:
    """NULL if it is not wanted."""
    if not tile.gradient[array]:
        return NULL
    return <float*>tile.gradient[array] + item * tile.width


cdef inline bint is_active(const Hinge* hinge, double gap) noexcept nogil:
    return gap > 0 or gap == 0 and not hinge.flat_corner


cdef void cosine_gradient(const float* a, const float* b, double over_a, double over_b,
                          double distance, Py_ssize_t n, float* to) noexcept nogil:
    """((1 - cos) A - (A - B)) / |a|, for the unit vectors A and B."""
    cdef Py_ssize_t i
    if to:
        for i in range(n):
            to[i] = <float>((distance * over_a * a[i] - (over_a * a[i] - over_b * b[i])) * over_a)


cdef void direct_gradients(const float* a, const float* b, double over_a, double over_b, double cos,
                           Py_ssize_t n, float* by_a, float* by_b) noexcept nogil:
    """(B - cos A) / |a| and (A - cos B) / |b|, for vectors that are not nearly parallel."""
    cdef double of_other = over_a * over_b, x, y
    cdef double of_a = -cos * over_a * over_a, of_b = -cos * over_b * over_b
    cdef Py_ssize_t i
    for i in range(n):
        x, y = a[i], b[i]
        by_a[i] = <float>fma(of_a, x, of_other * y)
        if by_b:
            by_b[i] = <float>fma(of_b, y, of_other * x)


cdef void on_cosine(const Tile* tile) noexcept nogil:
    cdef const Hinge* hinge = <Hinge*>tile.options
    cdef float* value = <float*>tile.value
    cdef float* factor = <float*>tile.factor
    cdef const float* a
    cdef const float* b
    cdef Products dots
    cdef double over_a, over_b, cos, distance, target
    cdef Py_ssize_t k, n = tile.width
    for k in range(tile.items):
        a, b = vector_of(tile, 0, k), vector_of(tile, 1, k)
        dots = products_of(a, b, False, NULL, 0, n)
        over_a, over_b = 1 / root(dots.aa + EPSILON), 1 / root(dots.bb + EPSILON)
        cos = dots.ab * (over_a * over_b)
        distance, target = 1 - cos, (<float*>tile.item_input[0])[k]
        if distance < NEARLY_PARALLEL:
            distance = 0.5 * (squared_gap(a, b, over_a, over_b, n)
                              + EPSILON * (over_a * over_a + over_b * over_b))
        value[k], factor[k] = 0, 0
        if distance != distance or target != target:
            value[k] = <float>(distance + target)
        elif target == 1:
            value[k], factor[k] = <float>distance, -1
        elif target == -1 and is_active(hinge, cos - hinge.margin):
            value[k], factor[k] = <float>(cos - hinge.margin), 1
        if tile.order == VALUE or factor[k] == 0:
            continue
        if distance < NEARLY_PARALLEL:
            cosine_gradient(a, b, over_a, over_b, distance, n, gradient_of(tile, 0, k))
            cosine_gradient(b, a, over_b, over_a, distance, n, gradient_of(tile, 1, k))
        else:
            direct_gradients(a, b, over_a, over_b, cos, n, gradient_of(tile, 0, k),
                             gradient_of(tile, 1, k))


def cosine(*, double margin, bint flat_corner=False):
    """It needs the targets as an item input."""
    cdef Hinge options = Hinge(margin=margin, eps=0, flat_corner=flat_corner)
    cdef RowFormula formula = make_formula(on_cosine, 0, &options, sizeof(options))
    formula.needs_by_item = True
    return formula


cdef inline void triplet_gradients(const Tile* tile, Py_ssize_t item, double eps, double over_near,
                                   double over_far) noexcept nogil:
    """The positive's is -(anchor - positive + eps) / near, the negative's is (anchor - negative +
    eps) / far, and the anchor's is minus their sum."""
    cdef const float* anchor = vector_of(tile, 0, item)
    cdef const float* positive = vector_of(tile, 1, item)
    cdef const float* negative = vector_of(tile, 2, item)
    cdef float* by_anchor = gradient_of(tile, 0, item)
    cdef float* by_positive = gradient_of(tile, 1, item)
    cdef float* by_negative = gradient_of(tile, 2, item)
    cdef float of_positive, of_negative
    cdef Py_ssize_t i
    for i in range(tile.width):
        of_positive = <float>(over_near * ((<double>positive[i] - anchor[i]) - eps))
        of_negative = <float>(over_far * ((<double>anchor[i] - negative[i]) + eps))
        by_anchor[i] = -of_positive - of_negative
        if by_positive:
            by_positive[i] = of_positive
        if by_negative:
            by_negative[i] = of_negative


cdef void on_triplet(const Tile* tile) noexcept nogil:
    cdef const Hinge* hinge = <Hinge*>tile.options
    cdef Products squares
    cdef double near, far, gap
    cdef Py_ssize_t k
    for k in range(tile.items):
        squares = products_of(vector_of(tile, 1, k), vector_of(tile, 2, k), True,
                              vector_of(tile, 0, k), hinge.eps, tile.width)
        near, far = root(squares.aa), root(squares.bb)
        gap = (near - far) + hinge.margin
        (<float*>tile.value)[k] = <float>at_least(gap, 0.0)
        (<float*>tile.factor)[k] = is_active(hinge, gap)
        if tile.order != VALUE and is_active(hinge, gap):
            triplet_gradients(tile, k, hinge.eps, 1 / near if near else 0, 1 / far if far else 0)


def triplet(*, double margin, double eps, bint flat_corner=False):
    """For p = 2, without swap."""
    cdef Hinge options = Hinge(margin=margin, eps=eps, flat_corner=flat_corner)
    cdef RowFormula formula = make_formula(on_triplet, 0, &options, sizeof(options))
    formula.needs_by_item = True
    return formula
