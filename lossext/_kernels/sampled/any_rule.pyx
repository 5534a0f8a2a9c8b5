"""A group's steps by any optimizers' rules, on tables of any type and layout.

The gradients are those at the group's start. Each pair is a step for its query and its target. A
negative takes one step for the whole set of pairs that share it, on the sum of their gradients.
"""

from libc.stdint cimport int64_t

from ..arrays.operands cimport load
from ..embedding.row_sums cimport SKIP
from ..embedding.rows cimport Table, is_direct, prefetch_row, row_bytes, row_window
from ..embedding.updates cimport Update, begin_step, prefetch_update, update_rows
from ..simd.short_rows cimport ROWS_AT_ONCE, add_multiples, copy_row
from .groups cimport BIAS, QUERIES, ROWS
from .scores cimport TILE_ITEMS, score_items


cdef Py_ssize_t any_rule_bytes(const Model* model) noexcept nogil:
    """Two rows of buffer, and the queries and their gradients."""
    return (2 + 2 * TILE_ITEMS) * max(row_bytes(&model.queries), 64)


cdef inline void prefetch_entry(const Model* model, int parameter, const Table* table,
                                int64_t row) noexcept nogil:
    if model.trains[parameter]:
        prefetch_update(&model.update[parameter], row)
    else:
        prefetch_row(table, row)


cdef bint score_copies(const Model* model, const Group* group, const Group* upcoming, Items* items,
                       char* scratch, real* scoring_scratch) noexcept nogil:
    """Copy the queries to the scratch, and find their gradients there. Returns whether every dot
    product is finite."""
    cdef const Table* table = &model.queries
    cdef Py_ssize_t k, stride = max(row_bytes(table), 64) // sizeof(real)
    cdef real* queries = <real*>scratch + 2 * stride
    cdef int64_t row
    items.queries, items.stride = queries, stride
    items.grad_query = queries + TILE_ITEMS * stride if model.trains[<int>QUERIES] else NULL
    for k in range(group.size):
        row = group.pairs[k].query
        if is_direct(table, queries):
            copy_row(queries + k * stride, row_window(table, row, queries), table.width)
        else:
            load(&table.all, row * table.width, table.width, queries + k * stride)
    for k in range(upcoming.size):
        prefetch_entry(model, QUERIES, table, upcoming.pairs[k].query)
        prefetch_entry(model, ROWS, &model.scoring.table, upcoming.pairs[k].target)
    for k in range(upcoming.draws):
        prefetch_entry(model, ROWS, &model.scoring.table, upcoming.drawn[k])
    return score_items(&model.scoring, items, scoring_scratch)


cdef inline void go_to_step(Update* update, const Update* optimizer, const Group* group,
                            Py_ssize_t pair) noexcept nogil:
    update.lr = optimizer.lr * group.lr_scale
    update.steps = optimizer.steps + group.steps_before + pair
    begin_step(update)


cdef void step_row(Update* update, double weight_decay, const int64_t* rows, const real* grad_dots,
                   const real** queries, Py_ssize_t pairs, real* gradient,
                   real* buffer) noexcept nogil:
    """Step on sum(grad_dot query), over pairs whose entries of `rows` are one row, or SKIP. The
    row decays once for each pair that has it."""
    cdef int64_t row = SKIP
    cdef Py_ssize_t k, uses = 0
    for k in range(pairs):
        row, uses = max(row, rows[k]), uses + (rows[k] != SKIP)
    if not uses:
        return
    k = 0
    while k < pairs:
        add_multiples(gradient, k > 0, grad_dots + k, queries + k,
                      <int>min(pairs - k, <Py_ssize_t>ROWS_AT_ONCE), update.table.width)
        k += ROWS_AT_ONCE
    update.weight_decay = uses * weight_decay
    update_rows(update, &row, 1, 1, gradient, buffer)


cdef void step_scored_rows(const Update* optimizer, const Group* group, Py_ssize_t classes,
                           const real* grad_dots, const real* first_query, Py_ssize_t stride,
                           real* gradient, real* buffer) noexcept nogil:
    cdef Update update = optimizer[0]
    cdef const real* queries[TILE_ITEMS]
    cdef Py_ssize_t k, c, at, first = 0  # the first pair of the current set
    for k in range(TILE_ITEMS):
        queries[k] = first_query + k * stride
    for k in range(group.size):
        go_to_step(&update, optimizer, group, k)
        step_row(&update, optimizer.weight_decay, group.rows + k, grad_dots + k, &queries[k], 1,
                 gradient, buffer)
        if k + 1 == min(first + group.per_set, group.size):
            for c in range(1, classes):
                at = c * group.size + first
                step_row(&update, optimizer.weight_decay, group.rows + at, grad_dots + at,
                         &queries[first], k + 1 - first, gradient, buffer)
            first = k + 1


cdef void step_by_rules(const Model* model, const Group* group, const Items* items,
                        real* buffers) noexcept nogil:
    """`buffers` is the scratch of `score_copies`."""
    cdef const real* grad_dots = <const real*>items.grad_dots
    cdef Py_ssize_t k, classes = model.scoring.classes, stride = items.stride
    cdef Update update
    cdef int64_t row
    cdef real one = 1
    if model.trains[<int>QUERIES]:
        update = model.update[<int>QUERIES]
        for k in range(group.size):
            go_to_step(&update, &model.update[<int>QUERIES], group, k)
            row = group.pairs[k].query
            update_rows(&update, &row, 1, 1, <real*>items.grad_query + k * stride, buffers)
    if model.trains[<int>ROWS]:
        step_scored_rows(&model.update[<int>ROWS], group, classes, grad_dots,
                         <const real*>items.queries, stride, buffers + stride, buffers)
    if model.trains[<int>BIAS]:  # a column of the rows in which every query has 1
        step_scored_rows(&model.update[<int>BIAS], group, classes, grad_dots, &one, 0,
                         buffers + stride, buffers)
