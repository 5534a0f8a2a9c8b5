from collections.abc import Sequence
from enum import IntEnum

from .formula import PointwiseFormula

FIRST_TERM_ROW: int
FIRST_WORK_ROW: int

class Operation(IntEnum):
    COPY = ...

def interpreted(programs: list[Sequence[object]], constants: list[float]) -> PointwiseFormula: ...
