from typing import NamedTuple

from ..._core.arrays import Array, Arrays, Shape
from ..._core.batch import Batch
from ..._core.kernel import ClassKernel, Resizing
from ..arrays.request import Request
from .tiles import RowFormula

def check_several_classes(name: str, shape: Shape, axis: int, instead: str) -> None: ...

class Extras(NamedTuple):
    item_inputs: Arrays = ()
    item_outputs: Arrays = ()
    class_input: Array | None = None
    class_sums: Array | None = None
    groups: int = 1

class RowKernel(ClassKernel):
    formula: RowFormula
    def run(
        self, formula: RowFormula, batch: Batch, request: Request, extras: Extras | None = None
    ) -> float: ...

def run_resized(
    formula: RowFormula, arrays: Arrays, batch: Batch, resizing: Resizing, request: Request
) -> float: ...

class SoftmaxKernel(RowKernel):
    saved_product: RowFormula
    saved_tiles: int = 1
    for_labels: RowFormula | None = None
    for_one_class: str | None = "BCEWithLogitsLoss"
