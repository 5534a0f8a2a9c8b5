from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ..._core.arrays import Array, Slots

class Order(IntEnum):
    VALUE = 0
    GRADIENT = 1
    HVP = 2
    DIAGONAL = 3
    SAVE = 4

@dataclass(frozen=True)
class Request:
    order: Order
    in_float64: bool
    weight: Array | None = None
    divisor: float = 1.0
    scale: float = 1.0
    upstream: Array | None = None
    vectors: Slots = ()
    values: Array | None = None
    gradients: Slots = ()
    hessians: Slots = ()
    accumulate: bool = False
    def replace(self, **changes: Any) -> Request: ...

@dataclass(frozen=True)
class Labels:
    array: Array
    classes: int
    ignored: int | None
    class_weight: Array | None
