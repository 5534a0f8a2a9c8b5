from ..._core.arrays import Array
from ..._sampled.pace import Pace
from ..._sampled.scoring import Scoring
from ..embedding.bags import Bags
from ..embedding.updater import Updater

def train(
    scoring: Scoring,
    queries: Bags,
    of_queries: Updater,
    of_rows: Updater,
    of_bias: Updater | None,
    *,
    batch_size: int,
    mean: bool,
    values: Array | None,
    pace: Pace,
) -> tuple[float, int]: ...
