"""gensim, implicit and LightFM on whole jobs. Their threads race, so we compare quality."""

import gzip
import re
import runpy
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmarks.measures import Call, ratio
from benchmarks.sampled_workloads import (
    LIKE_MOVIELENS,
    SAMPLED,
    Ranking,
    Recommending,
    Search,
    SkipGram,
    WordVectors,
    on_threads,
    text_file,
)
from schedule_simulation import DICTIONARY, simulated_gain, skip_gram_pairs
from scipy.sparse import csr_matrix

import lossext

MOVIES = Path(__file__).parents[2] / "docs/examples/movies.py"
Scores = dict[str, float]


class Match(NamedTuple):
    """Each call does the job from the start, and `quality` scores what it returns."""

    ours: Call
    theirs: Call
    target: float | None
    quality: Callable[[Any], Scores]


def _dictionary() -> list[str]:
    return re.findall("[a-z]+", gzip.decompress(DICTIONARY.read_bytes()).decode("latin1").lower())


def _word_scores(model: tuple[list[str], np.ndarray]) -> Scores:
    from gensim.models import KeyedVectors
    from gensim.test.utils import datapath

    (words := KeyedVectors(model[1].shape[1])).add_vectors(*model)
    return {
        "WordSim-353": words.evaluate_word_pairs(datapath("wordsim353.tsv"))[1].statistic,
        "SimLex-999": words.evaluate_word_pairs(datapath("simlex999.txt"))[1].statistic,
        "analogies": words.evaluate_word_analogies(datapath("questions-words.txt"))[0],
    }


def skip_gram(workload: SkipGram) -> Match:
    """The vocabulary is built before the timing starts, on both sides."""
    from gensim.models import Word2Vec

    text = _dictionary()
    counts = {word: n for word, n in Counter(text).most_common() if n >= 5}
    ids = dict(zip(counts, range(len(counts)), strict=True))
    tokens = np.array([ids[word] for word in text if word in ids])
    file = text_file([word for word in text if word in ids])
    options = {"negative": workload.negatives, "window": workload.window, "sample": workload.sample}
    model = Word2Vec(vector_size=workload.width, sg=1, workers=lossext.get_num_threads(), **options)
    model.build_vocab_from_freq(counts)
    first = model.wv.vectors.copy()

    def theirs() -> tuple[list[str], np.ndarray]:
        model.wv.vectors[...], model.syn1neg[...] = first, 0
        model.train(corpus_file=file.name, total_words=len(tokens), epochs=1)
        return model.wv.index_to_key, model.wv.vectors

    # With `corpus_file`, each worker counts only its own words as progress through the text, so the
    # learning rate falls only part of the way. Ours ends where theirs does.
    last_rate = model.alpha - (model.alpha - model.min_alpha) / model.workers
    epoch = replace(workload, rates=(model.alpha, last_rate)).ours(tokens)
    return Match(lambda: (list(counts), epoch()), theirs, workload.target, _word_scores)


def word_vectors(workload: WordVectors) -> Match:
    from gensim.models import Word2Vec

    file = text_file(_dictionary())

    def ours() -> tuple[list[str], np.ndarray]:
        model = workload.ours(file)()
        return model.vocabulary, model.vectors

    def theirs() -> tuple[list[str], np.ndarray]:
        workers = lossext.get_num_threads()
        words = Word2Vec(corpus_file=file.name, sg=int(not workload.cbow), workers=workers).wv
        return words.index_to_key, words.vectors

    return Match(ours, theirs, workload.target, _word_scores)


def _movielens() -> tuple[csr_matrix, ...]:
    return tuple(csr_matrix(each, dtype="f") for each in runpy.run_path(str(MOVIES))["load"]())


def _precision(liked: csr_matrix, held_out: csr_matrix) -> Callable[[list[Any]], Scores]:
    """Ranked over all the items, for the first 2,000 users."""

    def quality(model: list[Any]) -> Scores:
        users, items, bias = model
        best, _ = lossext.top_k(users[:2000], items, 10, bias, exclude=liked[:2000])
        return {"precision at 10": held_out[np.arange(len(best))[:, None], best].mean()}

    return quality


