cimport numpy as cnp
from libc.stdint cimport int64_t

from ..simd.vmath cimport real
from .operands cimport Operand
from .request cimport BoundLabels, Labels

cpdef double sum_item_weights(cnp.ndarray sample_weight, Labels labels) except? -1
cdef Py_ssize_t read_labels(const BoundLabels* labels, const Operand* sample_weight,
                            Py_ssize_t start, Py_ssize_t n, int64_t* label,
                            real* weight) noexcept nogil
cdef void weigh_classes(const BoundLabels* labels, const int64_t* label, Py_ssize_t n,
                        real* weight) noexcept nogil
