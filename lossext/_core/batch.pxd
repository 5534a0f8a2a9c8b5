cimport numpy as cnp

from .._kernels.arrays.request cimport Labels


cdef class Batch:
    cdef readonly tuple arrays
    cdef readonly cnp.dtype precision  # that the loss is computed in
    cdef readonly cnp.ndarray like  # has the items' shape, and the layout for one value per item
    cdef readonly cnp.ndarray weight  # of each item, or None
    cdef readonly double total_weight
    cdef readonly int axis  # of the classes
    cdef readonly Labels labels  # or None
    cdef readonly tuple discrete  # the indices of the arrays that have no gradient
    cdef readonly object resizing  # a Resizing, or None


cdef Batch new_batch(tuple arrays, cnp.ndarray like, cnp.ndarray weight, double total_weight)
cpdef Batch check_labels(tuple arrays, cnp.ndarray weight, long long axis, cnp.ndarray class_weight,
                         ignore_index)
cpdef Batch check_either_target(tuple arrays, cnp.ndarray weight, long long axis,
                                cnp.ndarray class_weight, ignore_index)
cpdef int class_axis(long long axis, shape) except -1
