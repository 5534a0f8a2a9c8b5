"""The optimizers' rules, applied to rows in place.

In each rule, w is a row of the table, and g its gradient, negated to maximize, plus weight_decay w.
Rows do not depend on each other, so a task is any run of a gradient's rows.
"""

cimport numpy as cnp
from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t, uint16_t, uint32_t

from ..arrays.convert cimport decode, encode, widen_float16
from ..arrays.operands cimport (
    FLOAT16, allocate, ceil_div, computes_in_float64, data_of, load, read, store, whole_lines,
)
from ..runtime.threads cimport run, team_size
from ..simd.random cimport mix, random_bits
from ..simd.short_rows cimport add_multiple, row_dot
from ..simd.vmath cimport fma, real, root, select, times
from .rounding cimport round_stochastically
from .rows cimport bind_table, is_direct, set_pitch

cnp.import_array()

cdef enum:
    RUN = 1024  # elements of neighbouring narrow rows that are updated as one


cdef inline real over(real x, real divisor) noexcept nogil:
    """With eps = 0, an element that has had no gradient stays where it is."""
    return select(divisor == 0, <real>0, x / divisor)


cdef inline void momentum(const Update* update, real* w, const real* g, real* buffer,
                          Py_ssize_t n) noexcept nogil:
    """b = momentum b + (1 - dampening) g; w -= lr b, or for Nesterov lr (g + momentum b).

    As in torch, the first step is not dampened.
    """
    cdef real rate = <real>update.rate, keep = <real>update.momentum
    cdef real gain = <real>(1 if update.steps == 1 else 1 - update.dampening), b
    cdef real of_buffer = keep if update.nesterov else <real>1, of_gradient = update.nesterov
    cdef Py_ssize_t j
    for j in range(n):
        b = keep * buffer[j] + gain * g[j]
        buffer[j] = b
        w[j] = fma(-rate, of_buffer * b + times(of_gradient, g[j]), w[j])


cdef inline void adagrad(const Update* update, real* w, const real* g, real* sums,
                         Py_ssize_t n) noexcept nogil:
    """s += g^2; w -= rate g / (sqrt(s) + eps)."""
    cdef real rate = <real>update.rate, eps = <real>update.eps, s
    cdef Py_ssize_t j
    for j in range(n):
        s = fma(g[j], g[j], sums[j])
        sums[j] = s
        w[j] = fma(-rate, over(g[j], root(s) + eps), w[j])


cdef inline void rowwise_rates(const Update* update, const int64_t* rows, Py_ssize_t count,
                               const real* g, real* rates) noexcept nogil:
    """Adagrad with one s for the row, s += mean(g^2), is SGD at the rate lr / (sqrt(s) + eps).

    A root and two divisions take longer than the rest of a row's update, so a group shares them.
    """
    cdef real* row_sums = <real*>update.sums
    cdef real rate = <real>update.rate, eps = <real>update.eps
    cdef real squares[MOST_IN_GROUP]
    cdef real sums[MOST_IN_GROUP]
    cdef Py_ssize_t k, width = update.table.width
    for k in range(MOST_IN_GROUP):
        squares[k], sums[k] = 0, 1
    for k in range(count):
        squares[k], sums[k] = row_dot(g + k * width, g + k * width, width), row_sums[rows[k]]
    for k in range(MOST_IN_GROUP):
        sums[k] += squares[k] / <real>width
        rates[k] = over(rate, root(sums[k]) + eps)
    for k in range(count):
        row_sums[rows[k]] = sums[k]


cdef inline void adam(const Update* update, real* w, const real* g, real* means, real* squares,
                      Py_ssize_t n) noexcept nogil:
    """m += (1 - beta1)(g - m); v += (1 - beta2)(g^2 - v); w -= rate m / (sqrt(v) + eps)."""
    cdef real rate = <real>update.rate, eps = <real>update.eps, m, v
    cdef real mean_gain = <real>(1 - update.beta1), square_gain = <real>(1 - update.beta2)
    cdef Py_ssize_t j
    for j in range(n):
        m = fma(mean_gain, g[j] - means[j], means[j])
        v = fma(square_gain, g[j] * g[j] - squares[j], squares[j])
        means[j], squares[j] = m, v
        w[j] = fma(-rate, over(m, root(v) + eps), w[j])


