from enum import IntEnum

from ..._core.arrays import Array

class Mode(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2

class Bags:
    indices: Array
    table: Array
    starts: Array | None
    weights: Array | None
    count: int
    mode: Mode
    padding: int
    def __init__(
        self,
        indices: Array,
        table: Array,
        *,
        starts: Array | None,
        count: int,
        mode: Mode,
        weights: Array | None = None,
        padding: int = -1,
    ) -> None: ...

def plain_bags(
    indices: object, table: object, offsets: object, mode: Mode, weights: object
) -> Bags | None: ...
