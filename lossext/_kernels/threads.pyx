"""The one OpenMP loop, and the number of threads that run it.

Kernels cut their work into tasks by size alone and combine the tasks' results in order, so which
thread runs a task never shows in the result.
"""

from cython.parallel cimport prange, threadid

cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define LX_OPENMP 1
    #else
    #define LX_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_set_num_threads(n) ((void)0)
    #endif
    #if defined(_OPENMP) && !defined(_WIN32)
    #define lx_release_pool() omp_pause_resource_all(omp_pause_soft)
    #else
    #define lx_release_pool() ((void)0)
    #endif
    #ifdef _MSC_VER
    static __declspec(thread) long lx_applied;
    #else
    static _Thread_local long lx_applied;
    #endif
    """
    bint LX_OPENMP
    int omp_get_max_threads() nogil
    void omp_set_num_threads(int) nogil
    void lx_release_pool() nogil
    long lx_applied

cdef enum:
    # libgomp ends the process when it cannot start a thread.
    MOST_THREADS = 1024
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


cdef void run(Task task, void* job, Py_ssize_t tasks, int team) noexcept nogil:
    cdef Py_ssize_t index
    if team == 1:
        for index in range(tasks):
            task(job, index, 0)
    else:
        # Long runs of neighbouring tasks keep two threads from faulting in the same huge page.
        for index in prange(tasks, num_threads=team, schedule="guided"):
            task(job, index, threadid())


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
