"""A user's formula, run as a short program of vector operations.

Each instruction makes one pass over a block, from rows of scratch memory to another, so the work
stays in the first-level cache and every loop vectorises. lossext._symbolic writes the programs,
derivatives included. A condition is a row of 0 and 1.
"""

from libc.math cimport INFINITY, NAN, copysign, floor

from ..arrays.operands cimport CACHE_LINE, allocate
from ..arrays.outcomes cimport BLOCK
from ..simd.logistic cimport P, PARTS, logistic
from ..simd.vmath cimport (exp, exp_and_expm1, exp_nonpositive, expm1_small, fma, isunordered, log,
                           log1p, log1p_unit, prefetch, prefetch_write, real, select, sqrt, times)
from . cimport special
from .formula cimport (Apart, Block, DT, DX, LOSS, MOST_ARRAYS, PointwiseFormula, STRIDE, TermSet,
                       WHOLE, make_formula, mark_nans, term_count)

cpdef enum Operation:
    COPY, ADD, SUBTRACT, MULTIPLY, SQUARE, ABSOLUTE, SIGN, MINIMUM, MAXIMUM
    LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, WHERE
    CHAIN  # a product of the chain rule: 0 if either factor is, even if the other is not finite
    # From here on, the arithmetic takes longer than the loads and stores.
    DIVIDE, SQRT, POWER, EXP, EXPM1, LOG, LOG1P, LOGADDEXP, TANH, EXPIT, GAUSSIAN
    GAMMALN, DIGAMMA, TRIGAMMA, NORMAL_EXCESS, SMALL_ERF  # in the order of special.Special

# The first rows are the arrays, and rows -1, -2 and so on each repeat a constant. The terms' rows
# are followed by rows for intermediate values.
cpdef enum:
    FIRST_TERM_ROW = MOST_ARRAYS

cdef enum:
    FETCHED_LINES = 4  # of each array at a time

# result = operation(operands) scale + shift
cdef struct Instruction:
    Operation operation
    int result
    int operands[3]
    int arrays  # has a bit for each array that the result depends on
    double scale, shift

cdef struct Program:
    const Instruction* instructions
    const float* constants32
    const double* constants64
    TermSet terms
    int length, arrays


cdef inline double power(double base, double exponent) noexcept nogil:
    """exp(exponent log|base|), in float64 since exp magnifies the logarithm's rounding."""
    cdef double log_base = log(abs(base))
    # 1 to any power is 1, and so is anything to the power 0.
    cdef double size = exp(select(log_base == 0, 0.0, times(exponent, log_base)))
    cdef bint is_whole = floor(exponent) == exponent
    cdef bint is_odd = is_whole & (floor(0.5 * exponent) != 0.5 * exponent)
    cdef bint has_no_root = (base < 0) & (base > -INFINITY) & (not is_whole)
    return select(has_no_root, NAN, select(is_odd, copysign(size, base), size))


cdef inline real tanh(real x) noexcept nogil:
    """With m = exp(-2|x|) - 1, tanh|x| = -m / (2 + m)."""
    cdef real m
    exp_and_expm1(-abs(x + x), &m)
    return select(x < 0, m, -m) / (<real>2 + m)


cdef inline real logaddexp(real a, real b) noexcept nogil:
    """max(a, b) + log(1 + exp(-|a - b|)). Equal infinities are no distance apart."""
    cdef real distance = select(a == b, <real>0, abs(a - b))
    return max(a, b) + log1p_unit(exp_nonpositive(-distance))


cdef inline real sigmoid(real x) noexcept nogil:
    cdef real parts[PARTS]
    logistic(x, &parts[0])
    return parts[P]


cdef inline real gaussian(real x, real rate) noexcept nogil:
    """exp(-rate x^2), for a rate of 1 or 1/2. exp would magnify the rounding of x^2, so x is split
    into a head, whose square is exact, and the rest."""
    cdef real limit = 15 if real is float else 40  # beyond which the result is 0
    cdef real rounder = 49152.0 if real is float else 6442450944.0  # to 2^-8 or 2^-20
    cdef real size = min(abs(x), limit), head = (size + rounder) - rounder
    cdef real square = size * size, lost = fma(size - head, size + head, head * head - square)
    cdef real rounded = exp_nonpositive(-rate * square)
    return fma(-rate * lost, rounded, rounded)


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
    elif operation == SQUARE:
        return a * a
    elif operation == SQRT:
        return sqrt(a)
    elif operation == POWER:
        return <real>power(a, b)
    elif operation == ABSOLUTE:
        return abs(a)
    elif operation == SIGN:
        return select(a > 0, <real>1, select(a < 0, -<real>1, a))
    elif operation == MINIMUM:
        return select((a < b) | (a != a), a, b)
    elif operation == MAXIMUM:
        return select((a > b) | (a != a), a, b)
    elif operation == EXP:
        return exp(a)
    elif operation == EXPM1:
        return select(abs(a) <= <real>1, expm1_small(a), exp(a) - <real>1)
    elif operation == LOG:
        return log(a)
    elif operation == LOG1P:
        return log1p(a)
    elif operation == LOGADDEXP:
        return logaddexp(a, b)
    elif operation == TANH:
        return tanh(a)
    elif operation == EXPIT:
        return sigmoid(a)
    elif operation == GAUSSIAN:
        return gaussian(a, b)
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
    cdef const Program* program = <Program*>block.options
    if number >= FIRST_TERM_ROW + DT:
        return terms + (number - FIRST_TERM_ROW) * STRIDE
    if number >= FIRST_TERM_ROW:
        return <real*>(block.loss if number == FIRST_TERM_ROW + LOSS else block.gradient)
    if number >= 0:
        return <real*>block.array[number]
    if real is float:
        return <real*>program.constants32 + (-1 - number) * STRIDE
    else:
        return <real*>program.constants64 + (-1 - number) * STRIDE


