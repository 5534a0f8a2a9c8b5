from libc.stdint cimport int64_t, uint64_t

from ..simd.vmath cimport real
from .rows cimport Table, prefetch_bytes, prefetch_for_writing

cdef enum:
    MOST_IN_GROUP = 16
    UPDATES_AHEAD = 32  # rows

cdef enum Rule:
    SGD, MOMENTUM, ADAGRAD, ROWWISE_ADAGRAD, ADAM

cdef struct Update:
    Rule rule
    Table table
    bint in_float64
    # The state, C-ordered and in the precision computed in; NULL where the rule has none.
    char* sums  # the momentum buffer, Adagrad's sums of squares, or Adam's mean
    char* squares  # Adam's mean square
    Py_ssize_t state_bytes  # of a row
    double lr, lr_decay, weight_decay, sign, eps, momentum, dampening, beta1, beta2
    bint nesterov
    int64_t steps
    # Of the current step:
    double rate
    uint64_t rounding_key

cdef void begin_step(Update* update) noexcept nogil
cdef void update_rows(const Update* update, const int64_t* rows, Py_ssize_t count, Py_ssize_t known,
                      real* gradients, real* buffer) noexcept nogil
cdef void update_span(const Update* update, int64_t row, Py_ssize_t span, real* gradients,
                      real* buffer) noexcept nogil


cdef inline Py_ssize_t group_size(Py_ssize_t width) noexcept nogil:
    """How many rows `update_rows` takes at a time."""
    return max(1, min(<Py_ssize_t>MOST_IN_GROUP, 2048 // max(width, 1)))


cdef inline void prefetch_update(const Update* update, Py_ssize_t row) noexcept nogil:
    prefetch_for_writing(&update.table, row)
    if update.sums:
        prefetch_bytes(update.sums + row * update.state_bytes, update.state_bytes, True)
    if update.squares:
        prefetch_bytes(update.squares + row * update.state_bytes, update.state_bytes, True)
