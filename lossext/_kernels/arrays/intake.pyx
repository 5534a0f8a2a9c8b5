# built once
"""What every call asks of its arrays' types and shapes. In Python these few questions would take
longer than a small loss."""

import numpy as np

cimport numpy as cnp
from cpython.ref cimport Py_INCREF

cnp.import_array()

cdef extern from *:
    cnp.ndarray new_like "PyArray_NewLikeArray"(cnp.ndarray, cnp.NPY_ORDER, cnp.dtype, int)

# A broadcast view can be far larger than memory. Below this, no kernel's sizes overflow.
cdef long long most_elements = 1LL << 40
MOST_ELEMENTS = most_elements

cdef cnp.dtype FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)


cpdef bint is_readable(object value) noexcept:
    """Whether it is an ndarray, no subclass, of NumPy's own real numbers and of a usual size."""
    if not cnp.PyArray_CheckExact(value):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>value
    return (0 < cnp.PyArray_SIZE(array) <= most_elements
            and (cnp.PyArray_ISFLOAT(array) or holds_whole_numbers(array)))


cdef inline bint holds_whole_numbers(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISINTEGER(array) or cnp.PyArray_ISBOOL(array)


cpdef cnp.dtype float_type(cnp.ndarray array):
    """The type of the array's gradient."""
    if holds_whole_numbers(array):
        return FLOAT64
    return array.descr if cnp.PyArray_ISNOTSWAPPED(array) else array.descr.newbyteorder()


cpdef cnp.dtype precision_of(cnp.ndarray array):
    """The type in which the array is computed."""
    return FLOAT64 if holds_whole_numbers(array) or cnp.PyArray_ITEMSIZE(array) > 4 else FLOAT32


cpdef cnp.ndarray empty_like(cnp.ndarray array):
    """For the array's gradient: in its shape, its layout and its `float_type`."""
    cdef cnp.dtype dtype = float_type(array)
    Py_INCREF(dtype)  # which NumPy takes over
    return new_like(array, cnp.NPY_KEEPORDER, dtype, 0)


cpdef bint broadcasts_to(shape, target) except -1:
    cdef Py_ssize_t axis, missing = len(target) - len(shape)
    if missing < 0:
        return False
    for axis in range(len(shape)):
        if shape[axis] != target[missing + axis] and shape[axis] != 1:
            return False
    return True


cpdef object largest(tuple names, arrays):
    """The array, or the tensor, to whose shape all the others broadcast."""
    cdef list shapes = [tuple(array.shape) for array in arrays]
    cdef Py_ssize_t k
    for k in range(len(shapes)):
        for shape in shapes:
            if shape is not shapes[k] and not broadcasts_to(shape, shapes[k]):
                break
        else:
            return arrays[k]
    listed = ", ".join([f"{name} {shape}" for name, shape in zip(names, shapes)])
    raise ValueError(f"the arrays must broadcast to the shape of one of them: {listed}")
