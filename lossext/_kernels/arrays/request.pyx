# built once
"""What a loss's kernel is asked for. request.pxd describes the fields."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

cnp.import_array()

# As Python sees them. Cython's own conversion of an enum is slow.
cdef tuple ORDERS = tuple(globals()["Order"].__members__.values())


@cython.no_gc
cdef class Request:
    """One pass over a loss's arrays."""

    def __init__(self, Order order, bint in_float64, cnp.ndarray weight=None, double divisor=1,
                 double scale=1, cnp.ndarray upstream=None, tuple vectors not None=(),
                 cnp.ndarray values=None, tuple gradients not None=(),
                 tuple hessians not None=(), bint accumulate=False):
        self.order, self.in_float64, self.weight = order, in_float64, weight
        self.divisor, self.scale, self.upstream, self.vectors = divisor, scale, upstream, vectors
        self.values, self.gradients, self.hessians = values, gradients, hessians
        self.accumulate = accumulate

    @property
    def order(self):
        return ORDERS[<int>self.order]

    def replace(self, **changes):
        """A copy with some fields changed."""
        return Request(**dict(
            order=self.order, in_float64=self.in_float64, weight=self.weight, divisor=self.divisor,
            scale=self.scale, upstream=self.upstream, vectors=self.vectors, values=self.values,
            gradients=self.gradients, hessians=self.hessians, accumulate=self.accumulate)
            | changes)


@cython.no_gc
cdef class Labels:
    """A class for each item."""

    def __init__(self, cnp.ndarray array not None, int64_t classes, ignored,
                 cnp.ndarray class_weight):
        self.array, self.classes = array, classes
        self.ignored, self.class_weight = ignored, class_weight
