# built once
"""The checked arrays of one call, and the checks of those that have a class axis."""

import numpy as np

from .._kernels import BadElement
from .arrays import index_error
from .weights import check_total, total_sample_weight

cimport cython
cimport numpy as cnp

from .._kernels.arrays.intake cimport precision_of
from .._kernels.arrays.memory cimport view
from .._kernels.arrays.operands cimport MAX_AXES
from .._kernels.arrays.request cimport Labels
from .._kernels.arrays.weights cimport sum_item_weights

cnp.import_array()


@cython.no_gc
cdef class Batch:
    """What a kernel's `check` returns. batch.pxd describes the fields."""

    def __init__(self, tuple arrays not None, cnp.dtype precision not None,
                 cnp.ndarray like not None, cnp.ndarray weight, double total_weight, int axis=0,
                 Labels labels=None, tuple discrete not None=(), resizing=None):
        self.arrays, self.precision, self.like, self.weight = arrays, precision, like, weight
        self.total_weight, self.axis, self.labels = total_weight, axis, labels
        self.discrete, self.resizing = discrete, resizing

    @property
    def shape(self):
        """Of the items."""
        return (<object>self.like).shape

    def replace(self, **changes):
        """A copy with some fields changed."""
        return Batch(**dict(
            arrays=self.arrays, precision=self.precision, like=self.like, weight=self.weight,
            total_weight=self.total_weight, axis=self.axis, labels=self.labels,
            discrete=self.discrete, resizing=self.resizing) | changes)


cdef Batch new_batch(tuple arrays, cnp.ndarray like, cnp.ndarray weight, double total_weight):
    """In the precision of the first array, and with no labels."""
    cdef Batch batch = Batch.__new__(Batch)
    batch.arrays, batch.precision, batch.like = arrays, precision_of(arrays[0]), like
    batch.weight, batch.total_weight, batch.discrete = weight, total_weight, ()
    return batch


cpdef int class_axis(long long axis, shape) except -1:
    """Counted from the start. A 1-D array is one item."""
    cdef Py_ssize_t ndim = len(shape)
    if not ndim:
        raise ValueError("input must have a class axis, but it is 0-d")
    if ndim == 1 and axis == 1:
        axis = 0
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim, f"input of shape {tuple(shape)}")
    if axis < 0:
        axis += ndim
    if not shape[axis]:
        raise ValueError(f"input of shape {tuple(shape)} has no classes along axis {axis}")
    return axis


cdef Batch of_rows(tuple arrays, cnp.ndarray weight, long long axis, cnp.ndarray class_weight):
    """With an item for each position along the first array's other axes, and no total weight."""
    cdef cnp.ndarray scores = arrays[0]
    cdef int found = class_axis(axis, (<object>scores).shape)
    if class_weight is not None and class_weight.shape[0] != scores.shape[found]:
        raise ValueError(f"weight has {class_weight.shape[0]} entries, but input has "
                         f"{scores.shape[found]} classes")
    cdef Batch batch = new_batch(arrays, first_class(scores, found), weight, 0)
    batch.axis = found
    return batch


cpdef cnp.ndarray first_class(cnp.ndarray scores, int axis):
    """A view that has the items' shape and layout."""
    cdef cnp.npy_intp shape[MAX_AXES]
    cdef cnp.npy_intp strides[MAX_AXES]
    cdef int k
    for k in range(scores.ndim - 1):
        shape[k], strides[k] = scores.shape[k + (k >= axis)], scores.strides[k + (k >= axis)]
    return view(scores, scores.descr, scores.ndim - 1, shape, strides, scores.data, False)


def check_rows(tuple arrays not None, cnp.ndarray weight, long long axis, cnp.ndarray class_weight):
    """The first array is (..., classes, ...), and each item is a row along `axis`."""
    cdef Batch batch = of_rows(arrays, weight, axis, class_weight)
    batch.total_weight = total_sample_weight(weight, batch.shape)
    return batch


cpdef Batch check_labels(tuple arrays, cnp.ndarray weight, long long axis, cnp.ndarray class_weight,
                         ignore_index):
    """As `check_rows`, with a label for each item in the second array."""
    return with_labels(arrays, weight, axis, class_weight, ignore_index, False)


cpdef Batch check_either_target(tuple arrays, cnp.ndarray weight, long long axis,
                                cnp.ndarray class_weight, ignore_index):
    """A target of the input's shape holds probabilities, and any other holds labels."""
    if not cnp.PyArray_SAMESHAPE(arrays[0], arrays[1]):
        return with_labels(arrays, weight, axis, class_weight, ignore_index, True)
    if ignore_index is not None and ignore_index >= 0:
        raise ValueError(f"ignore_index={ignore_index} needs labels, but target has the input's "
                         f"shape {arrays[0].shape} and so holds probabilities")
    return check_rows(arrays, weights_of_rows(weight, arrays[0], axis), axis, class_weight)


cdef cnp.ndarray weights_of_rows(cnp.ndarray weight, cnp.ndarray scores, long long axis):
    """Like labels, they may come with a class axis of length 1."""
    if weight is None or weight.ndim != scores.ndim:
        return weight
    axis = class_axis(axis, (<object>scores).shape)
    return weight.squeeze(axis) if weight.shape[axis] == 1 else weight


cdef Batch with_labels(tuple arrays, cnp.ndarray weight, long long axis, cnp.ndarray class_weight,
                       ignore_index, bint or_probabilities):
    cdef cnp.ndarray scores = arrays[0], target = arrays[1]
    weight = weights_of_rows(weight, scores, axis)
    cdef Batch batch = of_rows(arrays, weight, axis, class_weight)
    if weight is not None:
        total_sample_weight(weight, batch.shape)
    if not cnp.PyArray_SAMESHAPE(target, batch.like):
        target = without_class_axis(target, scores, batch.shape, batch.axis, or_probabilities)
    batch.labels = Labels(target, scores.shape[batch.axis], ignore_index, class_weight)
    batch.total_weight, batch.discrete = count_labels(batch.labels, weight), (1,)
    return batch


cdef cnp.ndarray without_class_axis(target, scores, tuple items, int axis, bint or_probabilities):
    """Labels may come with a class axis of length 1."""
    if (target.shape == (*items[:axis], 1, *items[axis:])
            and (target.shape != scores.shape or scores.ndim == 1)):
        return target.squeeze(axis)
    allowed = f"{items} or {scores.shape}" if or_probabilities else items
    raise ValueError(f"target must have shape {allowed} for input of shape {scores.shape} with "
                     f"classes along axis {axis}, not {target.shape}")


cpdef double count_labels(Labels labels, cnp.ndarray weight) except? -1:
    """Check the labels of the kept items, and sum their weights."""
    try:
        total = sum_item_weights(weight, labels)
    except BadElement as bad:
        limit = f"{labels.classes} classes"
        raise index_error("Target", "target", labels.array, bad.index, limit) from None
    return check_total(total)
