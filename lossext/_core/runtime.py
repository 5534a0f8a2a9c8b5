"""The instruction set and the threads in use."""

import math
import os
import re
from pathlib import Path
from typing import Any

from .._kernels import runtime
from .._kernels.runtime import threads
from .checks import check_integer


def set_num_threads(n: int) -> None:
    """Set the most threads that a call may use, in every Python thread.

    Results do not depend on the count.

    Parameters
    ----------
    n : int
        From 1 to 1024.

    Examples
    --------
    >>> lossext.set_num_threads(lossext.get_num_threads())
    """
    threads.set_count(check_integer("the number of threads", n, 1, threads.MAX_THREADS))


def get_num_threads() -> int:
    """The most threads that a call made now would use.

    Examples
    --------
    >>> lossext.get_num_threads() >= 1
    True
    """
    return threads.get_count()


def runtime_info() -> dict[str, Any]:
    """What the kernels run on.

    Returns
    -------
    dict
        "isa" is the instruction set in use, and "available_isas" those that this machine and build
        have. "openmp" says whether the kernels have threads, and "threads" is their number.

    Examples
    --------
    >>> list(lossext.runtime_info())
    ['isa', 'available_isas', 'openmp', 'threads']
    """
    return {
        "isa": runtime.ISA,
        "available_isas": list(runtime.AVAILABLE_ISAS),
        "openmp": threads.has_openmp(),
        "threads": get_num_threads(),
    }


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _cpu_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The process's share of processor time, in cores: the least of its cgroup's and of those
    above it. OpenMP looks at the affinity alone."""
    own = re.findall(r"^\d+:(?:|[^:]*\bcpu\b[^:]*):/(.*)$", _read(membership), re.MULTILINE)
    quotas = []
    for group in {Path(), *(each for path in map(Path, own) for each in (path, *path.parents))}:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            if found := re.fullmatch(r"(\d+)\s+([1-9]\d*)\s*", " ".join(map(_read, files))):
                quotas.append(math.ceil(int(found[1]) / int(found[2])))
    return min(quotas, default=None)


if "OMP_NUM_THREADS" not in os.environ and (_quota := _cpu_quota()):
    threads.cap_default(_quota)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=threads.release_pool, after_in_child=threads.note_fork)
