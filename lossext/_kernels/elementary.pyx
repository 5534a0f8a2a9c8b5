"""The vector maths on whole arrays, so that its error can be measured on each instruction set."""

from .vmath cimport decay, exp, expm1_small, log, log1p, log1p_unit, real


cdef void apply_to(str name, real* x, Py_ssize_t n):
    cdef Py_ssize_t i
    if name == "exp":
        for i in range(n):
            x[i] = exp(x[i])
    elif name == "decay":
        for i in range(n):
            x[i] = decay(x[i])
    elif name == "expm1_small":
        for i in range(n):
            x[i] = expm1_small(x[i])
    elif name == "log":
        for i in range(n):
            x[i] = log(x[i])
    elif name == "log1p":
        for i in range(n):
            x[i] = log1p(x[i])
    elif name == "log1p_unit":
        for i in range(n):
            x[i] = log1p_unit(x[i])
    else:
        raise ValueError(name)


def apply(str name, x):
    """Replace each element of a contiguous float32 or float64 vector."""
    cdef float[::1] single
    cdef double[::1] wide
    if x.itemsize == 4:
        single = x
        apply_to(name, &single[0], len(x))
    else:
        wide = x
        apply_to(name, &wide[0], len(x))
