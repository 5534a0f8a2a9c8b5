"""A SIMULATION of how `train_pairs` gains from more threads, from the sizes of its real blocks.

Every pair is taken to cost the same. So it shows what the schedule allows, and leaves out the sort,
the memory's bandwidth and the traffic between cores.
"""

import heapq

import numpy as np

import lossext

from .measures import require
from .sampled_workloads import SAMPLED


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
    sampler: "lossext.Sampler",
    threads: int = 16,
    negatives: int = 5,
) -> float:
    """One thread's time over that of `threads`, for one call. It moves the sampler on."""
    from lossext._sampled.pairs import schedules  # which older commits lack

    runs = schedules(queries, target, None, int(queries.max()) + 1, sampler, negatives, 2**22)
    return len(queries) / sum(simulated_time(run.tasks, threads) for run in runs)


def track_gain() -> float:
    workload = SAMPLED["skip-gram"]
    tokens = workload.arrays()
    counts = np.bincount(tokens)
    centres, contexts = workload.pairs(tokens, counts, seed=0)
    return round(simulated_gain(contexts, centres, lossext.Sampler(counts)), 2)


track_gain.setup = lambda: require("train_pairs")
track_gain.pretty_name = "Simulated gain on 16 threads"
track_gain.pretty_source = "Simulated from the schedule of train_pairs, not timed"
track_gain.unit = "times one thread's speed"
track_gain.version = "1"
