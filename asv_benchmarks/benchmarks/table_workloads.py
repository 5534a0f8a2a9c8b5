"""Training steps of `lossext.Tables`, which asv tracks and compare.py runs beside FBGEMM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import lossext as lx

from .embedding_workloads import LR

# As in click logs: a few huge tables and many small ones.
CLICK_SHAPES = [
    (int(rows), 32 << k % 2) for k, rows in enumerate(np.geomspace(3, 500_000, 26).round())
]
Batch = dict[str, tuple[np.ndarray, np.ndarray]]  # ids and offsets


@dataclass
class TablesWorkload:
    """A lookup of summed bags, and then the step. Each call has other ids."""

    shapes: list[tuple[int, int]]
    batch: int
    lengths: tuple[int, int]  # of the shortest and longest bag
    optimizer: str = "RowwiseAdagrad"
    dtype: str = "float32"
    target: float | None = None  # FBGEMM's time over ours
    through_torch: bool = False

    needs = "Tables"

    def arrays(self, seed: int = 0) -> tuple[list[Batch], np.ndarray]:
        """Some batches, and the upstream gradient."""
        rng, batches = np.random.default_rng(seed), [{} for _ in range(8)]
        for index, (rows, _) in enumerate(self.shapes):
            for batch in batches:
                lengths = rng.integers(*self.lengths, self.batch, endpoint=True)
                batch[f"t{index}"] = (
                    rng.integers(0, rows, lengths.sum()),
                    lengths.cumsum() - lengths,
                )
        width = sum(width for _, width in self.shapes)
        return batches, rng.standard_normal((self.batch, width), np.float32)

    def make(self, kind: Any = None) -> Any:
        shapes = {f"t{index}": shape for index, shape in enumerate(self.shapes)}
        optimizer = partial(getattr(lx.optim, self.optimizer), lr=LR)
        return (kind or lx.Tables)(shapes, optimizer=optimizer, dtype=self.dtype)

    def features(self, batch: Batch, convert: Callable[[np.ndarray], Any] = np.asarray) -> Any:
        """Bags of one need no offsets."""
        if self.lengths == (1, 1):
            return {name: convert(ids) for name, (ids, _) in batch.items()}
        return {name: tuple(map(convert, parts)) for name, parts in batch.items()}

    def ours(self, arrays: tuple[list[Batch], np.ndarray]) -> Callable[[], Any]:
        tables, batches = self.make(), cycle(list(map(self.features, arrays[0])))
        weights = list(tables.weights.values())

        def step() -> list[np.ndarray]:
            pooled = tables.lookup(features := next(batches))
            tables.step(arrays[1], features)
            return [pooled, *weights]

        return step


MANY_IDS = TablesWorkload(CLICK_SHAPES, 2048, (1, 20))
TABLES: dict[str, TablesWorkload] = {}
for name, workload, target, torch_target in [
    ("2048 bags of 1-20", MANY_IDS, 2, 1.6),
    ("2048 bags of 1", replace(MANY_IDS, lengths=(1, 1)), 2.2, 1.6),
    ("128 bags of 1", replace(MANY_IDS, batch=128, lengths=(1, 1)), 3.5, 1.2),
]:
    TABLES[f"26 tables, {name}"] = replace(workload, target=target)
    TABLES[f"26 tables, {name}, through torch"] = replace(
        workload, target=torch_target, through_torch=True
    )
    TABLES[f"26 tables, {name}, float16"] = replace(workload, dtype="float16")
for name, target in {"SGD": 3, "Adagrad": 6, "RowwiseAdagrad": 6}.items():
    TABLES[f"one table, {name}"] = TablesWorkload(
        [(1_000_000, 64)], 4096, (32, 32), name, target=target
    )
