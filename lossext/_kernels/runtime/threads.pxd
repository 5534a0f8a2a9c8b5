from .interface cimport Task

cdef int team_size(Py_ssize_t tasks, Py_ssize_t work) noexcept nogil
cdef void run(Task task, void* job, Py_ssize_t tasks, int team) noexcept nogil
