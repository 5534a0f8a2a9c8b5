"""What asv tracks. It needs no peer, so that it runs on any commit."""

import tracemalloc
from collections.abc import Callable
from typing import Any

from .embedding_workloads import EMBEDDINGS
from .loss_workloads import LOSSES


def scratch_bytes(call: Callable[[], Any]) -> int:
    """The call's peak memory beyond what it returns. All of ours comes from NumPy's allocator,
    which tracemalloc sees; asv's peakmem would count the whole process."""
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - kept


class _Suite:
    param_names = ("workload",)
    timeout = 300

    def setup(self, name: str) -> None:
        workload = (LOSSES | EMBEDDINGS)[name]
        self.call = workload.ours(workload.arrays())
        self.call()

    def time_call(self, name: str) -> None:
        self.call()

    def track_scratch(self, name: str) -> int:
        return scratch_bytes(self.call)

    track_scratch.unit = "bytes"


class Losses(_Suite):
    params = (list(LOSSES),)


class Embeddings(_Suite):
    params = (list(EMBEDDINGS),)
