from ..._core.arrays import Array
from .request import Labels

def total_weight(sample_weight: Array | None, labels: Labels | None) -> float: ...
