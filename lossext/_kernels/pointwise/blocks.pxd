from ..arrays.formulas cimport ARRAYS, Domain, Options
from ..arrays.operands cimport Operand
from ..arrays.outcomes cimport Outcome
from ..arrays.request cimport Request
from .formula cimport Sweep, Wanted

cdef struct Job:
    Sweep sweep
    const Options* options
    const Domain* domain  # of each array; NULL once they have been checked
    Wanted wanted
    Request request
    Operand array[ARRAYS]
    Operand vector[ARRAYS]
    Operand out[ARRAYS]  # receive the derivatives of the request's order
    Operand gradient  # by x, where DIAGONAL asks for that too
    Py_ssize_t size
    char* scratch
    Py_ssize_t member_bytes
    Outcome* outcomes

# Sends one array's derivative to a float64 buffer, and not to the job's outputs.
cdef struct Diversion:
    int array
    double* to

cdef Py_ssize_t scratch_bytes(int work_rows) noexcept nogil
cdef void do_block(const Job* job, int member, Py_ssize_t start, Py_ssize_t n, Outcome* outcome,
                   const Diversion* diversion) noexcept nogil
