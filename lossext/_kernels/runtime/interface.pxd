# `member` is the thread's place in the team, for choosing its scratch memory.
ctypedef void (*Task)(void* job, Py_ssize_t index, int member) noexcept nogil

# What threads.pyx needs from an OpenMP runtime.
cdef struct Runtime:
    # Runs the tasks on `team` of `pool` threads; returns False if it could not start them.
    bint (*share)(Task task, void* job, Py_ssize_t tasks, int team, int pool) noexcept nogil
    bint (*can_start)(int pool) noexcept nogil
    int (*get_count)() noexcept nogil
    void (*set_count)(int count) noexcept nogil
    void (*release)() noexcept nogil
    bint keeps_workers  # after `release`

cdef extern from "runtime/stack.h" nogil:
    void call_with_room "lx_call_with_room"(void (*function)(void*) noexcept nogil, void* argument)

# A thread's part in a job.
cdef struct Member:
    Task task
    void* job
    Py_ssize_t tasks
    int team, member
    long long* taken  # the count of tasks that the team has begun
