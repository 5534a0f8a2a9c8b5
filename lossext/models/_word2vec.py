"""Word vectors, by skip-gram or CBOW with negative sampling."""

from __future__ import annotations

import copy
import os
import tempfile
from collections import Counter
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tqdm.auto import tqdm

from .. import (
    NegativeSamplingLoss,
    Sampler,
    optim,
    sampled_step,
    top_k,
    train_pairs,
    window_pairs,
)
from ._base import Array, Model, random_table, zero_table
from ._corpus import Corpus, Source, open_file

_LOSS = NegativeSamplingLoss(reduction="sum")
_PAIRS_AT_A_TIME = 2**22
# A short text is cut up too. Each piece groups the words afresh into those that can be each other's
# negatives, and with only a few groupings the vectors would learn them.
_FEWEST_STEPS, _SHORTEST_PIECE = 40, 4096
_BAGS_SHARING = 8  # bags with the same negatives, whose rows are then fetched once


@dataclass(eq=False)
class Word2Vec(Model):
    """Learns a vector for each word of a corpus, so that words in like contexts lie close.

    Parameters
    ----------
    width : int
        The length of a vector.
    window : int
        A word's context reaches up to this many words to each side, within its sentence.
    negatives : int
        The wrong words that are drawn for each right one.
    min_count : int
        A word that occurs less often is left out.
    subsample : float
        Words with more than about this share of the text are often skipped. 0 skips none.
    epochs : int
        The passes over the corpus.
    lr : float
        The learning rate at the start. It falls linearly to 0.
    cbow : bool
        Whether to predict a word from the mean of its context's vectors. The default, skip-gram,
        predicts it from each of them.
    seed : int
        The same seed gives the same vectors, on any number of threads.
    progress : bool
        Whether to show a progress bar.

    Attributes
    ----------
    vocabulary : list
        The words, commonest first.
    vectors : ndarray of float32, of shape (words, width)
        In the same order.

    References
    ----------
    Mikolov et al., "Distributed Representations of Words and Phrases and their Compositionality",
    2013.

    Examples
    --------
    >>> text = ["the oak has leaves", "the elm has leaves", "a cat eats fish", "a dog eats meat"]
    >>> corpus = [sentence.split() for sentence in text] * 200
    >>> model = lossext.models.Word2Vec(subsample=0, progress=False).fit(corpus)
    >>> print(model.vectors.shape, model.nearest("oak", k=1)[0][0])
    (11, 100) elm
    """

    width: int = 100
    window: int = 5
    negatives: int = 5
    min_count: int = 5
    subsample: float = 1e-3
    epochs: int = 5
    lr: float = 0.025
    cbow: bool = False
    seed: int = 0
    _: KW_ONLY
    progress: bool = True

    def __post_init__(self) -> None:
        self._check()
        self._forget()

    def fit(self, corpus: Source, encoding: str = "utf-8") -> Self:
        """Train from the start.

        The corpus is read once, into a temporary file with four bytes for each token.

        Parameters
        ----------
        corpus : path, or iterable of lists of tokens
            A file has a sentence on each line, and white space between its tokens. Nothing else is
            split or changed. In a list, a token is a string, an integer or any other hashable. A
            file whose name ends in ``.gz``, ``.bz2`` or ``.xz`` is decompressed.
        encoding : str
            The file's.
        """
        with self._draft() as draft:
            draft._fit(corpus, encoding, afresh=True)
        return self

    def partial_fit(self, corpus: Source, encoding: str = "utf-8") -> Self:
        """Go on training, on another corpus. The rate falls from `lr` to 0 again.

        A new word that occurs `min_count` times in this corpus joins `vocabulary`, which is sorted
        again by the counts over all the corpora. The arguments are those of `fit`.
        """
        with self._draft() as draft:
            draft._fit(corpus, encoding, afresh=not draft.vocabulary)
        return self

    def nearest(self, word: Hashable, k: int = 10) -> list[tuple[Hashable, float]]:
        """The `k` other words whose vectors have the highest cosine with `word`'s, and those
        cosines, highest first."""
        if not isinstance(word, Hashable):
            raise TypeError(
                f"word must be one token, not a {type(word).__name__}; "
                "lossext.top_k finds the rows nearest to a vector"
            )
        model = copy.copy(self)  # which a fit on another thread cannot change
        if word not in model.vocabulary:
            raise KeyError(f"{word!r} is not among the {len(model.vocabulary)} words of the model")
        lengths = np.linalg.norm(model.vectors, axis=1, keepdims=True)
        unit, own = model.vectors / np.where(lengths, lengths, 1), model.vocabulary.index(word)
        not_itself = np.where(np.arange(len(unit)) == own, -np.inf, 0)
        (ids,), (cosines,) = top_k(unit[[own]], unit, min(k, len(unit) - 1), bias=not_itself)
        return [
            (model.vocabulary[i], float(cosine)) for i, cosine in zip(ids, cosines, strict=True)
        ]

    def save(self, path: str | os.PathLike[str], binary: bool = False) -> None:
        """Write the words and their vectors in word2vec's text or binary format, in UTF-8.

        A name that ends in ``.gz``, ``.bz2`` or ``.xz`` gives a compressed file. To keep a model
        that can go on training, pickle it.
        """
        model = copy.copy(self)  # which a fit on another thread cannot change
        if not model.vocabulary:
            raise ValueError("the model has no vectors to save; call fit first")
        names = [w.decode() if isinstance(w, bytes) else str(w) for w in model.vocabulary]
        for name, count in Counter(names).items():
            if name.split() != [name] or count > 1:
                raise ValueError(
                    f"word2vec's formats need distinct words without white space, unlike {name!r}"
                )
        encoded = [name.encode() for name in names]
        numbers = b" ".join([b"%.9g"] * model.vectors.shape[1])
        with open_file(path, "wb") as file:
            file.write(b"%d %d\n" % model.vectors.shape)
            for word, vector in zip(encoded, model.vectors.astype("<f4", copy=False), strict=True):
                values = vector.tobytes() if binary else numbers % tuple(vector.tolist())
                file.write(b"%b %b\n" % (word, values))

    def _check(self) -> None:
        self._check_options(int, width=1, window=1, negatives=1, min_count=0, epochs=0, seed=0)
        self._check_options(float, subsample=0, lr=0)
        if self.subsample > 1:
            raise ValueError(
                f"subsample must be a share of the text, up to 1, not {self.subsample}"
            )
        if self.cbow not in (True, False):
            raise TypeError(f"cbow must be True or False, not {self.cbow!r}")

    def _forget(self) -> None:
        self.vocabulary: list[Hashable] = []
        self.vectors: Array = np.zeros((0, self.width), np.float32)
        self._output_vectors = self.vectors  # which score the word that is predicted
        self._counts: Array = np.zeros(0, np.int64)
        self._fits = 0

    def _fit(self, source: Source, encoding: str, afresh: bool) -> None:
        self._check()
        if not afresh:
            self._check_width(self.vectors)
        rng = np.random.default_rng([self.seed, 0 if afresh else self._fits])
        with tempfile.TemporaryFile() as spool:
            corpus = Corpus(source, encoding, spool)
            known = {} if afresh else dict(zip(self.vocabulary, self._counts.tolist(), strict=True))
            counts = self._count_words(corpus, known)
            words = sorted(counts, key=counts.__getitem__, reverse=True)
            # The sentences' ends and the rare words share the id after the last word's.
            index = {word: i for i, word in enumerate(words)}
            ids = np.array([len(words), *(index.get(each, len(words)) for each in corpus.tokens)])
            _check_for_pairs(corpus, ids, rng)
            if afresh:
                self._forget()
            self._grow(words, [index[word] for word in known], rng)
            self._counts = np.array([counts[word] for word in words])
            self._fits += 1
            self._train(corpus, ids, rng)
        self.vectors = np.ascontiguousarray(self.vectors)

    def _count_words(self, corpus: Corpus, known: dict[Hashable, int]) -> dict[Hashable, int]:
        if not corpus.tokens:
            raise ValueError("the corpus is empty")
        counts = known | {
            word: known.get(word, 0) + count
            for word, count in zip(corpus.tokens, corpus.counts.tolist(), strict=True)
            if count >= self.min_count or word in known
        }
        if not counts:
            raise ValueError(
                f"no word of the corpus occurs min_count={self.min_count} times; "
                f"the highest count is {corpus.counts.max()}"
            )
        return counts

    def _grow(self, words: list[Hashable], old_rows: list[int], rng: np.random.Generator) -> None:
        vectors = random_table(rng, len(words), self.width)
        output_vectors = zero_table(*vectors.shape)
        vectors[old_rows], output_vectors[old_rows] = self.vectors, self._output_vectors
        self.vocabulary, self.vectors, self._output_vectors = words, vectors, output_vectors

    def _train(self, corpus: Corpus, ids: Array, rng: np.random.Generator) -> None:
        rarity = self.subsample * self._counts.sum() / self._counts
        keep = np.append(np.sqrt(rarity) + rarity if self.subsample else np.ones(len(rarity)), 0)
        sampler = Sampler(self._counts, seed=int(rng.integers(2**63)))
        step = self._cbow if self.cbow else self._skip_gram
        # A token makes window + 1 pairs on average. A step also has a cost for each word.
        most = max(_PAIRS_AT_A_TIME, 8 * len(keep)) // min(self.window + 1, 256)
        most = min(most, max(corpus.length * self.epochs // _FEWEST_STEPS + 1, _SHORTEST_PIECE))
        layout = "Word2Vec: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        with tqdm(total=1, bar_format=layout, disable=self._hides_progress) as bar:
            left = 1.0
            for _ in range(self.epochs):
                for tokens, offsets, share in corpus.pieces(ids, most, rng):
                    lr_scale = left, (left := max(left - share / self.epochs, 0))
                    step(tokens, offsets, keep, sampler, lr_scale, int(rng.integers(2**63)))
                    bar.update(1 - left - bar.n)

    def _skip_gram(
        self,
        tokens: Array,
        offsets: Array,
        keep: Array,
        sampler: Sampler,
        lr_scale: tuple[float, float],
        seed: int,
    ) -> None:
        centres, contexts = window_pairs(tokens, offsets, self.window, keep, seed)
        inputs, outputs = (optim.SGD(t, lr=self.lr) for t in (self.vectors, self._output_vectors))
        train_pairs(
            _LOSS, inputs, contexts, outputs, centres, sampler, self.negatives, lr_scale=lr_scale
        )

    def _cbow(
        self,
        tokens: Array,
        offsets: Array,
        keep: Array,
        sampler: Sampler,
        lr_scale: tuple[float, float],
        seed: int,
    ) -> None:
        # Pairs of positions, unlike pairs of words, show where each centre's context starts.
        centres, near = window_pairs(
            np.arange(len(tokens)), offsets, self.window, keep[tokens], seed
        )
        starts = np.flatnonzero(np.diff(centres, prepend=-1))
        sizes, lr = np.diff(starts, append=len(near)), self.lr * sum(lr_scale) / 2
        near, outputs = tokens[near], optim.SGD(self._output_vectors, lr=lr)
        # The gradient gives each word of a bag a share of the mean's step, but word2vec gives it
        # the whole. So the bags of each size have a rate of their own.
        for size in np.random.default_rng(seed).permutation(np.unique(sizes)).tolist():
            first = starts[sizes == size]
            bags, target = sliding_window_view(near, size)[first], tokens[centres[first]]
            drawn = sampler.draw((len(bags) // _BAGS_SHARING + 1, self.negatives))
            negatives = drawn.repeat(_BAGS_SHARING, 0)[: len(bags)]
            inputs = optim.SGD(self.vectors, lr=lr * size)
            sampled_step(_LOSS, inputs, bags, outputs, target, negatives)


def _check_for_pairs(corpus: Corpus, ids: Array, rng: np.random.Generator) -> None:
    is_word = np.arange(ids[0] + 1) < ids[0]
    pieces = corpus.pieces(ids, 2**14, rng)
    if not any(len(window_pairs(tokens, offsets, 1, is_word)[0]) for tokens, offsets, _ in pieces):
        raise ValueError(
            "no sentence of the corpus has two words of the vocabulary, so there is nothing to "
            "learn from; in a file, a sentence is a line, and white space parts its words"
        )
