"""The driver of the sampled losses whose items have their own negatives.

A task is a run of items that holds about TASK_ELEMENTS elements of rows. It leaves each score's row
and slope, from which the segment sum makes the table's gradient. The tasks' sums are added in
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

cdef struct Job:
    Scoring scoring
    BoundRequest request
    Items all
    int64_t* item_of_entry
    Py_ssize_t per_task
    char* scratch
    Outcome* outcomes


cdef void do_items(const Job* job, Py_ssize_t task, real* scratch) noexcept nogil:
    cdef real weight[BLOCK]
    cdef real factor[BLOCK]
    cdef real value[BLOCK]
    cdef Py_ssize_t k, classes = job.scoring.classes, first = task * job.per_task
    cdef Py_ssize_t n = min(job.per_task, job.all.count - first), start = first * job.all.pitch
    cdef Items items = job.all
    cdef int64_t* item = job.item_of_entry + first * classes
    load_weights(&job.request, first, n, &weight[0])
    items.count, items.values = n, &value[0]
    items.factor = item_factors(&job.request, &weight[0], first, n, &factor[0])
    items.queries, items.rows = <const real*>items.queries + start, items.rows + first * classes
    items.slopes = <real*>items.slopes + first * classes
    if items.by_query:
        items.by_query = <real*>items.by_query + start
    read_rows(&job.scoring, first, n, items.rows, <char*>scratch)
    list_items(&job.scoring, first, n, item)
    if job.request.weight.data:
        for k in range(n * classes):
            items.rows[k] = items.rows[k] if weight[item[k] - first] != 0 else SKIP
    score_items(&job.scoring, &items, scratch)
    for k in range(n * classes):
        items.rows[k] = job.scoring.table.rows if items.rows[k] == SKIP else items.rows[k]
    job.outcomes[task] = fresh_outcome()
    record_values(&job.request, first, n, &weight[0], &value[0], &job.outcomes[task])


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef char* scratch = job.scratch + member * scoring_bytes(&job.scoring)
    if job.request.in_float64:
        do_items(job, index, <double*>scratch)
    else:
        do_items(job, index, <float*>scratch)


def evaluate(scoring, request, cnp.ndarray queries, cnp.ndarray items, cnp.ndarray rows,
             cnp.ndarray slopes, by_query):
    """Fill the last four arrays, and return the reduced value.

    The arrays are C-ordered, and the floats have the type computed in. `items`, `rows` and `slopes`
    have an entry for each score. One that is left out gets the row after the table's last.
    """
    cdef Job job
    cdef Frame frame
    c_frame(&frame, scoring.target)
    bind_scoring(&job.scoring, scoring)
    bind_request(&job.request, request, &frame)
    job.all = Items(count=frame.size, queries=queries.data, pitch=queries.shape[1], factor=NULL,
                    rows=<int64_t*>rows.data, values=NULL, slopes=slopes.data,
                    by_query=data_of(by_query))
    job.item_of_entry = <int64_t*>items.data
    cdef Py_ssize_t per_item = job.scoring.classes * (job.scoring.table.width + 16)
    job.per_task = min(ceil_div(TASK_ELEMENTS, per_item * TILE_ITEMS) * TILE_ITEMS,
                       <Py_ssize_t>BLOCK)
    cdef Py_ssize_t tasks = ceil_div(frame.size, job.per_task)
    cdef int team = team_size(tasks, frame.size * per_item)
    cdef Py_ssize_t size = team * scoring_bytes(&job.scoring)
    _owner = allocate(size + tasks * sizeof(Outcome), <void**>&job.scratch)
    job.outcomes = <Outcome*>(job.scratch + size)
    with nogil:
        run(task, &job, tasks, team)
    return conclude(job.outcomes, tasks, request.divisor, &frame)
