from ..simd.vmath cimport real
from .groups cimport Group, Model
from .scores cimport Items

cdef Py_ssize_t any_rule_bytes(const Model* model) noexcept nogil
cdef bint score_copies(const Model* model, const Group* group, const Group* upcoming, Items* items,
                       char* scratch, real* scoring_scratch) noexcept nogil
cdef void step_by_rules(const Model* model, const Group* group, const Items* items,
                        real* buffers) noexcept nogil
