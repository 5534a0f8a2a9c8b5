"""The base of the losses that have one item per element."""

from .._core.kernel import Kernel
from .._kernels.pointwise.driver import PointwiseKernel
from .._kernels.pointwise.formula import PointwiseFormula
from .base import Loss


class PointwiseLoss(Loss):
    """A loss that is nothing but its formula."""

    _promotes_types = True

    def _formula(self) -> PointwiseFormula:
        raise NotImplementedError

    def _make_kernel(self) -> Kernel:
        return self._pointwise_kernel()

    def _pointwise_kernel(self) -> PointwiseKernel:
        return PointwiseKernel(name=type(self).__name__, names=self._names, formula=self._formula())
