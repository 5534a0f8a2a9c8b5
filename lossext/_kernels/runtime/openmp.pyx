"""Every use of the OpenMP runtime, as a table of functions. `setup.py` builds it twice."""

from cython.parallel cimport prange

from .interface cimport Member, Runtime, Task, call_with_room

cdef extern from "runtime/pool.h" nogil:
    bint LX_OPENMP
    int omp_get_max_threads()
    void omp_set_num_threads(int)
    long long lx_fetch_add(long long*, long long)
    bint lx_can_start(int)
    void lx_note_started(int)
    void lx_release_pool()
    bint lx_keeps_workers()


cdef void take_tasks(void* context) noexcept nogil:
    """Long runs of neighbouring tasks keep two threads from faulting in the same huge page."""
    cdef const Member* own = <Member*>context
    cdef Py_ssize_t index, first = 0, count
    while first < own.tasks:
        count = max((own.tasks - <Py_ssize_t>lx_fetch_add(own.taken, 0)) // own.team, 1)
        first = lx_fetch_add(own.taken, count)
        for index in range(first, min(first + count, own.tasks)):
            own.task(own.job, index, own.member)


cdef void join(Member own) noexcept nogil:
    call_with_room(take_tasks, &own)


cdef bint share(Task task, void* job, Py_ssize_t tasks, int team, int pool) noexcept nogil:
    cdef long long taken = 0
    cdef int member
    if not lx_can_start(pool):
        return False
    lx_note_started(pool)
    # A region of only the team would make libgomp end its other workers, and start them again.
    for member in prange(team, num_threads=pool, schedule="static", chunksize=1):
        join(Member(task, job, tasks, team, member, &taken))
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
ADDRESS = <size_t>&runtime
PRESENT = LX_OPENMP
