from ..._core.arrays import Array, DType
from .bags import Bags
from .updater import Updater

def gradients(
    dtypes: list[DType | None],
    in_float64: list[bool],
    table_of: tuple[int, ...],
    lookups: list[Bags],
    upstream: Array,
    average: bool,
) -> list[tuple[Array, Array] | None]: ...
def step(
    updaters: list[Updater | None], table_of: tuple[int, ...], lookups: list[Bags], upstream: Array
) -> None: ...
