# The loops of this package give each task a fixed run of rows.

from ..arrays.operands cimport ceil_div
from ..runtime.interface cimport Task
from ..runtime.threads cimport run, team_size

cdef enum:
    TASK_ROWS = 1024


cdef inline Py_ssize_t end_of_task(Py_ssize_t task, Py_ssize_t rows) noexcept nogil:
    return min((task + 1) * TASK_ROWS, rows)


cdef inline void run_on_rows(Task task, void* arguments, Py_ssize_t rows) noexcept:
    cdef Py_ssize_t tasks = ceil_div(rows, TASK_ROWS)
    with nogil:
        run(task, arguments, tasks, team_size(tasks, rows))
