"""A SIMULATION of how `train_pairs` gains from more threads, from the sizes of its real blocks.

Every pair is taken to cost the same. So it shows what the schedule allows, and leaves out the sort,
the memory's bandwidth and the traffic between cores. As a script, it takes skip-gram on dict-gcide.
"""

import gzip
import heapq
import re
from pathlib import Path

import numpy as np

import lossext
from lossext._sampled.pairs import schedules

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")  # from Debian's package dict-gcide


def simulated_time(tasks: np.ndarray, threads: int) -> int:
    """In pairs. As in the kernel, a free thread takes the next task, and waits until it can run."""
    free_at = [0] * threads
    finished_at: list[int] = []
    for start, end, _, *after in tasks.tolist():
        ready = max([free_at[0], *(finished_at[task] for task in after if task >= 0)])
        finished_at.append(ready + end - start)
        heapq.heapreplace(free_at, finished_at[-1])
    return max(free_at)


def simulated_gain(
    queries: np.ndarray,
    target: np.ndarray,
    sampler: lossext.Sampler,
    threads: int = 16,
    negatives: int = 5,
) -> float:
    """One thread's time over that of `threads`, for one call. It moves the sampler on."""
    runs = schedules(queries, target, None, int(queries.max()) + 1, sampler, negatives, 2**22)
    return len(queries) / sum(simulated_time(run.tasks, threads) for run in runs)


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
