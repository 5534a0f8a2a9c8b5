"""Moving code that exists to the kernels, and back."""

from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

import torch

from . import functional, nn
from ._functional.routing import ORIGINALS, TORCH
from ._modules.identity import StandInModule, torch_class

_Model = TypeVar("_Model", bound=torch.nn.Module)
_OURS = {
    torch_class(kind): kind
    for kind in vars(nn).values()
    if isinstance(kind, type) and torch_class(kind)
}
_PATCHED = [name for name in vars(functional) if name[0] != "_" and name in ORIGINALS]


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

    Code that you do not own then gains too, and so do torch's own modules. torch's functions stay
    the same objects, so this also reaches one that was imported by name, and a tensor subclass that
    overrides one still knows it.

    Returns
    -------
    context manager
        In a ``with`` statement, the block's end undoes the patch, unless it was on already.

    Examples
    --------
    >>> with lossext.torch.patch():
    ...     torch.nn.functional.soft_margin_loss(torch.tensor(-95.0), torch.tensor(1.0))
    tensor(95.)
    """
    undo = ExitStack()
    if ORIGINALS[_PATCHED[0]].__code__ is not _to_lossext.__code__:
        for name in _PATCHED:
            original, unpatched = ORIGINALS[name], getattr(TORCH, name)
            original.__wrapped__ = unpatched  # for its signature
            original.__prepare_scriptable__ = lambda unpatched=unpatched: unpatched
            ours = {"_lossext": getattr(functional, name)}
            original.__kwdefaults__ = (unpatched.__kwdefaults__ or {}) | ours
            original.__code__ = _to_lossext.__code__
        undo.callback(unpatch)
    return undo


def _to_lossext(*arguments: Any, _lossext: Any, **keywords: Any) -> Any:
    """The code of a patched function."""
    return _lossext(*arguments, **keywords)


def unpatch() -> None:
    """Undo `patch`. It does nothing if the patch is off.

    Examples
    --------
    >>> _ = lossext.torch.patch()
    >>> lossext.torch.unpatch()
    >>> torch.nn.functional.soft_margin_loss(torch.tensor(-95.0), torch.tensor(1.0))
    tensor(inf)
    """
    for name in _PATCHED:
        original, unpatched = ORIGINALS[name], getattr(TORCH, name)
        if original.__code__ is _to_lossext.__code__:
            original.__code__ = unpatched.__code__
            original.__kwdefaults__ = unpatched.__kwdefaults__
            del original.__wrapped__, original.__prepare_scriptable__
