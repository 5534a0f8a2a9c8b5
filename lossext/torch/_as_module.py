"""Any of lossext's losses as a torch module."""

from typing import Any

import torch
from torch import Tensor

import lossext as lx

from .._core.checks import bind_arrays
from ._bridge.losses import OPERATIONS, LossOperation
from ._functional.any_loss import run_anywhere
from ._functional.routing import drop_in


@drop_in
def _loss_module(number: int, sample_weight: Tensor | None, *tensors: Tensor) -> Tensor:
    """torch.compile can pass only numbers and tensors to a function that it does not enter."""
    if not all(isinstance(each, Tensor) for each in tensors):
        raise TypeError(f"a loss module takes tensors, not {[type(each) for each in tensors]}")
    return run_anywhere(OPERATIONS[number], tensors, sample_weight=sample_weight)


class LossModule(torch.nn.Module):
    def __init__(self, loss: lx.Loss) -> None:
        super().__init__()
        self._loss, self._operation = loss, LossOperation(loss)
        self._number = self._operation.number

    @property
    def loss(self) -> lx.Loss:
        return self._loss

    def forward(
        self, *tensors: Tensor, sample_weight: Tensor | None = None, **named: Tensor
    ) -> Tensor:
        loss = self._loss
        bound = bind_arrays(type(loss).__name__, loss._names, loss._optional_arrays, tensors, named)
        return _loss_module(self._number, sample_weight, *bound)

    def extra_repr(self) -> str:
        return repr(self._loss)

    def __reduce__(self) -> tuple[Any, ...]:
        """The number holds only in this process, and the class's name is private."""
        state = {key: value for key, value in self.__getstate__().items() if key not in _OWN}
        return as_module, (self._loss,), state


_OWN = "_loss", "_operation", "_number"


def as_module(loss: lx.Loss) -> torch.nn.Module:
    """A torch module that computes any lossext loss, custom ones and sums included.

    Parameters
    ----------
    loss : lossext.Loss
        Its options, its checks and its reduction all hold in the module.

    Returns
    -------
    torch.nn.Module
        It takes the loss's arrays as tensors, by position or by name, and `sample_weight`.
        Every gradient is dense. Its `loss` attribute is the loss.

    Examples
    --------
    >>> module = lossext.torch.as_module(lossext.MSELoss() + 0.5 * lossext.L1Loss())
    >>> module(torch.tensor([2.0]), torch.zeros(1))
    tensor(5.)
    """
    if not isinstance(loss, lx.Loss):
        raise TypeError(f"as_module needs a lossext loss, such as lossext.MSELoss(), not {loss!r}")
    loss._check_not_overridden("the module")
    return LossModule(loss)


as_module.__module__ = "lossext.torch"  # which pickles hold
