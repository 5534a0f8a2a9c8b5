"""The cosine loss and the Euclidean triplet loss of long float32 vectors, to first order.

float64 holds the square of any float32, and a sum of them with digits to spare. So, unlike
cosine.pyx and triplet.pyx, these need no rescaling and no work tiles: one pass over an item finds
its sums, and a second its gradients. Those files have the maths.
"""

from ..arrays.request cimport VALUE
from ..simd.sums cimport LANES, fold_lanes
from ..simd.vmath cimport at_least, fma, root
from .tiles cimport RowFormula, Tile, fill, make_formula

cdef double EPSILON = <float>1e-12  # as in cosine.pyx
cdef double NEARLY_PARALLEL = 1e-6  # below which 1 - cos has lost too many of float64's digits

cdef struct Hinge:
    double margin, eps
    long long flat_corner  # whether the slope at the hinge's corner is 0

# The three kinds of sum over an item's features.
cdef enum Sum:
    DOT  # of a b
    SQUARED_DISTANCE  # of (a - b + u)^2
    SQUARED_GAP  # of (u a - v b)^2


cdef inline double add_term(Sum kind, double a, double b, double u, double v,
                            double total) noexcept nogil:
    cdef double gap = (a - b) + u if kind == SQUARED_DISTANCE else u * a - v * b
    return fma(a, b, total) if kind == DOT else fma(gap, gap, total)


cdef inline double sum_of(Sum kind, const float* a, const float* b, double u, double v,
                          Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double rest = 0
    cdef Py_ssize_t i, j
    for j in range(LANES):
        lanes[j] = 0
    for i in range(n // LANES):
        for j in range(LANES):
            lanes[j] = add_term(kind, a[i * LANES + j], b[i * LANES + j], u, v, lanes[j])
    for i in range(n - n % LANES, n):
        rest = add_term(kind, a[i], b[i], u, v, rest)
    return fold_lanes(&lanes[0]) + rest


cdef inline const float* vector_of(const Tile* tile, int array, Py_ssize_t item) noexcept nogil:
    return <const float*>tile.array[array] + item * tile.width


cdef inline float* gradient_of(const Tile* tile, int array, Py_ssize_t item) noexcept nogil:
    """NULL if it is not wanted."""
    if tile.order == VALUE or not tile.gradient[array]:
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


cdef void on_cosine(const Tile* tile) noexcept nogil:
    cdef const Hinge* hinge = <Hinge*>tile.options
    cdef float* value = <float*>tile.value
    cdef float* factor = <float*>tile.factor
    cdef const float* a
    cdef const float* b
    cdef double over_a, over_b, cos, distance, target
    cdef Py_ssize_t k, n = tile.width
    for k in range(tile.items):
        a, b = vector_of(tile, 0, k), vector_of(tile, 1, k)
        cos = sum_of(DOT, a, b, 0, 0, n)
        over_a = 1 / root(sum_of(DOT, a, a, 0, 0, n) + EPSILON)
        over_b = 1 / root(sum_of(DOT, b, b, 0, 0, n) + EPSILON)
        cos *= over_a * over_b
        distance, target = 1 - cos, (<float*>tile.item_input[0])[k]
        if distance < NEARLY_PARALLEL:
            distance = 0.5 * (sum_of(SQUARED_GAP, a, b, over_a, over_b, n)
                              + EPSILON * (over_a * over_a + over_b * over_b))
        value[k], factor[k] = 0, 0
        if distance != distance or target != target:
            value[k] = <float>(distance + target)
        elif target == 1:
            value[k], factor[k] = <float>distance, -1
        elif target == -1 and is_active(hinge, cos - hinge.margin):
            value[k], factor[k] = <float>(cos - hinge.margin), 1
        cosine_gradient(a, b, over_a, over_b, distance, n, gradient_of(tile, 0, k))
        cosine_gradient(b, a, over_b, over_a, distance, n, gradient_of(tile, 1, k))


def cosine(*, double margin, bint flat_corner=False):
    """It needs the targets as an item input."""
    cdef Hinge options = Hinge(margin=margin, eps=0, flat_corner=flat_corner)
    cdef RowFormula formula = make_formula(on_cosine, 0, &options, sizeof(options))
    formula.needs_by_item = True
    return formula


cdef inline void add_slope(const float* anchor, const float* other, double eps, double scale,
                           Py_ssize_t n, float* by_anchor, float* by_other) noexcept nogil:
    """Add scale (anchor - other + eps) to the anchor's gradient; the other's is minus that."""
    cdef float term
    cdef Py_ssize_t i
    for i in range(n):
        term = <float>(scale * ((<double>anchor[i] - other[i]) + eps))
        by_anchor[i] += term
        if by_other:
            by_other[i] = -term


cdef void on_triplet(const Tile* tile) noexcept nogil:
    cdef const Hinge* hinge = <Hinge*>tile.options
    cdef const float* anchor
    cdef float* by_anchor
    cdef double near, far, gap
    cdef Py_ssize_t k, n = tile.width
    for k in range(tile.items):
        anchor = vector_of(tile, 0, k)
        near = root(sum_of(SQUARED_DISTANCE, anchor, vector_of(tile, 1, k), hinge.eps, 0, n))
        far = root(sum_of(SQUARED_DISTANCE, anchor, vector_of(tile, 2, k), hinge.eps, 0, n))
        gap = (near - far) + hinge.margin
        (<float*>tile.value)[k] = <float>at_least(gap, 0.0)
        (<float*>tile.factor)[k] = is_active(hinge, gap)
        if tile.order != VALUE:
            by_anchor = gradient_of(tile, 0, k)
            fill(by_anchor, n, <float>0)
            add_slope(anchor, vector_of(tile, 1, k), hinge.eps, 1 / near if near else 0, n,
                      by_anchor, gradient_of(tile, 1, k))
            add_slope(anchor, vector_of(tile, 2, k), hinge.eps, -1 / far if far else 0, n,
                      by_anchor, gradient_of(tile, 2, k))


def triplet(*, double margin, double eps, bint flat_corner=False):
    """For p = 2, without swap."""
    cdef Hinge options = Hinge(margin=margin, eps=eps, flat_corner=flat_corner)
    cdef RowFormula formula = make_formula(on_triplet, 0, &options, sizeof(options))
    formula.needs_by_item = True
    return formula
