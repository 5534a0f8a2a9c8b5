from ..._core.arrays import Array

def by_leaf(
    leaf: Array,
    leaves: int,
    labels: Array,
    scores: Array,
    weight: Array | None,
    quantile: float,
    method: str,
) -> Array: ...
