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

    cdef int set_options(self, const void* options, size_t size) except -1:
        assert size <= sizeof(Options)
        if size:
            memcpy(&self.options, options, size)
        self.domains = ()
        return 0

    def within(self, tuple domains not None):
        """Have the driver refuse values outside these, and return this new formula."""
        cdef Domain domain
        assert len(domains) <= ARRAYS and not self.domains
        self.domains = domains
        for k, domain in enumerate(domains):
            if domain is not None:
                self.bounds[k] = domain.bounds
        return self
