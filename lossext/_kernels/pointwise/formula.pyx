# built once
"""A pointwise formula as an object that Python can hand to the driver."""

from ..arrays.formulas cimport ARRAYS


cdef class PointwiseFormula(Formula):
    """Made by the functions of this package's other modules."""

    cdef PointwiseFormula with_terms(self, TermSet terms):
        """The formula that finds these terms, which lives as long as this one. A compiled formula
        has a loop for each Mode, so it serves for any."""
        return self


cdef PointwiseFormula make_formula(Loops loops, const void* options, size_t size):
    cdef PointwiseFormula formula = PointwiseFormula()
    formula.set_options(options, size)
    formula.loops, formula.arrays, formula.rows, formula.cost = loops, ARRAYS, TERMS, 1
    return formula
