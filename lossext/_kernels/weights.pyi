from .._arrays import Array
from .._request import Labels

def total(sample_weight: Array | None, labels: Labels | None) -> float: ...
