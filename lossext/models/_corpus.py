"""Reading a corpus once, and keeping it on disk as ids for the epochs to stream."""

import importlib
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from .. import tokenize
from ._base import Array

Source = str | os.PathLike[str] | Iterable[Iterable[Hashable]]
Ids = defaultdict[Hashable, int]  # it gives a new token the next id

_END = object()  # follows each sentence, and has the id 0
# How much is held at a time, since a whole corpus may be one sentence:
_BLOCK_CHARACTERS = 2**22
_BLOCK_TOKENS = 2**18
_HEADER_CHARACTERS = 8
# Imported when needed, since Python can be built without some of them.
_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


def open_file(path: str | os.PathLike[str], mode: str, encoding: str | None = None) -> IO[Any]:
    """Compressed or not, as its suffix says. gensim goes by the same rule."""
    module = importlib.import_module(_COMPRESSORS.get(os.path.splitext(path)[1].lower(), "io"))
    file: IO[Any] = module.open(path, mode, encoding=encoding)
    return file


class Corpus:
    """`tokens` lists the distinct tokens as they first appear, and `counts` their frequencies."""

    def __init__(self, source: Source, encoding: str, spool: IO[bytes]) -> None:
        ids: Ids = defaultdict(itertools.count(1).__next__, {_END: 0})
        counts = np.zeros(1, np.int64)
        is_path = isinstance(source, str | os.PathLike)
        for block in _from_file(source, encoding, ids) if is_path else _from_lists(source, ids):
            spool.write(block.data)
            if len(counts) < len(ids):
                counts = np.pad(counts, (0, len(ids)))
            np.add.at(counts, block, 1)
        self.tokens, self.counts = list(ids)[1:], counts[1 : len(ids)]
        self._spool, self.length = spool, int(counts.sum())

    def pieces(
        self, new_ids: Array, most: int, rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array, float]]:
        """Go through the text in pieces of at most `most` tokens, in a random order.

        Each has its ids, the offsets of its sentences, and its share of the text. The id of
        `tokens[i]` is `new_ids[i + 1]`, and `new_ids[0]` stands between sentences.
        """
        count = -(-self.length // most)
        for index in rng.permutation(count).tolist():
            start, end = (self.length * each // count for each in (index, index + 1))
            self._spool.seek(4 * start)
            ids = np.frombuffer(self._spool.read(4 * (end - start)), np.int32)
            yield new_ids.take(ids), np.append(0, np.flatnonzero(ids == 0)), 1 / count


def _from_file(path: Any, encoding: str, ids: Ids) -> Iterator[Array]:
    for text in _read_blocks(path, encoding):
        # Files that were joined have such a mark wherever one began.
        distinct, tokens, offsets = tokenize(text.replace("\N{BYTE ORDER MARK}", ""))
        yield np.insert(
            np.fromiter(map(ids.__getitem__, distinct), np.int32)[tokens], offsets[1:], 0
        )


def _read_blocks(path: Any, encoding: str) -> Iterator[str]:
    """No token is cut, and the last line ends in a newline like the others."""
    try:
        with open_file(path, "rt", encoding) as file:
            text = rest = file.read(_HEADER_CHARACTERS)
            if "\0" in text:  # as in UTF-16 and in archives, which may decode without an error
                raise UnicodeError
            while block := file.read(max(_BLOCK_CHARACTERS, len(rest))):
                text = rest + block
                rest = "" if text[-1].isspace() else text.rsplit(maxsplit=1)[-1]
                yield text.removesuffix(rest)
            yield rest if text.endswith("\n") else rest + "\n"
    except UnicodeError:
        raise ValueError(
            f"{os.fspath(path)} is not plain text in {encoding}; give its encoding, such as cp1252 "
            f"or utf-16-le, and end a compressed file's name in one of {', '.join(_COMPRESSORS)}"
        ) from None


def _from_lists(sentences: Any, ids: Ids) -> Iterator[Array]:
    stream = map(ids.__getitem__, itertools.chain.from_iterable(_with_ends(sentences)))
    while len(block := np.fromiter(itertools.islice(stream, _BLOCK_TOKENS), np.int32)):
        yield block
    # A NaN differs even from itself, so each would be a word of its own.
    if any(isinstance(token, float | np.floating) and math.isnan(token) for token in ids):
        raise ValueError("the corpus has NaN as a token; drop the missing values first")


def _with_ends(sentences: Any) -> Iterator[Iterable[Hashable]]:
    for index, sentence in enumerate(sentences):
        if isinstance(sentence, str | bytes) or not hasattr(sentence, "__iter__"):
            raise TypeError(
                f"corpus must be a path or yield lists of tokens, but its item {index} is the "
                f"{type(sentence).__name__} {sentence!r:.40}; split each sentence into its tokens"
            )
        if isinstance(sentence, set | frozenset):
            raise TypeError(
                f"corpus has a set as its item {index}, but a window needs the tokens in an order; "
                "make it a list"
            )
        yield sentence.tolist() if hasattr(sentence, "tolist") else sentence
        yield (_END,)
