# `member` is the thread's place in the team, for choosing its scratch memory.
ctypedef void (*Task)(void* job, Py_ssize_t index, int member) noexcept nogil

cdef int team_size(Py_ssize_t tasks, Py_ssize_t work) noexcept nogil
cdef void run(Task task, void* job, Py_ssize_t tasks, int team) noexcept nogil
