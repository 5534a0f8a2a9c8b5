"""Every use of the OpenMP runtime, as a table of functions. `setup.py` builds it twice."""

from cython.parallel cimport prange, threadid

from .interface cimport Runtime, Task, run_with_room

cdef extern from "runtime/pool.h" nogil:
    int omp_get_max_threads()
    void omp_set_num_threads(int)
    bint lx_can_start(int)
    void lx_note_started(int)
    void lx_release_pool()
    bint lx_keeps_workers()


cdef bint share(Task task, void* context, Py_ssize_t tasks, int team, int pool) noexcept nogil:
    """The parallel loop of every kernel. Both schedules give a thread long runs of neighbouring
    tasks, which keeps two threads from faulting in the same huge page."""
    cdef Py_ssize_t index, run = (tasks + team - 1) // team
    if not lx_can_start(pool):
        return False
    lx_note_started(pool)
    if team == pool:
        for index in prange(tasks, num_threads=pool, schedule="guided"):
            run_with_room(task, context, index, index + 1, threadid())
    else:
        # A region of only the team would make libgomp end its other workers, and start them again.
        for index in prange(tasks, num_threads=pool, schedule="static", chunksize=run):
            run_with_room(task, context, index, index + 1, threadid())
    return True


cdef bint can_start(int pool) noexcept nogil:
    return lx_can_start(pool)


cdef int get_count() noexcept nogil:
    return omp_get_max_threads()


cdef void set_count(int count) noexcept nogil:
    omp_set_num_threads(count)


cdef void release() noexcept nogil:
    lx_release_pool()


cdef Runtime runtime
runtime.share, runtime.can_start, runtime.release = share, can_start, release
runtime.get_count, runtime.set_count = get_count, set_count
runtime.keeps_workers = lx_keeps_workers()
get_count()  # LLVM's runtime starts at its first call, which must be within `load_openmp`
ADDRESS = <size_t>&runtime
