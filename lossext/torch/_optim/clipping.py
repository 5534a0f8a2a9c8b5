"""torch's gradient clipping, for sparse gradients too."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._bridge.gradients import from_rows, is_sparse_here, to_rows
from .._bridge.internals import sparse_values
from .._bridge.tensors import follow_threads
from .._tables.gradient import written_out


def _dense_views(parameters: Iterable[Tensor]) -> Iterator[Tensor]:
    """For a sparse gradient, a tensor whose gradient is its values, repeated rows summed."""
    for parameter in parameters:
        if parameter.grad is None:
            continue
        if not parameter.grad.is_sparse:
            yield parameter
            continue
        grad = written_out(parameter.grad)
        if is_sparse_here(grad) and not grad.is_coalesced():
            grad = from_rows(to_rows(grad, grad.sparse_dim()), grad.shape, grad.sparse_dim())
        parameter.grad = grad = grad.coalesce()
        if (values := sparse_values(grad)).numel():
            view = values.detach()
            view.grad = values
            yield view


def _views_of(
    parameters: Tensor | Iterable[Tensor],
) -> tuple[list[Tensor], dict[Any, list[Tensor]]]:
    """Dense views of the ordinary parameters, and of this rank's rows of each `ShardedTables`."""
    follow_threads()
    ordinary, shares = [], dict[Any, dict[str, Tensor]]()
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        if hasattr(parameter, "share_of"):
            sharding, name = parameter.share_of
            shares.setdefault(sharding, {})[name] = parameter
        else:
            ordinary.append(parameter)
    for sharding, own in shares.items():
        sharding.send_gradients(own, [f"a clipping of {list(own)}"])
    sharded = {sharding: list(_dense_views(own.values())) for sharding, own in shares.items()}
    return list(_dense_views(ordinary)), sharded


def _norm(views: list[Tensor], norm_type: float, foreach: bool | None) -> Tensor:
    gradients = [view.grad for view in views if view.grad is not None]
    norm: Tensor = torch.nn.utils.get_total_norm(gradients, norm_type, foreach=foreach)
    return norm


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`torch.nn.utils.clip_grad_norm_`, which here takes sparse gradients too.

    With the parameters of `ShardedTables` it is collective, and covers the rows of all the ranks.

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
        Whether to use torch's operators on lists of tensors.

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
    views, sharded = _views_of(parameters)
    if not sharded:
        arguments = max_norm, norm_type, error_if_nonfinite, foreach
        return torch.nn.utils.clip_grad_norm_(views, *arguments)
    # A norm is the norm of its parts' norms.
    norms = [_norm(views, norm_type, foreach)] if views else []
    for sharding, own in sharded.items():
        norms += sharding.ranks.share([_norm(own, norm_type, foreach)] if own else [])
        views += own
    total: Tensor = torch.nn.utils.get_total_norm(norms, norm_type, error_if_nonfinite, False)
    torch.nn.utils.clip_grads_with_norm_(views, max_norm, total, foreach)
    return total


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """`torch.nn.utils.clip_grad_value_`, which here takes sparse gradients too.

    With the parameters of `ShardedTables` it is collective, and covers the rows of all the ranks.

    Parameters
    ----------
    parameters : Tensor or iterable of Tensor
        Whose gradients are changed in place. A sparse gradient is left coalesced.
    clip_value : float
        The most that an element's absolute value may be.
    foreach : bool, optional
        Whether to use torch's operators on lists of tensors.

    Examples
    --------
    >>> table = nn.Embedding(9, 4, sparse=True)
    >>> table(torch.tensor([1, 1])).sum().backward()
    >>> lossext.torch.clip_grad_value_(table.parameters(), 0.5)
    """
    views, sharded = _views_of(parameters)
    if views := views + [view for own in sharded.values() for view in own]:
        torch.nn.utils.clip_grad_value_(views, clip_value, foreach)
