from ..._core.arrays import Array
from .request import Labels

def sum_item_weights(sample_weight: Array | None, labels: Labels | None) -> float: ...
