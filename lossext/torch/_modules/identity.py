"""Letting a subclass of ours pass for the torch class that it stands in for."""

import copy
import sys
from abc import ABCMeta
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from typing_extensions import Protocol  # which torch needs too

if TYPE_CHECKING:
    _ProtocolMeta = ABCMeta
else:
    _ProtocolMeta = type(Protocol)


class StandIn(_ProtocolMeta):
    """After the import swap, `nn.Embedding` should mean what it did: to `isinstance`, to `==`, and
    as the key of a dict. Users' own subclasses are ordinary classes.

    Its base lets such a subclass also derive from an abstract class, or from either `Protocol`.
    """

    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **keywords: Any
    ) -> "StandIn":
        if namespace.get("__module__", "").startswith("lossext.torch."):
            namespace["_torch_class"] = next(
                (base for base in bases if base.__name__ == name), None
            )
        return ABCMeta.__new__(cls, name, bases, namespace, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        theirs = torch_class(cls)
        return isinstance(instance, theirs) if theirs else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        theirs = torch_class(cls)
        return issubclass(subclass, theirs) if theirs else super().__subclasscheck__(subclass)

    def __eq__(cls, other: object) -> bool:
        if cls is other or (torch_class(cls) or cls) is not other:
            return cls is other
        # The set of classes that torch.load may name has to hold both, since their names differ.
        return sys._getframe(1).f_globals.get("__name__") != "torch._weights_only_unpickler"

    def __hash__(cls) -> int:
        return type.__hash__(torch_class(cls) or cls)


def torch_class(kind: type) -> Any:
    """The class that this very one stands in for, or None."""
    return vars(kind).get("_torch_class")


class StandInModule(torch.nn.Module, metaclass=StandIn):
    _extra_options: ClassVar[tuple[str, ...]] = ()  # which torch's class lacks, and 0 turns off

    def __setattr__(self, name: str, value: Any) -> None:
        # torch's quantization marks a module so, and then converts only its own exact classes.
        if name == "qconfig" and value is not None and self._can_restore():
            self.__class__ = torch_class(type(self))
        torch.nn.Module.__setattr__(self, name, value)

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """`torch.jit.script` compiles torch's class, on the same parameters."""
        if not self._can_restore():
            return self
        twin = copy.copy(self)
        twin.__class__ = torch_class(type(self))
        return twin

    def _extras(self, sample_weight: torch.Tensor | None = None) -> dict[str, Any]:
        """Those of the extra options that are on, and a call's `sample_weight` if it has one."""
        on = {name: value for name in self._extra_options if (value := getattr(self, name, None))}
        return on if sample_weight is None else on | {"sample_weight": sample_weight}

    def _can_restore(self) -> bool:
        return bool(torch_class(type(self))) and not self._extras()
