"""The kernel of every loss that has one item per element.

Items are visited in the order of the leading array's memory, and cut into tasks of TASK items. A
task works through them a block at a time: it reads the arrays, runs the formula's loop, and weighs
and writes its terms. The tasks' sums are added in order.

The derivative of a broadcast array is a sum over its repeats. A scalar's is summed as the values
are, and any other takes a second pass.

A set of arrays is an int with a bit for each.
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
                                store, window, write)
from ..arrays.outcomes cimport BLOCK, Outcome, TASK, conclude, fail, fresh_outcome
from ..arrays.repeats cimport RepeatSum, plan_repeats, sum_repeats
from ..arrays.request cimport (BoundRequest, DIAGONAL, HVP, Request, VALUE, bind_request,
                               is_second_order, item_factors, slot)
from ..runtime.threads cimport run, team_size
from ..simd.sums cimport add_block, block_sum, is_moderate
from ..simd.vmath cimport fma, real, times
from .formula cimport (ALL_GRADIENTS, ALL_HESSIANS, Block, DX, DXX, INPUT_GRADIENT, INPUT_HESSIAN,
                       LOSS, LOSS_ONLY, Loops, MOST_ARRAYS, Mode, PointwiseFormula, STRIDE, TermSet,
                       WHOLE, hessian_term, mark_nans)

cnp.import_array()

# Rows of a thread's scratch memory. The formula's own rows follow those of its arrays.
cdef enum:
    WEIGHT_ROW, FACTOR_ROW, RESULT_ROW
    ARRAY_ROW  # the first of two for each array: its items, and its vector's

# What a call has for each array.
cdef struct Operands:
    Operand array
    Operand vector
    Operand out  # receives the derivative of the request's order
    Operand gradient  # where DIAGONAL asks for that too

cdef struct PointwiseCall:
    Loops loops
    const Options* options
    const Bounds* bounds  # of each array; NULL if there are none to check
    Mode mode
    BoundRequest request
    Operands* operands
    int arrays  # how many were given
    int formula_arrays  # how many the terms are numbered for
    int uniform  # the arrays that repeat one number
    int wrt  # the arrays whose derivatives this pass finds
    int scalars  # those of them that are summed in `scalar_sums`
    double* scalar_sums  # (tasks, arrays)
    Py_ssize_t size
    int team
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
        outs = request.gradients + request.hessians
        return all([out is None or out.size == batch.like.size for out in outs])

    def save_hessian(self, Batch batch not None, Request request not None):
        """Its diagonal is the whole of it."""
        diagonal = np.empty_like(batch.arrays[0], batch.precision)
        self.compute(batch, request.replace(order=DIAGONAL, hessians=(diagonal,)))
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
    cdef Py_ssize_t size
    cdef int k, whole = 0, scalars = 0, repeated = 0
    frame_like(&frame, lead)
    cdef tuple outs = request.hessians if is_second_order(request.order) else request.gradients
    for k in range(len(outs)):
        if outs[k] is not None:
            size = cnp.PyArray_SIZE(<cnp.ndarray>outs[k])
            if size == frame.size:
                whole |= 1 << k
            elif size == 1 and frame.size:
                scalars |= 1 << k
            else:
                repeated |= 1 << k

    cdef Py_ssize_t tasks = ceil_div(frame.size, TASK)
    _owner = prepare(&call, formula, arrays, request, &frame, whole | scalars, tasks)
    call.scalars = scalars
    for k in range(call.arrays):
        if call.wrt >> k & 1:
            bind(&call.operands[k].out, outs[k], &frame)
        if request.order == DIAGONAL:
            bind(&call.operands[k].gradient, slot(request.gradients, k), &frame)
    with nogil:
        run(run_task, &call, tasks, call.team)
    value = conclude(call.outcomes, tasks, request.divisor, &frame)

    for k in range(call.arrays):
        if scalars >> k & 1:
            store_scalar_sum(&call, k, tasks)
        elif repeated >> k & 1:
            sum_derivative(formula, arrays, request, frame, k, outs[k])
    return value


cdef void store_scalar_sum(const PointwiseCall* call, int array, Py_ssize_t tasks) noexcept:
    cdef double total = 0
    cdef Py_ssize_t task
    for task in range(tasks):
        total += call.scalar_sums[task * call.arrays + array]
    store(&call.operands[array].out, 0, 1, &total)


cdef int sum_derivative(PointwiseFormula formula, tuple arrays, Request request, Frame frame,
                        int array, cnp.ndarray out) except -1:
    """The second pass, for one broadcast array."""
    cdef PointwiseCall call
    cdef RepeatSum cut
    if not frame.size:
        out[...] = np.zeros((), out.dtype)
        return 0
    plan_repeats(&cut, &frame, out)
    _owner = prepare(&call, formula, arrays, request, &frame, 1 << array, cut.tasks)
    bind(&call.request.values, None, &frame)
    call.bounds = NULL
    return sum_repeats(&cut, find_terms, &call, call.team)


cdef object prepare(PointwiseCall* call, PointwiseFormula formula, tuple arrays, Request request,
                    const Frame* frame, int wrt, Py_ssize_t tasks):
    """Set up a pass but for its outputs, and return the owner of its memory."""
    cdef Operands* own
    cdef int k
    cdef TermSet terms = needed_terms(request, formula.arrays, wrt)
    formula = formula.with_terms(terms)
    call.loops, call.options = formula.loops, &formula.options
    call.bounds = &formula.bounds[0] if formula.domains else NULL
    call.arrays, call.formula_arrays, call.size = len(arrays), formula.arrays, frame.size
    call.mode, call.wrt, call.scalars, call.uniform = mode_for(terms), wrt, 0, 0
    bind_request(&call.request, request, frame)

    call.team = team_size(tasks, frame.size * formula.cost)
    call.thread_bytes = (ARRAY_ROW + 2 * call.arrays + formula.rows) * STRIDE * sizeof(double)
    owner = allocate(call.team * call.thread_bytes + call.arrays * sizeof(Operands)
                     + tasks * (sizeof(Outcome) + call.arrays * sizeof(double)),
                     <void**>&call.scratch)
    call.operands = <Operands*>(call.scratch + call.team * call.thread_bytes)
    call.outcomes = <Outcome*>(call.operands + call.arrays)
    call.scalar_sums = <double*>(call.outcomes + tasks)

    for k in range(call.arrays):
        own = &call.operands[k]
        bind(&own.array, arrays[k], frame)
        own.vector.data = own.out.data = own.gradient.data = NULL
        if request.order == HVP:
            bind(&own.vector, slot(request.vectors, k), frame)
        call.uniform |= (own.array.ndim == 1 and own.array.strides[0] == 0) << k
    return owner


cdef inline TermSet only(int term) noexcept nogil:
    return <TermSet>1 << term


cdef TermSet needed_terms(Request request, int arrays, int wrt) noexcept:
    """For the request's value, and its derivatives with respect to the set `wrt`."""
    cdef TermSet terms = 0
    cdef int j, k
    if not is_second_order(request.order):
        return only(LOSS) | <TermSet>wrt << DX
    for k in range(arrays):
        if request.order == DIAGONAL:
            if k == 0 or slot(request.gradients, k) is not None:
                terms |= only(DX + k)
            if wrt >> k & 1:
                terms |= only(hessian_term(arrays, k, k))
        elif slot(request.vectors, k) is not None:
            terms |= only(DX + k)
            for j in range(arrays):
                if wrt >> j & 1:
                    terms |= only(hessian_term(arrays, j, k))
    return terms or only(DX)


