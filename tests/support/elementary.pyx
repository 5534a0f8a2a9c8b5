"""The vector maths on whole arrays, so that its error can be measured on each instruction set."""

cimport numpy as cnp

from lossext._kernels.simd.vmath cimport (exp, exp_nonpositive, expm1_small, log, log1p, log1p_unit,
                                          real)

cnp.import_array()


cdef void apply_to(str name, real* x, Py_ssize_t n):
    cdef Py_ssize_t i
    if name == "exp":
        for i in range(n):
            x[i] = exp(x[i])
    elif name == "exp_nonpositive":
        for i in range(n):
            x[i] = exp_nonpositive(x[i])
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


def apply(str name, cnp.ndarray x):
    """Replace each element of a contiguous float32 or float64 vector."""
    if cnp.PyArray_ITEMSIZE(x) == 4:
        apply_to(name, <float*>x.data, len(x))
    else:
        apply_to(name, <double*>x.data, len(x))
