"""How a call is measured."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import lossext

Call = Callable[[], Any]


def has(name: str) -> bool:
    """Whether the commit that is measured has this dotted name in lossext."""
    try:
        attrgetter(name)(lossext)
    except (AttributeError, ModuleNotFoundError):
        return False
    return True


def require(name: str) -> None:
    if not has(name):
        raise NotImplementedError("this commit lacks it")  # which asv takes as a skip


def warm_up(call: Call) -> None:
    """The first few calls take page faults, until the allocator keeps their results' memory."""
    end = time.perf_counter() + 0.05
    while time.perf_counter() < end:
        call()


def ratio(ours: Call, peer: Call, rounds: int = 7) -> tuple[float, float]:
    """Our median seconds, and the peer's over ours. They alternate in short bursts."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for call, seen in zip((ours, peer), times, strict=True):
            start = time.perf_counter()
            call()  # each gets a warm cache
            if (seconds := time.perf_counter() - start) > 1:  # which so long a call does not need
                seen.append(seconds)
                continue
            end = time.perf_counter() + 0.04
            while (start := time.perf_counter()) < end:
                call()
                seen.append(time.perf_counter() - start)
    mine, theirs = map(statistics.median, times)
    return mine, theirs / mine


def scratch_bytes(call: Call) -> int:
    """The call's peak memory beyond what it returns. All of ours comes from NumPy's allocator,
    which tracemalloc sees; asv's peakmem would count the whole process."""
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - kept
