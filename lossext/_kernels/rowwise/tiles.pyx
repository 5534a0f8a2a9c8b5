# built once
"""A formula over tiles, as an object."""

cdef enum:
    LONG_ROW = 96


cdef class RowFormula(Formula):
    """Made by the functions of this package's other modules."""


cdef RowFormula make_formula(OnTile on_tile, int work_tiles, const void* options, size_t size):
    cdef RowFormula formula = RowFormula()
    assert work_tiles <= WORK
    formula.set_options(options, size)
    formula.on_tile, formula.work_tiles, formula.long_row = on_tile, work_tiles, LONG_ROW
    return formula
