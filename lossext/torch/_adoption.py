"""Moving an existing model to the kernels."""

from typing import TypeVar

import torch

from . import nn

_Model = TypeVar("_Model", bound=torch.nn.Module)
_OURS = {
    theirs: getattr(nn, name)
    for name, theirs in vars(torch.nn).items()
    if isinstance(theirs, type) and getattr(nn, name) is not theirs
}


def accelerate(model: _Model) -> _Model:
    """Turn the model's loss and embedding modules into ours, in place, and return it.

    Parameters, buffers and hooks stay as they are. A subclass of a torch module is left alone,
    since it may have its own `forward`.
    """
    for module in model.modules():
        if type(module) in _OURS:
            module.__class__ = _OURS[type(module)]
    return model
