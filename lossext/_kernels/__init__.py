"""Compiled kernels.

Most are built once per instruction set, into a folder of that name. The chosen folder joins this
package's path, so the modules have the same names whichever is loaded.
"""

import os

from . import cpu

AVAILABLE_ISAS = [
    name for name in cpu.supported() if os.path.isdir(os.path.join(__path__[0], name))
]
ISA = os.environ.get("LOSSEXT_ISA") or AVAILABLE_ISAS[-1]
if ISA not in AVAILABLE_ISAS:
    raise ValueError(f"LOSSEXT_ISA is {ISA!r}, but this machine can run only {AVAILABLE_ISAS}")
__path__.append(os.path.join(__path__[0], ISA))


def _load_openmp() -> None:
    """Load the OpenMP runtime with a short spin, leaving the environment as it was.

    With libgomp's long default, its idle workers and a BLAS's fight for the same cores.
    """
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = "3000"
    try:
        from . import threads  # noqa: F401
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]


_load_openmp()


class BadElement(Exception):
    """A kernel's report of the first element that it could not use, for the caller to word."""

    def __init__(self, array: int, index: tuple[int, ...]) -> None:
        self.array = array  # its place among the call's arrays; -1 for the sample weights
        self.index = index  # in the broadcast shape
