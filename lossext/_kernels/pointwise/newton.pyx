"""Stand-ins for a Hessian that boosting can divide by, and for a gradient at a kink. Each is the
LOSS term of a formula."""

from ..simd.vmath cimport at_least, at_most, magnitude, real, select, times
from .formula cimport LOSS, Block, make_formula, run_loop

cdef struct Floored:
    double factor, floor


cdef inline void floored_terms(real hessian, real gradient, real z, const void* options,
                               real* f) noexcept nogil:
    """A smooth maximum, a + b^2 / 2a for a >= b, of factor max(hessian, 0) and floor |gradient|.

    With a plain maximum, gradient / hessian would be the same on every row that is far from the
    fit, and LightGBM does not move at all while it finds no split.
    """
    cdef const Floored* floored = <Floored*>options
    cdef real own = at_least(<real>floored.factor * hessian, <real>0)
    cdef real least = <real>floored.floor * magnitude(gradient)
    cdef real larger = at_least(own, least), smaller = at_most(own, least)
    f[LOSS] = larger + times(smaller, <real>0.5 * smaller / larger)


cdef void floored_loops(Block* block) noexcept nogil:
    run_loop(block, 2, floored_terms[float], floored_terms[double])


def floored(*, double factor, double floor):
    """Arrays: the exact Hessian, and the gradient."""
    cdef Floored options = Floored(factor=factor, floor=floor)
    return make_formula(floored_loops, &options, sizeof(options))


cdef struct Secant:
    double slope, nearest, farthest


cdef inline void secant_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """slope / |x - t|: the curvature of the parabola about t that has a linear tail's slope at x.

    The distance is first held between `nearest` and `farthest`.
    """
    cdef const Secant* secant = <Secant*>options
    cdef real distance = at_least(magnitude(x - t), <real>secant.nearest)
    f[LOSS] = <real>secant.slope / at_most(distance, <real>secant.farthest)


cdef void secant_loops(Block* block) noexcept nogil:
    run_loop(block, 2, secant_terms[float], secant_terms[double])


def secant(*, double slope, double nearest, double farthest):
    """Arrays: scores and labels."""
    cdef Secant options = Secant(slope=slope, nearest=nearest, farthest=farthest)
    return make_formula(secant_loops, &options, sizeof(options))


cdef struct Density:
    double bandwidth
    Secant least


cdef inline void density_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """0.8 w / (w^2 + (x - t)^2) for the bandwidth w, and at least a secant.

    The expected curvature of the pinball loss is the density of residuals at 0, and a leaf's mean
    of this bell estimates a multiple of it. The secant bounds the step of a leaf far from its rows.
    """
    cdef const Density* density = <Density*>options
    cdef real w = <real>density.bandwidth, distance = (x - t) / w
    secant_terms(x, t, z, &density.least, f)
    f[LOSS] = at_least(<real>0.8 / (w + w * distance * distance), f[LOSS])


cdef void density_loops(Block* block) noexcept nogil:
    run_loop(block, 2, density_terms[float], density_terms[double])


def density(*, double bandwidth, double slope, double nearest, double farthest):
    """Arrays: scores and labels."""
    cdef Density options
    options.bandwidth = bandwidth
    options.least = Secant(slope=slope, nearest=nearest, farthest=farthest)
    return make_formula(density_loops, &options, sizeof(options))


cdef struct Averaged:
    double reach


cdef inline void averaged_terms(real change, real gradient, real residual, const void* options,
                                real* f) noexcept nogil:
    """The mean curvature within `reach` of a score, change / (2 reach), and at least
    |gradient| / max(|residual|, reach), which stops a step from passing the label."""
    cdef real reach = <real>(<Averaged*>options).reach
    f[LOSS] = at_least(change / (reach + reach),
                       magnitude(gradient) / at_least(magnitude(residual), reach))


cdef void averaged_loops(Block* block) noexcept nogil:
    run_loop(block, 3, averaged_terms[float], averaged_terms[double])


def averaged(*, double reach):
    """Arrays: the gradient's change from score - reach to score + reach, the gradient, and the
    residual."""
    cdef Averaged options = Averaged(reach=reach)
    return make_formula(averaged_loops, &options, sizeof(options))


cdef struct Slopes:
    double below, at, above


cdef inline void slope_terms(real x, real t, real z, const void* options, real* f) noexcept nogil:
    """The gradient of a loss that is linear on each side of t, with any choice for x = t."""
    cdef Slopes slopes = (<Slopes*>options)[0]
    f[LOSS] = select(x < t, <real>slopes.below, select(x > t, <real>slopes.above, <real>slopes.at))


cdef void slopes_loops(Block* block) noexcept nogil:
    run_loop(block, 2, slope_terms[float], slope_terms[double])


def slopes(*, double below, double at, double above):
    """Arrays: scores and labels."""
    cdef Slopes options = Slopes(below=below, at=at, above=above)
    return make_formula(slopes_loops, &options, sizeof(options))
