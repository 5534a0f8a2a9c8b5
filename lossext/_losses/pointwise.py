"""The base of the losses that have one item per element."""

from .._core.kernel import Kernel
from .._kernels.arrays.domains import Domains
from .._kernels.pointwise.driver import PointwiseKernel
from .._kernels.pointwise.formula import PointwiseFormula
from .base import Loss


class PointwiseLoss(Loss):
    """A loss that is nothing but its formula."""

    _promotes_types = True

    # Each pointwise loss declares the next two, in place of a kernel.

    def _formula(self) -> PointwiseFormula:
        raise NotImplementedError(f"{type(self).__name__} declares no formula")

    @property
    def _domains(self) -> Domains:
        raise NotImplementedError(f"{type(self).__name__} declares no domains")

    def _make_kernel(self) -> Kernel:
        return self._pointwise_kernel()

    def _pointwise_kernel(self) -> PointwiseKernel:
        return PointwiseKernel(
            name=type(self).__name__,
            names=self._names,
            formula=self._formula().within(self._domains),
        )
