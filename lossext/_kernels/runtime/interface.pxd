# `thread` counts from 0 within the team, and chooses the scratch memory.
ctypedef void (*Task)(void* context, Py_ssize_t index, int thread) noexcept nogil

# What threads.pyx needs from an OpenMP runtime.
cdef struct Runtime:
    # Runs the tasks on `team` of `pool` threads; returns False if it could not start them.
    bint (*share)(Task task, void* context, Py_ssize_t tasks, int team, int pool) noexcept nogil
    bint (*can_start)(int pool) noexcept nogil
    int (*get_count)() noexcept nogil
    void (*set_count)(int count) noexcept nogil
    void (*release)() noexcept nogil
    bint keeps_workers  # after `release`

cdef extern from "runtime/stack.h" nogil:
    void call_with_room "lx_call_with_room"(void (*function)(void*) noexcept nogil, void* argument)

cdef struct TaskRange:
    Task task
    void* context
    Py_ssize_t first, end
    int thread


cdef inline void _run_range(void* argument) noexcept nogil:
    cdef const TaskRange* tasks = <TaskRange*>argument
    cdef Py_ssize_t index
    for index in range(tasks.first, tasks.end):
        tasks.task(tasks.context, index, tasks.thread)


cdef inline void run_with_room(Task task, void* context, Py_ssize_t first, Py_ssize_t end,
                               int thread) noexcept nogil:
    """Run some tasks on this thread, with enough stack for their buffers."""
    cdef TaskRange tasks = TaskRange(task, context, first, end, thread)
    call_with_room(_run_range, &tasks)
