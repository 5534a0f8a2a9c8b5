"""A group's steps of SGD on float32 rows, where they lie.

With g[c], the loss's derivative with respect to the dot product of the query q and the row r[c]:

    r[c] -= lr (g[c] q + weight_decay r[c])
    q    -= lr (sum(g[c] r[c]) + weight_decay q)

The scratch holds a row of zeros, which stands for a negative that is left out, and then the address
of each pair's rows.
"""

from libc.stdint cimport int64_t

from ..arrays.operands cimport whole_lines
from ..embedding.row_sums cimport SKIP
from ..embedding.rows cimport (Addresses, addresses_of, is_direct, prefetch_at, row_address,
                               row_bytes)
from ..embedding.updates cimport SGD, Update
from ..simd.short_rows cimport row_dot, row_dots, vector_of
from ..simd.vmath cimport prefetch_write
from .blocks cimport Pair
from .groups cimport BIAS, PARAMETERS, QUERIES, ROWS
from .lanes cimport add_scaled, lanes, load, quad_of, store
from .scores cimport score_dots, tile_items

cdef enum:
    MOST_CLASSES = 128

# A step adds `gradient` times the gradient, and `weight` times the parameter itself.
cdef struct Rates:
    float gradient, weight


cdef inline Rates rates_of(const Update* update, double lr_scale) noexcept nogil:
    cdef double lr = update.lr * lr_scale
    return Rates(<float>(-lr * update.sign), <float>(-lr * update.weight_decay))


cdef inline lanes decayed(lanes w, Rates rates, bint decays) noexcept nogil:
    return add_scaled(w, rates.weight, w) if decays else w


cdef inline void step_columns(float* query, float** rows, const float* g, Py_ssize_t classes,
                              Rates of_query, Rates of_rows, bint decays, Py_ssize_t at,
                              lanes zero) noexcept nogil:
    """The whole step, in as many columns from `at` on as `zero` has lanes."""
    cdef lanes r, q = load(query + at, zero), grad_query = zero
    cdef lanes step = add_scaled(zero, of_rows.gradient, q)
    cdef Py_ssize_t c
    for c in range(classes):
        r = load(rows[c] + at, zero)
        grad_query = add_scaled(grad_query, g[c], r)
        store(rows[c] + at, add_scaled(decayed(r, of_rows, decays), g[c], step))
    store(query + at, add_scaled(decayed(q, of_query, decays), of_query.gradient, grad_query))


cdef inline void prefetch_column(const float** rows, Py_ssize_t at) noexcept nogil:
    cdef int k
    for k in range(3):
        prefetch_write(rows[k] + at)


cdef inline void step_pair(float* query, float** rows, const float* g, Py_ssize_t classes,
                           Rates of_query, Rates of_rows, bint decays, Py_ssize_t width,
                           const float** later) noexcept nogil:
    """It also fetches three `later` rows, a cache line at a time."""
    cdef Py_ssize_t at = 0
    prefetch_column(later, width - 1)
    while at + 16 <= width:
        prefetch_column(later, at)
        step_columns(query, rows, g, classes, of_query, of_rows, decays, at, vector_of(0))
        at += 16
    if at < width:
        prefetch_column(later, at)
    while at + 4 <= width:
        step_columns(query, rows, g, classes, of_query, of_rows, decays, at, quad_of(0))
        at += 4
    while at < width:
        step_columns(query, rows, g, classes, of_query, of_rows, decays, at, <float>0)
        at += 1


cdef inline void step_pairs(const Model* model, const Group* group, const Group* upcoming,
                            const float* grad_dots, Py_ssize_t classes, Py_ssize_t width,
                            bint decays, float** addresses) noexcept nogil:
    """Each pair also fetches its share of the upcoming group's rows."""
    cdef Addresses queries = addresses_of(&model.queries)
    cdef Addresses table = addresses_of(&model.scoring.table)
    cdef Rates of_query = rates_of(&model.update[<int>QUERIES], group.lr_scale)
    cdef Rates of_rows = rates_of(&model.update[<int>ROWS], group.lr_scale)
    cdef Py_ssize_t k, c, draw, size = group.size
    cdef float* rows[MOST_CLASSES]
    cdef float g[MOST_CLASSES]
    cdef const float* later[3]
    cdef const Pair* pair
    for k in range(size):
        pair = upcoming.pairs + k if k < upcoming.size else group.pairs + k
        later[0] = <float*>row_address(queries, pair.query)
        later[1] = <float*>row_address(table, pair.target)
        later[2] = <float*>row_address(table,
                                       upcoming.drawn[k] if k < upcoming.draws else pair.target)
        draw = k + size
        while draw < upcoming.draws:
            prefetch_at(table, upcoming.drawn[draw], True)
            draw += size
        for c in range(classes):  # copies, which no store to a row can change
            rows[c], g[c] = addresses[k * classes + c], grad_dots[c * size + k]
        step_pair(<float*>row_address(queries, group.pairs[k].query), rows, g, classes, of_query,
                  of_rows, decays, width, later)


