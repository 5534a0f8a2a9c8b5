"""The compiled kernels, which do all the arithmetic.

From the bottom up: `runtime` runs tasks on threads, `simd` is maths that vectorises, and `arrays`
reads any type and layout. `pointwise` and `rowwise` each hold a driver and the formulas that run on
it, `embedding` holds what works on the rows of tables, and `sampled` builds on those last two.
`boosting` refits the leaves of trees.
"""


class BadElement(Exception):
    """A kernel's report of the first element that it could not use, for the caller to word."""

    def __init__(self, array: int, index: tuple[int, ...]) -> None:
        self.array = array  # its index among the call's arrays; -1 for the sample weights
        self.index = index  # in the broadcast shape