cdef void begin_step(Update* update) noexcept nogil:
    """Count the step, and find its rate: lr with Adagrad's decay or Adam's bias correction."""
    update.steps += 1
    cdef double step = update.steps
    update.rate, update.rounding_key = update.lr, mix(update.steps)
    if update.rule == ADAGRAD or update.rule == ROWWISE_ADAGRAD:
        update.rate = update.lr / (1 + (step - 1) * update.lr_decay)
    elif update.rule == ADAM:
        update.rate = update.lr * sqrt(1 - pow(update.beta2, step)) / (1 - pow(update.beta1, step))


cdef inline void apply_rule(const Update* update, Py_ssize_t row, Py_ssize_t n, real rate, real* w,
                            const real* g) noexcept nogil:
    cdef real* sums = <real*>(update.sums + row * update.state_bytes)
    if update.rule == SGD or update.rule == ROWWISE_ADAGRAD:
        add_multiple(w, -rate, g, n)  # w -= lr g
    elif update.rule == ADAGRAD:
        adagrad(update, w, g, sums, n)
    elif update.rule == MOMENTUM:
        momentum(update, w, g, sums, n)
    else:
        adam(update, w, g, sums, <real*>(update.squares + row * update.state_bytes), n)


cdef void adjust_gradient(const Update* update, Py_ssize_t row, Py_ssize_t n, real* g,
                          real* buffer) noexcept nogil:
    cdef const real* w = read(&update.table.all, row * update.table.width, n, buffer)
    cdef real sign = <real>update.sign, decay = <real>update.weight_decay
    cdef Py_ssize_t j
    for j in range(n):
        g[j] = sign * g[j] + times(decay, w[j])


cdef inline void update_float16(const Update* update, Py_ssize_t row, real rate, const real* g,
                                real* w) noexcept nogil:
    """What `update_copy` does, for the commonest case."""
    cdef uint16_t* home = <uint16_t*>(update.table.all.data + row * update.table.pitch)
    cdef Py_ssize_t width = update.table.width
    widen_float16(home, width, w)
    apply_rule(update, row, width, rate, w, g)
    round_stochastically(<float*>w, width, True, <uint32_t>random_bits(update.rounding_key, row))
    encode(FLOAT16, w, width, <char*>home)


cdef void update_copy(const Update* update, Py_ssize_t first, Py_ssize_t span, real rate,
                      const real* g, real* w) noexcept nogil:
    """Update neighbouring rows through a copy in the precision computed in."""
    cdef const Table* table = &update.table
    cdef Py_ssize_t k, width = table.width, n = span * width
    cdef char* home = table.all.data + first * table.pitch
    cdef bint in_one_run = table.packed and (span == 1 or table.all.dense)
    if in_one_run:
        decode(table.all.kind, home, n, w)
    else:
        load(&table.all, first * width, n, w)
    apply_rule(update, first, n, rate, w, g)
    if real is float and table.all.itemsize == 2:
        for k in range(span):
            round_stochastically(<float*>w + k * width, width, table.all.kind == FLOAT16,
                                 <uint32_t>random_bits(update.rounding_key, first + k))
    if in_one_run:
        encode(table.all.kind, w, n, home)
    else:
        store(&table.all, first * width, n, w)


