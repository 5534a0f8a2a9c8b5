"""One block of a pointwise loss: read the arrays, run the formula, weigh and write its terms."""

from libc.math cimport INFINITY

from ..arrays.formulas cimport ARRAYS, any_outside, is_outside
from ..arrays.operands cimport read, window, write
from ..arrays.outcomes cimport fail
from ..arrays.request cimport DIAGONAL, PRODUCT, VALUE, item_factors
from ..simd.sums cimport add_block, block_sum, is_moderate
from ..simd.vmath cimport fma, isunordered, magnitude, real, select, times
from .formula cimport ALL_CURVATURES, ALL_SLOPES, CURVATURE, DX, DXX, DZ, PITCH, SLOPE, TERMS, Block

# Rows of a thread's scratch memory. The formula's terms and work rows come last.
cdef enum:
    ARRAY_ROW = 0
    VECTOR_ROW = ARRAY_ROW + ARRAYS
    WEIGHT_ROW = VECTOR_ROW + ARRAYS
    FACTOR_ROW = WEIGHT_ROW + 1
    RESULT_ROW = FACTOR_ROW + 1
    TERM_ROW = RESULT_ROW + 1


cdef Py_ssize_t scratch_bytes(int work_rows) noexcept nogil:
    return (TERM_ROW + TERMS + work_rows) * PITCH * sizeof(double)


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


cdef bint any_kept_nan(const Block* block, const real* weight) noexcept nogil:
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef Py_ssize_t i
    cdef int count = 0
    for i in range(block.n):
        count += isunordered(x[i], t[i]) & (weight[i] != 0)
    return count != 0


cdef void spread_nans(const Block* block, real* row) noexcept nogil:
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef const real* z = <const real*>block.array[2]
    cdef Py_ssize_t i
    for i in range(block.n):
        row[i] = select((x[i] == x[i]) & (t[i] == t[i]) & (z[i] == z[i]), row[i],
                        x[i] + t[i] + z[i])


cdef void spread_nans_to_terms(const Block* block, real* terms) noexcept nogil:
    """A NaN reaches every term of its item, even those whose formula does not look at it."""
    cdef int term
    if block.wanted <= ALL_SLOPES:
        spread_nans(block, <real*>block.loss)
    if block.wanted == SLOPE:
        spread_nans(block, <real*>block.slope)
    for term in range(DX, TERMS):
        if (block.wanted == ALL_CURVATURES or block.wanted == ALL_SLOPES and term <= DZ
                or block.wanted == CURVATURE and term in (DX, DXX)):
            spread_nans(block, terms + term * PITCH)


cdef bint overflowed(const Block* block, const real* value) noexcept nogil:
    """Whether an item that holds no NaN has a value that is not finite."""
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef const real* z = <const real*>block.array[2]
    cdef Py_ssize_t i
    cdef int count = 0
    for i in range(block.n):
        count += ((x[i] == x[i]) & (t[i] == t[i]) & (z[i] == z[i])
                  & (not magnitude(value[i]) < <real>INFINITY))
    return count != 0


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


cdef void apply_factors(const real* factor, real scale, const real* x, Py_ssize_t n,
                        real* to) noexcept nogil:
    cdef Py_ssize_t i
    if factor:
        for i in range(n):
            to[i] = times(factor[i], x[i])
    else:
        for i in range(n):
            to[i] = times(scale, x[i])


cdef void find_directional_slope(const Job* job, real* scratch, Py_ssize_t start, Py_ssize_t n,
                                 real** vector, real* to) noexcept nogil:
    """Read the vectors. A product's value is their dot product with the gradient."""
    cdef real* slopes[ARRAYS]
    cdef int k
    for k in range(ARRAYS):
        slopes[k] = scratch + (TERM_ROW + DX + k) * PITCH
        vector[k] = NULL
        if job.vector[k].data:
            vector[k] = read(&job.vector[k], start, n, scratch + (VECTOR_ROW + k) * PITCH)
    along_vectors(vector, &slopes[0], n, to)


cdef real* find_derivative(const Job* job, real* terms, real** vector, int array,
                           Py_ssize_t n) noexcept nogil:
    """The row that holds an array's derivative of the request's order, before any factor."""
    cdef real* curvatures[ARRAYS]
    cdef real* slope = terms + (DX + array) * PITCH
    cdef int j
    if job.request.order == DIAGONAL:
        return terms + DXX * PITCH
    if job.request.order == PRODUCT:
        for j in range(ARRAYS):
            curvatures[j] = terms + second_term(j, array) * PITCH
        along_vectors(vector, &curvatures[0], n, slope)
    return slope


