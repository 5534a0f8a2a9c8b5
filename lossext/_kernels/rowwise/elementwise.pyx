# built once
"""A pointwise formula on tiles of one class, to first order, so that it can be resized."""

from libc.string cimport memcpy, memset

from ..arrays.formulas cimport ARRAYS, Options
from ..arrays.request cimport VALUE
from ..pointwise.formula cimport (ALL_GRADIENTS, DT, DX, INPUT_GRADIENT, LOSS_ONLY, STRIDE, WHOLE,
                                  TERMS, Block, Loops, PointwiseFormula)
from .tiles cimport RowFormula, Tile, make_formula

cdef struct Wrapped:
    Loops loops
    const Options* options


cdef inline size_t itemsize(const Tile* tile) noexcept nogil:
    return 8 if tile.in_float64 else 4


cdef void run_buffered(const Tile* tile, Block* block, Py_ssize_t first,
                       Py_ssize_t n) noexcept nogil:
    """Up to WHOLE items, through buffers that are padded to that many."""
    cdef double arrays[ARRAYS][WHOLE]
    cdef double terms[(DT + 2) * STRIDE]  # the loss, and the gradients of up to three arrays
    cdef size_t size = itemsize(tile), offset = first * size
    cdef int a
    memset(arrays, 0, sizeof(arrays))
    for a in range(ARRAYS):
        block.array[a] = arrays[a]
        if tile.array[a]:
            memcpy(arrays[a], <char*>tile.array[a] + offset, n * size)
    block.n, block.terms, block.loss = WHOLE, terms, terms
    block.gradient = <char*>terms + DX * STRIDE * size
    (<Wrapped*>tile.options).loops(block)
    memcpy(<char*>tile.value + offset, terms, n * size)
    for a in range(2):
        if tile.order != VALUE and tile.gradient[a]:
            memcpy(<char*>tile.gradient[a] + offset, <char*>terms + (DX + a) * STRIDE * size,
                   n * size)


cdef void on_tile(const Tile* tile) noexcept nogil:
    cdef const Wrapped* wrapped = <Wrapped*>tile.options
    cdef Block block
    cdef Py_ssize_t done = 0
    cdef int a
    block.in_float64, block.options, block.scale = tile.in_float64, wrapped.options, 1
    block.mode = LOSS_ONLY if tile.order == VALUE else INPUT_GRADIENT
    if tile.gradient[1]:
        block.mode = ALL_GRADIENTS
    else:
        done = tile.items - tile.items % WHOLE
        for a in range(ARRAYS):
            block.array[a] = tile.array[a] if tile.array[a] else tile.array[0]
        block.n, block.terms, block.loss, block.gradient = done, NULL, tile.value, tile.gradient[0]
        wrapped.loops(&block)
    while done < tile.items:
        run_buffered(tile, &block, done, min(tile.items - done, <Py_ssize_t>WHOLE))
        done += WHOLE


def on_tiles(PointwiseFormula formula not None):
    """For a built-in formula, which needs no rows beyond its terms."""
    assert formula.rows == TERMS
    cdef Wrapped wrapped = Wrapped(formula.loops, &formula.options)
    cdef RowFormula on_rows = make_formula(on_tile, 0, &wrapped, sizeof(wrapped))
    on_rows.owner = formula
    return on_rows.within(formula.domains)