cdef inline void loop(Operation operation, const int* operands, const Block* block, real* terms,
                      Py_ssize_t n, real scale, real shift, Apart to) noexcept nogil:
    cdef const real* a = row(block, terms, operands[0])
    cdef const real* b = row(block, terms, operands[1])
    cdef const real* c = row(block, terms, operands[2])
    cdef real* result = <real*>to
    cdef Py_ssize_t i
    if scale == 1 and shift == 0:
        for i in range(n & -<Py_ssize_t>WHOLE):
            result[i] = apply(operation, a[i], b[i], c[i])
    else:
        for i in range(n & -<Py_ssize_t>WHOLE):
            result[i] = apply(operation, a[i], b[i], c[i]) * scale + shift


cdef inline void loops(Operation operation, const int* operands, const Block* block, real* terms,
                       Py_ssize_t n, real scale, real shift, real* to) noexcept nogil:
    """Each branch names its operation again, so that it compiles to a loop of its own."""
    cdef Py_ssize_t i
    if operation == COPY:
        loop(COPY, operands, block, terms, n, scale, shift, to)
    elif operation == ADD:
        loop(ADD, operands, block, terms, n, scale, shift, to)
    elif operation == SUBTRACT:
        loop(SUBTRACT, operands, block, terms, n, scale, shift, to)
    elif operation == MULTIPLY:
        loop(MULTIPLY, operands, block, terms, n, scale, shift, to)
    elif operation == SQUARE:
        loop(SQUARE, operands, block, terms, n, scale, shift, to)
    elif operation == ABSOLUTE:
        loop(ABSOLUTE, operands, block, terms, n, scale, shift, to)
    elif operation == SIGN:
        loop(SIGN, operands, block, terms, n, scale, shift, to)
    elif operation == MINIMUM:
        loop(MINIMUM, operands, block, terms, n, scale, shift, to)
    elif operation == MAXIMUM:
        loop(MAXIMUM, operands, block, terms, n, scale, shift, to)
    elif operation == LESS:
        loop(LESS, operands, block, terms, n, scale, shift, to)
    elif operation == LESS_EQUAL:
        loop(LESS_EQUAL, operands, block, terms, n, scale, shift, to)
    elif operation == EQUAL:
        loop(EQUAL, operands, block, terms, n, scale, shift, to)
    elif operation == NOT_EQUAL:
        loop(NOT_EQUAL, operands, block, terms, n, scale, shift, to)
    elif operation == WHERE:
        loop(WHERE, operands, block, terms, n, scale, shift, to)
    elif operation == CHAIN:
        loop(CHAIN, operands, block, terms, n, scale, shift, to)
    elif operation == DIVIDE:
        loop(DIVIDE, operands, block, terms, n, scale, shift, to)
    elif operation == SQRT:
        loop(SQRT, operands, block, terms, n, scale, shift, to)
    elif operation == POWER:
        loop(POWER, operands, block, terms, n, scale, shift, to)
    elif operation == EXP:
        loop(EXP, operands, block, terms, n, scale, shift, to)
    elif operation == EXPM1:
        loop(EXPM1, operands, block, terms, n, scale, shift, to)
    elif operation == LOG:
        loop(LOG, operands, block, terms, n, scale, shift, to)
    elif operation == LOG1P:
        loop(LOG1P, operands, block, terms, n, scale, shift, to)
    elif operation == LOGADDEXP:
        loop(LOGADDEXP, operands, block, terms, n, scale, shift, to)
    elif operation == TANH:
        loop(TANH, operands, block, terms, n, scale, shift, to)
    elif operation == EXPIT:
        loop(EXPIT, operands, block, terms, n, scale, shift, to)
    elif operation == GAUSSIAN:
        loop(GAUSSIAN, operands, block, terms, n, scale, shift, to)
    else:
        special.apply_special(<special.Special>(<int>operation - <int>GAMMALN),
                              <const real*>row(block, terms, operands[0]), n, to)
        if scale != 1 or shift != 0:
            for i in range(n & -<Py_ssize_t>WHOLE):
                to[i] = to[i] * scale + shift


