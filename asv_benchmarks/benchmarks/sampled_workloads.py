"""Whole training jobs on sampled losses, which asv tracks and compare.py runs beside peers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import lossext as lx


def popular(rng: np.random.Generator, items: int, count: int, exponent: float = 1.0) -> np.ndarray:
    odds = np.arange(1, items + 1) ** -exponent
    return rng.choice(items, count, p=odds / odds.sum())


@dataclass
class SkipGram:
    """An epoch from token ids, with gensim's defaults: its pairs, its negatives and its steps."""

    sharing: int = 1  # neighbouring pairs that get the same negatives; in gensim, 1
    width: int = 100
    negatives: int = 5
    window: int = 5
    sample: float = 1e-3
    rates: tuple[float, float] = 0.025, 0.0001

    needs = "sampled_step"

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Tokens and offsets. These are synthetic; compare.py reads a real text."""
        return popular(np.random.default_rng(0), 40_000, 500_000), np.arange(0, 500_000, 1000)

    def ours(self, arrays: tuple[np.ndarray, np.ndarray]) -> Callable[[], np.ndarray]:
        (tokens, offsets), counts = arrays, np.bincount(arrays[0])
        relative = self.sample * len(tokens) / counts.clip(min=1)
        keep, sampler = np.sqrt(relative) + relative, lx.Sampler(counts)
        loss, edges = lx.NegativeSamplingLoss(reduction="sum"), np.append(offsets, len(tokens))

        def epoch() -> np.ndarray:
            tables = [lx.aligned_zeros((len(counts), self.width)) for _ in range(2)]
            tables[0] += (
                2 * np.random.default_rng(0).random(tables[0].shape, "f") - 1
            ) / self.width
            words, contexts = map(lx.optim.SGD, tables)
            for seed, part in enumerate(
                np.array_split(np.arange(len(offsets)), len(tokens) // 20_000)
            ):
                start, end = edges[part[0]], edges[part[-1] + 1]
                words.lr = contexts.lr = np.interp(start, (0, len(tokens)), self.rates)
                centres, near = lx.window_pairs(
                    tokens[start:end], offsets[part] - start, self.window, keep, seed
                )
                drawn = sampler.draw((len(centres) // self.sharing + 1, self.negatives))
                negatives = drawn.repeat(self.sharing, 0)[: len(centres)]
                lx.sampled_step(loss, words, near, contexts, centres, negatives)
            return tables[0]

        return epoch


@dataclass
class Ranking:
    """Epochs of BPR with a bias, on users who each prefer one group of items."""

    users: int
    items: int
    interactions: int
    epochs: int
    target: float
    width: int = 64
    lr: float = 0.05

    needs = "sampled_step"

    def arrays(self) -> tuple[Any, Any]:
        """The interactions to train on, and those held out."""
        from scipy.sparse import csr_matrix

        rng, groups = np.random.default_rng(0), 20
        users = rng.integers(0, self.users, self.interactions)
        items = popular(rng, self.items // groups, self.interactions, 0.8) * groups
        items += np.where(rng.random(len(users)) < 0.8, users, rng.permutation(users)) % groups
        users, items = np.divmod(np.unique(users * self.items + items), self.items)
        held_out, shape = rng.random(len(users)) < 0.1, (self.users, self.items)
        return tuple(
            csr_matrix((np.ones(part.sum(), "f"), (users[part], items[part])), shape)
            for part in (~held_out, held_out)
        )

    def ours(self, arrays: tuple[Any, Any]) -> Callable[[], list[np.ndarray]]:
        liked, loss = arrays[0], lx.BPRLoss(reduction="sum")

        def fit() -> list[np.ndarray]:
            rng, (all_users, all_items) = np.random.default_rng(0), liked.nonzero()
            tables = [lx.aligned_zeros((rows, self.width)) for rows in liked.shape]
            for table in tables:
                rng.random(dtype="f", out=table)
                table -= 0.5
                table /= self.width
            tables.append(np.zeros(self.items, "f"))
            of_users, of_items, of_bias = (lx.optim.SGD(each, lr=self.lr) for each in tables)
            # As implicit does: interactions with replacement, and negatives by popularity.
            sampler = lx.Sampler(np.bincount(all_items, minlength=self.items), power=1)
            for _ in range(self.epochs):
                chosen = rng.integers(0, len(all_users), len(all_users))
                users, items = all_users.take(chosen), all_items.take(chosen)
                negatives = sampler.draw((len(users), 1), exclude=(liked, users))
                lx.sampled_step(
                    loss,
                    of_users,
                    users,
                    of_items,
                    items,
                    negatives,
                    bias_optimizer=of_bias,
                    batch_size=1024,
                )
            return tables

        return fit


@dataclass
class TwoTowers:
    """Sampled softmax with shared negatives and hits masked: its value and both gradients."""

    queries: int = 1024
    negatives: int = 8192
    width: int = 64
    temperature: float = 0.1

    needs = "SampledSoftmaxLoss"

    def arrays(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        towers = [
            rng.standard_normal((rows, self.width), "f") / 8
            for rows in (self.queries, self.negatives)
        ]
        return [*towers, rng.integers(0, self.negatives, self.queries), np.arange(self.negatives)]

    def ours(self, arrays: list[np.ndarray]) -> Callable[[], list[np.ndarray]]:
        loss = lx.SampledSoftmaxLoss(temperature=self.temperature)

        def call() -> list[np.ndarray]:
            value, (by_query, by_rows) = loss.value_and_grad(*arrays, wrt=("query", "weight"))
            return [value, by_query, by_rows.values]

        return call


SAMPLED = {
    "skip-gram": SkipGram(),
    "skip-gram, 8 pairs share negatives": SkipGram(sharing=8),
    "BPR, 1,000,000 items": Ranking(100_000, 1_000_000, 5_000_000, epochs=5, target=2),
    "BPR, 1,700 items": Ranking(940, 1_700, 100_000, epochs=50, target=1.3),
    "two towers": TwoTowers(),
}