cdef Mode mode_for(TermSet terms) noexcept:
    """The cheapest that has these terms."""
    if not terms & only(LOSS):
        return ALL_HESSIANS if terms & ~(only(DX) | only(DXX)) else INPUT_HESSIAN
    if terms == only(LOSS):
        return LOSS_ONLY
    return INPUT_GRADIENT if terms == only(LOSS) | only(DX) else ALL_GRADIENTS


# ---- tasks and blocks

cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const PointwiseCall* call = <PointwiseCall*>context
    cdef Outcome outcome = fresh_outcome()
    cdef Py_ssize_t start = task * TASK, end = min(start + TASK, call.size)
    cdef int k
    if call.scalars:
        for k in range(call.arrays):
            call.scalar_sums[task * call.arrays + k] = 0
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
    cdef real* vector[MOST_ARRAYS]
    cdef real* terms = term_rows(call, scratch)
    cdef real* value = terms
    cdef const real* weight = NULL
    cdef const real* factor = NULL
    cdef bint is_whole = n % WHOLE == 0  # or else the loop must work in padded buffers
    cdef int k

    # 1. Read.
    for k in range(call.arrays):
        block.array[k] = read_padded(&call.operands[k].array, start, n,
                                     scratch + (ARRAY_ROW + 2 * k) * STRIDE)
    if call.arrays < ARRAYS:  # which a compiled formula always has
        block.array[2] = block.array[0]
    if request.weight.data:
        weight = read(&request.weight, start, n, scratch + WEIGHT_ROW * STRIDE)
    if request.order != VALUE:
        factor = item_factors(request, weight, start, n, scratch + FACTOR_ROW * STRIDE)
    if request.values.data and is_whole:
        value = window(&request.values, start, value)

    # 2. Run the formula. In the commonest call its own loop writes the finished gradient.
    block.mode, block.in_float64, block.n = call.mode, sizeof(real) == 8, ceil_div(n, WHOLE) * WHOLE
    block.options, block.terms, block.uniform = call.options, terms, call.uniform
    block.loss, block.gradient, block.scale = value, terms + DX * STRIDE, 1
    cdef bint finished = (call.mode == INPUT_GRADIENT and is_whole and request.scale != 0
                          and not (factor or to_sum) and not call.scalars
                          and not request.accumulate)
    if finished:
        block.gradient = window(&call.operands[0].out, start, <real*>block.gradient)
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
    if block.saw_nan and total != total and not overflowed(&block, call.arrays, value, n):
        outcome.total.moderate = total
    elif sizeof(real) == 4 and not is_moderate(total):
        return False
    else:
        add_block(&outcome.total, total, value, n)

    # 4. Write.
    if request.values.data:
        write(&request.values, start, n, value)
    if finished:
        write(&call.operands[0].out, start, n, <real*>block.gradient)
    elif request.order != VALUE:
        write_derivatives(call, scratch, &vector[0], factor, start, n, to_sum)
    return True