cdef void update_rows(const Update* update, const int64_t* rows, Py_ssize_t count, Py_ssize_t known,
                      real* gradients, real* buffer) noexcept nogil:
    """Update a group of distinct rows, and spoil their packed gradients. `buffer` holds a row.

    `rows` has `known` entries, and later ones are prefetched.
    """
    cdef const Table* table = &update.table
    cdef Py_ssize_t k, width = table.width
    cdef real rates[MOST_IN_GROUP]
    if update.sign != 1 or update.weight_decay != 0:
        for k in range(count):
            adjust_gradient(update, rows[k], width, gradients + k * width, buffer)
    if update.rule == ROWWISE_ADAGRAD:
        rowwise_rates(update, rows, count, gradients, &rates[0])
    else:
        for k in range(MOST_IN_GROUP):
            rates[k] = <real>update.rate
    for k in range(count):
        if k + UPDATES_AHEAD < known:
            prefetch_update(update, rows[k + UPDATES_AHEAD])
        if is_direct(table, buffer):
            apply_rule(update, rows[k], width, rates[k],
                       <real*>(table.all.data + rows[k] * table.pitch), gradients + k * width)
        elif real is float and table.packed and table.all.kind == FLOAT16:
            update_float16(update, rows[k], rates[k], gradients + k * width, buffer)
        else:
            update_copy(update, rows[k], 1, rates[k], gradients + k * width, buffer)


# ---- a step on a gradient that is already summed

cdef struct Step:
    const Update* update
    Table gradient
    const int64_t* rows  # NULL for a dense gradient
    Py_ssize_t per_task, per_run
    char* scratch
    Py_ssize_t run_bytes  # a thread has twice this


cdef inline bint is_elementwise(const Step* step) noexcept nogil:
    """Whether neighbouring rows can be updated as one long row."""
    return not step.rows and step.update.rule != ROWWISE_ADAGRAD


cdef void step_rows(const Step* step, Py_ssize_t task, real* g, real* buffer) noexcept nogil:
    cdef const Update* update = step.update
    cdef int64_t every_row[MOST_IN_GROUP]
    cdef Py_ssize_t k, count, width = step.gradient.width
    cdef Py_ssize_t i = task * step.per_task, end = min(i + step.per_task, step.gradient.rows)
    while i < end:
        count = min(step.per_run, end - i)
        load(&step.gradient.all, i * width, count * width, g)
        if step.rows:
            update_rows(update, step.rows + i, count, step.gradient.rows - i, g, buffer)
        elif is_elementwise(step):
            if update.sign != 1 or update.weight_decay != 0:
                adjust_gradient(update, i, count * width, g, buffer)
            update_copy(update, i, count, <real>update.rate, g, buffer)
        else:
            for k in range(count):
                every_row[k] = i + k
            update_rows(update, &every_row[0], count, count, g, buffer)
        i += count


cdef void step_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Step* step = <Step*>context
    cdef char* scratch = step.scratch + 2 * member * step.run_bytes
    if step.update.in_float64:
        step_rows(step, task, <double*>scratch, <double*>(scratch + step.run_bytes))
    else:
        step_rows(step, task, <float*>scratch, <float*>(scratch + step.run_bytes))


cdef inline void bind_parameter(Table* table, cnp.ndarray array) noexcept:
    """A 1-D array has rows of one element."""
    bind_table(table, array)
    if array.ndim == 1:
        table.rows, table.width = array.shape[0], 1
        set_pitch(table, table.all.plain, table.all.strides[0])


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
        """`rows` are checked, distinct, contiguous int64; or None for a gradient of every row."""
        cdef Step step
        step.update, step.rows = self.bound(), <int64_t*>data_of(rows)
        bind_parameter(&step.gradient, gradient)
        cdef Py_ssize_t width = max(self.width, 1), count = step.gradient.rows if self.width else 0
        step.per_run = ceil_div(RUN, width) if is_elementwise(&step) else group_size(width)
        step.per_task = ceil_div(16384, width)
        step.run_bytes = whole_lines(step.per_run * width * sizeof(double))
        cdef Py_ssize_t tasks = ceil_div(count, step.per_task)
        cdef int team = team_size(tasks, 2 * count * (width + (0 if rows is None else 16)))
        _owner = allocate(2 * team * step.run_bytes, <void**>&step.scratch)
        with nogil:
            begin_step(&self.update)
            run(step_task, &step, tasks, team)
