"""Training on a schedule of blocks of pairs (lossext/_sampled/schedule.py).

Threads take the tasks in order. A task waits only for the last earlier one that used its part of
the queries, and the last that used its part of the rows, so each row sees the same steps in the
same order on any number of threads. A task goes through its pairs a group at a time: it draws the
next group's negatives, scores this group, and steps.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from ..arrays.operands cimport (
    CACHE_LINE, Frame, Operand, allocate, bind, c_frame, carve, ceil_div, data_of, whole_lines,
)
from ..embedding.rows cimport Table, bind_packed, bind_table
from ..embedding.updater cimport Updater
from ..runtime.threads cimport Work, run_one_by_one, team_size
from ..simd.random cimport random_bits
from ..simd.vmath cimport real
from .any_rule cimport any_rule_bytes, score_copies, step_by_rules
from .blocks cimport Pair, index_in_call
from .groups cimport BIAS, PARAMETERS, Group, Model
from .negatives cimport Exclusions, Part, draw_rows, list_rows, skip_excluded
from .scores cimport (
    TILE_ITEMS, Items, bind_scoring, entry_of, has_exploded, scoring_bytes, tile_items,
)
from .sgd cimport is_sgd_in_place, score_in_place, sgd_bytes, step_in_place

cnp.import_array()

cdef extern from "runtime/pool.h" nogil:
    long long lx_fetch_add(long long*, long long)
    long long lx_observe(long long*)
    void lx_yield()

cdef enum:
    SPINS = 20000  # of a waiting thread, before it offers its core to others
    GROUP_ROWS = 128  # distinct ones, which stay in the first-level cache until their steps
    MOST_SPREAD = 65536  # entries of a bias that get a cache line each

# A row of `Schedule.tasks`. It waits for two earlier tasks, or for -1.
cdef struct Task:
    int64_t start, end, row_part
    int64_t after[2]

cdef struct Training:
    Model model
    bint in_float64, in_place
    Py_ssize_t shared_by, group_size
    Exclusions excluded
    Operand weights
    void* values  # (all the pairs,), or NULL
    # The run:
    Py_ssize_t run, runs
    uint64_t key
    double lr_scale, lr_change  # at its start, and for each pair
    const Pair* pairs
    const int64_t* part_edges
    Part all_parts
    const Task* tasks
    Py_ssize_t first_task  # those before it have finished
    # Results, for each task from the first:
    long long* finished
    double* totals  # NaN for a task that diverged, or waited for one that did
    char* scratch
    Py_ssize_t thread_bytes


cdef inline Py_ssize_t entry_bytes(const Training* training) noexcept nogil:
    """For a number for each score of a group."""
    return whole_lines(8 * training.group_size * training.model.scoring.classes)


cdef void prepare_group(const Training* training, const Task* task, Py_ssize_t start,
                        Group* group) noexcept nogil:
    """The group that starts at this pair is whole sets of sharing pairs, or a piece of one set."""
    cdef Py_ssize_t negatives = training.model.scoring.classes - 1, most = training.group_size
    cdef Py_ssize_t shared_by = training.shared_by, into_set = 0
    cdef const int64_t* edge = training.part_edges + task.row_part
    cdef Part part = training.all_parts
    part.size = edge[1] - edge[0]
    part.bundles, part.slots = part.bundles + edge[0], part.slots + edge[0]
    if shared_by > most:
        into_set = (start - task.start) % shared_by
        most = min(most, shared_by - into_set)
    group.size, group.per_set = min(most, task.end - start), min(shared_by, most)
    group.pairs, group.steps_before = training.pairs + start, start
    group.lr_scale = training.lr_scale + start * training.lr_change
    group.draws = ceil_div(group.size, group.per_set) * negatives
    draw_rows(part, random_bits(training.key, start - into_set), group.draws, group.drawn)
    list_rows(group, negatives)
    skip_excluded(group, negatives, task.end - start, &training.excluded)


cdef inline Py_ssize_t index_of(const Training* training, const Pair* pair) noexcept nogil:
    return index_in_call(pair.position, training.run, training.runs)


cdef double train_task(const Training* training, const Task* task, real* scratch) noexcept nogil:
    """Returns the sum of the weighted losses, or NaN as soon as a group diverges."""
    cdef const Model* model = &training.model
    cdef char* memory = <char*>scratch + scoring_bytes(&model.scoring)
    cdef Group groups[2]
    cdef Group* group = &groups[0]
    cdef Group* upcoming = &groups[1]
    cdef real weight[TILE_ITEMS]
    cdef real value[TILE_ITEMS]
    cdef Items items
    cdef Py_ssize_t k, start = task.start
    cdef double unweighted, total = 0
    cdef bint finite
    for k in range(2):
        groups[k].drawn = <int64_t*>carve(&memory, entry_bytes(training))
        groups[k].rows = <int64_t*>carve(&memory, entry_bytes(training))
    for k in range(TILE_ITEMS):
        weight[k] = 1
    items.factor, items.values = &weight[0], &value[0]
    items.grad_dots = carve(&memory, entry_bytes(training))

    prepare_group(training, task, start, upcoming)
    while start < task.end:
        group, upcoming = upcoming, group
        start += group.size
        prepare_group(training, task, start, upcoming)
        items.count, items.rows = group.size, group.rows
        if training.weights.data:
            for k in range(group.size):
                weight[k] = <real>entry_of(&training.weights, index_of(training, group.pairs + k))

        if real is float and training.in_place:
            finite = score_in_place(model, group, &items, memory, <float*>scratch)
        else:
            finite = score_copies(model, group, upcoming, &items, memory, scratch)
        unweighted = 0
        for k in range(group.size):
            unweighted += value[k]
            total += weight[k] * value[k]
        if not finite or has_exploded(&model.scoring, unweighted, group.size):
            return NAN
        if training.values:
            for k in range(group.size):
                (<real*>training.values)[index_of(training, group.pairs + k)] = weight[k] * value[k]

        if real is float and training.in_place:
            step_in_place(model, group, upcoming, <float*>items.grad_dots, memory)
        else:
            step_by_rules(model, group, &items, <real*>memory)
    return total


cdef double wait_for(Training* training, Py_ssize_t task) noexcept nogil:
    """Returns that task's total. It has been taken already, so some thread is at work on it."""
    cdef Py_ssize_t spins = 0
    if task < training.first_task:
        return 0
    while not lx_observe(&training.finished[task - training.first_task]):
        spins += 1
        if spins > SPINS:
            lx_yield()
    return training.totals[task - training.first_task]


