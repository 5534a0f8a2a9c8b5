"""gensim and implicit on whole jobs. Their threads race, so we compare quality, not numbers."""

import gzip
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmarks.sampled_workloads import Ranking, SkipGram

import lossext

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")  # from Debian's package dict-gcide


class Match(NamedTuple):
    """Each call trains a model from the start, and `quality` scores what it returns."""

    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    target: float
    measure: str
    quality: Callable[[Any], float]


def skip_gram(workload: SkipGram, folder: Path) -> Match:
    """The vocabulary is built before the timing starts, on both sides."""
    from gensim.models import KeyedVectors, Word2Vec
    from gensim.test.utils import datapath

    text = re.findall("[a-z]+", gzip.decompress(DICTIONARY.read_bytes()).decode("latin1").lower())
    counts = {word: n for word, n in Counter(text).most_common() if n >= 5}
    ids = dict(zip(counts, range(len(counts)), strict=True))
    text = [word for word in text if word in ids]
    offsets, corpus = np.arange(0, len(text), 1000), folder / "corpus.txt"
    corpus.write_text("\n".join(" ".join(text[start : start + 1000]) for start in offsets))
    options = {"negative": workload.negatives, "window": workload.window, "sample": workload.sample}
    model = Word2Vec(vector_size=workload.width, sg=1, workers=lossext.get_num_threads(), **options)
    model.build_vocab_from_freq(counts)
    first, order = model.wv.vectors.copy(), [model.wv.key_to_index[word] for word in counts]

    def theirs() -> np.ndarray:
        model.wv.vectors[...], model.syn1neg[...] = first, 0
        model.train(corpus_file=str(corpus), total_words=len(text), epochs=1)
        return model.wv.vectors[order]

    def word_similarity(table: np.ndarray) -> float:
        (vectors := KeyedVectors(workload.width)).add_vectors(list(counts), table)
        return vectors.evaluate_word_pairs(datapath("wordsim353.tsv"))[1].statistic

    # With `corpus_file`, each worker counts only its own words as progress through the text, so the
    # learning rate falls only part of the way. Ours ends where theirs does.
    last_rate = model.alpha - (model.alpha - model.min_alpha) / model.workers
    tokens = np.array([ids[word] for word in text])
    ours = replace(workload, rates=(model.alpha, last_rate)).ours((tokens, offsets))
    return Match(ours, theirs, 2.5, "WordSim-353", word_similarity)


def ranking(workload: Ranking, folder: Path) -> Match:
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    liked, held_out = arrays = workload.arrays()

    def theirs() -> list[np.ndarray]:
        model = BayesianPersonalizedRanking(
            workload.width,
            learning_rate=workload.lr,
            regularization=0,
            iterations=workload.epochs,
            num_threads=lossext.get_num_threads(),
        )
        model.fit(liked, show_progress=False)
        return [model.user_factors[:, :-1], model.item_factors[:, :-1], model.item_factors[:, -1]]

    def precision(model: list[np.ndarray]) -> float:
        """On the first 2,000 users."""
        (users, items, bias), hits = model, []
        for some in np.array_split(np.arange(min(len(users), 2000)), 20):
            scores = users[some] @ items.T + bias
            scores[liked[some].nonzero()] = -np.inf
            best = np.array([np.argpartition(row, -10)[-10:] for row in scores])
            hits.append(held_out[some[:, None], best].toarray())
        return float(np.concatenate(hits).mean())

    return Match(workload.ours(arrays), theirs, workload.target, "precision at 10", precision)


MATCHES = {SkipGram: ("gensim", skip_gram), Ranking: ("implicit", ranking)}
