"""Loading our OpenMP runtime so that it gets on with the other runtimes in the process."""

import ctypes
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

_BINDING = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}


def load_openmp() -> int:
    """Import openmp.pyx, and return the address of its functions. The environment and the calling
    thread's affinity are left as they were."""
    with ExitStack() as undo:
        # With libgomp's long default spin, its idle workers and a BLAS's fight for the same cores.
        if not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys():
            os.environ["GOMP_SPINCOUNT"] = "3000"
            undo.callback(os.environ.pop, "GOMP_SPINCOUNT")
        # A runtime that binds threads pins the one that loads it, and takes its cores from that
        # thread's affinity. So a second runtime would find a single core.
        if sys.platform == "linux" and _BINDING & os.environ.keys():
            before = os.sched_getaffinity(0)
            undo.callback(os.sched_setaffinity, 0, before)
            os.sched_setaffinity(0, before | _cores_of_loaded_runtimes())
        from . import openmp

        return openmp.ADDRESS


def _cores_of_loaded_runtimes() -> set[int]:
    cores: set[int] = set()
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    for path in set(re.findall(r" (/.*/libgomp[^/ ]*)$", maps, re.MULTILINE)):
        runtime = ctypes.CDLL(path)
        for place in range(runtime.omp_get_num_places()):
            found = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, found)
            cores.update(found)
    return cores
