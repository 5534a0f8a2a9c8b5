"""The one OpenMP loop, and the number of threads that run it.

Kernels cut their work into tasks by size alone and combine the tasks' results in order, so which
thread runs a task never shows in the result.
"""

from cython.parallel cimport prange

cdef extern from "pool.h" nogil:
    bint LX_OPENMP
    enum: MOST_THREADS "LX_MOST_THREADS"
    int omp_get_max_threads()
    void omp_set_num_threads(int)
    long long lx_fetch_add(long long*, long long)
    bint lx_can_start(int)
    void lx_release_pool()
    long lx_applied

cdef enum:
    # In elements of a cheap loss. Less than this takes about as long as waking a thread.
    WORK_PER_THREAD = 32768

OPENMP = LX_OPENMP
MAX_THREADS = MOST_THREADS

cdef int openmp_default = omp_get_max_threads()
cdef int default = openmp_default
cdef int requested = 0
cdef long requests = 0


cdef int available() noexcept nogil:
    global lx_applied
    # OpenMP keeps a count per calling thread, so each caller applies the latest request once.
    # Reading the count back from OpenMP is what lets threadpoolctl change it.
    if lx_applied != requests:
        lx_applied = requests
        omp_set_num_threads(requested)
    cdef int count = omp_get_max_threads()
    if requests == 0 and count == openmp_default:
        count = default
    return min(count, <int>MOST_THREADS)


cdef int team_size(Py_ssize_t tasks, Py_ssize_t work) noexcept nogil:
    cdef Py_ssize_t useful = min(tasks, work // WORK_PER_THREAD)
    return 1 if useful <= 1 else <int>min(useful, <Py_ssize_t>available())


cdef void take_tasks(Task task, void* job, Py_ssize_t tasks, int team, int member,
                     long long* taken) noexcept nogil:
    """Long runs of neighbouring tasks keep two threads from faulting in the same huge page."""
    cdef Py_ssize_t index, first = 0, count
    while first < tasks:
        count = max((tasks - <Py_ssize_t>lx_fetch_add(taken, 0)) // team, 1)
        first = lx_fetch_add(taken, count)
        for index in range(first, min(first + count, tasks)):
            task(job, index, member)


cdef void run(Task task, void* job, Py_ssize_t tasks, int team) noexcept nogil:
    cdef Py_ssize_t index
    cdef long long taken = 0
    # A smaller region would make libgomp end its other workers, and start them again for the next.
    cdef int member, pool = 1 if team == 1 else available()
    if pool == 1 or not lx_can_start(pool):
        for index in range(tasks):
            task(job, index, 0)
    else:
        for member in prange(team, num_threads=pool, schedule="static", chunksize=1):
            take_tasks(task, job, tasks, team, member, &taken)


def get_count():
    return available()


def set_count(int count):
    global requested, requests
    requested = count
    requests += 1
    available()


def cap_default(int count):
    global default
    default = min(openmp_default, count)


def release_pool():
    """End the caller's idle workers. A forked child would wait for them for ever."""
    lx_release_pool()
