"""The embedding workloads that asv tracks and that compare.py runs beside torch and FBGEMM."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

import lossext as lx

BAG = 32
LR = 0.01


def draw_rows(draw: str, rows: int, count: int) -> np.ndarray:
    """By "Zipf", "uniform", or "hot": one row takes half of the hits."""
    rng = np.random.default_rng(0)
    if draw == "Zipf":
        odds = np.arange(1, rows + 1) ** -1.05
        # Popular rows are scattered, as hashed features are.
        return rng.choice(rng.permutation(rows), count, p=odds / odds.sum())
    indices = rng.integers(0, rows, count)
    return np.where(rng.random(count) < 0.5, rows // 2, indices) if draw == "hot" else indices


@dataclass
class EmbeddingWorkload:
    """`job` is "backward", "bag" (the forward pass), or an optimizer's name for a whole step:
    summed bags, their backward pass and the update."""

    job: str
    draw: str
    target: float | None  # eager torch's time over ours
    fbgemm_target: float | None = None
    count: int = 4096 * BAG
    rows: int = 1_000_000
    width: int = 64
    aligned: bool = False  # our table; the peers always have an aligned copy
    bag: int = BAG
    dtype: str = "float32"
    tuned_target: float | None = None

    @property
    def needs(self) -> str:
        return "aligned_zeros" if self.aligned else "embedding"

    def fresh(
        self, indices: np.ndarray, convert: Callable[[np.ndarray], Any] = np.asarray
    ) -> Iterator[Any]:
        """Other rows for each call, as in training, so that the cache holds no more than there."""
        return cycle([convert((indices + 7919 * k) % self.rows) for k in range(8)])

    def arrays(self) -> list[np.ndarray]:
        """Indices, grad_output and the table."""
        rng, indices = np.random.default_rng(1), draw_rows(self.draw, self.rows, self.count)
        if self.job != "backward":
            indices = indices.reshape(-1, self.bag)
        upstream = rng.standard_normal((len(indices), self.width), np.float32)
        if self.dtype == "bfloat16":
            import ml_dtypes  # noqa: F401, which gives NumPy that name
        table = (lx.aligned_zeros if self.aligned else np.empty)(
            (self.rows, self.width), self.dtype
        )
        for part in np.array_split(table, 16):
            part[...] = rng.random(part.shape, np.float32)
        return [indices, upstream, table]

    def ours(self, arrays: list[np.ndarray]) -> Callable[[], Any]:
        batches, (upstream, table) = self.fresh(arrays[0]), arrays[1:]
        if self.job == "backward":
            return lambda: [lx.embedding_backward(upstream, next(batches), self.rows).values]
        if self.job == "bag":
            return lambda: [lx.embedding_bag(next(batches), table, mode="sum")]
        optimizer = getattr(lx.optim, self.job)(table, lr=LR)

        def step() -> list[np.ndarray]:
            pooled = lx.embedding_bag(indices := next(batches), table, mode="sum")
            optimizer.step(lx.embedding_bag_backward(upstream, indices, table, mode="sum"))
            return [pooled, table]

        return step


W = EmbeddingWorkload
_JOBS = {
    "bag": (1, None),
    "SGD": (3, 1.3),
    "Adagrad": (6, 3),
    "RowwiseAdagrad": (None, 3),
    "SparseAdam": (5, None),
}
EMBEDDINGS: dict[str, EmbeddingWorkload] = {}
for draw in ("Zipf", "uniform", "hot"):
    for count in (65_536, 524_288):
        EMBEDDINGS[f"backward {draw} {count}"] = W("backward", draw, 3, count=count)
    for job, targets in _JOBS.items():
        EMBEDDINGS[f"{job} {draw}"] = W(job, draw, *targets)
for draw in ("Zipf", "uniform"):
    for job in ("bag", "SGD", "Adagrad", "RowwiseAdagrad"):
        EMBEDDINGS[f"{job} {draw}, aligned"] = W(job, draw, *_JOBS[job], aligned=True)
for width in (16, 256):
    for draw in ("Zipf", "uniform"):
        EMBEDDINGS[f"backward {draw} 65536 width {width}"] = W(
            "backward", draw, 3, count=65_536, width=width
        )
        for job in ("bag", "SGD", "Adagrad"):
            EMBEDDINGS[f"{job} {draw} width {width}"] = W(job, draw, *_JOBS[job], width=width)
for rows in (100_000, 10_000_000):
    EMBEDDINGS[f"backward uniform 65536, {rows} rows"] = W(
        "backward", "uniform", 3, count=65_536, rows=rows
    )
    EMBEDDINGS[f"Adagrad uniform, {rows} rows"] = W("Adagrad", "uniform", 6, 3, rows=rows)
for name, options in {
    "float16": {"dtype": "float16"},
    "bfloat16": {"dtype": "bfloat16"},
    "bfloat16, width 48": {"dtype": "bfloat16", "width": 48},
    "width 1": {"width": 1},
    "width 3": {"width": 3},
    "bags of one": {"bag": 1},
}.items():
    EMBEDDINGS[f"bag uniform, {name}"] = W(
        "bag", "uniform", 1, aligned=True, tuned_target=1, **options
    )
EMBEDDINGS["one bag"] = W("bag", "uniform", 1.5, count=BAG, rows=1000)
