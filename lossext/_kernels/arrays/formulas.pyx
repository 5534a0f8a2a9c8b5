# built once
"""What every compiled formula carries besides its code."""

from libc.string cimport memcpy


cdef class Domain:
    """The numbers from `low` to `high`, with or without 0."""

    def __init__(self, double low, double high, bint excludes_zero, str words not None):
        self.bounds = Bounds(bounded=True, excludes_zero=excludes_zero, low=low, high=high)
        self.words = words


cdef class Formula:
    """A formula's options, and a Domain or None for each of its arrays."""

    cdef int describe(self, const void* options, size_t size, tuple domains) except -1:
        cdef Domain domain
        assert size <= sizeof(Options) and len(domains) <= ARRAYS
        if size:
            memcpy(&self.options, options, size)
        self.domains = domains
        for k, domain in enumerate(domains):
            if domain is not None:
                self.bounds[k] = domain.bounds
        return 0
