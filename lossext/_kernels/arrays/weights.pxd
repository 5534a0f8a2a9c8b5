from libc.stdint cimport int64_t

from ..simd.vmath cimport real
from .operands cimport Frame, Operand

cdef struct Labels:
    Operand operand
    int64_t classes
    int64_t ignored
    int64_t excused  # from the bounds check
    const double* class_weight  # or NULL

cdef int unpack_labels(Labels* to, object labels, const Frame* items) except -1
cdef Py_ssize_t count_plain_labels(object scores, object labels, int64_t ignored)
cdef void bind_plain_labels(Labels* to, object labels, const Frame* items, Py_ssize_t classes,
                            int64_t ignored) noexcept
cdef Py_ssize_t read_labels(const Labels* labels, const Operand* sample_weight, Py_ssize_t start,
                            Py_ssize_t n, int64_t* label, real* weight) noexcept nogil
cdef void weigh_classes(const Labels* labels, const int64_t* label, Py_ssize_t n,
                        real* weight) noexcept nogil
