"""Whole training jobs on sampled losses, which asv tracks and compare.py runs beside peers.

Their `arrays` are synthetic. For the words and for MovieLens, compare.py reads real data instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from tempfile import NamedTemporaryFile
from typing import IO, Any

import numpy as np

import lossext as lx

SENTENCE = 1000  # words


def popular(rng: np.random.Generator, items: int, count: int, exponent: float = 1.0) -> np.ndarray:
    odds = np.arange(1, items + 1) ** -exponent
    return rng.choice(items, count, p=odds / odds.sum())


def on_threads(count: int, call: Callable[[], Any]) -> Callable[[], None]:
    def limited() -> None:
        before = lx.get_num_threads()
        lx.set_num_threads(count)
        call()
        lx.set_num_threads(before)

    return limited


def random_table(rng: np.random.Generator, rows: int, width: int, limit: float) -> np.ndarray:
    table = rng.random(dtype="f", out=lx.aligned_zeros((rows, width)))
    table -= 0.5
    table *= 2 * limit
    return table


def text_file(words: list[str]) -> IO[str]:
    """It is deleted with the object."""
    file = NamedTemporaryFile("w", encoding="utf-8")  # noqa: SIM115
    for start in range(0, len(words), SENTENCE):
        print(" ".join(words[start : start + SENTENCE]), file=file, flush=True)
    return file


@dataclass
class SkipGram:
    """An epoch from token ids, with gensim's defaults: its pairs, its negatives and its steps."""

    target: float
    shared_by: int | None = None  # in gensim, 1
    width: int = 100
    negatives: int = 5
    window: int = 5
    sample: float = 1e-3
    rates: tuple[float, float] = 0.025, 0.0001
    vocabulary: int = 40_000
    words: int = 1_000_000

    needs = "train_pairs"

    def arrays(self) -> np.ndarray:
        return popular(np.random.default_rng(0), self.vocabulary, self.words)

    def pairs(self, tokens: np.ndarray, counts: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
        rarity = self.sample * counts.sum() / counts.clip(min=1)
        offsets = np.arange(0, len(tokens), SENTENCE)
        return lx.window_pairs(tokens, offsets, self.window, np.sqrt(rarity) + rarity, seed)

    def ours(self, tokens: np.ndarray) -> Callable[[], np.ndarray]:
        loss, counts = lx.NegativeSamplingLoss(reduction="sum"), np.bincount(tokens)
        pieces = np.array_split(tokens, len(tokens) // 700_000 + 1)
        scales = np.linspace(1, self.rates[1] / self.rates[0], len(pieces) + 1)

        def epoch() -> np.ndarray:
            table = random_table(np.random.default_rng(0), len(counts), self.width, 1 / self.width)
            words = lx.optim.SGD(table, lr=self.rates[0])
            outputs = lx.optim.SGD(lx.aligned_zeros(table.shape), lr=self.rates[0])
            sampler = lx.Sampler(counts)
            for k, piece in enumerate(pieces):
                centres, near = self.pairs(piece, counts, seed=k)
                options = {"shared_by": self.shared_by, "lr_scale": tuple(scales[k : k + 2])}
                lx.train_pairs(
                    loss, words, near, outputs, centres, sampler, self.negatives, **options
                )
            return table

        return epoch


@dataclass
class WordVectors:
    """`Word2Vec` with its defaults, from a file to the vectors."""

    target: float
    cbow: bool = False
    vocabulary: int = 40_000
    words: int = 300_000

    needs = "models"

    def arrays(self) -> IO[str]:
        tokens = popular(np.random.default_rng(0), self.vocabulary, self.words)
        return text_file([f"w{token}" for token in tokens.tolist()])

    def ours(self, file: IO[str]) -> Callable[[], Any]:
        return lambda: lx.models.Word2Vec(cbow=self.cbow, progress=False).fit(file.name)


@dataclass
class Interactions:
    """Users who each prefer one group of items."""

    users: int
    items: int
    interactions: int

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


@dataclass
class Ranking(Interactions):
    """Epochs of BPR with a bias."""

    epochs: int
    target: float
    width: int = 64
    lr: float = 0.05
    weight_decay: float = 0
    movielens: bool = False

    needs = "train_pairs"

    def ours(self, arrays: tuple[Any, Any]) -> Callable[[], list[np.ndarray]]:
        liked, loss = arrays[0], lx.BPRLoss(reduction="sum")

        def fit() -> list[np.ndarray]:
            rng, (users, items) = np.random.default_rng(0), liked.nonzero()
            tables = [random_table(rng, rows, self.width, 0.5 / self.width) for rows in liked.shape]
            tables.append(np.zeros(liked.shape[1], "f"))
            of_users, of_items, of_bias = (
                lx.optim.SGD(each, lr=self.lr, weight_decay=self.weight_decay) for each in tables
            )
            # As implicit does, this draws negatives by popularity.
            sampler = lx.Sampler(np.bincount(items, minlength=liked.shape[1]), power=1)
            options = {"negatives": 1, "exclude": liked, "bias_optimizer": of_bias}
            for _ in range(self.epochs):
                lx.train_pairs(loss, of_users, users, of_items, items, sampler, **options)
            return tables

        return fit


@dataclass
class Recommending(Interactions):
    """`Recommender`, with its defaults unless `options` has others."""

    rival: str = "ALS"
    options: dict[str, Any] = field(default_factory=dict)

    needs = "models"

    def ours(self, arrays: tuple[Any, Any]) -> Callable[[], list[np.ndarray]]:
        def fit() -> list[np.ndarray]:
            model = lx.models.Recommender(progress=False, **self.options).fit(arrays[0])
            return [model.user_vectors, model.item_vectors, model.item_bias]

        return fit


@dataclass
class Search:
    """The best rows for each query, but for 50 that it already has."""

    queries: int = 1000
    rows: int = 1_000_000
    width: int = 64
    k: int = 10
    target: float = 1.2

    needs = "top_k"

    def arrays(self) -> tuple[np.ndarray, np.ndarray, Any]:
        from scipy.sparse import csr_matrix

        rng, shape = np.random.default_rng(0), (self.queries, self.rows)
        had = np.arange(self.queries).repeat(50), popular(rng, self.rows, 50 * self.queries)
        queries, table = (rng.standard_normal((rows, self.width), "f") for rows in shape)
        return queries, table, csr_matrix((np.ones(len(had[0]), "f"), had), shape)

    def ours(self, arrays: tuple[np.ndarray, np.ndarray, Any]) -> Callable[[], np.ndarray]:
        return lambda: lx.top_k(*arrays[:2], self.k, exclude=arrays[2])[0]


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
            value, (grad_query, grad_rows) = loss.value_and_grad(*arrays, wrt=("query", "weight"))
            return [value, grad_query, grad_rows.values]

        return call


@dataclass
class SampledSteps:
    """Batches of negative sampling with SGD, on negatives that the caller drew."""

    pairs: int = 65_536
    rows: int = 40_000
    width: int = 64

    needs = "sampled_step"

    def arrays(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        ids = popular(rng, self.rows, 7 * self.pairs).reshape(7, -1)
        tables = [random_table(rng, self.rows, self.width, 1 / self.width) for _ in range(2)]
        return [*tables, ids[0], ids[1], ids[2:].T.copy()]

    def ours(self, arrays: list[np.ndarray]) -> Callable[[], Any]:
        loss, (queries, target, negatives) = lx.NegativeSamplingLoss(reduction="sum"), arrays[2:]
        of_queries, of_rows = (lx.optim.SGD(table, lr=1e-4) for table in arrays[:2])
        given = loss, of_queries, queries, of_rows, target, negatives
        return lambda: lx.sampled_step(*given, batch_size=256)


LIKE_MOVIELENS = 671, 6_170, 60_000
SAMPLED = {
    "skip-gram": SkipGram(target=8),
    "skip-gram, no shared negatives": SkipGram(target=4, shared_by=1),
    "Word2Vec, from the file": WordVectors(target=7),
    "Word2Vec with CBOW, from the file": WordVectors(target=1.5, cbow=True),
    "BPR, 3,700 items": Ranking(6_040, 3_700, 1_300_000, epochs=10, target=3.5),
    "BPR, 1,000,000 items": Ranking(100_000, 1_000_000, 5_000_000, epochs=5, target=3.5),
    "BPR, MovieLens": Ranking(
        *LIKE_MOVIELENS, epochs=100, target=2.5, lr=0.01, weight_decay=0.01, movielens=True
    ),
    "Recommender, MovieLens, beside ALS": Recommending(*LIKE_MOVIELENS),
    "top 10 of 1,000,000": Search(),
    "two towers": TwoTowers(),
}
