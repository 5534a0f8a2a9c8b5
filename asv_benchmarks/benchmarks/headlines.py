"""The workloads that a change is judged on: one for each kind of kernel or job.

Each has two sizes, since cachegrind runs vector code some hundred times slower. Stored results go
by the key, so give a headline a new key when you change its work.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import lossext as lx

from .embedding_workloads import EMBEDDINGS
from .likelihood_workloads import LIKELIHOODS
from .loss_workloads import LOSSES
from .measures import Call
from .sampled_workloads import SAMPLED, SampledSteps
from .table_workloads import CLICK_SHAPES, TABLES


@dataclass
class Headline:
    title: str
    timed: Any
    counted: Any
    small: bool = False  # so that much of its count is Python's and NumPy's

    @property
    def unit(self) -> int:
        """In instructions. asv would write a plain count as 1.20e+7."""
        return 1000 if self.small else 1_000_000


@dataclass
class BoostingRound:
    """The gradient and the Hessian of Huber's loss, as LightGBM asks for them."""

    rows: int = 2**20

    needs = "boosting_objective"

    def arrays(self) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((2, self.rows))

    def ours(self, arrays: np.ndarray) -> Call:
        objective, (labels, scores) = lx.boosting_objective(lx.HuberLoss()), arrays
        return lambda: objective(labels, scores)


def _scaled(title: str, timed: Any, **smaller: Any) -> Headline:
    return Headline(title, timed, replace(timed, **smaller))


def _loss(title: str, name: str, *shape: int) -> Headline:
    return _scaled(title, LOSSES[name], shape=shape)


def _small_call(title: str, name: str) -> Headline:
    return Headline(title, LOSSES[name], LOSSES[name], small=True)


HEADLINES = {
    "mse": _loss("MSE", "MSE 2^20", 2**18),
    "bce": _loss("BCE with logits", "BCEWithLogits 2^24", 2**16),
    "nll": _loss("NLL on images", "NLL 8x21x256x256", 2, 21, 128, 128),
    "cross_entropy_images": _loss(
        "Cross-entropy on images", "CrossEntropy 8x21x256x256", 2, 21, 64, 64
    ),
    "cross_entropy_words": _loss("Cross-entropy on words", "CrossEntropy 512x50257", 4, 50257),
    "resized": _loss("Resized cross-entropy", "resized CrossEntropy 8x21x64x64", 1, 21, 16, 16),
    "dice": _loss("Dice", "Dice 8x21x256x256", 2, 21, 48, 48),
    "binary_masks": _loss(
        "Resized Dice plus BCE", "resized binary Dice plus BCE 8x1x128x128", 2, 1, 32, 32
    ),
    "custom": _loss("Custom Cauchy loss", "custom cauchy 2^24", 2**16),
    "likelihood": _scaled("Tobit likelihood", LIKELIHOODS["Tobit 2^22, float32"], size=2**14),
    "boosting": _scaled("Boosting objective", BoostingRound(), rows=2**16),
    "small_mse": _small_call("Small call of MSE", "MSE 64 elements"),
    "small_cross_entropy": _small_call("Small call of cross-entropy", "CrossEntropy 64 elements"),
    "small_nll": _small_call("Small call of NLL", "NLL 64 elements"),
    "embedding_backward": _scaled(
        "Embedding backward", EMBEDDINGS["backward Zipf 65536"], count=8192, rows=20_000
    ),
    "bag_step": _scaled(
        "Bag step with Adagrad", EMBEDDINGS["Adagrad Zipf"], count=8192, rows=20_000
    ),
    "tables": _scaled(
        "Step of 26 tables",
        TABLES["26 tables, 2048 bags of 1"],
        shapes=[(min(rows, 2000), width) for rows, width in CLICK_SHAPES],
        batch=256,
    ),
    "two_towers": _scaled("Sampled softmax", SAMPLED["two towers"], queries=64, negatives=256),
    "sampled_step": _scaled("Batches of sampled_step", SampledSteps(), pairs=2048, rows=2000),
    "skip_gram": _scaled(
        "Skip-gram with train_pairs",
        replace(SAMPLED["skip-gram"], vocabulary=10_000, words=100_000),
        vocabulary=500,
        words=2000,
    ),
    "bpr": _scaled(
        "BPR with train_pairs",
        replace(SAMPLED["BPR, 3,700 items"], interactions=400_000, epochs=1),
        users=300,
        items=400,
        interactions=10_000,
    ),
    "word2vec": _scaled(
        "Word2Vec fit",
        replace(SAMPLED["Word2Vec, from the file"], vocabulary=5000, words=40_000),
        vocabulary=100,
        words=1000,
    ),
    "recommender": _scaled(
        "Recommender fit",
        replace(SAMPLED["Recommender, MovieLens, beside ALS"], interactions=10_000),
        users=200,
        items=300,
        interactions=2000,
        options={"epochs": 2},
    ),
    "top_k": _scaled(
        "Search with top_k",
        replace(SAMPLED["top 10 of 1,000,000"], queries=256, rows=100_000),
        queries=16,
        rows=4000,
    ),
}
