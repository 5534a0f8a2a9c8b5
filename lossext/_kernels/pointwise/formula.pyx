# built once
"""A pointwise formula as an object that Python can hand to the driver."""


cdef class PointwiseFormula(Formula):
    """Made by the functions of this package's other modules."""


cdef PointwiseFormula make_formula(Loops loops, const void* options, size_t size,
                                   tuple domains=()):
    cdef PointwiseFormula formula = PointwiseFormula()
    formula.describe(options, size, domains)
    formula.loops = loops
    return formula
