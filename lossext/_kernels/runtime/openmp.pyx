"""Every use of the OpenMP runtime, as a table of functions. `setup.py` builds it twice."""

from cython.parallel cimport prange

from .interface cimport Runtime, Task

cdef extern from "runtime/pool.h" nogil:
    bint LX_OPENMP
    int omp_get_max_threads()
    void omp_set_num_threads(int)
    long long lx_fetch_add(long long*, long long)
    bint lx_can_start(int)
    void lx_release_pool()
    bint lx_keeps_workers()


cdef void take_tasks(Task task, void* job, Py_ssize_t tasks, int team, int member,
                     long long* taken) noexcept nogil:
    """Long runs of neighbouring tasks keep two threads from faulting in the same huge page."""
    cdef Py_ssize_t index, first = 0, count
    while first < tasks:
        count = max((tasks - <Py_ssize_t>lx_fetch_add(taken, 0)) // team, 1)
        first = lx_fetch_add(taken, count)
        for index in range(first, min(first + count, tasks)):
            task(job, index, member)


cdef bint share(Task task, void* job, Py_ssize_t tasks, int team, int pool) noexcept nogil:
    cdef long long taken = 0
    cdef int member
    if not lx_can_start(pool):
        return False
    # A region of only the team would make libgomp end its other workers, and start them again.
    for member in prange(team, num_threads=pool, schedule="static", chunksize=1):
        take_tasks(task, job, tasks, team, member, &taken)
    return True


cdef int get_count() noexcept nogil:
    return omp_get_max_threads()


cdef void set_count(int count) noexcept nogil:
    omp_set_num_threads(count)


cdef void release() noexcept nogil:
    lx_release_pool()


cdef Runtime runtime
runtime.share, runtime.release = share, release
runtime.get_count, runtime.set_count = get_count, set_count
runtime.keeps_workers = lx_keeps_workers()
ADDRESS = <size_t>&runtime
PRESENT = LX_OPENMP
