from ..simd.vmath cimport real
from .tiles cimport OnTile, RowFormula, Tile

cdef struct Dice:
    double a, b
    double void_value  # a target that leaves its element out; NaN for none

# Rows of a tile's class input. A STEP is how a coefficient moves along the vectors. To first order
# there are only two.
cdef enum:
    BASE, MATCH, BASE_STEP, MATCH_STEP, INVERSE_DENOMINATOR, COEFFICIENTS

cdef RowFormula make_dice(OnTile on_tile, int work_tiles, int second_order_tiles, Dice options)
cdef real* find_weights(const Tile* tile, real* to) noexcept nogil
cdef void apply_weights(const Tile* tile, const real* weight, real* x) noexcept nogil
cdef void add_sums(const Tile* tile, int row, const real* weight, real* error,
                   real* overlap) noexcept nogil
cdef void add_steps(const Tile* tile, const real* weight, const real* p, const real* t,
                    real* p_step, real* error) noexcept nogil
cdef void affine(const Tile* tile, double scale, int row, const real* x, real* to) noexcept nogil
cdef void find_grad_p_step(const Tile* tile, const real* t, real* to) noexcept nogil
cdef void find_hvp_target(const Tile* tile, const real* p, const real* p_step) noexcept nogil
cdef void find_hessian_p(const Tile* tile, const real* t, const real* grad_p,
                         real* to) noexcept nogil


cdef inline const Dice* dice_of(const Tile* tile) noexcept nogil:
    return <Dice*>tile.options


cdef inline real error_of(real a, real b, real p, real complement, real t) noexcept nogil:
    return a * p * (<real>1 - t) + b * t * complement
