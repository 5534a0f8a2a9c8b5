from ..._core.arrays import Array

class AliasTable:
    log_q: Array
    def __init__(self, counts: Array, power: float) -> None: ...
    def draw(
        self,
        out: Array,
        seed: int,
        position: int,
        users: Array | None = None,
        starts: Array | None = None,
        owned: Array | None = None,
    ) -> None: ...
