"""The driver of every pointwise loss: weights, reductions, broadcasting and threads."""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from .formula cimport (ALL_CURVATURES, ALL_SLOPES, CURVATURE, DX, DXX, LOSS, LOSS_ONLY, PITCH,
                       SLOPE, TERMS, Block, Sweep, Wanted)
from ..arrays.jobs cimport (ARRAYS, BLOCK, GRADIENT, OPTIONS, PRODUCT, TASK, VALUE, Domain, Outcome,
                    Request, any_outside, conclude, fail, fresh_outcome, is_outside,
                    item_factors, stiffen, unpack_formula, unpack_request)
from ..arrays.operands cimport (Frame, Operand, allocate, bind, ceil_div, frame_like, move_axis, read,
                        store, window, write)
from ..simd.sums cimport add_block, block_sum, is_moderate
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport fma, real, select, times

cnp.import_array()

# Rows of a thread's scratch memory, after the formula's terms.
cdef enum:
    ARRAY_ROW = TERMS
    VECTOR_ROW = ARRAY_ROW + ARRAYS
    WEIGHT_ROW = VECTOR_ROW + ARRAYS
    FACTOR_ROW = WEIGHT_ROW + 1
    RESULT_ROW = FACTOR_ROW + 1
    SCRATCH = (RESULT_ROW + 1) * PITCH + 8

cdef struct Job:
    Sweep sweep
    Wanted wanted
    Request request
    double option[OPTIONS]
    Domain domain[ARRAYS]
    Operand array[ARRAYS]
    Operand vector[ARRAYS]
    Operand out[ARRAYS]
    Py_ssize_t size
    Outcome* outcomes

# Sums the derivative of a broadcast array, with the items visited as (outer, repeats, inner).
cdef struct Fold:
    Job* job
    int array
    Operand out  # over (outer, inner)
    Py_ssize_t outer, repeats, inner
    # A task takes `group` of outer, `chunk` of repeats and up to BLOCK of inner.
    Py_ssize_t group, chunk, chunks, tiles
    double* partial  # (chunks, outer, inner), if there is more than one chunk


cdef inline int second_term(int j, int k) noexcept nogil:
    """The term that holds the derivative by arrays j and k."""
    return DXX + j + k + (min(j, k) > 0)


cdef bint in_domain(const Job* job, const Block* block, const real* weight, Py_ssize_t start,
                    Outcome* outcome) noexcept nogil:
    cdef const real* x
    cdef Py_ssize_t i
    cdef int k
    for k in range(ARRAYS):
        x = <const real*>block.array[k]
        if job.domain[k].bounded and any_outside(&job.domain[k], x, block.n):
            for i in range(block.n):
                if is_outside(&job.domain[k], x[i]) & (weight[i] != 0 if weight else True):
                    fail(outcome, k, start + i)
                    break
    return not outcome.failed