cdef inline real* term_rows(const PointwiseCall* call, real* scratch) noexcept nogil:
    return scratch + (ARRAY_ROW + 2 * call.arrays) * STRIDE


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


cdef bint overflowed(const Block* block, int arrays, const real* value,
                     Py_ssize_t n) noexcept nogil:
    """Whether an item that holds no NaN has a value that is not finite."""
    cdef real marks[BLOCK]
    cdef Py_ssize_t i
    cdef int count = 0
    mark_nans(block, arrays, &marks[0])
    for i in range(n):
        count += (marks[i] == 0) & (not abs(value[i]) < <real>INFINITY)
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


cdef void along_vectors(int arrays, real** vector, real** terms, Py_ssize_t n,
                        real* to) noexcept nogil:
    """The sum of vector * term over the arrays that have a vector."""
    cdef Py_ssize_t i
    cdef int k
    cdef bint first = True
    for k in range(arrays):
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
    cdef real* gradients[MOST_ARRAYS]
    cdef int k
    for k in range(call.arrays):
        gradients[k] = term_rows(call, scratch) + (DX + k) * STRIDE
        vector[k] = NULL
        if call.operands[k].vector.data:
            vector[k] = read(&call.operands[k].vector, start, n,
                             scratch + (ARRAY_ROW + 2 * k + 1) * STRIDE)
    along_vectors(call.arrays, vector, &gradients[0], n, to)


cdef real* find_derivative(const PointwiseCall* call, real* terms, real** vector, int array,
                           Py_ssize_t n) noexcept nogil:
    """The row that holds an array's derivative of the request's order, before any factor."""
    cdef real* hessians[MOST_ARRAYS]
    cdef real* row = terms + (DX + array) * STRIDE
    cdef int k
    if call.request.order == DIAGONAL:
        return terms + hessian_term(call.formula_arrays, array, array) * STRIDE
    if call.request.order == HVP:
        for k in range(call.arrays):
            hessians[k] = terms + hessian_term(call.formula_arrays, k, array) * STRIDE
        along_vectors(call.arrays, vector, &hessians[0], n, row)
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
    """In a second pass, `to_sum` receives the one derivative that there is."""
    cdef real* terms = term_rows(call, scratch)
    cdef real* buffer = scratch + RESULT_ROW * STRIDE
    cdef const real* derivative
    cdef double own[BLOCK]
    cdef double* summands = to_sum if to_sum else &own[0]
    cdef Py_ssize_t i
    cdef int k
    for k in range(call.arrays):
        if call.operands[k].gradient.data:
            write_scaled(call, &call.operands[k].gradient, factor, terms + (DX + k) * STRIDE, start,
                         n, scratch)
        if not call.wrt >> k & 1:
            continue
        derivative = find_derivative(call, terms, vector, k, n)
        if not (to_sum or call.scalars >> k & 1):
            write_scaled(call, &call.operands[k].out, factor, derivative, start, n, scratch)
            continue
        apply_factors(factor, <real>call.request.scale, derivative, n, buffer)
        for i in range(n):
            summands[i] = buffer[i]
        if not to_sum:
            call.scalar_sums[start // TASK * call.arrays + k] += block_sum(summands, n)
