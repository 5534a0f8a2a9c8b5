from ..._core.arrays import Array
from ..._sampled.pace import Pace
from ..._sampled.scoring import Scoring
from ..embedding.bags import Bags
from ..embedding.updater import Updater

def train(
    scoring: Scoring,
    queries: Bags,
    updaters: tuple[Updater | None, ...],
    *,
    in_float64: bool,
    batch_size: int,
    mean: bool,
    weights: Array | None,
    values: Array | None,
    pace: Pace,
) -> tuple[float, int]: ...
