from collections.abc import Sequence
from enum import IntEnum

from .formula import PointwiseFormula

class Operation(IntEnum):
    CONSTANT = ...
    OUTPUT = ...

def interpreted(programs: list[Sequence[object]], rows: int) -> PointwiseFormula: ...
