from dataclasses import dataclass
from typing import Any

from .._kernels.arrays.request import Labels
from .arrays import Array, Arrays, DType, Shape
from .kernel import Resizing

@dataclass(frozen=True)
class Batch:
    arrays: Arrays
    precision: DType
    like: Array
    weight: Array | None
    total_weight: float
    axis: int = 0
    labels: Labels | None = None
    discrete: tuple[int, ...] = ()
    resizing: Resizing | None = None
    @property
    def shape(self) -> Shape: ...
    def replace(self, **changes: Any) -> Batch: ...

def class_axis(axis: int, shape: Shape) -> int: ...
def first_class(scores: Array, axis: int) -> Array: ...
def check_rows(
    arrays: Arrays, weight: Array | None, axis: int, class_weight: Array | None
) -> Batch: ...
def check_labels(
    arrays: Arrays,
    weight: Array | None,
    axis: int,
    class_weight: Array | None,
    ignore_index: int | None,
) -> Batch: ...
def check_either_target(
    arrays: Arrays,
    weight: Array | None,
    axis: int,
    class_weight: Array | None,
    ignore_index: int | None,
) -> Batch: ...
def count_labels(labels: Labels, weight: Array | None) -> float: ...
