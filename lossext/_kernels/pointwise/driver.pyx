"""The kernel of every loss that has one item per element.

Items are visited in the order of the leading array's memory, and cut into tasks of TASK items. A
task works through them a block at a time: it reads the arrays, runs the formula's loop, and weighs
and writes its terms. The tasks' sums are added in order.

The derivative of a broadcast array is a sum over its repeats, which takes a second pass.
"""

import numpy as np

from ..._core import elementwise
from ..._core.kernel import Kernel
from ..._core.weights import check_broadcasts, total_sample_weight
from .. import BadElement

cimport numpy as cnp
from libc.math cimport INFINITY

from ..._core.batch cimport Batch, new_batch
from ..arrays.formulas cimport ARRAYS, Bounds, Options, any_outside, is_outside
from ..arrays.intake cimport float_type, largest
from ..arrays.operands cimport (Frame, Operand, allocate, bind, ceil_div, frame_like, load, read,
                                window, write)
from ..arrays.outcomes cimport BLOCK, TASK, Outcome, conclude, fail, fresh_outcome
from ..arrays.repeats cimport RepeatSum, plan_repeats, sum_repeats
from ..arrays.request cimport (DIAGONAL, HVP, VALUE, BoundRequest, Request, bind_request,
                               is_second_order, item_factors, slot)
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport add_block, block_sum, is_moderate
from ..simd.vmath cimport fma, magnitude, real, times
from .formula cimport (ALL_GRADIENTS, ALL_HESSIANS, DX, DXX, INPUT_GRADIENT, INPUT_HESSIAN,
                       LOSS_ONLY, STRIDE, TERMS, WHOLE, Block, Loops, Mode, PointwiseFormula)

cnp.import_array()

# Rows of a thread's scratch memory. The formula's terms and work rows come last.
cdef enum:
    ARRAY_ROW = 0
    VECTOR_ROW = ARRAY_ROW + ARRAYS
    WEIGHT_ROW = VECTOR_ROW + ARRAYS
    FACTOR_ROW = WEIGHT_ROW + 1
    RESULT_ROW = FACTOR_ROW + 1
    TERM_ROW = RESULT_ROW + 1

cdef struct PointwiseCall:
    Loops loops
    const Options* options
    const Bounds* bounds  # of each array; NULL once they have been checked
    Mode mode
    BoundRequest request
    Operand array[ARRAYS]
    Operand vector[ARRAYS]
    Operand out[ARRAYS]  # receive the derivatives of the request's order
    Operand gradient  # with respect to x, where DIAGONAL asks for that too
    int summed  # in a second pass, the array whose derivative goes to sum_repeats
    Py_ssize_t size
    char* scratch
    Py_ssize_t thread_bytes
    Outcome* outcomes


class PointwiseKernel(Kernel):
    """The arrays broadcast when the result has the shape of one of them."""

    formula: PointwiseFormula
    pos_weight: object = None  # the formula's third array, if it is an option

    def check(self, tuple arrays, cnp.ndarray weight):
        cdef cnp.ndarray lead = largest(self.names, arrays)
        if self.pos_weight is not None:
            check_broadcasts("pos_weight", self.pos_weight, (<object>lead).shape)
        if weight is None:
            return new_batch(arrays, lead, None, cnp.PyArray_SIZE(lead))
        return new_batch(arrays, lead, weight, self.total_weight(weight, (<object>lead).shape))

    def item_shape(self, arrays):
        return largest(self.names, arrays).shape

    def total_weight(self, cnp.ndarray weight, tuple shape):
        return total_sample_weight(weight, shape)

    def compute(self, Batch batch not None, Request request not None):
        arrays = batch.arrays if self.pos_weight is None else (*batch.arrays, self.pos_weight)
        try:
            return evaluate(self.formula, arrays, batch.like, request)
        except BadElement as bad:
            raise self.domain_error(self.formula, batch, bad) from None

    def can_accumulate(self, Batch batch not None, Request request not None):
        outs = request.gradients + request.products
        return all([out is None or out.size == batch.like.size for out in outs])

    def save_hessian(self, Batch batch not None, Request request not None):
        """Its diagonal is the whole of it."""
        diagonal = np.empty_like(batch.arrays[0], batch.precision)
        self.compute(batch, request.replace(order=DIAGONAL, products=(diagonal,)))
        dtype = float_type(batch.arrays[0])
        return lambda vector: elementwise.multiply(diagonal, vector, np.empty_like(vector, dtype))


