"""A float32 matrix product on our own threads.

Scoring against shared negatives alternates small products with other kernels, so a BLAS's threads
would spend much of the time fighting ours. A task is a block of rows and a panel of columns. Each
element is summed in the same order on any number of threads.
"""

cimport numpy as cnp
from libc.string cimport memset

from ..arrays.operands cimport CACHE_LINE, allocate, ceil_div
from ..runtime.threads cimport run, team_size
from ..simd.short_rows cimport (REGISTER_VECTORS, Vector, fma_vector, load_vector, store_vector,
                                vector_of)

cnp.import_array()

cdef enum:
    # The sums of ROWS by PANEL elements stay in registers, and DEPTH rows of a panel in the cache.
    ROWS = 6
    DEPTH = 128
    MOST_VECTORS = 4

cdef struct Matmul:
    const float* a
    const float* b
    float* out
    Py_ssize_t rows, depth, columns
    Py_ssize_t a_row, a_column, b_row, out_row  # strides, in elements
    bint adds
    Py_ssize_t per_task, panels
    float* scratch


cdef inline Py_ssize_t panel_width() noexcept nogil:
    return 16 * REGISTER_VECTORS


cdef inline void multiply_block(const float** a, Py_ssize_t step, const float* panel,
                                Py_ssize_t depth, float* to) noexcept nogil:
    cdef Vector sums[ROWS * MOST_VECTORS]
    cdef Vector factor
    cdef Py_ssize_t k, r, j
    for r in range(ROWS * REGISTER_VECTORS):
        sums[r] = vector_of(0)
    for k in range(depth):
        for r in range(ROWS):
            factor = vector_of(a[r][k * step])
            for j in range(REGISTER_VECTORS):
                sums[r * REGISTER_VECTORS + j] = fma_vector(
                    factor, load_vector(panel + k * panel_width() + 16 * j),
                    sums[r * REGISTER_VECTORS + j])
    for r in range(ROWS * REGISTER_VECTORS):
        store_vector(to + 16 * r, sums[r])


cdef inline void copy_or_add(const float* x, Py_ssize_t n, bint adds, float* out) noexcept nogil:
    cdef Py_ssize_t j
    if adds:
        for j in range(n):
            out[j] += x[j]
    else:
        for j in range(n):
            out[j] = x[j]


cdef void task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Matmul* mm = <Matmul*>context
    cdef float* panel = mm.scratch + thread * (DEPTH + ROWS) * panel_width()
    cdef float* sums = panel + DEPTH * panel_width()
    cdef const float* a[ROWS]
    cdef Py_ssize_t k, r, row, depth, done = 0, column = index % mm.panels * panel_width()
    cdef Py_ssize_t first = index // mm.panels * mm.per_task
    cdef Py_ssize_t end = min(first + mm.per_task, mm.rows)
    cdef Py_ssize_t width = min(panel_width(), mm.columns - column)
    if width < panel_width():
        memset(panel, 0, DEPTH * panel_width() * sizeof(float))
    while done < mm.depth:
        depth, row = min(<Py_ssize_t>DEPTH, mm.depth - done), first
        for k in range(depth):
            copy_or_add(mm.b + (done + k) * mm.b_row + column, width, False,
                        panel + k * panel_width())
        while row < end:
            for r in range(ROWS):  # past the end, the last row again
                a[r] = mm.a + min(row + r, end - 1) * mm.a_row + done * mm.a_column
            multiply_block(a, mm.a_column, panel, depth, sums)
            for r in range(min(<Py_ssize_t>ROWS, end - row)):
                copy_or_add(sums + r * panel_width(), width, mm.adds or done > 0,
                            mm.out + (row + r) * mm.out_row + column)
            row += ROWS
        done += depth


def multiply(cnp.ndarray out, cnp.ndarray a, cnp.ndarray b, bint adds):
    """out = a @ b, or out += a @ b. The rows of `b` and `out` are contiguous, and `b` has some."""
    cdef Matmul mm = Matmul(
        a=<float*>a.data, b=<float*>b.data, out=<float*>out.data, rows=a.shape[0], depth=a.shape[1],
        columns=b.shape[1], a_row=a.strides[0] // 4, a_column=a.strides[1] // 4,
        b_row=b.strides[0] // 4, out_row=out.strides[0] // 4, adds=adds, per_task=0,
        panels=ceil_div(b.shape[1], panel_width()), scratch=NULL)
    cdef int team = team_size(mm.rows * mm.panels, mm.rows * mm.depth * mm.columns // 16)
    cdef Py_ssize_t blocks = max(ceil_div(team, max(mm.panels, 1)), ceil_div(mm.rows, 192))
    # Where it can, a thread keeps the rows that it has in the steps before and after.
    blocks = max(blocks, min(<Py_ssize_t>team, mm.rows // 48))
    mm.per_task = ROWS * max(ceil_div(mm.rows, blocks * ROWS), 1)
    _owner = allocate(team * (DEPTH + ROWS) * REGISTER_VECTORS * CACHE_LINE, <void**>&mm.scratch)
    with nogil:
        run(task, &mm, ceil_div(mm.rows, mm.per_task) * mm.panels, team)
