"""What every compiled formula carries besides its code."""

from libc.string cimport memcpy


cdef class Formula:
    """A formula's options, and a `domains.Domain` or None for each of its arrays."""

    cdef int describe(self, const void* options, size_t size, tuple domains) except -1:
        cdef Domain* domain
        cdef int k
        assert size <= sizeof(Options) and len(domains) <= ARRAYS
        if size:
            memcpy(&self.options, options, size)
        self.domains = domains
        for k in range(len(domains)):
            if domains[k] is not None:
                domain = &self.domain[k]
                domain.bounded, domain.excludes_zero = True, domains[k].excludes_zero
                domain.low, domain.high = domains[k].low, domains[k].high
        return 0
