from .groups cimport Group, Model
from .scores cimport Items

cdef bint is_sgd_in_place(const Model* model) noexcept nogil
cdef Py_ssize_t sgd_bytes(const Model* model) noexcept nogil
cdef bint score_in_place(const Model* model, const Group* group, const Items* items, char* scratch,
                         float* scoring_scratch) noexcept nogil
cdef void step_in_place(const Model* model, const Group* group, const Group* upcoming,
                        const float* grad_dots, char* scratch) noexcept nogil
