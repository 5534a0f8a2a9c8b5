"""Matrix products, which are a BLAS's work and not the kernels'."""

import numpy as np

from .arrays import Array


class MatrixProducts:
    """On NumPy's BLAS. `lossext.torch` has its own, so that a step has one pool of threads."""

    adds_in_place = False  # whether `add` needs no temporary

    def set(self, out: Array, a: Array, b: Array) -> None:
        np.matmul(a, b, out=out)

    def add(self, out: Array, a: Array, b: Array) -> None:
        out += a @ b


NUMPY_PRODUCTS = MatrixProducts()
