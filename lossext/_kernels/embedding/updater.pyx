# built once
"""An optimizer as the kernels see it, and its step on a gradient that is already summed.

Rows do not depend on each other, so a task is any run of the gradient's rows.
"""

from libc.stdint cimport int64_t

from ..arrays.operands cimport allocate, ceil_div, computes_in_float64, data_of, load, whole_lines
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport real
from .rows cimport Table, bind_table, set_stride
from .updates cimport (ADAGRAD, ADAM, MOMENTUM, MOST_IN_GROUP, ROWWISE_ADAGRAD, SGD, begin_step,
                       group_size, update_rows, update_span)

cnp.import_array()

cdef enum:
    SPAN = 1024  # elements of neighbouring narrow rows that are updated as one

cdef struct Step:
    const Update* update
    Table gradient
    const int64_t* rows  # NULL for a dense gradient
    Py_ssize_t rows_per_task, rows_per_block
    char* scratch  # two blocks for each thread
    Py_ssize_t block_bytes


cdef inline bint is_elementwise(const Step* step) noexcept nogil:
    """Whether neighbouring rows can be updated as one long row."""
    return not step.rows and step.update.rule != ROWWISE_ADAGRAD


cdef void step_rows(const Step* step, Py_ssize_t task, real* g, real* buffer) noexcept nogil:
    cdef int64_t every_row[MOST_IN_GROUP]
    cdef Py_ssize_t k, count, width = step.gradient.width, i = task * step.rows_per_task
    cdef Py_ssize_t end = min(i + step.rows_per_task, step.gradient.rows)
    while i < end:
        count = min(step.rows_per_block, end - i)
        load(&step.gradient.all, i * width, count * width, g)
        if step.rows:
            update_rows(step.update, step.rows + i, count, step.gradient.rows - i, g, buffer)
        elif is_elementwise(step):
            update_span(step.update, i, count, g, buffer)
        else:
            for k in range(count):
                every_row[k] = i + k
            update_rows(step.update, &every_row[0], count, count, g, buffer)
        i += count


cdef void step_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Step* step = <Step*>context
    cdef char* scratch = step.scratch + 2 * thread * step.block_bytes
    if step.update.in_float64:
        step_rows(step, task, <double*>scratch, <double*>(scratch + step.block_bytes))
    else:
        step_rows(step, task, <float*>scratch, <float*>(scratch + step.block_bytes))


cdef inline void bind_parameter(Table* table, cnp.ndarray array) noexcept:
    """A 1-D array has rows of one element."""
    bind_table(table, array)
    if array.ndim == 1:
        table.rows, table.width = array.shape[0], 1
        set_stride(table, table.all.native, table.all.strides[0])


cdef class Updater:
    """A table, its optimizer's rule and state, and the number of steps taken. The kernel counts the
    steps, so that an interrupt cannot come between an update and its count."""

    def __init__(self, cnp.ndarray table not None):
        self.table = table
        bind_parameter(&self.update.table, table)
        self.rows, self.width = self.update.table.rows, self.update.table.width
        self.update.in_float64 = computes_in_float64(table)

    @property
    def steps(self):
        return self.update.steps

    @steps.setter
    def steps(self, int64_t count):
        self.update.steps = count

    def use_rate(self, *, double lr, double weight_decay=0, bint maximize=False):
        self.update.lr, self.update.weight_decay = lr, weight_decay
        self.update.sign = -1 if maximize else 1

    def use_sgd(self):
        self.use(SGD, 0, ())

    def use_momentum(self, buffer, *, double momentum, double dampening, bint nesterov):
        self.use(MOMENTUM, self.width, (buffer,))
        self.update.momentum, self.update.dampening = momentum, dampening
        self.update.nesterov = nesterov

    def use_adagrad(self, sums, *, bint rowwise, double lr_decay, double eps):
        rowwise = rowwise and self.width != 1
        self.use(ROWWISE_ADAGRAD if rowwise else ADAGRAD, 1 if rowwise else self.width, (sums,))
        self.update.lr_decay, self.update.eps = lr_decay, eps

    def use_adam(self, means, squares, *, double beta1, double beta2, double eps):
        self.use(ADAM, self.width, (means, squares))
        self.update.beta1, self.update.beta2, self.update.eps = beta1, beta2, eps

    cdef int use(self, Rule rule, Py_ssize_t state_width, tuple state) except -1:
        cdef Py_ssize_t row_size = state_width * (8 if self.update.in_float64 else 4)
        for array in state:
            assert array.flags.c_contiguous and array.nbytes == self.rows * row_size
        self.state, self.update.rule, self.update.state_bytes = state, rule, row_size
        self.update.sums = <char*>data_of(state[0] if state else None)
        self.update.squares = <char*>data_of(state[1] if len(state) > 1 else None)
        return 0

    cdef Update* bound(self) except NULL:
        """For a step. The user holds the table too, and may have changed it."""
        if not cnp.PyArray_ISWRITEABLE(self.table):
            raise ValueError("weight is read-only, but is written in place")
        if self.table.ndim:
            bind_parameter(&self.update.table, self.table)
        if (self.update.table.rows != self.rows or self.update.table.width != self.width
                or computes_in_float64(self.table) != self.update.in_float64):
            raise ValueError("weight has changed its shape or type; use the optimizer's grow")
        return &self.update

    def step(self, cnp.ndarray rows, cnp.ndarray gradient not None):
        """`rows` is (n,): checked, distinct, contiguous int64, and `gradient` is (n, width). Or
        `rows` is None, and `gradient` has the table's shape."""
        cdef Step step
        step.update, step.rows = self.bound(), <int64_t*>data_of(rows)
        bind_parameter(&step.gradient, gradient)
        cdef Py_ssize_t width = max(self.width, 1), count = step.gradient.rows if self.width else 0
        step.rows_per_block = ceil_div(SPAN, width) if is_elementwise(&step) else group_size(width)
        step.rows_per_task = ceil_div(16384, width)
        step.block_bytes = whole_lines(step.rows_per_block * width * sizeof(double))
        cdef Py_ssize_t tasks = ceil_div(count, step.rows_per_task)
        cdef int team = team_size(tasks, 2 * count * (width + (0 if rows is None else 16)))
        _owner = allocate(2 * team * step.block_bytes, <void**>&step.scratch)
        with nogil:
            begin_step(&self.update)
            run(step_task, &step, tasks, team)
