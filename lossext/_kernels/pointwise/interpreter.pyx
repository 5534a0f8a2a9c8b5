"""A user's formula, run as a short program of vector operations.

Each instruction makes one pass over a block, from rows of scratch memory to another, so the work
stays in the first-level cache and every loop vectorises. lossext._symbolic writes the programs,
derivatives included. A condition is a row of 0 and 1.
"""

from libc.math cimport INFINITY, NAN, copysign, floor

from ..arrays.operands cimport CACHE_LINE, allocate
from ..simd.logistic cimport P, PARTS, logistic
from ..simd.vmath cimport (at_least, exp, exp_and_expm1, exp_nonpositive, expm1_small, isunordered,
                           log, log1p, log1p_unit, magnitude, prefetch, prefetch_write, real, root,
                           select, times)
from .formula cimport (ALL_HESSIANS, DT, DX, LOSS, STRIDE, TERMS, Block, PointwiseFormula,
                       make_formula)

cpdef enum Operation:
    COPY, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, SQUARE, SQRT, POWER
    ABSOLUTE, SIGN, MINIMUM, MAXIMUM
    EXP, EXPM1, LOG, LOG1P, LOGADDEXP, TANH, SIGMOID
    LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, WHERE
    CHAIN  # a product of the chain rule: 0 if either factor is, even if the other is not finite

# Rows 0 and 1 are x and t, and rows -1, -2 and so on each repeat a constant.
cpdef enum:
    FIRST_TERM_ROW = 2
    FIRST_WORK_ROW = FIRST_TERM_ROW + TERMS

# result = operation(operands) scale + shift
cdef struct Instruction:
    Operation operation
    int result
    int operands[3]
    double scale, shift

# One program for each kind of Mode, end to end.
cdef struct Programs:
    const Instruction* instructions
    const float* constants32
    const double* constants64
    int starts[ALL_HESSIANS + 2]


cdef inline double power(double base, double exponent) noexcept nogil:
    """exp(exponent log|base|), in float64 since exp magnifies the logarithm's rounding."""
    cdef double log_base = log(magnitude(base))
    # 1 to any power is 1, and so is anything to the power 0.
    cdef double size = exp(select(log_base == 0, 0.0, times(exponent, log_base)))
    cdef bint is_whole = floor(exponent) == exponent
    cdef bint is_odd = is_whole & (floor(0.5 * exponent) != 0.5 * exponent)
    cdef bint has_no_root = (base < 0) & (base > -INFINITY) & (not is_whole)
    return select(has_no_root, NAN, select(is_odd, copysign(size, base), size))


cdef inline real tanh(real x) noexcept nogil:
    """With m = exp(-2|x|) - 1, tanh|x| = -m / (2 + m)."""
    cdef real m
    exp_and_expm1(-magnitude(x + x), &m)
    return select(x < 0, m, -m) / (<real>2 + m)


cdef inline real logaddexp(real a, real b) noexcept nogil:
    """max(a, b) + log(1 + exp(-|a - b|)). Equal infinities are no distance apart."""
    cdef real distance = select(a == b, <real>0, magnitude(a - b))
    return at_least(a, b) + log1p_unit(exp_nonpositive(-distance))


cdef inline real sigmoid(real x) noexcept nogil:
    cdef real parts[PARTS]
    logistic(x, &parts[0])
    return parts[P]


