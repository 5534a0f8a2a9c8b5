"""Each query's best rows of a table.

A tile of scores is computed in registers, and compared with the worst score that each query has
kept so far. Few scores pass, and only those reach the query's heap.

A task is a block of queries and a stripe of the rows, and has heaps of its own. A score is always
summed in the same order, and ties go to the lower id, so the cut never shows in the result.
"""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from ..arrays.operands cimport allocate, ceil_div
from ..runtime.threads cimport run, team_size
from ..simd.short_rows cimport (REGISTER_VECTORS, Vector, fma_vector, load_vector, store_vector,
                                vector_of)
from ..simd.vmath cimport fma, real

cnp.import_array()

cdef enum:
    BLOCK = 64  # queries of a task
    ROWS = 6  # of a tile
    LANES = 16  # floats in a vector
    MOST_VECTORS = 4  # of queries in a tile

QUERIES_PER_TASK = BLOCK

cdef struct Search:
    const void* queries  # (count, width)
    const void* table  # (rows, width)
    const void* bias  # (rows,)
    Py_ssize_t count, rows, width, first_id
    const int64_t* indptr  # (count + 1,), into `excluded`
    const int64_t* excluded
    # The heaps, each with its worst entry first:
    int64_t* ids  # (stripes, count, k)
    void* scores
    Py_ssize_t stripes, k
    int64_t* nan_ids  # (stripes, count)
    void* scratch  # (threads, width, BLOCK)


cdef inline bint beats(real score, int64_t id, real other, int64_t other_id) noexcept nogil:
    return score > other or (score == other and id < other_id)


cdef inline void replace_worst(real* scores, int64_t* ids, Py_ssize_t size, real score,
                               int64_t id) noexcept nogil:
    cdef Py_ssize_t parent = 0, child = 1
    while child < size:
        if child + 1 < size:
            child += beats(scores[child], ids[child], scores[child + 1], ids[child + 1])
        if not beats(score, id, scores[child], ids[child]):
            break
        scores[parent], ids[parent] = scores[child], ids[child]
        parent, child = child, 2 * child + 1
    scores[parent], ids[parent] = score, id


cdef inline bint is_excluded(const Search* search, Py_ssize_t query, int64_t id) noexcept nogil:
    cdef int64_t middle, low = search.indptr[query], high = search.indptr[query + 1]
    while low < high:
        middle = (low + high) // 2
        if search.excluded[middle] < id:
            low = middle + 1
        else:
            high = middle
    return low < search.indptr[query + 1] and search.excluded[low] == id


cdef real offer(const Search* search, Py_ssize_t stripe, Py_ssize_t query, real score,
                int64_t id) noexcept nogil:
    """Keep the row if it is among the query's best, and return the worst score that is kept."""
    cdef Py_ssize_t heap = stripe * search.count + query
    cdef real* scores = <real*>search.scores + heap * search.k
    cdef int64_t* ids = search.ids + heap * search.k
    if score != score:
        if id < search.nan_ids[heap] and not is_excluded(search, query, id):
            search.nan_ids[heap] = id
    elif beats(score, id, scores[0], ids[0]) and not is_excluded(search, query, id):
        replace_worst(scores, ids, search.k, score, id)
    return scores[0]


cdef inline void multiply(const real** rows, const real* columns, Py_ssize_t width,
                          Py_ssize_t vectors, real* dots) noexcept nogil:
    """dots[r, q] = sum over j of rows[r][j] * columns[j, q], for q < vectors * LANES."""
    cdef Vector sums[ROWS * MOST_VECTORS]
    cdef Vector element
    cdef Py_ssize_t j, r, v, q
    if real is float:
        for v in range(ROWS * vectors):
            sums[v] = vector_of(0)
        for j in range(width):
            for r in range(ROWS):
                element = vector_of(rows[r][j])
                for v in range(vectors):
                    sums[r * vectors + v] = fma_vector(
                        element, load_vector(columns + (j * vectors + v) * LANES),
                        sums[r * vectors + v])
        for v in range(ROWS * vectors):
            store_vector(dots + v * LANES, sums[v])
    else:
        for q in range(ROWS * LANES):
            dots[q] = 0
        for j in range(width):
            for r in range(ROWS):
                for q in range(LANES):
                    dots[r * LANES + q] = fma(rows[r][j], columns[j * LANES + q],
                                              dots[r * LANES + q])