cdef void take_task(void* context, Py_ssize_t number, int thread) noexcept nogil:
    cdef Training* training = <Training*>context
    cdef const Task* task = training.tasks + training.first_task + number
    cdef char* scratch = training.scratch + thread * training.thread_bytes
    cdef double earlier = wait_for(training, task.after[0]) + wait_for(training, task.after[1])
    if earlier != earlier:
        training.totals[number] = NAN
    elif training.in_float64:
        training.totals[number] = train_task(training, task, <double*>scratch)
    else:
        training.totals[number] = train_task(training, task, <float*>scratch)
    lx_fetch_add(&training.finished[number], 1)


cdef int run_with_spread_bias(Model* model, const Work* work, int team) except -1:
    """Neighbouring entries of a bias belong to different threads. Those of a short one would keep
    taking their cache line from each other, so this trains a copy with a line for each."""
    cdef Table* table = &model.update[<int>BIAS].table
    cdef Operand* scored = &model.scoring.bias
    cdef Operand home = scored[0]
    cdef Py_ssize_t row, stride = CACHE_LINE // sizeof(float)
    cdef float* copy
    _owner = allocate(table.rows * CACHE_LINE, <void**>&copy)
    with nogil:
        for row in range(table.rows):
            copy[row * stride] = entry_of(&home, row)
        bind_packed(table, copy, table.rows, 1, stride)
        scored.data, scored.strides[0], scored.dense = <char*>copy, CACHE_LINE, False
        run_one_by_one(work, 1, team)
        scored[0] = home
        for row in range(table.rows):
            (<float*>(home.data + row * home.strides[0]))[0] = copy[row * stride]
    return 0


