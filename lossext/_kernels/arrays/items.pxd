# A request's weights and values, for a block of items.

from ..simd.sums cimport add_block, block_sum
from ..simd.vmath cimport real, times
from .operands cimport load, store
from .outcomes cimport Outcome
from .request cimport BoundRequest


cdef inline void load_weights(const BoundRequest* request, Py_ssize_t start, Py_ssize_t n,
                              real* to) noexcept nogil:
    """Ones, if the request has none."""
    cdef Py_ssize_t k
    if request.weight.data:
        load(&request.weight, start, n, to)
    else:
        for k in range(n):
            to[k] = 1


cdef inline void record_values(const BoundRequest* request, Py_ssize_t start, Py_ssize_t n,
                               const real* weight, real* value, Outcome* outcome) noexcept nogil:
    """Weigh the values in place, add them to the total, and store them if they are wanted."""
    cdef Py_ssize_t k
    for k in range(n):
        value[k] = times(weight[k], value[k])
    add_block(&outcome.total, block_sum(value, n), value, n)
    if request.values.data:
        store(&request.values, start, n, value)
