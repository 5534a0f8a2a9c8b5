from .interface cimport Task

# The tasks of one job.
cdef struct Work:
    Task task
    void* job
    Py_ssize_t tasks

cdef int team_size(Py_ssize_t tasks, Py_ssize_t work) noexcept nogil
cdef void run(Task task, void* job, Py_ssize_t tasks, int team) noexcept nogil
cdef void run_one_by_one(const Work* works, Py_ssize_t count, int team) noexcept nogil
cdef void run_all(const Work* works, Py_ssize_t count, int team) noexcept nogil
cdef void run_in_bands(const Work* works, Py_ssize_t count, int team) noexcept nogil
cdef void run_in_stages(Task task, void* job, Py_ssize_t stages, int team) noexcept nogil


cdef inline void run_here(Work work) noexcept nogil:
    """All its tasks, from within another task."""
    cdef Py_ssize_t index
    for index in range(work.tasks):
        work.task(work.job, index, 0)
