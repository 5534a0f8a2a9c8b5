"""Moving code that exists to the kernels, and back."""

from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

import torch

from . import functional, nn
from ._functional.routing import ORIGINALS
from ._modules.identity import StandInModule, torch_class

_Model = TypeVar("_Model", bound=torch.nn.Module)
_OURS = {
    torch_class(kind): kind
    for kind in vars(nn).values()
    if isinstance(kind, type) and torch_class(kind)
}
_PATCHED = [name for name in ORIGINALS if name[0] != "_" and name in vars(functional)]
# What torch.nn.functional held before `patch`, while it is patched.
_replaced: dict[str, object] = {}


def accelerate(model: _Model) -> _Model:
    """Turn a model's loss and embedding modules into lossext's, in place.

    Parameters, buffers and hooks stay as they are. A subclass of a torch module is left alone,
    since it may have its own `forward`.

    Parameters
    ----------
    model : torch.nn.Module
        It is changed, and returned.

    Examples
    --------
    >>> type(lossext.torch.accelerate(torch.nn.Embedding(10, 4)))
    <class 'lossext.torch.nn.Embedding'>
    """
    for module in model.modules():
        if type(module) in _OURS:
            module.__class__ = _OURS[type(module)]
    return model


def restore(model: _Model) -> _Model:
    """Turn a model's lossext modules back into torch's, in place.

    This undoes `accelerate` and the import swap, for a tool that needs torch's exact classes, or
    for a pickle that must open without lossext. Modules that torch lacks stay as they are.

    Parameters
    ----------
    model : torch.nn.Module
        It is changed, and returned. If a module uses an option that torch's class lacks, such as
        `z_loss`, that is a ValueError and nothing changes.

    Examples
    --------
    >>> type(lossext.torch.restore(lossext.torch.nn.Embedding(10, 4)))
    <class 'torch.nn.modules.sparse.Embedding'>
    """
    ours = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, StandInModule) and torch_class(type(module))
    }
    for name, module in ours.items():
        if not module._can_restore():
            raise ValueError(
                f"{name or 'the model'} uses {' and '.join(module._extras())}, which torch's "
                f"{type(module).__name__} lacks"
            )
    for module in ours.values():
        module.__class__ = torch_class(type(module))
    return model


def patch() -> AbstractContextManager[object]:
    """Send the losses and embeddings of `torch.nn.functional` to the kernels, in this process.

    Code that you do not own then gains too, and so do torch's own modules. A function that was
    imported by name before the call, as in ``from torch.nn.functional import cross_entropy``, stays
    torch's.

    Returns
    -------
    context manager
        In a ``with`` statement, the block's end undoes the patch, unless it was on already.

    Examples
    --------
    >>> with lossext.torch.patch():
    ...     print(torch.nn.functional.mse_loss.__module__)
    lossext.torch.functional
    """
    undo = ExitStack()
    if not _replaced:
        _replaced.update({name: getattr(torch.nn.functional, name) for name in _PATCHED})
        vars(torch.nn.functional).update({name: getattr(functional, name) for name in _PATCHED})
        undo.callback(unpatch)
    return undo


def unpatch() -> None:
    """Undo `patch`. It does nothing if the patch is off.

    Examples
    --------
    >>> _ = lossext.torch.patch()
    >>> lossext.torch.unpatch()
    >>> torch.nn.functional.mse_loss.__module__
    'torch.nn.functional'
    """
    vars(torch.nn.functional).update(_replaced)
    _replaced.clear()
