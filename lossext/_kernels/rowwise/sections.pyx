"""Rows so long that whole tiles would take too much scratch memory.

The tiles are taken one at a time, and the threads share each one's sections. A task is a run of
sections. sweeps.pxd says how a formula gets its reductions over all of them.
"""

from ..arrays.operands cimport allocate, ceil_div, whole_lines
from ..arrays.outcomes cimport fail, fresh_outcome
from ..arrays.request cimport VALUE
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport add_total
from .one_tile cimport do_tile
from .sweeps cimport combine_parts
from .tiles cimport Known, MOST_REDUCTIONS, Pending, SECTION_ITEMS, Section

cdef enum:
    MOST_TASKS = 32

cdef struct Sweep:
    const Job* job
    Py_ssize_t start, items  # of the tile
    Py_ssize_t task_classes
    double* class_sums  # the call's own, since no two tasks have the same classes
    Known known
    Pending pending[MOST_TASKS]
    Outcome outcomes[MOST_TASKS]


cdef void size_sections(Job* job, Py_ssize_t side_by_side, Py_ssize_t section_bytes) noexcept:
    """A tile has items that lie side by side in memory, so that a sweep reads each line once."""
    cdef Py_ssize_t items = min(side_by_side, <Py_ssize_t>SECTION_ITEMS)
    cdef Py_ssize_t itemsize = 8 if job.request.in_float64 else 4
    job.tile_items, job.layout.width, job.layout.in_sections = items, 0, True
    job.section_classes = max(section_bytes // (items * itemsize), 1)
    job.tile_bytes = whole_lines((items * job.section_classes + 1) * itemsize)  # 1 for `nowhere`


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef const Job* job = sweep.job
    cdef Outcome outcome = fresh_outcome()
    cdef char* scratch = job.scratch + member * job.member_bytes
    cdef double factor[SECTION_ITEMS]
    cdef Py_ssize_t first = index * sweep.task_classes
    cdef Py_ssize_t end = min(first + sweep.task_classes, job.layout.classes)
    cdef Section section
    sweep.pending[index].count = 0
    while first < end and not outcome.failed:
        section = Section(first_class=first, classes=min(end - first, job.section_classes),
                          known=&sweep.known, pending=&sweep.pending[index], met=0, together=0,
                          halted=False)
        if job.request.in_float64:
            do_tile(job, <double*>scratch, sweep.start, sweep.items, &section, &factor[0],
                    sweep.class_sums, &outcome)
        else:
            do_tile(job, <float*>scratch, sweep.start, sweep.items, &section, <float*>factor,
                    sweep.class_sums, &outcome)
        if not section.halted and job.request.order == VALUE and not job.sums:
            break  # the values are found, and there is nothing to write for each class
        first += section.classes
    sweep.outcomes[index] = outcome


cdef int learn_totals(Sweep* sweep, Py_ssize_t tasks) except -1:
    """Combine the tasks' parts in order. Returns how many more reductions are known."""
    cdef Pending* total = &sweep.pending[0]
    cdef Py_ssize_t waiting, index, k
    assert sweep.known.count + total.count <= MOST_REDUCTIONS
    for waiting in range(total.count):
        for index in range(1, tasks):
            for k in range(sweep.items):
                combine_parts(total.how[waiting], &total.parts[waiting][k],
                              sweep.pending[index].parts[waiting][k])
        sweep.known.parts[sweep.known.count] = total.parts[waiting]
        sweep.known.count += 1
    return total.count


cdef int sweep_tile(Sweep* sweep, Py_ssize_t tasks, int team, Outcome* outcome) except -1:
    cdef const Outcome* part
    cdef Py_ssize_t index
    sweep.known.count = 0
    while True:
        with nogil:
            run(task, sweep, tasks, team)
        for index in range(tasks):
            part = &sweep.outcomes[index]
            add_total(&outcome.total, &part.total)
            if part.failed:
                fail(outcome, part.bad_array, part.bad_position)
        if outcome.failed or not learn_totals(sweep, tasks):
            return 0


cdef Outcome run_in_sections(Job* job, Py_ssize_t side_by_side, double* class_sums) except *:
    cdef Py_ssize_t classes = job.layout.classes
    cdef Py_ssize_t task_classes = (job.section_classes
                                    * ceil_div(classes, MOST_TASKS * job.section_classes))
    cdef Py_ssize_t tasks = ceil_div(classes, task_classes)
    cdef int team = team_size(tasks, 4 * job.tile_items * classes)
    cdef Outcome outcome = fresh_outcome()
    _owner = allocate(team * job.member_bytes + sizeof(Sweep), <void**>&job.scratch)
    cdef Sweep* sweep = <Sweep*>(job.scratch + team * job.member_bytes)
    sweep.job, sweep.task_classes, sweep.start = job, task_classes, 0
    while sweep.start < job.layout.items and not outcome.failed:
        sweep.items = min(job.tile_items, side_by_side - sweep.start % side_by_side)
        sweep.class_sums = class_sums + sweep.start // job.group_items * job.sums
        sweep_tile(sweep, tasks, team, &outcome)
        sweep.start += sweep.items
    return outcome
