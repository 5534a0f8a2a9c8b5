# built once
"""Running tasks, and the number of threads that do.

Kernels cut their work into tasks by size alone and combine the tasks' results in order, so which
thread runs a task never shows in the result.
"""

import warnings
from importlib import import_module

from . import libomp
from .loading import load_openmp

from .interface cimport Runtime, run_with_room


cdef extern from "runtime/pool.h" nogil:
    """
    static _Thread_local long lx_applied;
    """
    enum: MOST_THREADS "LX_MOST_THREADS"
    bint LX_OPENMP, LX_LINKED
    long lx_applied
    long long lx_fetch_add(long long*, long long)
    long long lx_observe(long long*)
    void lx_yield()

cdef enum:
    # In elements of a cheap loss. Less than this takes about as long as waking a thread.
    WORK_PER_THREAD = 32768
    SPINS = 20000  # of a waiting thread, before it offers its core to others

MAX_THREADS = MOST_THREADS

cdef Runtime* runtime = NULL  # until `attach`
cdef int openmp_default
cdef int default_cap = MOST_THREADS
cdef int requested = 0
cdef long requests = 0
cdef bint stranded = False  # on one thread for good


cdef void attach() noexcept with gil:
    global stranded
    try:
        if libomp.load():
            move_to(load_openmp())
    finally:
        stranded = not runtime


cdef int available() noexcept nogil:
    global lx_applied
    if not (runtime or stranded):
        attach()
    if stranded:
        return 1
    # OpenMP keeps a count per calling thread, so each caller applies the latest request once.
    # Reading the count back from OpenMP is what lets threadpoolctl change it.
    if lx_applied != requests:
        lx_applied = requests
        runtime.set_count(requested)
    cdef int count = runtime.get_count()
    if requests == 0 and count == openmp_default:
        count = min(count, default_cap)
    return min(count, <int>MOST_THREADS)


cdef int team_size(Py_ssize_t tasks, Py_ssize_t work) noexcept nogil:
    cdef Py_ssize_t useful = min(tasks, work // WORK_PER_THREAD)
    if useful <= 1:
        return 1
    cdef int pool = available()
    # Asked now, so that no scratch memory is taken for threads that cannot start.
    return <int>min(useful, <Py_ssize_t>pool) if pool > 1 and runtime.can_start(pool) else 1


cdef void run(Task task, void* context, Py_ssize_t tasks, int team) noexcept nogil:
    """Run tasks 0 to tasks - 1 in any order, by the prange of openmp.pyx."""
    if team == 1 or not runtime.share(task, context, tasks, team, available()):
        run_with_room(task, context, 0, tasks, 0)


cdef struct Queue:
    const Work* works
    Py_ssize_t count
    long long taken


cdef void serve_queue(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Queue* queue = <Queue*>context
    cdef const Work* work = queue.works
    cdef Py_ssize_t before = 0, ticket
    while True:
        ticket = lx_fetch_add(&queue.taken, 1)
        while ticket >= before + work.tasks:
            before += work.tasks
            work += 1
            if work == queue.works + queue.count:
                return
        work.task(work.context, ticket - before, thread)


cdef void run_one_by_one(const Work* works, Py_ssize_t count, int team) noexcept nogil:
    """For tasks that differ in cost, or wait for earlier ones: a thread takes one at a time, in
    order. OpenMP's dynamic schedule cannot keep to a team that is smaller than its pool."""
    cdef Queue queue = Queue(works, count, 0)
    cdef Py_ssize_t k, tasks = 0
    for k in range(count):
        tasks += works[k].tasks
    team = <int>min(<Py_ssize_t>team, tasks)
    if tasks:
        run(serve_queue, &queue, team, team)


cdef void run_all(const Work* works, Py_ssize_t count, int team) noexcept nogil:
    """Several works in one parallel region."""
    if count == 1:
        run(works.task, works.context, works.tasks, <int>max(1, min(<Py_ssize_t>team, works.tasks)))
    else:
        run_one_by_one(works, count, team)


cdef struct Stages:
    Task task
    void* context
    Py_ssize_t tasks, per_stage
    char gap[64]  # keeps the counters off the cache line of what is only read
    long long taken
    char second_gap[64]
    long long finished


cdef void serve_stages(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Stages* stages = <Stages*>context
    cdef Py_ssize_t spins, ticket = lx_fetch_add(&stages.taken, 1)
    while ticket < stages.tasks:
        spins = 0
        while lx_observe(&stages.finished) < ticket - ticket % stages.per_stage:
            spins += 1
            if spins > SPINS:
                lx_yield()
        stages.task(stages.context, ticket, thread)
        lx_fetch_add(&stages.finished, 1)
        ticket = lx_fetch_add(&stages.taken, 1)


cdef void run_in_stages(Task task, void* context, Py_ssize_t stages, int team) noexcept nogil:
    """Many short stages of `team` tasks in one parallel region. A task starts once all those of
    earlier stages have finished. Unlike a barrier, this works with however many threads start."""
    cdef Stages state
    state.task, state.context, state.tasks, state.per_stage = task, context, stages * team, team
    state.taken, state.finished = 0, 0
    run(serve_stages, &state, team, team)


def start():
    """An unlinked build waits for the first call that wants threads. By then the program has
    imported its other libraries, and one of them may have loaded the runtime."""
    if LX_LINKED:
        move_to(load_openmp())
    elif not libomp.can_load():
        warnings.warn(libomp.ADVICE, RuntimeWarning)


cdef void move_to(size_t address) noexcept:
    """Run on the runtime at this `openmp.ADDRESS` from now on."""
    global runtime, openmp_default
    if runtime:
        runtime.release()
    else:
        openmp_default = (<Runtime*>address).get_count()
    runtime = <Runtime*>address


def share_loaded_runtime():
    """A wheel has its own OpenMP runtime, whose workers would fight torch's for the cores. This
    copy of the loop is loaded after torch, and so binds to torch's runtime whichever came first."""
    if LX_LINKED or libomp.is_loaded():
        move_to(import_module(".late.openmp", __package__).ADDRESS)


def has_openmp():
    available()
    return LX_OPENMP and runtime != NULL


def get_count():
    return available()


def set_count(int count):
    global requested, requests
    requested = count
    requests += 1
    if runtime:
        available()


def use_here(int count):
    """Set the count of the calling thread alone, in place of any request that it has yet to see."""
    global lx_applied
    lx_applied = requests
    if runtime and runtime.get_count() != count:
        runtime.set_count(count)


def cap_default(int count):
    global default_cap
    default_cap = count


def release_pool():
    """End the caller's idle workers. A forked child would wait for them for ever."""
    if runtime:
        runtime.release()


def note_fork():
    """A child keeps to one thread if the runtime may still count on its parent's workers.

    LLVM's starts afresh in a child unless KMP_INIT_AT_FORK is off, as scikit-learn sets it.
    """
    global stranded
    if runtime:
        stranded |= runtime.keeps_workers
    elif libomp.is_loaded():  # by another library
        stranded = True
