"""The optimizers' rules, applied to rows in place.

In each rule, w is a row of the table, and g its gradient, negated to maximize, plus weight_decay w.
"""

from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t, uint16_t, uint32_t

from ..arrays.convert cimport encode, from_bfloat16, widen_float16
from ..arrays.operands cimport BFLOAT16, FLOAT16, load, store
from ..simd.random cimport mix, random_bits
from ..simd.short_rows cimport add_multiple, row_dot
from ..simd.vmath cimport fma, prefetch_write, real, select, sqrt, times
from .rounding cimport round_stochastically
from .rows cimport Addresses, addresses_of, is_direct, prefetch_at, row_address


cdef inline real divide(real x, real divisor) noexcept nogil:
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
        w[j] = fma(-rate, divide(g[j], sqrt(s) + eps), w[j])


cdef inline void rowwise_rates(const Update* update, const int64_t* rows, Py_ssize_t count,
                               Py_ssize_t width, const real* g, real* rates) noexcept nogil:
    """Adagrad with one s for the row, s += mean(g^2), is SGD at the rate lr / (sqrt(s) + eps).

    A square root and two divisions take longer than the rest of a row's update, so a group of rows
    takes them as one vector.
    """
    cdef real* row_sums = <real*>update.sums
    cdef real rate = <real>update.rate, eps = <real>update.eps
    cdef real squares[MOST_IN_GROUP]
    cdef real sums[MOST_IN_GROUP]
    cdef Py_ssize_t k
    for k in range(MOST_IN_GROUP):
        squares[k], sums[k] = 0, 1
    for k in range(count):
        squares[k], sums[k] = row_dot(g + k * width, g + k * width, width), row_sums[rows[k]]
    for k in range(MOST_IN_GROUP):
        sums[k] += squares[k] / <real>width
        rates[k] = divide(rate, sqrt(sums[k]) + eps)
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
        w[j] = fma(-rate, divide(m, sqrt(v) + eps), w[j])


cdef void begin_step(Update* update) noexcept nogil:
    """Count the step, and find its rate: lr with Adagrad's decay or Adam's bias correction."""
    update.steps += 1
    cdef double step = update.steps
    update.rate, update.rounding_key = update.lr, mix(update.steps)
    if update.rule == ADAGRAD or update.rule == ROWWISE_ADAGRAD:
        update.rate = update.lr / (1 + (step - 1) * update.lr_decay)
    elif update.rule == ADAM:
        update.rate = update.lr * sqrt(1 - pow(update.beta2, step)) / (1 - pow(update.beta1, step))


# ---- spans: `span` neighbouring rows from `row` on, which count as one long row

cdef inline char* span_in_place(const Table* table, int64_t row, Py_ssize_t span) noexcept nogil:
    """NULL unless its elements are neighbours in memory."""
    if table.packed and (span == 1 or table.all.dense):
        return table.all.data + row * table.stride
    return NULL


cdef real* read_span(const Table* table, int64_t row, Py_ssize_t span, real* buffer) noexcept nogil:
    """The table's own memory if it holds `real`, or else a copy in the buffer."""
    cdef char* stored = span_in_place(table, row, span)
    cdef Py_ssize_t j, n = span * table.width
    if stored and is_direct(table, buffer):
        return <real*>stored
    if real is float and stored and table.all.kind == BFLOAT16:
        for j in range(n):
            buffer[j] = from_bfloat16((<const uint16_t*>stored)[j])
    else:
        load(&table.all, row * table.width, n, buffer)
    return buffer


cdef inline uint32_t noise_of(const Update* update, int64_t row) noexcept nogil:
    return <uint32_t>random_bits(update.rounding_key, row)


cdef void write_span(const Update* update, int64_t row, Py_ssize_t span,
                     real* values) noexcept nogil:
    """Store a copy that `read_span` made."""
    cdef const Table* table = &update.table
    cdef char* stored = span_in_place(table, row, span)
    cdef Py_ssize_t k, width = table.width
    if real is float and table.all.itemsize == 2:
        for k in range(span):
            round_stochastically(<float*>values + k * width, width, table.all.kind == FLOAT16,
                                 noise_of(update, row + k))
    if real is float and stored and table.all.kind == BFLOAT16:
        encode(BFLOAT16, values, span * width, stored)
    else:
        store(&table.all, row * width, span * width, values)


cdef void adjust_gradient(const Update* update, int64_t row, Py_ssize_t span, real* g,
                          real* buffer) noexcept nogil:
    """g = sign g + weight_decay w."""
    cdef const real* w = read_span(&update.table, row, span, buffer)
    cdef real sign = <real>update.sign, decay = <real>update.weight_decay
    cdef Py_ssize_t j
    for j in range(span * update.table.width):
        g[j] = sign * g[j] + times(decay, w[j])


