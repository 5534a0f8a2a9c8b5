# One spelling for 16, 4 or 1 floats, so that a step on a row is written once for its whole vectors
# and for its end. A last vector that overlapped the one before would wait for that one's store.

from ..simd.short_rows cimport Vector, fma_vector, load_vector, store_vector, vector_of
from ..simd.vmath cimport fma


cdef extern from "simd/quad.h" nogil:
    ctypedef struct Quad "lx_quad":
        pass
    Quad quad_of "lx_quad_of"(float)
    Quad load_quad "lx_load_quad"(const float*)
    void store_quad "lx_store_quad"(float*, Quad)
    Quad fma_quad "lx_fma_quad"(Quad, Quad, Quad)

ctypedef fused lanes:
    Vector
    Quad
    float


cdef inline lanes load(const float* source, lanes like) noexcept nogil:
    if lanes is Vector:
        return load_vector(source)
    elif lanes is Quad:
        return load_quad(source)
    else:
        return source[0]


cdef inline void store(float* to, lanes x) noexcept nogil:
    if lanes is Vector:
        store_vector(to, x)
    elif lanes is Quad:
        store_quad(to, x)
    else:
        to[0] = x


cdef inline lanes add_scaled(lanes y, float factor, lanes x) noexcept nogil:
    """y + factor x."""
    if lanes is Vector:
        return fma_vector(vector_of(factor), x, y)
    elif lanes is Quad:
        return fma_quad(quad_of(factor), x, y)
    else:
        return fma(factor, x, y)
