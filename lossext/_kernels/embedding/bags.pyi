from collections.abc import Callable
from enum import IntEnum
from typing import Any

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
    winners: Array | None
    count: int
    mode: Mode
    padding: int | None
    def __init__(
        self,
        indices: Array,
        table: Array,
        *,
        starts: Array | None,
        count: int,
        mode: Mode,
        weights: Array | None = None,
        padding: int | None = None,
    ) -> None: ...
    def remember(self, winners: Array) -> None: ...

def refuse_huge_view(name: str, ids: Array) -> int: ...
def cut(indices: Array, offsets: Array | None, include_last: bool) -> tuple[Array | None, int]: ...
def make_bags(
    indices: Array,
    table: Array,
    offsets: Array | None,
    mode: Mode,
    weights: Array | None,
    padding: int | None,
    include_last: bool = False,
    one_each: bool = False,
) -> Bags: ...
def are_arrays(ids: object, offsets: object, weights: object) -> bool: ...
def append_features(
    lookups: list[Bags],
    features: object,
    names: tuple[str, ...],
    tables: list[Array],
    modes: tuple[Mode, ...],
    paddings: tuple[int | None, ...],
    as_arrays: Callable[[Any], tuple[Array, Array | None, Array | None]],
) -> None: ...
def first_other_count(lookups: list[Bags]) -> int: ...
def check_ids(lookups: list[Bags]) -> None: ...
def may_read(lookups: list[Bags], array: Array) -> bool: ...
