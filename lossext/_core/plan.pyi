from dataclasses import dataclass
from enum import Enum

from numpy.typing import ArrayLike

from .._kernels.arrays.request import Order, Request
from .arrays import Array, Arrays, Scalar, Slots
from .batch import Batch
from .kernel import Kernel, Product

class Reduction(Enum):
    NONE = "none"
    SUM = "sum"
    MEAN = "mean"
    BATCH_MEAN = "batchmean"
    ITEM_MEAN = "itemmean"

@dataclass(frozen=True)
class Plan:
    kernel: Kernel
    reduction: Reduction
    order: Order = ...
    wrt: tuple[int, ...] = ()
    with_value: bool = True
    empty_mean: float = ...
    in_float64: bool = False
    def run(
        self,
        arrays: tuple[ArrayLike, ...],
        weight: ArrayLike | None = None,
        grad_output: ArrayLike | None = None,
        vectors: tuple[ArrayLike | None, ...] = (),
        outs: tuple[object, ...] | None = None,
        values: Array | None = None,
    ) -> tuple[Scalar | Array, Arrays]: ...
    def check(self, arrays: tuple[ArrayLike, ...], weight: ArrayLike | None) -> Batch: ...
    def divisor(self, batch: Batch) -> float: ...
    def request(self, batch: Batch, grad_output: ArrayLike | None = None) -> Request: ...
    def save_hessian(self, batch: Batch) -> Product: ...

class Plans:
    def __init__(self, of_value: Plan, name: str, optional_arrays: int) -> None: ...
    def find(self, order: Order, wrt: object = None, with_value: bool = True) -> Plan: ...
    def bind(
        self, arrays: tuple[ArrayLike, ...], named: dict[str, ArrayLike]
    ) -> tuple[ArrayLike, ...]: ...

def in_slots(indices: tuple[int, ...], arrays: Arrays, count: int) -> Slots: ...
