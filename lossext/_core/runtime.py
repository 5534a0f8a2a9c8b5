"""The instruction set and the threads in use."""

import math
import os
from pathlib import Path
from typing import Any

from .._kernels import runtime
from .._kernels.runtime import threads
from .checks import check_integer


def set_num_threads(n: int) -> None:
    """Use up to `n` threads, in every Python thread. Results do not depend on the count."""
    threads.set_count(check_integer("the number of threads", n, 1, threads.MAX_THREADS))


def get_num_threads() -> int:
    """The most threads that a call made now would use."""
    return threads.get_count()


def runtime_info() -> dict[str, Any]:
    """The `isa` in use, the `available_isas`, whether the build has `openmp`, and the `threads`."""
    return {
        "isa": runtime.ISA,
        "available_isas": list(runtime.AVAILABLE_ISAS),
        "openmp": threads.OPENMP,
        "threads": get_num_threads(),
    }


def _cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    """A container's share of processor time, in cores. OpenMP looks at the affinity alone."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
        except OSError:
            continue
        return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None


if "OMP_NUM_THREADS" not in os.environ and (_quota := _cpu_quota()):
    threads.cap_default(_quota)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=threads.release_pool, after_in_child=threads.note_fork)
