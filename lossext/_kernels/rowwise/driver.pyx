"""The driver of the losses that read every class of an item.

Items are cut into tiles that fit the first-level cache (tiles.pxd), and a task is a run of tiles of
about TASK_ELEMENTS elements. A task works through them a tile at a time (one_tile.pyx), and the
tasks' sums are added in order. Rows too long for that go to sections.pyx.
"""

cimport numpy as cnp
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..arrays.formulas cimport ARRAYS
from ..arrays.operands cimport (CACHE_LINE, Frame, allocate, bind, ceil_div, data_of, drop_axis,
                                elements_within, frame_like, move_axis)
from ..arrays.outcomes cimport Outcome, conclude, fresh_outcome
from ..arrays.request cimport plain_request, scalar_like, slot, unpack_request
from ..arrays.weights cimport bind_plain_labels, count_plain_labels, unpack_labels
from ..runtime.threads cimport run, team_size
from .one_tile cimport do_tile
from .sections cimport run_in_sections, size_sections
from .tiles cimport EXTRAS, ITEMS, RowFormula
from .transfer cimport ABSENT, IN_PLACE, Tiled, lies_as_tile, lies_transposed

cnp.import_array()

cdef enum:
    STREAMED_TILE_BYTES = 163840
    TASK_ELEMENTS = 32768
    NARROWEST = 16  # items across a tile
    MANY_STREAMS = 96  # classes
    SUMMED_ITEMS = 1024  # to a task that keeps sums by class, so that those stay small

cdef Py_ssize_t most_scratch = 8_000_000  # bytes of a thread, for whole rows
cdef Py_ssize_t section_bytes = 24576


def set_limits(Py_ssize_t scratch, Py_ssize_t section):
    """For tests, which cut short rows into sections. Returns the limits that held before."""
    global most_scratch, section_bytes
    before = most_scratch, section_bytes
    most_scratch, section_bytes = scratch, section
    return before


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Outcome outcome = fresh_outcome()
    cdef char* scratch = job.scratch + member * job.member_bytes
    cdef double factor[ITEMS]
    cdef Py_ssize_t n, group_start = index // job.group_tasks * job.group_items
    cdef Py_ssize_t start = group_start + index % job.group_tasks * job.task_items
    cdef Py_ssize_t end = min(start + job.task_items, group_start + job.group_items)
    cdef double* class_sums = job.class_sums + index * job.sums
    memset(class_sums, 0, job.sums * sizeof(double))
    while start < end and not outcome.failed:
        n = min(end - start, job.tile_items)
        if job.request.in_float64:
            do_tile(job, <double*>scratch, start, n, NULL, &factor[0], class_sums, &outcome)
        else:
            do_tile(job, <float*>scratch, start, n, NULL, <float*>factor, class_sums, &outcome)
        start += n
    job.outcomes[index] = outcome


# ---- cutting the work