cdef inline real apply(Operation operation, real a, real b, real c) noexcept nogil:
    if operation == COPY:
        return a
    elif operation == ADD:
        return a + b
    elif operation == SUBTRACT:
        return a - b
    elif operation == MULTIPLY:
        return a * b
    elif operation == DIVIDE:
        return a / b
    elif operation == NEGATIVE:
        return -a
    elif operation == SQUARE:
        return a * a
    elif operation == SQRT:
        return root(a)
    elif operation == POWER:
        return <real>power(a, b)
    elif operation == ABSOLUTE:
        return magnitude(a)
    elif operation == SIGN:
        return select(a > 0, <real>1, select(a < 0, -<real>1, a))
    elif operation == MINIMUM:
        return select((a < b) | (a != a), a, b)
    elif operation == MAXIMUM:
        return select((a > b) | (a != a), a, b)
    elif operation == EXP:
        return exp(a)
    elif operation == EXPM1:
        return select(magnitude(a) <= <real>1, expm1_small(a), exp(a) - <real>1)
    elif operation == LOG:
        return log(a)
    elif operation == LOG1P:
        return log1p(a)
    elif operation == LOGADDEXP:
        return logaddexp(a, b)
    elif operation == TANH:
        return tanh(a)
    elif operation == SIGMOID:
        return sigmoid(a)
    elif operation == LESS:
        return select(a < b, <real>1, <real>0)
    elif operation == LESS_EQUAL:
        return select(a <= b, <real>1, <real>0)
    elif operation == EQUAL:
        return select(a == b, <real>1, <real>0)
    elif operation == NOT_EQUAL:
        return select(a != b, <real>1, <real>0)
    elif operation == WHERE:
        return select(a != 0, b, c)
    return select((a == 0) | (b == 0), <real>0, a * b)


cdef inline real* row(const Block* block, real* terms, int number) noexcept nogil:
    cdef const Programs* programs = <Programs*>block.options
    if number >= FIRST_TERM_ROW + DT:
        return terms + (number - FIRST_TERM_ROW) * STRIDE
    if number >= FIRST_TERM_ROW:
        return <real*>(block.loss if number == FIRST_TERM_ROW + LOSS else block.gradient)
    if number >= 0:
        return <real*>block.array[number]
    if real is float:
        return <real*>programs.constants32 + (-1 - number) * STRIDE
    else:
        return <real*>programs.constants64 + (-1 - number) * STRIDE


cdef inline void loop(Operation operation, const Instruction* instruction, const Block* block,
                      real* terms) noexcept nogil:
    cdef const real* a = row(block, terms, instruction.operands[0])
    cdef const real* b = row(block, terms, instruction.operands[1])
    cdef const real* c = row(block, terms, instruction.operands[2])
    cdef real* result = row(block, terms, instruction.result)
    cdef real scale = <real>instruction.scale, shift = <real>instruction.shift
    cdef Py_ssize_t i
    if instruction.result == FIRST_TERM_ROW + DX:
        scale = <real>(instruction.scale * block.scale)
    if scale == 1 and shift == 0:
        for i in range(block.n):
            result[i] = apply(operation, a[i], b[i], c[i])
    else:
        for i in range(block.n):
            result[i] = apply(operation, a[i], b[i], c[i]) * scale + shift


cdef void execute(const Instruction* instruction, const Block* block, real* terms) noexcept nogil:
    """Each branch names its operation again, so that it compiles to a loop of its own."""
    if instruction.operation == COPY:
        loop(COPY, instruction, block, terms)
    elif instruction.operation == ADD:
        loop(ADD, instruction, block, terms)
    elif instruction.operation == SUBTRACT:
        loop(SUBTRACT, instruction, block, terms)
    elif instruction.operation == MULTIPLY:
        loop(MULTIPLY, instruction, block, terms)
    elif instruction.operation == DIVIDE:
        loop(DIVIDE, instruction, block, terms)
    elif instruction.operation == NEGATIVE:
        loop(NEGATIVE, instruction, block, terms)
    elif instruction.operation == SQUARE:
        loop(SQUARE, instruction, block, terms)
    elif instruction.operation == SQRT:
        loop(SQRT, instruction, block, terms)
    elif instruction.operation == POWER:
        loop(POWER, instruction, block, terms)
    elif instruction.operation == ABSOLUTE:
        loop(ABSOLUTE, instruction, block, terms)
    elif instruction.operation == SIGN:
        loop(SIGN, instruction, block, terms)
    elif instruction.operation == MINIMUM:
        loop(MINIMUM, instruction, block, terms)
    elif instruction.operation == MAXIMUM:
        loop(MAXIMUM, instruction, block, terms)
    elif instruction.operation == EXP:
        loop(EXP, instruction, block, terms)
    elif instruction.operation == EXPM1:
        loop(EXPM1, instruction, block, terms)
    elif instruction.operation == LOG:
        loop(LOG, instruction, block, terms)
    elif instruction.operation == LOG1P:
        loop(LOG1P, instruction, block, terms)
    elif instruction.operation == LOGADDEXP:
        loop(LOGADDEXP, instruction, block, terms)
    elif instruction.operation == TANH:
        loop(TANH, instruction, block, terms)
    elif instruction.operation == SIGMOID:
        loop(SIGMOID, instruction, block, terms)
    elif instruction.operation == LESS:
        loop(LESS, instruction, block, terms)
    elif instruction.operation == LESS_EQUAL:
        loop(LESS_EQUAL, instruction, block, terms)
    elif instruction.operation == EQUAL:
        loop(EQUAL, instruction, block, terms)
    elif instruction.operation == NOT_EQUAL:
        loop(NOT_EQUAL, instruction, block, terms)
    elif instruction.operation == WHERE:
        loop(WHERE, instruction, block, terms)
    else:
        loop(CHAIN, instruction, block, terms)


