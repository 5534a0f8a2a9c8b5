# The loops around a pointwise formula.
#
# A formula takes one item's x, t and z (the loss's arrays, in order) and its options, and fills
# in f: the loss, and its first and second partial derivatives. Terms it leaves alone are 0.
# Each loop below inlines it and keeps some terms, and the compiler drops the work for the rest.

from ..arrays.jobs cimport ARRAYS, BLOCK, OPTIONS
from ..simd.vmath cimport isunordered, real

cdef enum:
    LOSS, DX, DT, DZ, DXX, DXT, DXZ, DTT, DTZ, DZZ, TERMS

cdef enum:
    # Off a power of two, so that the terms of one item fall in different cache sets.
    PITCH = BLOCK + 16

cdef enum Wanted:
    LOSS_ONLY, SLOPE, ALL_SLOPES, CURVATURE, ALL_CURVATURES

cdef struct Block:
    Wanted wanted
    bint wide
    Py_ssize_t n
    const double* option
    const void* array[ARRAYS]
    void* terms  # TERMS rows of PITCH
    void* loss  # where the LOSS term goes
    void* slope  # where SLOPE puts scale * DX
    double scale
    bint saw_nan  # in x or t; set by the loop

ctypedef void (*Sweep)(Block* block) noexcept nogil
ctypedef void (*Formula32)(float x, float t, float z, const float* option, float* f) noexcept nogil
ctypedef void (*Formula64)(double x, double t, double z, const double* option,
                           double* f) noexcept nogil


cdef inline void _loop(Block* block, Wanted wanted, real* terms, Formula32 single,
                       Formula64 wide) noexcept nogil:
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef const real* z = <const real*>block.array[2]
    cdef real* loss = <real*>block.loss
    cdef real* slope = <real*>block.slope
    cdef real option[OPTIONS]
    cdef real f[TERMS]
    cdef int nans = 0
    cdef real scale = <real>block.scale
    cdef Py_ssize_t i
    cdef int k
    for k in range(OPTIONS):
        option[k] = <real>block.option[k]
    for i in range(block.n):
        for k in range(TERMS):
            f[k] = 0
        if real is float:
            single(x[i], t[i], z[i], option, f)
        else:
            wide(x[i], t[i], z[i], option, f)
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


cdef inline void _loops(Block* block, real* terms, Formula32 single,
                        Formula64 wide) noexcept nogil:
    if block.wanted == LOSS_ONLY:
        _loop(block, LOSS_ONLY, terms, single, wide)
    elif block.wanted == SLOPE:
        _loop(block, SLOPE, terms, single, wide)
    elif block.wanted == ALL_SLOPES:
        _loop(block, ALL_SLOPES, terms, single, wide)
    elif block.wanted == CURVATURE:
        _loop(block, CURVATURE, terms, single, wide)
    else:
        _loop(block, ALL_CURVATURES, terms, single, wide)


cdef inline void sweep(Block* block, Formula32 single, Formula64 wide) noexcept nogil:
    """Run a formula over a block. A `cdef api` function that calls this exports it to Python."""
    if block.wide:
        _loops(block, <double*>block.terms, single, wide)
    else:
        _loops(block, <float*>block.terms, single, wide)
