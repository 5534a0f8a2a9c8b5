"""Giving one of our modules every other name of the torch module that it stands in for."""

import sys
from functools import partial
from types import ModuleType
from typing import Any


def stand_in(namespace: dict[str, Any], theirs: ModuleType) -> None:
    public = getattr(theirs, "__all__", [name for name in vars(theirs) if name[0] != "_"])
    names = namespace["__all__"] = sorted({*namespace["__all__"], *public})
    namespace["__dir__"] = lambda: names
    namespace["__getattr__"] = partial(_look_up, theirs)
    # For statements such as `from lossext.torch.optim.lr_scheduler import StepLR`.
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{theirs.__name__}."):
            rest = name.removeprefix(f"{theirs.__name__}.")
            sys.modules[f"{namespace['__name__']}.{rest}"] = namespace.get(rest, module)


def _look_up(theirs: ModuleType, name: str) -> Any:
    # With torch's __path__, Python would load second copies of its submodules.
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(theirs, name)
