# What the softmax's and the sigmoid's Dice losses share.
#
# For probabilities p and a target t, a class's loss is L = error / D, where
#
#     error = sum(a p (1 - t) + b t (1 - p))     overlap = sum(p t)
#     D = error + 2 overlap + smooth
#
# a = 2 alpha weighs false positives and b = 2 beta false negatives. In this form L keeps its digits
# when the fit is good. Its slope by p is a BASE + MATCH t, and by t it is b BASE + MATCH p, with
# coefficients per class that dice_ratios.pyx finds between a pass for the sums and a pass for the
# derivatives.

from ..arrays.operands cimport data_of
from ..simd.vmath cimport real
from .reductions cimport add_by_class
from .tiles cimport OnTile, RowFormula, Tile, class_of, make_formula

cdef struct Dice:
    double a, b
    const void* coefficients  # (groups, rows, classes)
    Py_ssize_t rows  # 2 to first order, and else all the COEFFICIENTS

# A STEP is how a coefficient moves along the vectors.
cdef enum:
    BASE, MATCH, BASE_STEP, MATCH_STEP, INVERSE_DENOMINATOR, COEFFICIENTS


cdef inline RowFormula make_dice(OnTile on_tile, int work_tiles, double alpha, double beta,
                                 object coefficients, tuple domains):
    """`coefficients` are None, or C-ordered in the type computed in."""
    cdef Dice options = Dice(a=2 * alpha, b=2 * beta, coefficients=data_of(coefficients),
                             rows=0 if coefficients is None else coefficients.shape[1])
    cdef RowFormula formula = make_formula(on_tile, work_tiles, &options, sizeof(options), domains)
    formula.owner, formula.has_no_values = coefficients, True
    return formula


cdef inline const Dice* dice_of(const Tile* tile) noexcept nogil:
    return <Dice*>tile.options


cdef inline const real* coefficient(const Tile* tile, int row, real* like) noexcept nogil:
    cdef const Dice* dice = dice_of(tile)
    return (<real*>dice.coefficients + (tile.group * dice.rows + row) * tile.classes
            + tile.first_class)


cdef inline real error_of(real a, real b, real p, real complement, real t) noexcept nogil:
    return a * p * (<real>1 - t) + b * t * complement


cdef inline void add_sums(const Tile* tile, int row, const real* error,
                          const real* overlap) noexcept nogil:
    add_by_class(tile, error, tile.class_sums + row * tile.classes)
    add_by_class(tile, overlap, tile.class_sums + (row + 1) * tile.classes)


cdef inline void add_steps(const Tile* tile, const real* p, const real* t, real* p_step,
                           real* error) noexcept nogil:
    """Add how the sums move when p moves by p_step, which is used up, and t by its vector."""
    cdef const real* t_step = <const real*>tile.vector[1]
    cdef real* overlap = p_step
    cdef real a = <real>dice_of(tile).a, b = <real>dice_of(tile).b
    cdef Py_ssize_t i, count = tile.rows * tile.width
    for i in range(count):
        error[i] = (a - (a + b) * t[i]) * p_step[i]
        overlap[i] *= t[i]
    if t_step:
        for i in range(count):
            error[i] += (b - (a + b) * p[i]) * t_step[i]
            overlap[i] += p[i] * t_step[i]
    add_sums(tile, 2, error, overlap)


cdef inline void affine(const Tile* tile, bint by_item, double scale, int row, const real* x,
                        real* to) noexcept nogil:
    """scale times a row of the coefficients, plus the next row times x."""
    cdef const real* base = coefficient(tile, row, to)
    cdef const real* match = base + tile.classes
    cdef Py_ssize_t r, j, c, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            c = class_of(by_item, r, j)
            to[r * width + j] = <real>scale * base[c] + match[c] * x[r * width + j]


cdef inline void add_matched(const Tile* tile, bint by_item, const real* x,
                             real* to) noexcept nogil:
    cdef const real* match = coefficient(tile, MATCH, to)
    cdef Py_ssize_t r, j, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            to[r * width + j] += match[class_of(by_item, r, j)] * x[r * width + j]


cdef inline void find_slope_step(const Tile* tile, bint by_item, const real* t,
                                 real* to) noexcept nogil:
    """How the slope by p moves along the vectors."""
    affine(tile, by_item, dice_of(tile).a, BASE_STEP, t, to)
    if tile.vector[1]:
        add_matched(tile, by_item, <const real*>tile.vector[1], to)


cdef inline void find_product_by_target(const Tile* tile, bint by_item, const real* p,
                                        const real* p_step) noexcept nogil:
    affine(tile, by_item, dice_of(tile).b, BASE_STEP, p, <real*>tile.product[1])
    add_matched(tile, by_item, p_step, <real*>tile.product[1])


cdef inline void find_curvature(const Tile* tile, bint by_item, const real* t, const real* slope,
                                real* to) noexcept nogil:
    """The second derivative by p: -2 slope D' / D, where D' = a + (2 - a - b) t."""
    cdef const real* inverse = coefficient(tile, INVERSE_DENOMINATOR, to)
    cdef real a = <real>dice_of(tile).a, rise = <real>(2 - dice_of(tile).a - dice_of(tile).b)
    cdef Py_ssize_t r, j, i, width = tile.width
    for r in range(tile.rows):
        for j in range(width):
            i = r * width + j
            to[i] = -<real>2 * slope[i] * (a + rise * t[i]) * inverse[class_of(by_item, r, j)]
