from libc.stdint cimport int64_t

from ..arrays.operands cimport Operand
from ..arrays.outcomes cimport Outcome
from ..runtime.threads cimport Work
from .bags cimport Bags, Mode
from .rows cimport Table
from .segment_sum cimport Spread
from .segments cimport Segments

cdef enum Goal:
    CHECK, MAXIMA, SPREAD, WEIGHT_GRADIENT

cdef struct ByBag:
    Goal goal
    Mode mode
    bint in_float64
    Segments bags
    Table table
    Operand indices, weights
    int64_t padding
    Table pooled  # a row for each bag: MAXIMA fills it, and WEIGHT_GRADIENT reads the upstream
    # SPREAD fills these. Bag b's upstream row is first_source + b source_step.
    Spread spread
    int64_t first_source, source_step
    int64_t* ids  # a checked copy of the indices, or NULL
    double* gradient  # WEIGHT_GRADIENT fills it, by position
    char* scratch
    Py_ssize_t member_bytes
    Outcome* outcomes

cdef void bind_by_bag(ByBag* job, Goal goal, Bags bags, bint in_float64) noexcept
cdef Work by_bag_work(ByBag* job) noexcept nogil
cdef int run_by_bag(ByBag* jobs, Py_ssize_t count) except -1
