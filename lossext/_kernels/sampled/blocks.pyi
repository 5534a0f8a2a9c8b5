from ..._core.arrays import Array

class Run:
    number: int
    runs: int
    def __init__(
        self,
        queries: Array,
        targets: Array,
        weights: Array | None,
        query_rows: int,
        target_rows: int,
        number: int,
        runs: int,
    ) -> None: ...
    def count(self) -> Array: ...
    def into_blocks(
        self, query_part: Array, row_part: Array, parts: int, key: int
    ) -> tuple[Array, Array]: ...

def deal(first: Array, second: Array, order: Array, parts: int) -> Array: ...
