"""The checked arguments of a pooled lookup, and compiled checks for the commonest ones."""

from ..arrays.operands cimport Frame, bind, c_frame, data_of
from .segments cimport cut_segments

cnp.import_array()


cdef class Bags:
    """`starts` is contiguous int64, and may end with the last bag's end. Without it, each of the
    `count` bags has an equal run of the indices. `padding` is a row to leave out, or -1. Only the
    indices' values are left for the kernels to check."""

    def __init__(self, cnp.ndarray indices not None, cnp.ndarray table not None, *, starts,
                 Py_ssize_t count, Mode mode, weights=None, int64_t padding=-1):
        self.indices, self.table, self.starts, self.weights = indices, table, starts, weights
        self.count, self.mode, self.padding = count, mode, padding

    cdef void bind_ids(self, Segments* segments, Operand* ids, Operand* weights) noexcept:
        cdef Frame frame
        c_frame(&frame, self.indices)
        bind(ids, self.indices, &frame)
        bind(weights, self.weights, &frame)
        cut_segments(segments, <int64_t*>data_of(self.starts), self.count, frame.size,
                     self.table.shape[1])


cdef inline bint is_plain(object array, bint of_floats):
    """Whether it is a bare ndarray of integers or floats, and no broadcast view of a huge size."""
    if not cnp.PyArray_CheckExact(array) or cnp.PyArray_SIZE(<cnp.ndarray>array) >> 31:
        return False
    return cnp.PyArray_ISFLOAT(array) if of_floats else cnp.PyArray_ISINTEGER(array)


cdef cnp.ndarray starts_if_plain(object offsets, Py_ssize_t size):
    if not is_plain(offsets, False) or (<cnp.ndarray>offsets).ndim != 1:
        return None
    cdef cnp.ndarray starts = cnp.PyArray_FROM_OTF(
        offsets, cnp.NPY_INT64, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)
    cdef const int64_t* start = <int64_t*>starts.data
    cdef Py_ssize_t i, n = starts.shape[0]
    cdef int64_t bad = n == 0 or start[0] != 0 or start[n - 1] > size
    for i in range(1, n):
        bad |= start[i] < start[i - 1]
    return None if bad else starts


cdef Bags bags_if_plain(object indices, cnp.ndarray table, object offsets, Mode mode,
                        object weights):
    """None if Python must convert an argument, or word an error. 1-D indices without offsets are
    bags of one."""
    if not is_plain(indices, False) or not cnp.PyArray_SIZE(<cnp.ndarray>indices):
        return None
    cdef Bags bags = Bags.__new__(Bags)
    bags.indices, bags.table, bags.mode, bags.padding = indices, table, mode, -1
    if not 1 <= bags.indices.ndim <= (2 if offsets is None else 1):
        return None
    bags.count = bags.indices.shape[0]
    if offsets is not None:
        bags.starts = starts_if_plain(offsets, bags.count)
        if bags.starts is None:
            return None
        bags.count = len(bags.starts)
    if weights is not None:
        if not (mode == SUM and is_plain(weights, True)
                and cnp.PyArray_SAMESHAPE(bags.indices, weights)):
            return None
        bags.weights = weights
    return bags


def plain_bags(indices, table, offsets, Mode mode, weights):
    """`embedding_bag`'s arguments as Bags, or None unless they are plain and right."""
    if not is_plain(table, True) or (<cnp.ndarray>table).ndim != 2 or not len(table):
        return None
    cdef Bags bags = bags_if_plain(indices, table, offsets, mode, weights)
    return None if bags is None or offsets is None and bags.indices.ndim == 1 else bags
