"""The base of objects that are nothing but their options."""

import dataclasses
from typing import Any, dataclass_transform

import numpy as np

_FORMAT_VERSION = 1


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Immutable:
    """Subclasses are frozen, keyword-only dataclasses, compared and pickled by their options."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True, eq=False)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            checked = field.metadata["check"](field.name, getattr(self, field.name))
            object.__setattr__(self, field.name, checked)

    def _options(self) -> dict[str, object]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}

    def _key(self) -> tuple[object, ...]:
        # By repr, so that NaN equals itself.
        return type(self), *(
            (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)
            for value in self._options().values()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Immutable) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __getstate__(self) -> dict[str, Any]:
        return {"format_version": _FORMAT_VERSION, "options": self._options()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._check_format(state)
        type(self).__init__(self, **state["options"])

    def _check_format(self, state: dict[str, Any]) -> None:
        if state["format_version"] != _FORMAT_VERSION:
            raise ValueError(
                f"this {type(self).__name__} was stored in format {state['format_version']}, "
                "which needs a later lossext"
            )