cdef inline bint any_nan(const real* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef int count = 0
    for i in range(n):
        count += x[i] != x[i]
    return count != 0


cdef void spread_nans(const Block* block, real* terms) noexcept nogil:
    """A NaN reaches every term of its item, even those whose formula does not look at it."""
    cdef const real* x
    cdef real* row
    cdef Py_ssize_t i
    cdef int k, term
    for k in range(ARRAYS):
        x = <const real*>block.array[k]
        for term in range(TERMS):
            row = <real*>(block.loss if term == LOSS else block.slope if term == DX
                          else terms + term * PITCH)
            for i in range(block.n):
                row[i] = select(x[i] == x[i], row[i], x[i])


cdef void combine(real** vector, real** terms, Py_ssize_t n, real* to) noexcept nogil:
    """The sum of vector * term over the arrays that have a vector."""
    cdef Py_ssize_t i
    cdef int k
    cdef bint first = True
    for k in range(ARRAYS):
        if vector[k] and first:
            first = False
            for i in range(n):
                to[i] = vector[k][i] * terms[k][i]
        elif vector[k]:
            for i in range(n):
                to[i] = fma(vector[k][i], terms[k][i], to[i])


cdef void apply_factors(const real* factor, real scale, const real* x, Py_ssize_t n,
                        real* to) noexcept nogil:
    cdef Py_ssize_t i
    if factor:
        for i in range(n):
            to[i] = times(factor[i], x[i])
    else:
        for i in range(n):
            to[i] = times(scale, x[i])


cdef bint try_block(const Job* job, real* scratch, Py_ssize_t start, Py_ssize_t n,
                    Outcome* outcome, int folded, double* unfolded) noexcept nogil:
    """Compute n items. Returns False if float32 did not hold them.

    With `unfolded`, the derivative for array `folded` goes there instead of to its output.
    """
    cdef const Request* request = &job.request
    cdef Block block
    cdef real* vector[ARRAYS]
    cdef real* terms[ARRAYS]
    cdef real* weight = NULL
    cdef real* loss = scratch
    cdef real* derivative
    cdef real* result
    cdef const real* factor = NULL
    cdef Py_ssize_t i
    cdef int j, k

    block.wanted, block.wide, block.n = job.wanted, sizeof(real) == 8, n
    block.option, block.terms = <double*>job.option, scratch
    for k in range(ARRAYS):
        block.array[k] = block.array[0] if k and not job.array[k].data else read(
            &job.array[k], start, n, scratch + (ARRAY_ROW + k) * PITCH)
    if request.weight.data:
        weight = read(&request.weight, start, n, scratch + WEIGHT_ROW * PITCH)
    if request.order != VALUE:
        factor = item_factors(request, weight, start, n, scratch + FACTOR_ROW * PITCH)
    if request.values.data:
        loss = window(&request.values, start, loss)

    # In the commonest call the formula's own loop writes the finished gradient.
    cdef bint direct = job.wanted == SLOPE and not (factor or unfolded) and request.scale != 0
    block.loss, block.slope, block.scale = loss, scratch + DX * PITCH, 1
    if direct:
        block.slope = window(&job.out[0], start, <real*>block.slope)
        block.scale = request.scale
    job.sweep(&block)
    # Checked second, since the formula can compute while it waits for memory.
    if not in_domain(job, &block, weight, start, outcome):
        return True
    if block.saw_nan or (job.array[2].data and any_nan(<const real*>block.array[2], n)):
        spread_nans(&block, scratch)

    if request.order == PRODUCT:
        for k in range(ARRAYS):
            terms[k] = scratch + (DX + k) * PITCH
            vector[k] = NULL
            if job.vector[k].data:
                vector[k] = read(&job.vector[k], start, n, scratch + (VECTOR_ROW + k) * PITCH)
        combine(&vector[0], &terms[0], n, loss)
        stiffen(&request.newton, <const real*>block.array[0], <const real*>block.array[1], terms[0],
                scratch + DXX * PITCH, n)
    if weight:
        apply_factors(weight, <real>1, loss, n, loss)
    cdef double total = block_sum(loss, n)
    if real is float:
        if not is_moderate(total):
            return False
    add_block(&outcome.total, total, loss, n)
    if request.values.data:
        write(&request.values, start, n, loss)

    if direct:
        write(&job.out[0], start, n, <real*>block.slope)
        return True
    for k in range(ARRAYS):
        if not (k == folded if unfolded else job.out[k].data != NULL):
            continue
        derivative = scratch + (DX + k) * PITCH
        if request.order == PRODUCT:
            for j in range(ARRAYS):
                terms[j] = scratch + second_term(j, k) * PITCH
            combine(&vector[0], &terms[0], n, derivative)
        result = window(&job.out[k], start, scratch + RESULT_ROW * PITCH)
        apply_factors(factor, <real>request.scale, derivative, n, result)
        if unfolded:
            for i in range(n):
                unfolded[i] = result[i]
        else:
            write(&job.out[k], start, n, result)
    return True


cdef void do_block(const Job* job, Py_ssize_t start, Py_ssize_t n, Outcome* outcome, int folded,
                   double* unfolded) noexcept nogil:
    cdef double memory[SCRATCH]
    cdef double* scratch = memory + (-<size_t>&memory[0]) % 64 // sizeof(double)
    # An item can overflow float32 although the mean and the scaled gradient fit.
    if job.request.wide or not try_block(job, <float*>scratch, start, n, outcome, folded, unfolded):
        try_block(job, scratch, start, n, outcome, folded, unfolded)


cdef void item_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Outcome outcome = fresh_outcome()
    cdef Py_ssize_t start = task * TASK, end = min(start + TASK, job.size)
    while start < end and not outcome.failed:
        do_block(job, start, min(end - start, <Py_ssize_t>BLOCK), &outcome, 0, NULL)
        start += BLOCK
    job.outcomes[task] = outcome


cdef void fold_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Fold* fold = <Fold*>context
    cdef Outcome outcome = fresh_outcome()
    cdef double sums[BLOCK]
    cdef double unfolded[BLOCK]
    cdef Py_ssize_t tile = task % fold.tiles * BLOCK
    cdef Py_ssize_t chunk = task // fold.tiles % fold.chunks
    cdef Py_ssize_t first = task // fold.tiles // fold.chunks * fold.group
    cdef Py_ssize_t width = min(fold.inner - tile, <Py_ssize_t>BLOCK)
    cdef Py_ssize_t repeats = min(fold.repeats - chunk * fold.chunk, fold.chunk)
    cdef Py_ssize_t group = min(fold.outer - first, fold.group)
    # The task's items are rows of `width`, `repeats` of them to each row of sums.
    cdef Py_ssize_t start = (first * fold.repeats + chunk * fold.chunk) * fold.inner + tile
    cdef Py_ssize_t i, rows, length, used, left = group * repeats, summed = 0
    cdef double* into = sums
    memset(sums, 0, group * width * sizeof(double))
    while left:
        rows = min(left, BLOCK // width) if fold.tiles == 1 else 1
        do_block(fold.job, start, rows * width, &outcome, fold.array, unfolded)
        start += rows * fold.inner
        left -= rows
        used = 0
        while used < rows:
            length = 1
            if width == 1:
                length = min(rows - used, repeats - summed)
                into[0] += block_sum(&unfolded[used], length)
            else:
                for i in range(width):
                    into[i] += unfolded[used * width + i]
            used += length
            summed += length
            if summed == repeats:
                summed = 0
                into += width
    start = first * fold.inner + tile
    if fold.chunks == 1:
        store(&fold.out, start, group * width, &sums[0])
    else:
        memcpy(fold.partial + chunk * fold.outer * fold.inner + start, sums, width * sizeof(double))


cdef int prepare(Job* job, const Frame* frame, list arrays, object request) except -1:
    cdef list vectors = request.vectors
    cdef int k
    unpack_request(&job.request, request, frame)
    job.size = frame.size
    for k in range(ARRAYS):
        bind(&job.array[k], arrays[k] if k < len(arrays) else None, frame)
        bind(&job.vector[k], vectors[k] if k < len(vectors) else None, frame)
        bind(&job.out[k], None, frame)
    return 0


cdef Wanted terms_needed(const Job* job, bint beyond_first) noexcept:
    """`beyond_first`: whether a derivative for any but the first array is asked for."""
    if job.request.order == PRODUCT:
        beyond_first = beyond_first or job.vector[1].data or job.vector[2].data
        return ALL_CURVATURES if beyond_first else CURVATURE
    if job.request.order == GRADIENT and beyond_first:
        return ALL_SLOPES
    return SLOPE if job.out[0].data else LOSS_ONLY


cdef int sum_back(Job* job, Frame frame, list arrays, object request, int array) except -1:
    """Compute the derivative for an array that was broadcast."""
    cdef cnp.ndarray out = request.outs[array]
    cdef Frame kept = frame
    cdef Fold fold
    cdef int k, axis, missing = frame.ndim - out.ndim, placed = 0, last = frame.ndim - 1
    cdef Py_ssize_t i, chunk, count
    for axis in range(frame.ndim):
        kept.shape[axis] = out.shape[axis - missing] if axis >= missing else 1
    fold.inner = fold.outer = 1
    while kept.shape[frame.order[last]] == frame.shape[frame.order[last]]:
        fold.inner *= frame.shape[frame.order[last]]
        last -= 1
    for k in range(last):
        axis = frame.order[k]
        if kept.shape[axis] == frame.shape[axis]:
            fold.outer *= frame.shape[axis]
            move_axis(&frame, axis, placed)
            placed += 1
    count = fold.outer * fold.inner
    fold.repeats = frame.size // count
    fold.job, fold.array = job, array
    bind(&fold.out, out, &kept)
    prepare(job, &frame, arrays, request)
    bind(&job.request.values, None, &frame)
    job.wanted = terms_needed(job, array > 0)
    job.wanted = SLOPE if job.wanted == LOSS_ONLY else job.wanted

    # Chunks of at least BLOCK repeats keep the partial sums under 1% of the arrays.
    fold.tiles = ceil_div(fold.inner, BLOCK)
    fold.chunk = max(<Py_ssize_t>BLOCK, TASK // fold.inner)
    fold.chunks = ceil_div(fold.repeats, fold.chunk)
    fold.group = max(1, min(BLOCK // fold.inner, TASK // (fold.repeats * fold.inner)))
    cdef Py_ssize_t tasks = ceil_div(fold.outer, fold.group) * fold.chunks * fold.tiles
    _owner = allocate((fold.chunks > 1) * fold.chunks * count * sizeof(double),
                      <void**>&fold.partial)
    with nogil:
        run(fold_task, &fold, tasks, team_size(tasks, frame.size))
        if fold.chunks > 1:
            for chunk in range(1, fold.chunks):
                for i in range(count):
                    fold.partial[i] += fold.partial[chunk * count + i]
            store(&fold.out, 0, count, fold.partial)
    return 0


def evaluate(formula, list arrays, cnp.ndarray lead, request):
    """Fill the request's outputs and return its reduced value. `lead` has the items' shape."""
    cdef Job job
    cdef Frame frame
    cdef list outs = request.outs
    cdef int k
    frame_like(&frame, lead)
    job.sweep = <Sweep>unpack_formula(formula, job.option, job.domain)
    prepare(&job, &frame, arrays, request)
    broadcast = []
    for k in range(len(outs)):
        if outs[k] is None:
            continue
        if cnp.PyArray_SIZE(<cnp.ndarray>outs[k]) == frame.size:
            bind(&job.out[k], outs[k], &frame)
        else:
            broadcast.append(k)
    job.wanted = terms_needed(&job, job.out[1].data or job.out[2].data)

    cdef Py_ssize_t tasks = ceil_div(frame.size, TASK)
    _owner = allocate(tasks * sizeof(Outcome), <void**>&job.outcomes)
    with nogil:
        run(item_task, &job, tasks, team_size(tasks, frame.size))
    value = conclude(job.outcomes, tasks, request.divisor, &frame)
    for k in range(ARRAYS):  # checked by now
        job.domain[k].bounded = False
    for k in broadcast:
        if frame.size:
            sum_back(&job, frame, arrays, request, k)
        else:
            outs[k].view(f"u{outs[k].itemsize}").fill(0)
    return value
