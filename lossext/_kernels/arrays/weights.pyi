from ..._core.arrays import Array
from ..._core.request import Labels

def total(sample_weight: Array | None, labels: Labels | None) -> float: ...
