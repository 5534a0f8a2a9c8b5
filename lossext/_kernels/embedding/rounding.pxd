# Stochastic rounding to float16 or bfloat16.
#
# Rounding to the nearest value drops every update below half a unit in the last place. Rounding up
# with a probability equal to the dropped fraction keeps them all on average: random bits are added
# to the bits that the narrow type lacks, and those bits are then cleared.

from libc.stdint cimport uint32_t

from ..simd.vmath cimport Bits32, select


cdef inline void round_stochastically(float* row, Py_ssize_t n, bint to_float16,
                                      uint32_t noise) noexcept nogil:
    """Leave values that the narrow type holds exactly.

    `noise` is uniform, and each column adds the golden ratio to it, so each column's is uniform.
    """
    cdef int dropped = 13 if to_float16 else 16
    cdef float smallest_normal = 6.103515625e-05 if to_float16 else 0
    cdef Bits32 x, lift
    cdef Py_ssize_t j
    for j in range(n):
        # A subnormal is lifted into the lowest normal binade, whose values have the same spacing.
        x.value = row[j]
        lift.value = select(abs(row[j]) < smallest_normal, smallest_normal, <float>0)
        lift.bits |= x.bits & 0x80000000U
        x.value += lift.value
        x.bits = (x.bits + (noise >> (32 - dropped))) >> dropped << dropped
        row[j] = select(row[j] == row[j], x.value - lift.value, row[j])
        noise += 0x9e3779b9U
