# The loops around a pointwise formula.
#
# A formula takes one item's x, t and z (the loss's arrays, in order) and its own struct of options.
# It fills in f: the loss L, and its first and second partial derivatives. Terms that it leaves
# alone are 0. Each loop below inlines it and keeps some terms, and the compiler drops the rest.
#
# In the formulas' docstrings, L_x stands for dL/dx and L_xt for d2L/dxdt.

from libc.math cimport NAN
from libc.stdint cimport uint64_t

from ..arrays.formulas cimport Formula, Options
from ..arrays.outcomes cimport BLOCK
from ..simd.vmath cimport isunordered, real, select

cdef extern from *:
    # Memory that nothing else in the function reaches, so a loop needs no version for overlaps.
    ctypedef void* Apart "void *__restrict"

# The terms of three arrays: the loss, its gradients, and the upper triangle of its Hessian. An
# interpreted formula has from 2 to MOST_ARRAYS arrays, and its terms follow the same order.
cdef enum:
    LOSS, DX, DT, DZ, DXX, DXT, DXZ, DTT, DTZ, DZZ, TERMS

cdef enum:
    MOST_ARRAYS = 8

ctypedef uint64_t TermSet  # has a bit for each term

cdef enum:
    # A block holds a multiple of this many items, so a loop needs no scalar version for the rest.
    WHOLE = 32
    # Off a power of two, so that the terms of one item fall in different cache sets.
    STRIDE = BLOCK + 16

# The terms that a compiled loop keeps.
cdef enum Mode:
    LOSS_ONLY
    INPUT_GRADIENT  # LOSS and DX
    ALL_GRADIENTS  # LOSS, DX, DT and DZ
    INPUT_HESSIAN  # DX and DXX
    ALL_HESSIANS  # every term but LOSS

cdef struct Block:
    Mode mode
    bint in_float64
    Py_ssize_t n
    const Options* options
    const void* array[MOST_ARRAYS]
    int uniform  # has a bit for each array that repeats one number
    void* terms  # the formula's `rows`, each of STRIDE items
    void* loss  # where the LOSS term goes
    void* gradient  # where INPUT_GRADIENT puts scale * DX
    double scale
    bint saw_nan  # set by the loop, which also makes every term of such an item NaN

ctypedef void (*Loops)(Block* block) noexcept nogil
ctypedef void (*Terms32)(float x, float t, float z, const void* options, float* f) noexcept nogil
ctypedef void (*Terms64)(double x, double t, double z, const void* options,
                         double* f) noexcept nogil


cdef class PointwiseFormula(Formula):
    cdef Loops loops
    cdef int arrays  # that its terms are numbered for
    cdef int rows  # of scratch memory: one for each term, and then any for its own use
    cdef int cost  # of an item, beside that of a compiled formula

    cdef PointwiseFormula with_terms(self, TermSet terms)


cdef PointwiseFormula make_formula(Loops loops, const void* options, size_t size)


cdef inline int hessian_term(int arrays, int j, int k) noexcept nogil:
    """The second derivative with respect to arrays j and k."""
    cdef int row = min(j, k)
    return DX + arrays + row * (2 * arrays - row - 1) // 2 + max(j, k)


cdef inline int term_count(int arrays) noexcept nogil:
    return hessian_term(arrays, arrays - 1, arrays - 1) + 1


cdef inline void mark_nans(const Block* block, int arrays, real* marks) noexcept nogil:
    """NaN for each item that has a NaN in any array, and 0 for the others."""
    cdef const real* x
    cdef Py_ssize_t i
    cdef int k
    for k in range(arrays):
        x = <const real*>block.array[k]
        for i in range(block.n & -<Py_ssize_t>WHOLE):
            marks[i] = select(x[i] != x[i], x[i], marks[i] if k else <real>0)


cdef inline void _loop(Block* block, Mode mode, int arrays, Terms32 in_float32, Terms64 in_float64,
                       real scale, Apart to_loss, Apart to_gradient,
                       Apart to_terms) noexcept nogil:
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef const real* z = <const real*>block.array[2]
    cdef real* terms = <real*>to_terms
    cdef Options options = block.options[0]  # a copy, which no store in the loop can change
    cdef real f[TERMS]
    cdef bint is_nan
    cdef int k, count = 0  # of the items without a NaN; `select` makes that comparison anyway
    cdef short short_count = 0
    cdef Py_ssize_t i
    for i in range(block.n & -<Py_ssize_t>WHOLE):
        for k in range(TERMS):
            f[k] = 0
        if real is float:
            in_float32(x[i], t[i], z[i], &options, f)
        else:
            in_float64(x[i], t[i], z[i], &options, f)

        is_nan = isunordered(x[i], t[i]) | ((arrays == 3) & (z[i] != z[i]))
        for k in range(TERMS):
            f[k] = select(is_nan, <real>NAN, f[k])
        # A count half as wide as `real` makes the compiler interleave two vectors of items, so that
        # one computes while the other waits on a long chain. The rare mode is not worth the code.
        if real is float and mode != ALL_HESSIANS:
            short_count += not is_nan
        else:
            count += not is_nan

        if mode <= ALL_GRADIENTS:
            (<real*>to_loss)[i] = f[LOSS]
        if mode == INPUT_GRADIENT:
            (<real*>to_gradient)[i] = scale * f[DX]
        elif mode == ALL_GRADIENTS:
            for k in range(DX, DX + arrays):
                terms[k * STRIDE + i] = f[k]
        elif mode == INPUT_HESSIAN:
            terms[DX * STRIDE + i] = f[DX]
            terms[DXX * STRIDE + i] = f[DXX]
        elif mode == ALL_HESSIANS:
            for k in range(DX, TERMS):
                terms[k * STRIDE + i] = f[k]
    block.saw_nan = count + short_count != block.n & -<Py_ssize_t>WHOLE


cdef inline void _loop_for(Block* block, Mode mode, int arrays, Terms32 in_float32,
                           Terms64 in_float64) noexcept nogil:
    if block.in_float64:
        _loop(block, mode, arrays, in_float32, in_float64, block.scale, block.loss, block.gradient,
              block.terms)
    else:
        _loop(block, mode, arrays, in_float32, in_float64, <float>block.scale, block.loss,
              block.gradient, block.terms)


cdef inline void run_loop(Block* block, int arrays, Terms32 in_float32,
                          Terms64 in_float64) noexcept nogil:
    """Run a formula of 2 or 3 arrays over a block. Each branch compiles to loops of its own."""
    if block.mode == LOSS_ONLY:
        _loop_for(block, LOSS_ONLY, arrays, in_float32, in_float64)
    elif block.mode == INPUT_GRADIENT:
        _loop_for(block, INPUT_GRADIENT, arrays, in_float32, in_float64)
    elif block.mode == ALL_GRADIENTS:
        _loop_for(block, ALL_GRADIENTS, arrays, in_float32, in_float64)
    elif block.mode == INPUT_HESSIAN:
        _loop_for(block, INPUT_HESSIAN, arrays, in_float32, in_float64)
    else:
        _loop_for(block, ALL_HESSIANS, arrays, in_float32, in_float64)