cdef void execute(const Instruction* instruction, const Block* block, real* terms) noexcept nogil:
    cdef real* result = row(block, terms, instruction.result)
    cdef real first, scale = <real>instruction.scale
    cdef Py_ssize_t i
    if instruction.result == FIRST_TERM_ROW + DX:
        scale = <real>(instruction.scale * block.scale)
    # A function of scalars alone, such as a learned dispersion, is the same for every item.
    cdef bint is_uniform = (instruction.operation >= DIVIDE
                            and not instruction.arrays & ~block.uniform)
    loops(instruction.operation, &instruction.operands[0], block, terms,
          <Py_ssize_t>WHOLE if is_uniform else block.n, scale, <real>instruction.shift, result)
    if is_uniform:
        first = result[0]
        for i in range(block.n & -<Py_ssize_t>WHOLE):
            result[i] = first


cdef inline bint any_nan(const real* x, const real* t, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, half = n // WHOLE * (WHOLE // 2)
    cdef int found = 0
    for i in range(half):
        found |= isunordered(x[i], t[i]) | isunordered(x[half + i], t[half + i])
    return found != 0


cdef inline void fetch_lines(const Block* block, int arrays, Py_ssize_t offset,
                             Py_ssize_t ahead) noexcept nogil:
    """FETCHED_LINES of the gradient from this byte on, and of each array `ahead` bytes later."""
    cdef int array, line
    for line in range(FETCHED_LINES):
        prefetch_write(<char*>block.gradient + offset + line * CACHE_LINE)
    for array in range(arrays):
        for line in range(FETCHED_LINES):
            prefetch(<const char*>block.array[array] + ahead + offset + line * CACHE_LINE)


cdef inline void run_program(Block* block, real* terms) noexcept nogil:
    cdef const Program* program = <Program*>block.options
    cdef int k
    block.saw_nan = False
    for k in range(0, program.arrays, 2):
        block.saw_nan |= any_nan(<const real*>block.array[k],
                                 <const real*>block.array[min(k + 1, program.arrays - 1)], block.n)
    # Memory would otherwise be idle while the program runs, so each instruction fetches a share of
    # the next block's arrays and of this one's gradient.
    cdef Py_ssize_t size = block.n * sizeof(real), fetched = 0
    for k in range(program.length):
        while fetched * program.length < size * (k + 1):
            fetch_lines(block, program.arrays, fetched, size)
            fetched += FETCHED_LINES * CACHE_LINE
        execute(&program.instructions[k], block, terms)
    if block.saw_nan:
        spread_nans(block, terms)


cdef void spread_nans(const Block* block, real* terms) noexcept nogil:
    """A NaN reaches every term of its item, even those whose program does not look at it."""
    cdef const Program* program = <Program*>block.options
    cdef real marks[BLOCK]
    cdef real* term
    cdef Py_ssize_t i
    cdef int k
    mark_nans(block, program.arrays, &marks[0])
    for k in range(term_count(program.arrays)):
        if program.terms >> k & 1:
            term = row(block, terms, FIRST_TERM_ROW + k)
            for i in range(block.n & -<Py_ssize_t>WHOLE):
                term[i] = select(marks[i] == 0, term[i], <real>NAN)


cdef void program_loops(Block* block) noexcept nogil:
    if block.in_float64:
        run_program(block, <double*>block.terms)
    else:
        run_program(block, <float*>block.terms)


cdef class Interpreted(PointwiseFormula):
    """Has a program for each set of terms that it has been asked for. `write` takes such a TermSet,
    and returns a lossext._symbolic.program.Program."""

    cdef object write
    cdef dict programs

    def __init__(self, int arrays, write):
        assert 2 <= arrays <= MOST_ARRAYS
        self.arrays, self.write, self.programs = arrays, write, {}

    cdef PointwiseFormula with_terms(self, TermSet terms):
        found = self.programs.get(terms)
        if found is None:  # if two threads get here, both use the one that is kept
            instructions, constants = self.write(terms)
            found = self.programs.setdefault(terms,
                                             assemble(self.arrays, terms, instructions, constants))
        return found


cdef PointwiseFormula assemble(int arrays, TermSet terms, list instructions, list constants):
    cdef Instruction* to
    cdef Program program
    cdef int k, rows = term_count(arrays), passes = 0
    owner = allocate(len(instructions) * sizeof(Instruction), <void**>&to)
    program.instructions, program.length = to, len(instructions)
    program.arrays, program.terms = arrays, terms
    for each in instructions:
        to.operation, to.result, to.arrays = each.operation, each.result, each.arrays
        to.scale, to.shift = each.scale, each.shift
        for k in range(3):
            to.operands[k] = each.operands[k] if k < len(each.operands) else 0
        rows = max(rows, to.result + 1 - FIRST_TERM_ROW)
        passes += 4 if to.operation > DIVIDE else 1
        to += 1
    repeated = (repeat_each(constants, <float**>&program.constants32),
                repeat_each(constants, <double**>&program.constants64))
    cdef PointwiseFormula formula = make_formula(program_loops, &program, sizeof(program))
    formula.owner, formula.arrays = (owner, repeated), arrays
    formula.rows, formula.cost = rows, 1 + passes // 4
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
