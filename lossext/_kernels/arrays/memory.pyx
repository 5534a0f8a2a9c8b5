"""Arrays over another library's memory."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF

cnp.import_array()

cdef extern from *:
    object view_of "PyArray_NewFromDescr"(type, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*,
                                          void*, int, void*)


def borrow(owner, size_t address, shape, tuple steps, cnp.dtype dtype):
    """A writable array that keeps `owner` alive. `steps` are in elements."""
    cdef cnp.npy_intp lengths[64]
    cdef cnp.npy_intp strides[64]
    cdef int axis
    if len(steps) > 64:
        raise ValueError(f"an array has at most 64 axes, not {len(steps)}")
    for axis in range(len(steps)):
        lengths[axis], strides[axis] = shape[axis], <Py_ssize_t>steps[axis] * dtype.itemsize
    Py_INCREF(dtype)  # which NumPy takes over
    array = view_of(cnp.ndarray, dtype, len(steps), lengths, strides, <void*>address,
                    cnp.NPY_ARRAY_WRITEABLE, NULL)
    cnp.set_array_base(array, owner)
    return array