cdef Py_ssize_t choose_tiles(Job* job, Frame* frame, int axis, RowFormula formula) noexcept:
    """Choose the layout and size of the tiles, and order the frame to match. Returns how many items
    lie side by side in memory, between one class and the next."""
    cdef Py_ssize_t items = job.layout.items, classes = job.layout.classes
    cdef Py_ssize_t side_by_side = elements_within(frame, axis)
    job.layout.by_item = (classes >= formula.long_row and side_by_side < NARROWEST
                          or items < NARROWEST // 2 or classes > INT_MAX)
    move_axis(frame, axis, frame.ndim - 1 if job.layout.by_item else 0)
    # With many classes far apart, short runs would be more streams than memory can follow.
    streams = not job.layout.by_item and side_by_side >= ITEMS and classes >= MANY_STREAMS
    cut_evenly(job, items_in(job, STREAMED_TILE_BYTES if streams else TILE_BYTES))
    return side_by_side


cdef void cut_evenly(Job* job, Py_ssize_t tile_items) noexcept:
    size_tiles(job, tile_items)
    is_even = not job.layout.by_item and job.group_items % job.tile_items == 0
    job.layout.width = job.tile_items if is_even else 0


cdef Py_ssize_t items_in(const Job* job, Py_ssize_t tile_bytes) noexcept:
    cdef Py_ssize_t item_bytes = job.layout.classes * (8 if job.request.in_float64 else 4)
    cdef Py_ssize_t fit = min(tile_bytes // item_bytes, <Py_ssize_t>ITEMS)
    return fit if job.layout.by_item else max(fit // NARROWEST, 1) * NARROWEST


cdef void size_tiles(Job* job, Py_ssize_t tile_items) noexcept:
    cdef Py_ssize_t items = job.group_items, classes = job.layout.classes
    cdef Py_ssize_t itemsize = 8 if job.request.in_float64 else 4
    job.tile_items = max(min(tile_items, items), 1)
    job.task_items = job.tile_items * ceil_div(TASK_ELEMENTS, job.tile_items * classes)
    if job.sums:
        job.task_items *= ceil_div(SUMMED_ITEMS, job.task_items)
    job.group_tasks = ceil_div(items, job.task_items)
    job.tile_bytes = ceil_div(job.tile_items * classes * itemsize, CACHE_LINE) * CACHE_LINE


cdef Py_ssize_t reserve_tile(Job* job) noexcept:
    job.member_bytes += job.tile_bytes
    return job.member_bytes - job.tile_bytes


cdef void place(Job* job, Tiled* tiled, object array, const Frame* frame) noexcept:
    """Bind an array, and give its tiles scratch memory unless they can stay where they are."""
    bind(&tiled.operand, array, frame)
    if array is None:
        tiled.offset = ABSENT
    elif (lies_as_tile(&job.layout, &tiled.operand, <double*>NULL) if job.request.in_float64
          else lies_as_tile(&job.layout, &tiled.operand, <float*>NULL)):
        tiled.offset = IN_PLACE
    else:
        tiled.offset = reserve_tile(job)
        if job.layout.spare == ABSENT and lies_transposed(&job.layout, &tiled.operand):
            job.layout.spare = reserve_tile(job)


cdef int place_all(Job* job, const Frame* frame, tuple given) except -1:
    cdef tuple arrays, vectors, gradients, products, saved
    arrays, vectors, gradients, products, saved = given
    cdef Tiled* gradient
    cdef int a
    job.member_bytes, job.layout.spare = 0, ABSENT
    for a in range(ARRAYS):
        gradient = &job.gradient[a]
        place(job, &job.array[a], slot(arrays, a), frame)
        place(job, &job.vector[a], slot(vectors, a), frame)
        place(job, gradient, slot(gradients, a), frame)
        place(job, &job.product[a], slot(products, a), frame)
        if gradient.offset == ABSENT:
            if a == 0 or job.vector[a].offset != ABSENT or job.product[a].offset != ABSENT:
                gradient.offset = reserve_tile(job)
        elif gradient.offset == IN_PLACE and gradient.operand.data == job.array[a].operand.data:
            gradient.offset = reserve_tile(job)  # the formula still reads what this overwrites
    for a in range(EXTRAS):
        place(job, &job.saved[a], slot(saved, a), frame)
    for a in range(job.work_tiles):
        job.work[a] = reserve_tile(job)
    return 0


cdef void start_job(Job* job, RowFormula formula, cnp.ndarray first, int axis, Frame* frame,
                    Frame* items) noexcept:
    """With no class weights, sums or extra arrays."""
    cdef int a
    frame_like(frame, first)
    items[0] = frame[0]
    drop_axis(items, axis)
    job.on_tile, job.options, job.domain = formula.on_tile, &formula.options, formula.domain
    job.has_no_values = formula.has_no_values
    job.work_tiles, job.class_weight, job.sums = formula.work_tiles, NULL, 0
    job.layout.items, job.layout.classes, job.layout.width = items.size, frame.shape[axis], 0
    job.group_items, job.layout.in_sections = max(items.size, 1), False
    for a in range(EXTRAS):
        job.item_input[a].data = job.saved_factor[a].data = NULL


cdef int unpack(Job* job, const Frame* items, request, labels, class_weight,
                cnp.ndarray class_sums, Py_ssize_t groups) except -1:
    job.class_weight = data_of(class_weight)
    if items.size:
        job.sums = 0 if class_sums is None else cnp.PyArray_SIZE(class_sums) // groups
        job.group_items = items.size // groups
    unpack_request(&job.request, request, items)
    return unpack_labels(&job.labels, labels, items)


cdef object give_memory(Job* job, Py_ssize_t tasks, int team):
    """Returns its owner."""
    owner = allocate(team * job.member_bytes + tasks * (sizeof(Outcome) + 8 * job.sums),
                     <void**>&job.scratch)
    job.outcomes = <Outcome*>(job.scratch + team * job.member_bytes)
    job.class_sums = <double*>(job.outcomes + tasks)
    return owner


cdef void add_class_sums(const Job* job, Py_ssize_t tasks, double* to) noexcept nogil:
    cdef Py_ssize_t index, j
    for index in range(tasks):
        for j in range(job.sums):
            to[index // job.group_tasks * job.sums + j] += job.class_sums[index * job.sums + j]


cdef double run_job(Job* job, const Frame* frame, double divisor, double* class_sums) except? -1:
    cdef Py_ssize_t tasks = job.layout.items // job.group_items * job.group_tasks
    cdef int team = team_size(tasks, 4 * frame.size)
    _owner = give_memory(job, tasks, team)
    with nogil:
        run(task, job, tasks, team)
        add_class_sums(job, tasks, class_sums)
    return conclude(job.outcomes, tasks, divisor, frame)


cdef inline bint is_lean(const Job* job) noexcept:
    return job.member_bytes + 8 * job.sums <= most_scratch


cdef double cut_and_run(Job* job, Frame* frame, int axis, RowFormula formula, tuple given,
                        double divisor, double* class_sums) except? -1:
    """Use the first way of cutting the work that needs little enough scratch memory."""
    cdef Py_ssize_t side_by_side = choose_tiles(job, frame, axis, formula)
    place_all(job, frame, given)
    if not is_lean(job) and NARROWEST < side_by_side <= ITEMS:
        cut_evenly(job, side_by_side)  # a tile of all those items may need no copy
        place_all(job, frame, given)
    if is_lean(job) or not job.layout.items:
        return run_job(job, frame, divisor, class_sums)
    size_sections(job, side_by_side, section_bytes)
    place_all(job, frame, given)
    cdef Outcome outcome = run_in_sections(job, side_by_side, class_sums)
    return conclude(&outcome, 1, divisor, frame)


def evaluate(RowFormula formula not None, tuple arrays, int axis, request, *, labels=None,
             class_weight=None, tuple item_inputs=(), tuple saved=(), tuple saved_factors=(),
             cnp.ndarray class_sums=None, Py_ssize_t groups=1):
    """Fill the request's outputs and return its reduced value.

    The keywords are the tile's fields of those names. `class_weight` has the type computed in, and
    `class_sums` is contiguous float64 of shape (groups, sums, classes). `groups` is 1, or the
    length of the first axis.
    """
    cdef Job job
    cdef Frame frame, items
    cdef int a
    start_job(&job, formula, arrays[0], axis, &frame, &items)
    if groups > 1:
        move_axis(&frame, 0, 0)
        move_axis(&items, 0, 0)
    unpack(&job, &items, request, labels, class_weight, class_sums, groups)
    for a in range(EXTRAS):
        bind(&job.item_input[a], slot(item_inputs, a), &items)
        bind(&job.saved_factor[a], slot(saved_factors, a), &items)
    given = arrays, request.vectors, request.gradients, request.products, saved
    return cut_and_run(&job, &frame, axis, formula, given, request.divisor,
                       <double*>data_of(class_sums))


def evaluate_plain(RowFormula formula not None, tuple arrays, int64_t ignored, bint mean,
                   bint with_gradient, double grad_output):
    """The commonest small call with its checks compiled: the sum or the mean over rows of scores
    and their labels, and its gradient. Returns both, or None unless the arrays are plain."""
    cdef Py_ssize_t kept = count_plain_labels(arrays[0], arrays[1], ignored)
    if not kept:
        return None
    cdef cnp.ndarray scores = <cnp.ndarray>arrays[0], gradient = None
    cdef Job job
    cdef Frame frame, items
    cdef double divisor = kept if mean else 1
    start_job(&job, formula, scores, 1, &frame, &items)
    plain_request(&job.request, scores, with_gradient, grad_output / divisor)
    bind_plain_labels(&job.labels, arrays[1], &items, job.layout.classes, ignored)
    if with_gradient:
        gradient = cnp.PyArray_EMPTY(2, scores.shape, cnp.PyArray_TYPE(scores), 0)
    value = cut_and_run(&job, &frame, 1, formula, ((scores,), (), (gradient,), (), ()), divisor,
                        NULL)
    return scalar_like(value, scores), gradient
