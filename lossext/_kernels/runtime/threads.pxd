from .interface cimport Task

cdef struct Work:
    Task task
    void* context
    Py_ssize_t tasks

cdef int team_size(Py_ssize_t tasks, Py_ssize_t work) noexcept nogil
cdef void run(Task task, void* context, Py_ssize_t tasks, int team) noexcept nogil
cdef void run_one_by_one(const Work* works, Py_ssize_t count, int team) noexcept nogil
cdef void run_all(const Work* works, Py_ssize_t count, int team) noexcept nogil
cdef void run_in_stages(Task task, void* context, Py_ssize_t stages, int team) noexcept nogil