cdef void apply_rule(const Update* update, const int64_t* rows, Py_ssize_t count, Py_ssize_t known,
                     Py_ssize_t span, const real* rates, const real* g,
                     real* buffer) noexcept nogil:
    """To the span that starts at each of `count` rows. The commonest types take no calls."""
    cdef const Table* table = &update.table
    cdef Py_ssize_t k, state, n = span * table.width
    cdef bint in_place = span == 1 and is_direct(table, buffer)
    cdef bint is_float16 = span == 1 and table.packed and table.all.kind == FLOAT16
    cdef char* stored
    cdef real* w = buffer
    for k in range(count):
        if k + UPDATES_AHEAD < known:
            prefetch_update(update, rows[k + UPDATES_AHEAD])
        stored = table.all.data + rows[k] * table.stride
        if in_place:
            w = <real*>stored
        elif real is float and is_float16:
            widen_float16(<const uint16_t*>stored, n, w)
        else:
            w = read_span(table, rows[k], span, buffer)
        state = rows[k] * update.state_bytes
        if update.rule == SGD or update.rule == ROWWISE_ADAGRAD:
            add_multiple(w, -rates[k], g, n)  # w -= rate g
        elif update.rule == ADAGRAD:
            adagrad(update, w, g, <real*>(update.sums + state), n)
        elif update.rule == MOMENTUM:
            momentum(update, w, g, <real*>(update.sums + state), n)
        else:
            adam(update, w, g, <real*>(update.sums + state), <real*>(update.squares + state), n)
        if real is float and is_float16:
            round_stochastically(<float*>w, n, True, noise_of(update, rows[k]))
            encode(FLOAT16, w, n, stored)
        elif w == buffer:
            write_span(update, rows[k], span, w)
        g += n


cdef inline void find_rates(const Update* update, const int64_t* rows, Py_ssize_t count,
                            Py_ssize_t width, const real* g, real* rates) noexcept nogil:
    cdef Py_ssize_t k
    if update.rule == ROWWISE_ADAGRAD:
        rowwise_rates(update, rows, count, width, g, rates)
    else:
        for k in range(MOST_IN_GROUP):
            rates[k] = <real>update.rate


cdef inline void descend_in_place(const Update* update, const int64_t* rows, Py_ssize_t count,
                                  Py_ssize_t known, Py_ssize_t width, const real* g) noexcept nogil:
    """w -= rate g. This is so short that choosing the rule for each row, or counting to a width
    that is no constant, would double it."""
    cdef Addresses table = addresses_of(&update.table)
    cdef real* row_sums = <real*>update.sums
    cdef real rates[MOST_IN_GROUP]
    cdef Py_ssize_t k
    find_rates(update, rows, count, width, g, &rates[0])
    for k in range(count):
        if k + UPDATES_AHEAD < known:
            prefetch_at(table, rows[k + UPDATES_AHEAD], True)
            if row_sums:
                prefetch_write(row_sums + rows[k + UPDATES_AHEAD])
        add_multiple(<real*>row_address(table, rows[k]), -rates[k], g + k * width, width)


cdef void update_rows(const Update* update, const int64_t* rows, Py_ssize_t count, Py_ssize_t known,
                      real* gradients, real* buffer) noexcept nogil:
    """Update up to `group_size` distinct rows. `gradients` is (count, width), and is overwritten.
    `buffer` holds a row. `rows` has `known` entries, and later ones are prefetched."""
    cdef Py_ssize_t k, width = update.table.width
    cdef real rates[MOST_IN_GROUP]
    if update.sign != 1 or update.weight_decay != 0:
        for k in range(count):
            adjust_gradient(update, rows[k], 1, gradients + k * width, buffer)
    if update.rule not in (SGD, ROWWISE_ADAGRAD) or not is_direct(&update.table, buffer):
        find_rates(update, rows, count, width, gradients, &rates[0])
        apply_rule(update, rows, count, known, 1, &rates[0], gradients, buffer)
    elif real is float and width == 32:
        descend_in_place(update, rows, count, known, 32, gradients)
    elif real is float and width == 64:
        descend_in_place(update, rows, count, known, 64, gradients)
    else:
        descend_in_place(update, rows, count, known, width, gradients)


cdef void update_span(const Update* update, int64_t row, Py_ssize_t span, real* gradients,
                      real* buffer) noexcept nogil:
    """For any rule but row-wise Adagrad. `gradients` and `buffer` are (span, width)."""
    cdef real rate = <real>update.rate
    if update.sign != 1 or update.weight_decay != 0:
        adjust_gradient(update, row, span, gradients, buffer)
    apply_rule(update, &row, 1, 1, span, &rate, gradients, buffer)
