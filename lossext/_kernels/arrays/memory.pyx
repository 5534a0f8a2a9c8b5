# built once
"""Where arrays lie, and arrays over torch's memory."""

import numpy as np

cimport numpy as cnp
from cpython.ref cimport Py_INCREF

cnp.import_array()

cdef extern from *:
    object view_of "PyArray_NewFromDescr"(type, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*,
                                          void*, int, void*)


def address_of(cnp.ndarray array not None):
    """`array.ctypes.data`, which takes longer than a small lookup."""
    return <size_t>array.data


def borrow(tensor, cnp.dtype dtype):
    """A writable array that keeps a strided torch tensor alive."""
    cdef cnp.npy_intp lengths[64]
    cdef cnp.npy_intp strides[64]
    cdef tuple steps = tensor.stride()
    cdef Py_ssize_t axis, last = tensor.storage_offset(), itemsize = dtype.itemsize
    cdef bint empty = False
    if len(steps) > 64:
        raise ValueError(f"an array has at most 64 axes, not {len(steps)}")
    shape = tensor.shape
    for axis in range(len(steps)):
        lengths[axis], strides[axis] = shape[axis], <Py_ssize_t>steps[axis] * itemsize
        last += (lengths[axis] - 1) * <Py_ssize_t>steps[axis]
        empty |= lengths[axis] == 0
    # Libraries that offload parameters shrink a tensor's storage and leave its shape.
    cdef Py_ssize_t held = tensor.untyped_storage().nbytes()
    if not empty and held < (last + 1) * itemsize:
        raise RuntimeError(
            f"a tensor of shape {tuple(shape)} needs {(last + 1) * itemsize} bytes, but its "
            f"storage has been shrunk to {held}")
    cdef size_t address = 0 if empty else tensor.data_ptr()
    if not address:  # empty, or one of autograd's tensors of zeros that have no memory
        return np.zeros(shape, dtype)
    return view(tensor, dtype, len(steps), lengths, strides, <void*>address, True)


cdef cnp.ndarray view(owner, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
                      void* data, bint writable):
    """An array over the owner's memory, which it keeps alive."""
    Py_INCREF(dtype)  # which NumPy takes over
    array = view_of(cnp.ndarray, dtype, ndim, shape, strides, data,
                    cnp.NPY_ARRAY_WRITEABLE if writable else 0, NULL)
    cnp.set_array_base(array, owner)
    return array
