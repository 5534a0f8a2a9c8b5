"""The simulated gain of `train_pairs` from more threads, for skip-gram on dict-gcide."""

import gzip
import re
from pathlib import Path

import numpy as np
from benchmarks.simulation import simulated_gain

import lossext

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")  # from Debian's package dict-gcide


def skip_gram_pairs() -> tuple[np.ndarray, np.ndarray, lossext.Sampler]:
    """An epoch, with gensim's defaults."""
    words = re.findall(b"[a-z]+", gzip.decompress(DICTIONARY.read_bytes()).lower())
    ids: dict[bytes, int] = {}
    tokens = np.array([ids.setdefault(word, len(ids)) for word in words])
    counts = np.bincount(tokens)
    commonest = np.argsort(-counts, kind="stable")
    tokens, counts = commonest.argsort()[tokens[counts[tokens] >= 5]], counts[commonest]
    counts = counts[counts >= 5]
    rarity = 1e-3 * len(tokens) / counts
    centres, contexts = lossext.window_pairs(tokens, keep=np.sqrt(rarity) + rarity)
    return contexts, centres, lossext.Sampler(counts)


if __name__ == "__main__":
    pairs = skip_gram_pairs()
    for count in (2, 4, 8, 16, 32):
        print(f"{count} threads: a simulated gain of {simulated_gain(*pairs, count):.1f}")