cpdef double evaluate(PointwiseFormula formula, tuple arrays, cnp.ndarray lead,
                      Request request) except? -1:
    """Fill the request's outputs and return its reduced value. Raises BadElement.

    `lead` has the items' shape. The arrays, the vectors and the weights broadcast to it, and each
    derivative has its own array's shape.
    """
    cdef PointwiseCall call
    cdef Frame frame
    cdef cnp.ndarray out
    cdef int k
    frame_like(&frame, lead)
    bind_inputs(&call, formula, arrays, request, &frame)
    cdef tuple outs = request.products if is_second_order(request.order) else request.gradients
    if request.order == DIAGONAL:
        bind(&call.gradient, slot(request.gradients, 0), &frame)
    for k in range(len(outs)):
        out = outs[k]
        if out is not None and cnp.PyArray_SIZE(out) == frame.size:
            bind(&call.out[k], out, &frame)
    call.mode = mode_for(&call, call.out[0].data != NULL, call.out[1].data or call.out[2].data)

    cdef Py_ssize_t tasks = ceil_div(frame.size, TASK)
    cdef int team = team_size(tasks, frame.size * (1 + formula.work_rows // 2))
    _owner = allocate(team * call.thread_bytes + tasks * sizeof(Outcome), <void**>&call.scratch)
    call.outcomes = <Outcome*>(call.scratch + team * call.thread_bytes)
    with nogil:
        run(run_task, &call, tasks, team)
    value = conclude(call.outcomes, tasks, request.divisor, &frame)

    for k in range(len(outs)):
        out = outs[k]
        if out is not None and cnp.PyArray_SIZE(out) != frame.size:
            sum_derivative(formula, arrays, request, frame, k, out)
    return value


cdef int sum_derivative(PointwiseFormula formula, tuple arrays, Request request, Frame frame,
                        int array, cnp.ndarray out) except -1:
    """The second pass, for one broadcast array."""
    cdef PointwiseCall call
    cdef RepeatSum cut
    if not frame.size:
        out[...] = np.zeros((), out.dtype)
        return 0
    plan_repeats(&cut, &frame, out)
    bind_inputs(&call, formula, arrays, request, &frame)
    bind(&call.request.values, None, &frame)
    call.bounds, call.summed, call.mode = NULL, array, mode_for(&call, True, array > 0)
    cdef int team = team_size(cut.tasks, frame.size)
    _owner = allocate(team * call.thread_bytes, <void**>&call.scratch)
    return sum_repeats(&cut, find_terms, &call, team)


cdef void bind_inputs(PointwiseCall* call, PointwiseFormula formula, tuple arrays, Request request,
                      const Frame* frame) noexcept:
    cdef int k
    call.loops, call.options, call.bounds = formula.loops, &formula.options, formula.bounds
    call.size = frame.size
    call.thread_bytes = (TERM_ROW + TERMS + formula.work_rows) * STRIDE * sizeof(double)
    bind_request(&call.request, request, frame)
    bind(&call.gradient, None, frame)
    for k in range(ARRAYS):
        bind(&call.array[k], slot(arrays, k), frame)
        bind(&call.vector[k], slot(request.vectors, k), frame)
        bind(&call.out[k], None, frame)


cdef Mode mode_for(const PointwiseCall* call, bint wrt_input, bint wrt_others) noexcept:
    if is_second_order(call.request.order):
        wrt_others = wrt_others or call.vector[1].data or call.vector[2].data
        return ALL_HESSIANS if wrt_others else INPUT_HESSIAN
    return ALL_GRADIENTS if wrt_others else INPUT_GRADIENT if wrt_input else LOSS_ONLY


# ---- tasks and blocks

cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const PointwiseCall* call = <PointwiseCall*>context
    cdef Outcome outcome = fresh_outcome()
    cdef Py_ssize_t start = task * TASK, end = min(start + TASK, call.size)
    while start < end and not outcome.failed:
        run_block(call, thread, start, min(end - start, <Py_ssize_t>BLOCK), &outcome, NULL)
        start += BLOCK
    call.outcomes[task] = outcome


cdef void find_terms(void* context, int thread, Py_ssize_t start, Py_ssize_t n,
                     double* to) noexcept nogil:
    cdef Outcome unused = fresh_outcome()
    run_block(<PointwiseCall*>context, thread, start, n, &unused, to)


cdef void run_block(const PointwiseCall* call, int thread, Py_ssize_t start, Py_ssize_t n,
                    Outcome* outcome, double* to_sum) noexcept nogil:
    cdef char* scratch = call.scratch + thread * call.thread_bytes
    # An item can overflow float32 although the mean and the scaled gradient fit.
    if call.request.in_float64 or not try_block(call, <float*>scratch, start, n, outcome, to_sum):
        try_block(call, <double*>scratch, start, n, outcome, to_sum)


cdef bint try_block(const PointwiseCall* call, real* scratch, Py_ssize_t start, Py_ssize_t n,
                    Outcome* outcome, double* to_sum) noexcept nogil:
    """Compute n items. Returns False if float32 did not hold them."""
    cdef const BoundRequest* request = &call.request
    cdef Block block
    cdef real* vector[ARRAYS]
    cdef real* terms = scratch + TERM_ROW * STRIDE
    cdef real* value = terms
    cdef const real* weight = NULL
    cdef const real* factor = NULL
    cdef bint is_whole = n % WHOLE == 0  # or else the loop must work in padded buffers
    cdef int k

    # 1. Read.
    for k in range(ARRAYS):
        block.array[k] = block.array[0] if k and not call.array[k].data else read_padded(
            &call.array[k], start, n, scratch + (ARRAY_ROW + k) * STRIDE)
    if request.weight.data:
        weight = read(&request.weight, start, n, scratch + WEIGHT_ROW * STRIDE)
    if request.order != VALUE:
        factor = item_factors(request, weight, start, n, scratch + FACTOR_ROW * STRIDE)
    if request.values.data and is_whole:
        value = window(&request.values, start, value)

    # 2. Run the formula. In the commonest call its own loop writes the finished gradient.
    block.mode, block.in_float64, block.n = call.mode, sizeof(real) == 8, ceil_div(n, WHOLE) * WHOLE
    block.options, block.terms = call.options, terms
    block.loss, block.gradient, block.scale = value, terms + DX * STRIDE, 1
    cdef bint finished = (call.mode == INPUT_GRADIENT and is_whole and not (factor or to_sum)
                          and request.scale != 0 and not request.accumulate)
    if finished:
        block.gradient = window(&call.out[0], start, <real*>block.gradient)
        block.scale = request.scale
    call.loops(&block)
    # Checked second, since the formula can compute while it waits for memory.
    if call.bounds and not within_bounds(call, &block, weight, start, n, outcome):
        return True

    # 3. Weigh and sum the values.
    if request.order == HVP:
        find_jvp(call, scratch, start, n, &vector[0], value)
    elif request.order == DIAGONAL:  # which has no value; this one shows whether float32 held
        apply_factors(<real*>NULL, <real>1, terms + DX * STRIDE, n, value)
    if weight:
        apply_factors(weight, <real>1, value, n, value)
    cdef double total = block_sum(value, n)
    if block.saw_nan and total != total and not overflowed(&block, value, n):
        outcome.total.plain = total
    elif sizeof(real) == 4 and not is_moderate(total):
        return False
    else:
        add_block(&outcome.total, total, value, n)

    # 4. Write.
    if request.values.data:
        write(&request.values, start, n, value)
    if finished:
        write(&call.out[0], start, n, <real*>block.gradient)
    elif request.order != VALUE:
        write_derivatives(call, scratch, &vector[0], factor, start, n, to_sum)
    return True


cdef inline const real* read_padded(const Operand* array, Py_ssize_t start, Py_ssize_t n,
                                    real* buffer) noexcept nogil:
    """As `read`, with ones up to a multiple of WHOLE."""
    cdef Py_ssize_t i
    if n % WHOLE == 0:
        return read(array, start, n, buffer)
    for i in range(WHOLE):
        buffer[n - n % WHOLE + i] = 1
    load(array, start, n, buffer)
    return buffer


cdef bint within_bounds(const PointwiseCall* call, const Block* block, const real* weight,
                        Py_ssize_t start, Py_ssize_t n, Outcome* outcome) noexcept nogil:
    cdef const real* x
    cdef Py_ssize_t i
    cdef int k
    for k in range(ARRAYS):
        x = <const real*>block.array[k]
        if call.bounds[k].bounded and any_outside(&call.bounds[k], x, n):
            for i in range(n):
                if is_outside(&call.bounds[k], x[i]) & (weight[i] != 0 if weight else True):
                    fail(outcome, k, start + i)
                    break
    return not outcome.failed


cdef bint overflowed(const Block* block, const real* value, Py_ssize_t n) noexcept nogil:
    """Whether an item that holds no NaN has a value that is not finite."""
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef const real* z = <const real*>block.array[2]
    cdef Py_ssize_t i
    cdef int count = 0
    for i in range(n):
        count += ((x[i] == x[i]) & (t[i] == t[i]) & (z[i] == z[i])
                  & (not magnitude(value[i]) < <real>INFINITY))
    return count != 0


# ---- derivatives from the terms

cdef void apply_factors(const real* factor, real scale, const real* x, Py_ssize_t n,
                        real* to) noexcept nogil:
    cdef Py_ssize_t i
    if factor:
        for i in range(n):
            to[i] = times(factor[i], x[i])
    else:
        for i in range(n):
            to[i] = times(scale, x[i])


cdef void along_vectors(real** vector, real** terms, Py_ssize_t n, real* to) noexcept nogil:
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


cdef void find_jvp(const PointwiseCall* call, real* scratch, Py_ssize_t start, Py_ssize_t n,
                   real** vector, real* to) noexcept nogil:
    """Read the vectors, and find their dot product with each item's gradient."""
    cdef real* gradients[ARRAYS]
    cdef int k
    for k in range(ARRAYS):
        gradients[k] = scratch + (TERM_ROW + DX + k) * STRIDE
        vector[k] = NULL
        if call.vector[k].data:
            vector[k] = read(&call.vector[k], start, n, scratch + (VECTOR_ROW + k) * STRIDE)
    along_vectors(vector, &gradients[0], n, to)


cdef real* find_derivative(const PointwiseCall* call, real* terms, real** vector, int array,
                           Py_ssize_t n) noexcept nogil:
    """The row that holds an array's derivative of the request's order, before any factor."""
    cdef real* hessians[ARRAYS]
    cdef real* row = terms + (DX + array) * STRIDE
    cdef int j
    if call.request.order == DIAGONAL:
        return terms + DXX * STRIDE
    if call.request.order == HVP:
        for j in range(ARRAYS):  # the term of arrays j and `array`, in the upper triangle
            hessians[j] = terms + (DXX + j + array + (min(j, array) > 0)) * STRIDE
        along_vectors(vector, &hessians[0], n, row)
    return row


cdef void write_scaled(const PointwiseCall* call, const Operand* out, const real* factor,
                       const real* derivative, Py_ssize_t start, Py_ssize_t n,
                       real* scratch) noexcept nogil:
    cdef real* buffer = scratch + RESULT_ROW * STRIDE
    cdef real* result = window(out, start, buffer)
    cdef Py_ssize_t i
    if call.request.accumulate:  # the arrays' rows are free by now
        result = read(out, start, n, scratch + ARRAY_ROW * STRIDE)
        apply_factors(factor, <real>call.request.scale, derivative, n, buffer)
        for i in range(n):
            result[i] += buffer[i]
    else:
        apply_factors(factor, <real>call.request.scale, derivative, n, result)
    write(out, start, n, result)


cdef void write_derivatives(const PointwiseCall* call, real* scratch, real** vector,
                            const real* factor, Py_ssize_t start, Py_ssize_t n,
                            double* to_sum) noexcept nogil:
    cdef real* terms = scratch + TERM_ROW * STRIDE
    cdef real* buffer = scratch + RESULT_ROW * STRIDE
    cdef Py_ssize_t i
    cdef int k
    if to_sum:
        apply_factors(factor, <real>call.request.scale,
                      find_derivative(call, terms, vector, call.summed, n), n, buffer)
        for i in range(n):
            to_sum[i] = buffer[i]
        return
    if call.gradient.data:
        write_scaled(call, &call.gradient, factor, terms + DX * STRIDE, start, n, scratch)
    for k in range(ARRAYS):
        if call.out[k].data:
            write_scaled(call, &call.out[k], factor, find_derivative(call, terms, vector, k, n),
                         start, n, scratch)