cdef class Trainer:
    """`scoring` is a lossext._sampled.scoring.Scoring, and `queries` the queries' table. `updaters`
    are those of the queries, the rows and the bias, each None if it does not train. `excluded` is
    the `indptr` and `indices` of a checked CSR matrix, or (). `weights` and `values` are (pairs,),
    or None; `values` is contiguous, in the type computed in."""

    cdef Training training
    cdef tuple updaters, arrays

    def __init__(self, scoring, cnp.ndarray queries not None, tuple updaters not None, *,
                 bint in_float64, Py_ssize_t shared_by, tuple excluded, cnp.ndarray weights,
                 cnp.ndarray values):
        cdef Training* training = &self.training
        cdef Frame frame
        self.updaters, self.arrays = updaters, (scoring, queries, excluded, weights, values)
        bind_scoring(&training.model.scoring, scoring)
        bind_table(&training.model.queries, queries)
        c_frame(&frame, scoring.target)
        bind(&training.weights, weights, &frame)
        training.in_float64, training.shared_by = in_float64, shared_by
        training.values, training.excluded = data_of(values), Exclusions(NULL, NULL, False)
        if excluded:
            training.excluded = Exclusions(data_of(excluded[0]), data_of(excluded[1]),
                                           excluded[1].itemsize == 8)

    cdef list bind_optimizers(self, int64_t steps_in_run):
        """Returns the arrays of their state, which have to outlive the steps."""
        cdef Model* model = &self.training.model
        cdef Updater updater
        cdef int parameter
        for parameter in range(<int>PARAMETERS):
            updater = self.updaters[parameter]
            model.trains[parameter] = updater is not None
            if updater is not None:
                model.update[parameter] = updater.bound()[0]
                model.update[parameter].steps -= steps_in_run
        self.training.in_place = is_sgd_in_place(model)
        return [updater.state for updater in self.updaters if updater is not None]

    cdef void bind_schedule(self, schedule) except *:
        cdef Training* training = &self.training
        cdef Py_ssize_t sharing = min(training.shared_by, <Py_ssize_t>TILE_ITEMS)
        cdef Py_ssize_t most = GROUP_ROWS * sharing // training.model.scoring.classes
        most = max(min(most, tile_items(&training.model.scoring), schedule.most_in_group), 1)
        training.group_size = most if training.shared_by > most else most - most % sharing
        training.run, training.runs, training.key = schedule.run, schedule.runs, schedule.key
        training.pairs = <Pair*>data_of(schedule.pairs)
        training.tasks = <Task*>data_of(schedule.tasks)
        parts = schedule.row_parts
        training.part_edges = <int64_t*>data_of(parts.edges)
        training.all_parts = Part(
            size=0, bundles=<int64_t*>data_of(parts.bundles), slots=<uint64_t*>data_of(parts.slots),
            bundle_slots=<uint64_t*>data_of(parts.bundle_slots), depth=parts.bundle_slots.shape[1])

    def train(self, schedule, Py_ssize_t first, Py_ssize_t end, double first_scale,
              double last_scale):
        """Run these tasks of a lossext._sampled.schedule.Schedule, after all the earlier ones. The
        rates' factor goes from the first to the last during the whole schedule. Returns each task's
        sum of weighted losses, which is NaN if training has diverged."""
        cdef Training* training = &self.training
        cdef const Model* model = &training.model
        self.bind_schedule(schedule)
        cdef Py_ssize_t pairs = training.tasks[end - 1].end - training.tasks[first].start
        _state = self.bind_optimizers(training.tasks[first].start)
        training.lr_scale = first_scale
        training.lr_change = (last_scale - first_scale) / len(schedule.pairs)
        finished, totals = np.zeros(end - first, np.longlong), np.empty(end - first)
        training.first_task, training.finished = first, <long long*>data_of(finished)
        training.totals = <double*>data_of(totals)

        cdef Work work = Work(take_task, training, end - first)
        cdef int team = team_size(min(end - first, len(schedule.row_parts.edges) - 1),
                                  pairs * model.scoring.classes * (model.queries.width + 16))
        training.thread_bytes = (scoring_bytes(&model.scoring) + 5 * entry_bytes(training)
                                 + max(sgd_bytes(model), any_rule_bytes(model)))
        _owner = allocate(team * training.thread_bytes, <void**>&training.scratch)
        memset(training.scratch, 0, team * training.thread_bytes)
        if team > 1 and training.in_place and model.trains[<int>BIAS] and (
                model.scoring.table.rows <= min(pairs // 4, <Py_ssize_t>MOST_SPREAD)):
            run_with_spread_bias(&training.model, &work, team)
        else:
            with nogil:
                run_one_by_one(&work, 1, team)
        for updater in self.updaters:
            if updater is not None:
                (<Updater>updater).update.steps += pairs
        return totals
