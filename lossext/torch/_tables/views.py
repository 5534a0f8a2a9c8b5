"""Arrays over tensors that are used at every step."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from torch import Tensor

from ..._core.arrays import Array
from .._bridge.tensors import REAL_TENSORS, to_array

_shape_and_type, _is_cpu = attrgetter("shape", "dtype"), attrgetter("is_cpu")


def can_view(tensors: Sequence[Tensor]) -> bool:
    return REAL_TENSORS.issuperset(map(type, tensors)) and all(map(_is_cpu, tensors))


class Views:
    """Keeps each array for as long as its tensor's memory stays where it is.

    To make them all anew would take longer than a small step. `Module.to`, `share_memory` and an
    assignment to `data` move that memory without notice, so each call checks.
    """

    def __init__(self) -> None:
        self._last: tuple[list[object], list[Array]] = [], []

    def __reduce__(self) -> tuple[Any, ...]:
        return Views, ()

    def of(self, tensors: Sequence[Tensor]) -> list[Array]:
        """An array that has not moved is the same object."""
        addresses, strides = map(Tensor.data_ptr, tensors), map(Tensor.stride, tensors)
        locations: list[object] = [
            *zip(addresses, strides, map(_shape_and_type, tensors), strict=True)
        ]
        last_locations, arrays = self._last
        if locations != last_locations:
            known = dict(zip(last_locations, arrays, strict=True))
            arrays = [
                known[location] if location in known else to_array(tensor.detach())
                for location, tensor in zip(locations, tensors, strict=True)
            ]
            self._last = locations, arrays
        return arrays