cdef inline void step_bias(const Update* update, const Group* group, const Group* upcoming,
                           const float* grad_dots, Py_ssize_t classes) noexcept nogil:
    cdef Addresses bias = addresses_of(&update.table)
    cdef Rates rates = rates_of(update, group.lr_scale)
    cdef Py_ssize_t entry
    cdef float* b
    for entry in range(upcoming.size):
        prefetch_write(row_address(bias, upcoming.rows[entry]))
    for entry in range(upcoming.draws):
        prefetch_write(row_address(bias, upcoming.drawn[entry]))
    for entry in range(classes * group.size):
        if group.rows[entry] != SKIP:
            b = <float*>row_address(bias, group.rows[entry])
            b[0] = add_scaled(decayed(b[0], rates, True), rates.gradient, grad_dots[entry])


cdef void step_in_place(const Model* model, const Group* group, const Group* upcoming,
                        const float* grad_dots, char* scratch) noexcept nogil:
    """With a constant for `classes`, the rows' addresses and factors stay in registers, and with
    one for the width the loops unroll. The constants are the defaults of BPR and of word2vec."""
    cdef float** addresses = <float**>(scratch + row_bytes(&model.queries))
    cdef Py_ssize_t classes = model.scoring.classes, width = model.queries.width
    cdef bint decays = (model.update[<int>QUERIES].weight_decay != 0
                        or model.update[<int>ROWS].weight_decay != 0)
    if classes == 2 and width == 64:
        step_pairs(model, group, upcoming, grad_dots, 2, 64, True, addresses)
    elif classes == 2:
        step_pairs(model, group, upcoming, grad_dots, 2, width, True, addresses)
    elif classes == 6 and width == 100 and not decays:
        step_pairs(model, group, upcoming, grad_dots, 6, 100, False, addresses)
    elif classes == 6 and not decays:
        step_pairs(model, group, upcoming, grad_dots, 6, width, False, addresses)
    else:
        step_pairs(model, group, upcoming, grad_dots, classes, width, True, addresses)
    if model.trains[<int>BIAS]:
        step_bias(&model.update[<int>BIAS], group, upcoming, grad_dots, classes)


cdef inline void find_dots(const Model* model, const Group* group, Py_ssize_t classes,
                           Py_ssize_t width, char* scratch, float* dots) noexcept nogil:
    """Also notes the rows' addresses. `dots` is (classes, pairs)."""
    cdef Addresses queries = addresses_of(&model.queries)
    cdef Addresses table = addresses_of(&model.scoring.table)
    cdef const float** rows = <const float**>(scratch + row_bytes(&model.queries))
    cdef const float* query
    cdef float some[6]
    cdef Py_ssize_t k, c, j, size = group.size
    cdef int64_t row
    for k in range(size):
        query = <float*>row_address(queries, group.pairs[k].query)
        for c in range(classes):
            row = group.rows[c * size + k]
            rows[c] = <float*>(scratch if row == SKIP else row_address(table, row))
        c = 0
        while c + 6 <= classes:
            row_dots(query, rows + c, 6, width, &some[0])
            for j in range(6):
                dots[(c + j) * size + k] = some[j]
            c += 6
        while c + 2 <= classes:
            row_dots(query, rows + c, 2, width, &some[0])
            dots[c * size + k], dots[(c + 1) * size + k] = some[0], some[1]
            c += 2
        if c < classes:
            dots[c * size + k] = row_dot(query, rows[c], width)
        rows += classes


cdef bint score_in_place(const Model* model, const Group* group, const Items* items, char* scratch,
                         float* scoring_scratch) noexcept nogil:
    """Returns whether every dot product is finite."""
    cdef Py_ssize_t classes = model.scoring.classes, width = model.queries.width
    if classes == 2 and width == 64:
        find_dots(model, group, 2, 64, scratch, scoring_scratch)
    elif classes == 6 and width == 100:
        find_dots(model, group, 6, 100, scratch, scoring_scratch)
    else:
        find_dots(model, group, classes, width, scratch, scoring_scratch)
    return score_dots(&model.scoring, items, 0, group.size, scoring_scratch)


cdef bint is_sgd_in_place(const Model* model) noexcept nogil:
    cdef int parameter
    for parameter in range(<int>PARAMETERS):
        if model.trains[parameter] and not (
                model.update[parameter].rule == SGD
                and is_direct(&model.update[parameter].table, <float*>NULL)):
            return False
    return (model.trains[<int>QUERIES] and model.trains[<int>ROWS]
            and model.scoring.classes <= MOST_CLASSES)


cdef Py_ssize_t sgd_bytes(const Model* model) noexcept nogil:
    """The scratch, which has to start as zeros."""
    return row_bytes(&model.queries) + whole_lines(
        tile_items(&model.scoring) * model.scoring.classes * sizeof(void*))
