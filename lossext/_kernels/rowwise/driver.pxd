from ..arrays.formulas cimport ARRAYS, Domain, Options
from ..arrays.operands cimport Operand
from ..arrays.outcomes cimport Outcome
from ..arrays.request cimport Request
from ..arrays.weights cimport Labels
from .tiles cimport EXTRAS, WORK, OnTile
from .transfer cimport Layout, Tiled

cdef struct Job:
    OnTile on_tile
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
    Py_ssize_t tile_items, task_items
    char* scratch
    Py_ssize_t tile_bytes, member_bytes
    double* class_sums  # `sums` of them for each task
    Py_ssize_t sums
    Outcome* outcomes