cdef inline void write_scaled(const Job* job, const Operand* out, const real* factor,
                              const real* derivative, Py_ssize_t start, Py_ssize_t n,
                              real* buffer) noexcept nogil:
    cdef real* result = window(out, start, buffer)
    apply_factors(factor, <real>job.request.scale, derivative, n, result)
    write(out, start, n, result)


cdef void write_derivatives(const Job* job, real* scratch, real** vector, const real* factor,
                            Py_ssize_t start, Py_ssize_t n,
                            const Diversion* diversion) noexcept nogil:
    cdef real* terms = scratch + TERM_ROW * PITCH
    cdef real* buffer = scratch + RESULT_ROW * PITCH
    cdef Py_ssize_t i
    cdef int k
    if diversion:
        apply_factors(factor, <real>job.request.scale,
                      find_derivative(job, terms, vector, diversion.array, n), n, buffer)
        for i in range(n):
            diversion.to[i] = buffer[i]
        return
    if job.gradient.data:
        write_scaled(job, &job.gradient, factor, terms + DX * PITCH, start, n, buffer)
    for k in range(ARRAYS):
        if job.out[k].data:
            write_scaled(job, &job.out[k], factor, find_derivative(job, terms, vector, k, n), start,
                         n, buffer)


cdef bint try_block(const Job* job, real* scratch, Py_ssize_t start, Py_ssize_t n,
                    Outcome* outcome, const Diversion* diversion) noexcept nogil:
    """Compute n items. Returns False if float32 did not hold them."""
    cdef const Request* request = &job.request
    cdef Block block
    cdef real* vector[ARRAYS]
    cdef real* terms = scratch + TERM_ROW * PITCH
    cdef real* value = terms
    cdef const real* weight = NULL
    cdef const real* factor = NULL
    cdef int k

    for k in range(ARRAYS):
        block.array[k] = block.array[0] if k and not job.array[k].data else read(
            &job.array[k], start, n, scratch + (ARRAY_ROW + k) * PITCH)
    if request.weight.data:
        weight = read(&request.weight, start, n, scratch + WEIGHT_ROW * PITCH)
    if request.order != VALUE:
        factor = item_factors(request, weight, start, n, scratch + FACTOR_ROW * PITCH)
    if request.values.data:
        value = window(&request.values, start, value)

    block.wanted, block.in_float64, block.n = job.wanted, sizeof(real) == 8, n
    block.options, block.terms = job.options, terms
    block.loss, block.slope, block.scale = value, terms + DX * PITCH, 1
    # In the commonest call the formula's own loop writes the finished gradient.
    cdef bint finished = job.wanted == SLOPE and not (factor or diversion) and request.scale != 0
    if finished:
        block.slope, block.scale = window(&job.out[0], start, <real*>block.slope), request.scale
    job.sweep(&block)
    # Checked second, since the formula can compute while it waits for memory.
    if job.domain and not in_domain(job, &block, weight, start, outcome):
        return True
    # A weight of 0 wipes out all the terms of its item, so a masked NaN needs no care.
    cdef bint has_nan = (block.saw_nan and (not weight or any_kept_nan(&block, weight))
                         or job.array[2].data and any_nan(<real*>block.array[2], n))
    if has_nan:
        spread_nans_to_terms(&block, terms)

    if request.order == PRODUCT:
        find_directional_slope(job, scratch, start, n, &vector[0], value)
    elif request.order == DIAGONAL:  # which has no value; this one shows whether float32 held
        apply_factors(<real*>NULL, <real>1, terms + DX * PITCH, n, value)
    if weight:
        apply_factors(weight, <real>1, value, n, value)
    cdef double total = block_sum(value, n)
    if has_nan and total != total and not overflowed(&block, value):
        outcome.total.plain = total
    elif sizeof(real) == 4 and not is_moderate(total):
        return False
    else:
        add_block(&outcome.total, total, value, n)
    if request.values.data:
        write(&request.values, start, n, value)

    if finished:
        write(&job.out[0], start, n, <real*>block.slope)
    elif request.order != VALUE:
        write_derivatives(job, scratch, &vector[0], factor, start, n, diversion)
    return True


cdef void do_block(const Job* job, int member, Py_ssize_t start, Py_ssize_t n, Outcome* outcome,
                   const Diversion* diversion) noexcept nogil:
    cdef char* scratch = job.scratch + member * job.member_bytes
    # An item can overflow float32 although the mean and the scaled gradient fit.
    if job.request.in_float64 or not try_block(job, <float*>scratch, start, n, outcome, diversion):
        try_block(job, <double*>scratch, start, n, outcome, diversion)
