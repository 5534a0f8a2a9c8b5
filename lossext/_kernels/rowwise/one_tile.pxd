from ..arrays.formulas cimport ARRAYS, Bounds, Options
from ..arrays.operands cimport Operand
from ..arrays.outcomes cimport Outcome
from ..arrays.request cimport BoundLabels, BoundRequest
from ..simd.vmath cimport real
from .tiles cimport ITEM_ARRAYS, OnTile, WORK
from .transfer cimport Layout, Tiled

# One pass of a formula over a call's arrays.
cdef struct TiledCall:
    OnTile on_tile
    bint has_no_values
    const Options* options
    const Bounds* bounds
    BoundRequest request
    BoundLabels labels
    Layout layout
    Tiled array[ARRAYS]
    Tiled vector[ARRAYS]
    Tiled gradient[ARRAYS]
    Tiled hessian[ARRAYS]
    Operand item_input[ITEM_ARRAYS]
    Operand item_output[ITEM_ARRAYS]
    Py_ssize_t work[WORK]  # offsets into a thread's scratch
    int work_tiles
    Py_ssize_t tile_items, task_items
    # A group of items has a class input and class sums of its own. No task spans two.
    Py_ssize_t group_items, group_tasks
    const char* class_input
    Py_ssize_t class_input_stride  # in bytes, from one group's to the next
    char* scratch
    Py_ssize_t tile_bytes, thread_bytes
    double* class_sums  # `sums` of them for each task
    Py_ssize_t sums
    Outcome* outcomes

cdef void do_tile(const TiledCall* call, real* scratch, Py_ssize_t start, Py_ssize_t n,
                  real* factor, double* class_sums, Outcome* outcome) noexcept nogil
