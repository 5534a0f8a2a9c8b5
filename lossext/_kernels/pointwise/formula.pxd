# The loops around a pointwise formula.
#
# A formula takes one item's x, t and z (the loss's arrays, in order) and its own struct of options.
# It fills in f: the loss L, and its first and second partial derivatives. Terms that it leaves
# alone are 0. Each loop below inlines it and keeps some terms, and the compiler drops the rest.
#
# In the formulas' docstrings, L_x stands for dL/dx and L_xt for d2L/dxdt.

from ..arrays.formulas cimport ARRAYS, Formula, Options
from ..arrays.outcomes cimport BLOCK
from ..simd.vmath cimport isunordered, real

cdef enum:
    LOSS, DX, DT, DZ, DXX, DXT, DXZ, DTT, DTZ, DZZ, TERMS

cdef enum:
    # Off a power of two, so that the terms of one item fall in different cache sets.
    PITCH = BLOCK + 16

cdef enum Wanted:
    LOSS_ONLY
    SLOPE  # LOSS and DX
    ALL_SLOPES  # LOSS, DX, DT and DZ
    CURVATURE  # DX and DXX
    ALL_CURVATURES  # every term but LOSS

cdef struct Block:
    Wanted wanted
    bint in_float64
    Py_ssize_t n
    const Options* options
    const void* array[ARRAYS]
    void* terms  # TERMS rows of PITCH, and then the formula's `work_rows`
    void* loss  # where the LOSS term goes
    void* slope  # where SLOPE puts scale * DX
    double scale
    bint saw_nan  # in x or t; set by the loop

ctypedef void (*Sweep)(Block* block) noexcept nogil
ctypedef void (*Terms32)(float x, float t, float z, const void* options, float* f) noexcept nogil
ctypedef void (*Terms64)(double x, double t, double z, const void* options,
                         double* f) noexcept nogil


cdef class PointwiseFormula(Formula):
    cdef Sweep sweep
    cdef int work_rows


cdef PointwiseFormula make_formula(Sweep sweep, const void* options, size_t size, tuple domains=*)


cdef inline void _loop(Block* block, Wanted wanted, real* terms, Terms32 in_float32,
                       Terms64 in_float64) noexcept nogil:
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef const real* z = <const real*>block.array[2]
    cdef real* loss = <real*>block.loss
    cdef real* slope = <real*>block.slope
    cdef Options options = block.options[0]  # a copy, which no store in the loop can change
    cdef real f[TERMS]
    # A count half as wide as a float makes the compiler interleave two vectors of items, so that
    # one computes while the other waits on a long chain.
    cdef short nans = 0
    cdef real scale = <real>block.scale
    cdef Py_ssize_t i
    cdef int k
    for i in range(block.n):
        for k in range(TERMS):
            f[k] = 0
        if real is float:
            in_float32(x[i], t[i], z[i], &options, f)
        else:
            in_float64(x[i], t[i], z[i], &options, f)
        nans += isunordered(x[i], t[i])
        if wanted <= ALL_SLOPES:
            loss[i] = f[LOSS]
        if wanted == SLOPE:
            slope[i] = scale * f[DX]
        elif wanted == ALL_SLOPES:
            for k in range(DX, DXX):
                terms[k * PITCH + i] = f[k]
        elif wanted == CURVATURE:
            terms[DX * PITCH + i] = f[DX]
            terms[DXX * PITCH + i] = f[DXX]
        elif wanted == ALL_CURVATURES:
            for k in range(DX, TERMS):
                terms[k * PITCH + i] = f[k]
    block.saw_nan = nans != 0


cdef inline void _loops(Block* block, real* terms, Terms32 in_float32,
                        Terms64 in_float64) noexcept nogil:
    if block.wanted == LOSS_ONLY:
        _loop(block, LOSS_ONLY, terms, in_float32, in_float64)
    elif block.wanted == SLOPE:
        _loop(block, SLOPE, terms, in_float32, in_float64)
    elif block.wanted == ALL_SLOPES:
        _loop(block, ALL_SLOPES, terms, in_float32, in_float64)
    elif block.wanted == CURVATURE:
        _loop(block, CURVATURE, terms, in_float32, in_float64)
    else:
        _loop(block, ALL_CURVATURES, terms, in_float32, in_float64)


cdef inline void sweep(Block* block, Terms32 in_float32, Terms64 in_float64) noexcept nogil:
    """Run a formula over a block."""
    if block.in_float64:
        _loops(block, <double*>block.terms, in_float32, in_float64)
    else:
        _loops(block, <float*>block.terms, in_float32, in_float64)
