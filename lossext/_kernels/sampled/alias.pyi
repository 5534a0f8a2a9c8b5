from ..._core.arrays import Array

def alias_tables(weights: Array, edges: Array) -> Array: ...

class AliasTable:
    log_q: Array
    def __init__(self, counts: Array, power: float) -> None: ...
    def draw(
        self,
        out: Array,
        seed: int,
        position: int,
        users: Array | None = None,
        indptr: Array | None = None,
        owned: Array | None = None,
    ) -> None: ...
    def draw_from_the_rest(
        self, numbers: Array, seed: int, position: int, owned: Array
    ) -> Array | None: ...
    def split(self) -> tuple[Array, Array, Array]: ...
