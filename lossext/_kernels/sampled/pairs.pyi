from ..._core.arrays import Array
from ..._sampled.schedule import Schedule
from ..._sampled.scoring import Scoring
from ..embedding.updater import Updater

class Trainer:
    def __init__(
        self,
        scoring: Scoring,
        queries: Array,
        updaters: tuple[Updater | None, ...],
        *,
        in_float64: bool,
        shared_by: int,
        excluded: tuple[Array, ...],
        weights: Array | None,
        values: Array | None,
    ) -> None: ...
    def train(
        self, schedule: Schedule, first: int, end: int, first_scale: float, last_scale: float
    ) -> Array: ...
