"""The driver of the sampled losses whose items have their own negatives.

A task is a run of items that holds about TASK_ELEMENTS elements of rows. It leaves each score's row
and derivative, from which the segment sum makes the table's gradient. The tasks' sums are added in
order.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ..arrays.items cimport load_weights, record_values
from ..arrays.operands cimport Frame, allocate, c_frame, ceil_div, data_of
from ..arrays.outcomes cimport BLOCK, Outcome, conclude, fresh_outcome
from ..arrays.request cimport BoundRequest, item_factors, bind_request
from ..embedding.row_sums cimport SKIP
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport real
from .scores cimport (
    TILE_ITEMS, Items, Scoring, bind_scoring, list_items, read_rows, score_items, scoring_bytes,
)

cnp.import_array()

cdef enum:
    TASK_ELEMENTS = 65536

cdef struct Scan:
    Scoring scoring
    BoundRequest request
    Items all
    int64_t* item_of_entry
    Py_ssize_t per_task
    char* scratch
    Outcome* outcomes


cdef void do_items(const Scan* scan, Py_ssize_t task, real* scratch) noexcept nogil:
    cdef real weight[BLOCK]
    cdef real factor[BLOCK]
    cdef real value[BLOCK]
    cdef Py_ssize_t k, classes = scan.scoring.classes, first = task * scan.per_task
    cdef Py_ssize_t n = min(scan.per_task, scan.all.count - first), start = first * scan.all.stride
    cdef Items items = scan.all
    cdef int64_t* item = scan.item_of_entry + first * classes
    load_weights(&scan.request, first, n, &weight[0])
    items.count, items.values = n, &value[0]
    items.factor = item_factors(&scan.request, &weight[0], first, n, &factor[0])
    items.queries, items.rows = <const real*>items.queries + start, items.rows + first * classes
    items.grad_dots = <real*>items.grad_dots + first * classes
    if items.grad_query:
        items.grad_query = <real*>items.grad_query + start
    read_rows(&scan.scoring, first, n, items.rows, <char*>scratch)
    list_items(&scan.scoring, first, n, item)
    if scan.request.weight.data:
        for k in range(n * classes):
            items.rows[k] = items.rows[k] if weight[item[k] - first] != 0 else SKIP
    score_items(&scan.scoring, &items, scratch)
    for k in range(n * classes):
        items.rows[k] = scan.scoring.table.rows if items.rows[k] == SKIP else items.rows[k]
    scan.outcomes[task] = fresh_outcome()
    record_values(&scan.request, first, n, &weight[0], &value[0], &scan.outcomes[task])


cdef void task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Scan* scan = <Scan*>context
    cdef char* scratch = scan.scratch + thread * scoring_bytes(&scan.scoring)
    if scan.request.in_float64:
        do_items(scan, index, <double*>scratch)
    else:
        do_items(scan, index, <float*>scratch)


def evaluate(scoring, request, cnp.ndarray queries, cnp.ndarray items, cnp.ndarray rows,
             cnp.ndarray grad_dots, grad_query):
    """Fill the last four arrays, and return the reduced value.

    The arrays are C-ordered, and the floats have the type computed in. `queries` and `grad_query`
    are (items, width). `items`, `rows` and `grad_dots` have an entry for each score. One that is
    left out gets the row after the table's last.
    """
    cdef Scan scan
    cdef Frame frame
    c_frame(&frame, scoring.target)
    bind_scoring(&scan.scoring, scoring)
    bind_request(&scan.request, request, &frame)
    scan.all = Items(count=frame.size, queries=queries.data, stride=queries.shape[1], factor=NULL,
                     rows=<int64_t*>rows.data, values=NULL, grad_dots=grad_dots.data,
                     grad_query=data_of(grad_query))
    scan.item_of_entry = <int64_t*>items.data
    cdef Py_ssize_t per_item = scan.scoring.classes * (scan.scoring.table.width + 16)
    scan.per_task = min(ceil_div(TASK_ELEMENTS, per_item * TILE_ITEMS) * TILE_ITEMS,
                        <Py_ssize_t>BLOCK)
    cdef Py_ssize_t tasks = ceil_div(frame.size, scan.per_task)
    cdef int team = team_size(tasks, frame.size * per_item)
    cdef Py_ssize_t size = team * scoring_bytes(&scan.scoring)
    _owner = allocate(size + tasks * sizeof(Outcome), <void**>&scan.scratch)
    scan.outcomes = <Outcome*>(scan.scratch + size)
    with nogil:
        run(task, &scan, tasks, team)
    return conclude(scan.outcomes, tasks, request.divisor, &frame)
