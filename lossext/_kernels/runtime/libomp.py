"""Finding LLVM's OpenMP runtime for a build that is not linked to one, as on a Mac.

A second copy of that runtime ends the process when it starts. torch brings its own, and LightGBM
and XGBoost use the system's. So the kernels take the copy that the process has, or else the one
that it is likeliest to load later.
"""

import ctypes
import sys
from importlib.util import find_spec
from pathlib import Path

_NAME = "libomp.dylib"
_SYSTEM_FOLDERS = (
    Path(sys.prefix, "lib"),  # conda's
    Path("/opt/homebrew/opt/libomp/lib"),
    Path("/usr/local/opt/libomp/lib"),  # Homebrew's on Intel
    Path("/opt/local/lib/libomp"),  # MacPorts'
)
ADVICE = (
    "lossext found no OpenMP runtime, and will run on one thread. "
    "Install one with `brew install libomp` or `conda install llvm-openmp`."
)


def can_load() -> bool:
    return is_loaded() or bool(_copies())


def load() -> bool:
    """Returns whether the process now has a runtime."""
    if is_loaded():
        return True
    for path in _copies():
        try:
            ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        except OSError:  # such as an Intel copy on an Arm Mac
            continue
        return True
    return False


def is_loaded() -> bool:
    return hasattr(ctypes.CDLL(None), "__kmpc_fork_call")


def _copies() -> list[Path]:
    """The last is the one in a wheel of ours."""
    torch = find_spec("torch")
    of_torch = [Path(each, "lib") for each in (torch and torch.submodule_search_locations) or ()]
    folders = *of_torch, *_SYSTEM_FOLDERS, Path(__file__).parent
    return [folder / _NAME for folder in folders if (folder / _NAME).exists()]
