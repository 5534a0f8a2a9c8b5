from ..._core.arrays import Array

def window_pairs(
    tokens: Array, starts: Array, keep: Array | None, window: int, seed: int
) -> tuple[Array, Array]: ...