cdef inline void scan(const Search* search, Py_ssize_t stripe, Py_ssize_t first, Py_ssize_t count,
                      Py_ssize_t vectors, real* columns) noexcept nogil:
    """The queries from `first` to `first + count`, in tiles of `vectors * LANES`."""
    cdef const real* rows[ROWS]
    cdef real bias[ROWS]
    cdef real worst[BLOCK]
    cdef real dots[ROWS * BLOCK]
    cdef real score
    cdef int passed
    cdef Py_ssize_t q, j, r, tile, width = search.width, lanes = vectors * LANES
    cdef Py_ssize_t row = search.rows * stripe // search.stripes
    cdef Py_ssize_t end = search.rows * (stripe + 1) // search.stripes

    # The queries become the columns of each tile's matrix. No score passes in a spare column.
    for q in range(ceil_div(count, lanes) * lanes):
        worst[q] = INFINITY
        if q < count:
            worst[q] = (<real*>search.scores)[(stripe * search.count + first + q) * search.k]
        for j in range(width):
            columns[(q // lanes * width + j) * lanes + q % lanes] = (
                (<const real*>search.queries)[(first + q) * width + j] if q < count else 0)

    while row < end:
        for r in range(ROWS):  # past the end, the last row again
            rows[r] = <const real*>search.table + min(row + r, end - 1) * width
            bias[r] = (<const real*>search.bias)[min(row + r, end - 1)]
        for tile in range(ceil_div(count, lanes)):
            multiply(rows, columns + tile * width * lanes, width, vectors, dots)
            passed = 0
            for q in range(lanes):
                for r in range(ROWS):
                    passed |= not dots[r * lanes + q] + bias[r] < worst[tile * lanes + q]
            if not passed:
                continue
            for q in range(tile * lanes, min((tile + 1) * lanes, count)):
                for r in range(min(<Py_ssize_t>ROWS, end - row)):
                    score = dots[(r - tile) * lanes + q] + bias[r]
                    if not score < worst[q]:
                        worst[q] = offer(search, stripe, first + q, score,
                                         search.first_id + row + r)
        row += ROWS


cdef void search_task(void* context, Py_ssize_t task, int thread, real* unused) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef real* columns = <real*>search.scratch + thread * search.width * BLOCK
    cdef Py_ssize_t stripe = task % search.stripes, first = task // search.stripes * BLOCK
    cdef Py_ssize_t count = min(<Py_ssize_t>BLOCK, search.count - first)
    if real is float and REGISTER_VECTORS > 1 and count > LANES:
        scan(search, stripe, first, count, REGISTER_VECTORS, columns)
    else:
        scan(search, stripe, first, count, 1, columns)


cdef void float32_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    search_task(context, task, thread, <float*>NULL)


cdef void float64_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    search_task(context, task, thread, <double*>NULL)


def search_rows(cnp.ndarray queries, cnp.ndarray table, cnp.ndarray bias, Py_ssize_t first_id,
                cnp.ndarray indptr, cnp.ndarray excluded, cnp.ndarray ids, cnp.ndarray scores,
                cnp.ndarray nan_ids):
    """Offer the rows of `table`, whose ids begin at `first_id`, to the queries' heaps.

    In: `queries` (count, width), `table` (rows, width) and `bias` (rows,); and the sorted ids that
    each query skips, as a CSR matrix's `indptr` and `excluded`.
    In and out: the heaps `ids` and `scores` (stripes, count, k), and `nan_ids` (stripes, count),
    the lowest id whose score is NaN.
    All are contiguous, and either int64 or of one type, float32 or float64.
    """
    cdef Search search = Search(
        queries=queries.data, table=table.data, bias=bias.data, count=queries.shape[0],
        rows=table.shape[0], width=table.shape[1], first_id=first_id, indptr=<int64_t*>indptr.data,
        excluded=<int64_t*>excluded.data, ids=<int64_t*>ids.data, scores=scores.data,
        stripes=ids.shape[0], k=ids.shape[2], nan_ids=<int64_t*>nan_ids.data, scratch=NULL)
    cdef Py_ssize_t itemsize = table.itemsize, blocks = ceil_div(search.count, BLOCK)
    cdef Py_ssize_t tasks = blocks * search.stripes
    cdef int team = team_size(tasks, blocks * search.rows * search.width)
    _owner = allocate(team * search.width * BLOCK * itemsize, &search.scratch)
    with nogil:
        run(float32_task if itemsize == 4 else float64_task, &search, tasks, team)


cdef void merge_heaps(real* scores, int64_t* ids, Py_ssize_t stripes, Py_ssize_t count,
                      Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t _, stripe, i
    cdef real score
    cdef int64_t id
    for _ in range(count):
        for stripe in range(1, stripes):
            for i in range(stripe * count * k, stripe * count * k + k):
                if beats(scores[i], ids[i], scores[0], ids[0]):
                    replace_worst(scores, ids, k, scores[i], ids[i])
        for i in range(k - 1, 0, -1):  # heapsort
            score, id = scores[i], ids[i]
            scores[i], ids[i] = scores[0], ids[0]
            replace_worst(scores, ids, i, score, id)
        scores += k
        ids += k


def merge_and_sort(cnp.ndarray ids, cnp.ndarray scores):
    """Leave each query's best entries, best first, in the first stripe of `search_rows`' heaps."""
    cdef Py_ssize_t stripes = ids.shape[0], count = ids.shape[1], k = ids.shape[2]
    cdef bint in_float32 = scores.itemsize == 4
    with nogil:
        if in_float32:
            merge_heaps(<float*>scores.data, <int64_t*>ids.data, stripes, count, k)
        else:
            merge_heaps(<double*>scores.data, <int64_t*>ids.data, stripes, count, k)
