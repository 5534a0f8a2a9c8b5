from collections.abc import Callable, Sequence
from enum import IntEnum

from .formula import PointwiseFormula

FIRST_TERM_ROW: int

class Operation(IntEnum):
    COPY = ...

class Interpreted(PointwiseFormula):
    def __init__(
        self, arrays: int, write: Callable[[int], tuple[Sequence[object], Sequence[float]]]
    ) -> None: ...
