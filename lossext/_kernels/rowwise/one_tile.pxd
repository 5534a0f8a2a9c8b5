from ..arrays.formulas cimport ARRAYS, Domain, Options
from ..arrays.operands cimport Operand
from ..arrays.outcomes cimport Outcome
from ..arrays.request cimport Request
from ..arrays.weights cimport Labels
from ..simd.vmath cimport real
from .tiles cimport EXTRAS, OnTile, Section, WORK
from .transfer cimport Layout, Tiled

cdef struct Job:
    OnTile on_tile
    bint has_no_values
    const Options* options
    const Domain* domain
    Request request
    Labels labels
    Layout layout
    const void* class_weight
    Tiled array[ARRAYS]
    Tiled vector[ARRAYS]
    Tiled gradient[ARRAYS]
    Tiled product[ARRAYS]
    Tiled saved[EXTRAS]
    Operand item_input[EXTRAS]
    Operand saved_factor[EXTRAS]
    Py_ssize_t work[WORK]  # offsets into a thread's scratch
    int work_tiles
    Py_ssize_t tile_items, task_items, section_classes
    Py_ssize_t group_items, group_tasks  # a group has sums of its own; no task spans two
    char* scratch
    Py_ssize_t tile_bytes, member_bytes
    double* class_sums  # `sums` of them for each task
    Py_ssize_t sums
    Outcome* outcomes

cdef void do_tile(const Job* job, real* scratch, Py_ssize_t start, Py_ssize_t n, Section* section,
                  real* factor, double* class_sums, Outcome* outcome) noexcept nogil