def _fit_implicit(model: Any, liked: csr_matrix) -> list[Any]:
    model.fit(liked, show_progress=False)
    return [model.user_factors, model.item_factors, None]  # a bias is among BPR's factors


def ranking(workload: Ranking) -> Match:
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    arrays = _movielens() if workload.movielens else workload.arrays()
    options = {
        "learning_rate": workload.lr,
        "regularization": workload.weight_decay,
        "iterations": workload.epochs,
        "num_threads": lossext.get_num_threads(),
    }

    def theirs() -> list[Any]:
        return _fit_implicit(BayesianPersonalizedRanking(workload.width, **options), arrays[0])

    return Match(workload.ours(arrays), theirs, workload.target, _precision(*arrays))


def recommending(workload: Recommending) -> Match:
    """The rivals have our width, and the best of a few settings by held-out precision."""
    (liked, _), threads = (arrays := _movielens()), lossext.get_num_threads()

    def als() -> list[Any]:
        from implicit.cpu.als import AlternatingLeastSquares

        model = AlternatingLeastSquares(64, regularization=10, num_threads=threads)
        return _fit_implicit(model, liked)

    def warp() -> list[Any]:
        from lightfm import LightFM

        model = LightFM(64, loss="warp", item_alpha=1e-3, user_alpha=1e-3)
        model.fit(liked, epochs=30, num_threads=threads)
        return [model.user_embeddings, model.item_embeddings, model.item_biases]

    theirs = {"ALS": als, "WARP": warp}[workload.rival]
    return Match(workload.ours(arrays), theirs, None, _precision(*arrays))


def search(workload: Search) -> Match:
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(workload.width, num_threads=lossext.get_num_threads())
    queries, table, had = arrays = workload.arrays()
    model.user_factors, model.item_factors = queries, table

    def theirs() -> np.ndarray:
        return model.recommend(np.arange(len(queries)), had, N=workload.k)[0]

    def quality(ids: np.ndarray) -> Scores:
        return {"mean score": np.einsum("qw,qkw->qk", queries, table[ids], dtype=float).mean()}

    return Match(workload.ours(arrays), theirs, workload.target, quality)


@dataclass
class SecondThread:
    workload: Any


def second_thread(of: SecondThread) -> Match:
    call = of.workload.ours(of.workload.arrays())
    return Match(on_threads(2, call), on_threads(1, call), 1.8, lambda _: {})


# asv has no use for these, which repeat a job beside another peer.
REMATCHES = {
    "Recommender, MovieLens, beside WARP": Recommending(*LIKE_MOVIELENS, rival="WARP"),
    "skip-gram on two threads": SecondThread(SAMPLED["skip-gram"]),
    "BPR, 3,700 items, on two threads": SecondThread(SAMPLED["BPR, 3,700 items"]),
}
MATCHES: dict[type, tuple[str, Callable[[Any], Match]]] = {
    SkipGram: ("gensim", skip_gram),
    WordVectors: ("gensim", word_vectors),
    Ranking: ("implicit", ranking),
    Recommending: ("implicit", recommending),
    Search: ("implicit", search),
    SecondThread: ("our one thread", second_thread),
}


def measure(peer: str, section: str, name: str, workload: Any, rounds: int) -> Iterator[tuple]:
    """The fields of each result, if `peer` is the workload's."""
    specialist, make = MATCHES[type(workload)]
    if peer != ("LightFM" if getattr(workload, "rival", None) == "WARP" else specialist):
        return
    if workload is REMATCHES["skip-gram on two threads"]:
        gain = simulated_gain(*skip_gram_pairs(), threads=16)
        yield section, "skip-gram on 16 threads, simulated and not timed", peer, gain, 14
    match, last = make(workload), {}
    seconds, speed = ratio(
        lambda: last.update(lossext=match.ours()),
        lambda: last.update(peer=match.theirs()),
        min(rounds, 3),
    )
    yield section, name, peer, speed, match.target
    yield section, name, "ms", 1e3 * seconds
    for column, result in last.items():
        for what, score in match.quality(result).items():
            yield "Their quality", f"{name}: {what}", column, float(score)
