from libc.stdint cimport uint32_t

cdef enum:
    CHUNK = 256  # neighbouring pairs, which stay in one run

cdef struct Pair:
    uint32_t query, target
    uint32_t position  # in the run, before the sort


cdef inline Py_ssize_t index_in_call(Py_ssize_t position, Py_ssize_t run,
                                     Py_ssize_t runs) noexcept nogil:
    """The runs take chunks in turn, so each is a fair sample even of sorted pairs."""
    return (position // CHUNK * runs + run) * CHUNK + position % CHUNK
