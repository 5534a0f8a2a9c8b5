"""The elementwise arithmetic on tiles that formulas share.

A result may overwrite an argument, but some compilers then drop to scalar code. So what hot
formulas do in place has a function of its own.
"""

from ..simd.vmath cimport times


cdef void multiply(const Tile* tile, const real* x, const real* y, real* to) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        to[i] = x[i] * y[i]


cdef void multiply_by(const Tile* tile, const real* y, real* x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        x[i] *= y[i]


cdef void add_multiple(const Tile* tile, real scale, const real* x, real* to) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.rows * tile.width):
        to[i] += scale * x[i]


cdef void scale_items(const Tile* tile, const real* scale, real* x) noexcept nogil:
    """x *= scale, which has a number for each item."""
    cdef Py_ssize_t r, j, width = tile.width
    cdef real of_row
    for r in range(tile.rows):
        if tile.by_item:
            of_row = scale[r]
            for j in range(width):
                x[r * width + j] *= of_row
        else:
            for j in range(width):
                x[r * width + j] *= scale[j]


cdef inline void subtract(const Tile* tile, const real* origin, const real* x,
                          real* to) noexcept nogil:
    cdef Py_ssize_t r, j, width = tile.width
    cdef real of_row
    for r in range(tile.rows):
        if tile.by_item:
            of_row = origin[r]
            for j in range(width):
                to[r * width + j] = x[r * width + j] - of_row
        else:
            for j in range(width):
                to[r * width + j] = x[r * width + j] - origin[j]


cdef void shift_items(const Tile* tile, const real* origin, real* x) noexcept nogil:
    """x -= origin, which has a number for each item."""
    subtract(tile, origin, x, x)


cdef void measure_from(const Tile* tile, const real* origin, const real* x,
                       real* to) noexcept nogil:
    """x - origin, which has a number for each item."""
    subtract(tile, origin, x, to)


cdef void add_scaled_items(const Tile* tile, const real* scale, const real* x,
                           real* to) noexcept nogil:
    """to += scale x, where scale has a number for each item."""
    cdef Py_ssize_t r, j, width = tile.width
    cdef real of_row
    for r in range(tile.rows):
        if tile.by_item:
            of_row = scale[r]
            for j in range(width):
                to[r * width + j] += of_row * x[r * width + j]
        else:
            for j in range(width):
                to[r * width + j] += scale[j] * x[r * width + j]


cdef void weigh(const Tile* tile, const real* x, real scale, real offset, real* to) noexcept nogil:
    """class weight * (scale x + offset)."""
    cdef const real* class_weight = <const real*>tile.class_input
    cdef Py_ssize_t r, j, width = tile.width
    cdef real of_row
    if not class_weight:
        for j in range(tile.rows * width):
            to[j] = scale * x[j] + offset
        return
    for r in range(tile.rows):
        if tile.by_item:
            for j in range(width):
                to[r * width + j] = times(class_weight[j], scale * x[r * width + j] + offset)
        else:
            of_row = class_weight[r]
            for j in range(width):
                to[r * width + j] = times(of_row, scale * x[r * width + j] + offset)
