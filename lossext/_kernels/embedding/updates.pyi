from enum import IntEnum

from ..._core.arrays import Array

class Rule(IntEnum):
    SGD = 0
    MOMENTUM = 1
    ADAGRAD = 2
    ROWWISE_ADAGRAD = 3
    ADAM = 4

def step(
    rule: int,
    table: Array,
    rows: Array,
    values: Array,
    state: list[Array],
    maximize: bool,
    decay: float,
    rate: float,
    options: tuple[float, ...],
) -> None: ...