cdef inline void run_program(Block* block, real* terms) noexcept nogil:
    cdef const Programs* programs = <Programs*>block.options
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef Py_ssize_t i
    cdef int k, nans = 0, mode = block.mode
    for i in range(block.n):
        nans += isunordered(x[i], t[i])
    block.saw_nan = nans != 0
    # Memory would otherwise be idle while the program runs, so each instruction fetches a share of
    # the next block's arrays and of this one's gradient.
    cdef int first = programs.starts[mode], end = programs.starts[mode + 1]
    cdef Py_ssize_t line = CACHE_LINE // sizeof(real), fetched = 0
    for k in range(first, end):
        while fetched * (end - first) < block.n * (k + 1 - first):
            prefetch(x + block.n + fetched)
            prefetch(t + block.n + fetched)
            prefetch_write(<real*>block.gradient + fetched)
            fetched += line
        execute(&programs.instructions[k], block, terms)
    if nans:
        spread_nans(block, terms)


cdef void spread_nans(const Block* block, real* terms) noexcept nogil:
    """A NaN reaches every term of its item, even those whose program does not look at it."""
    cdef const real* x = <const real*>block.array[0]
    cdef const real* t = <const real*>block.array[1]
    cdef real* term
    cdef Py_ssize_t i
    cdef int k
    for k in range(TERMS):
        term = row(block, terms, FIRST_TERM_ROW + k)
        for i in range(block.n):
            term[i] = select(isunordered(x[i], t[i]), <real>NAN, term[i])


cdef void program_loops(Block* block) noexcept nogil:
    if block.in_float64:
        run_program(block, <double*>block.terms)
    else:
        run_program(block, <float*>block.terms)


def interpreted(list programs, list constants):
    """`programs` has a list of lossext._symbolic.program.Instruction for each kind of Mode."""
    cdef Instruction* to
    cdef Programs options
    cdef int mode, k, last_row = FIRST_WORK_ROW - 1
    instructions = allocate(sum(map(len, programs)) * sizeof(Instruction), <void**>&to)
    options.instructions, options.starts[0] = to, 0
    for mode in range(ALL_HESSIANS + 1):
        for each in programs[mode]:
            to.operation, to.result = each.operation, each.result
            to.scale, to.shift = each.scale, each.shift
            for k in range(3):
                to.operands[k] = each.operands[k] if k < len(each.operands) else 0
            last_row = max(last_row, to.result)
            to += 1
        options.starts[mode + 1] = to - options.instructions
    repeated = (repeat_each(constants, <float**>&options.constants32),
                repeat_each(constants, <double**>&options.constants64))
    cdef PointwiseFormula formula = make_formula(program_loops, &options, sizeof(options))
    formula.owner, formula.work_rows = (instructions, repeated), last_row + 1 - FIRST_WORK_ROW
    return formula


cdef object repeat_each(list constants, real** rows):
    """Make a row of each, and return the rows' owner."""
    cdef Py_ssize_t i, k
    cdef real constant
    owner = allocate(len(constants) * STRIDE * sizeof(real), <void**>rows)
    for k in range(len(constants)):
        constant = <real><double>constants[k]
        for i in range(STRIDE):
            rows[0][k * STRIDE + i] = constant
    return owner
