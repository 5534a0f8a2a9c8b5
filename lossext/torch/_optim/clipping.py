"""torch's gradient clipping, for sparse gradients too."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .._bridge.gradients import from_rows, is_sparse_here, to_rows
from .._bridge.internals import sparse_values
from .._bridge.tensors import follow_threads


def _dense_views(parameters: Tensor | Iterable[Tensor]) -> Iterable[Tensor]:
    """For a sparse gradient, a tensor whose gradient is its values, repeated rows summed."""
    follow_threads()
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        grad = parameter.grad
        if grad is None or not grad.is_sparse:
            yield parameter
            continue
        if is_sparse_here(grad):
            grad = from_rows(to_rows(grad, grad.sparse_dim()), grad.shape, grad.sparse_dim())
        parameter.grad = grad = grad.coalesce()
        view = sparse_values(grad).detach()
        view.grad = sparse_values(grad) if view.numel() else None
        yield view


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`torch.nn.utils.clip_grad_norm_`, which here takes sparse gradients too.

    Parameters
    ----------
    parameters : Tensor or iterable of Tensor
        Whose gradients are changed in place. A sparse gradient is left coalesced.
    max_norm : float
        The most that the norm of all the gradients together may be.
    norm_type : float
        The norm's order.
    error_if_nonfinite : bool
        Whether a norm that is NaN or infinite is an error.
    foreach : bool, optional
        As in torch.

    Returns
    -------
    Tensor
        The norm before clipping.

    Examples
    --------
    >>> table = nn.Embedding(9, 4, sparse=True)
    >>> table(torch.tensor([1, 1])).sum().backward()
    >>> lossext.torch.clip_grad_norm_(table.parameters(), 1.0)
    tensor(4.)
    """
    views = _dense_views(parameters)
    return torch.nn.utils.clip_grad_norm_(views, max_norm, norm_type, error_if_nonfinite, foreach)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """`torch.nn.utils.clip_grad_value_`, which here takes sparse gradients too.

    Parameters
    ----------
    parameters : Tensor or iterable of Tensor
        Whose gradients are changed in place. A sparse gradient is left coalesced.
    clip_value : float
        The most that an element's magnitude may be.
    foreach : bool, optional
        As in torch.

    Examples
    --------
    >>> table = nn.Embedding(9, 4, sparse=True)
    >>> table(torch.tensor([1, 1])).sum().backward()
    >>> lossext.torch.clip_grad_value_(table.parameters(), 0.5)
    """
    if views := [view for view in _dense_views(parameters) if view.grad is not None]:
        torch.nn.utils.clip_grad_value_(views, clip_value, foreach)
