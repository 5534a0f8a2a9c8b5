"""The instructions of each headline's call on one thread, as cachegrind counts them.

Starting Python under valgrind takes seconds, so one process counts every headline. Cachegrind
writes a process's total when it exits, and a forked child inherits the total so far. So a child
that exits at once reads the counter.
"""

import ctypes
import gc
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import lossext

from .headlines import HEADLINES, Headline
from .measures import Call, has, require

Counts = dict[str, int | str]  # with the traceback for a headline that failed
CACHEGRIND = "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=%p", "--log-file=log"
UNITS = {1000: "thousand instructions", 1_000_000: "million instructions"}
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "LC_ALL": "C.UTF-8",
    # Valgrind would count `rep stosb` and `rep movsb` once for each byte.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.cpu.x86_rep_{name}_threshold={2**40}" for name in ("stosb", "movsb")
    ),
}


def count_headlines() -> Counts:
    """For those that this commit has."""
    roots = Path(lossext.__file__).parents[1], Path(__file__).parents[1]
    inherited = {name: os.environ[name] for name in os.environ.keys() & {"PATH", "LD_LIBRARY_PATH"}}
    environment = ENVIRONMENT | inherited | {"PYTHONPATH": os.pathsep.join(map(str, roots))}
    command = ["valgrind", "--quiet", *CACHEGRIND, sys.executable, "-m", __name__]
    with TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
        if done.returncode:
            raise RuntimeError(f"counting failed:\n{Path(folder, 'log').read_text()}")
    return json.loads(done.stdout)


def _total(child: int) -> int:
    return int(Path(str(child)).read_bytes().rpartition(b"summary:")[2])


def _between_readings(call: Call, calls: int) -> int:
    libc, children = ctypes.PyDLL(None), []  # os.fork would run the libraries' handlers
    for repeats in (0, calls):
        for _ in range(repeats):
            call()
        if (child := libc.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        children.append(child)
    return _total(children[1]) - _total(children[0])


def _count(headline: Headline, overhead: int) -> int:
    call = headline.counted.ours(headline.counted.arrays())
    calls = 100 if headline.small else 1
    for _ in range(calls):  # for imports, caches and Python's specialised bytecode
        call()
    return round((_between_readings(call, calls) - overhead) / calls)


def _count_under_cachegrind() -> Counts:
    gc.disable()
    lossext.set_num_threads(1)
    counts, overhead = {}, _between_readings(int, 0)
    for key, headline in HEADLINES.items():
        if has(headline.counted.needs):
            try:
                counts[key] = _count(headline, overhead)
            except Exception:  # which must not cost the other headlines their counts
                counts[key] = traceback.format_exc()
    return counts


def _benchmark(key: str, headline: Headline) -> Callable[[Counts], float]:
    def track(counts: Counts) -> float:
        if isinstance(count := counts[key], str):
            raise RuntimeError(count)
        return count / headline.unit

    track.__name__ = f"track_{key}"
    track.setup_cache = count_headlines
    track.setup = lambda counts: require(headline.counted.needs)
    track.pretty_name, track.pretty_source = headline.title, "One call on one thread"
    track.unit, track.version = UNITS[headline.unit], "1"
    return track


count_headlines.timeout = 600
globals().update({f"track_{key}": _benchmark(key, each) for key, each in HEADLINES.items()})

if __name__ == "__main__":
    print(json.dumps(_count_under_cachegrind()))
