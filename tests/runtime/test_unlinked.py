"""How a Mac's build finds its OpenMP runtime. `make test-clang` makes such a build on Linux.

The stand-ins for torch and LightGBM each load and start a copy of LLVM's runtime, from where the
real ones do on a Mac.
"""

import os
import shutil

import pytest
from support.helpers import python

RUNTIME = os.environ.get("LOSSEXT_TEST_LIBOMP")
pytestmark = pytest.mark.skipif(not RUNTIME, reason="needs `make test-clang`")

FOLDERS = {"torch": "torch/lib", "lightgbm": "lib"}
WORK = "assert lossext.MSELoss()(numpy.ones(2**20), 3) == 4"
REPORT = """
copies = {line.split()[-1] for line in open("/proc/self/maps") if "libomp" in line}
print(len(copies), len(os.listdir("/proc/self/task")), lossext.runtime_info()["openmp"])
"""


def run(code, installed, prefix):
    for library in installed:
        (copy := prefix / FOLDERS[library] / "libomp.dylib").parent.mkdir(parents=True)
        shutil.copy(RUNTIME, copy)
        (prefix / library).mkdir(exist_ok=True)
        start = f"import ctypes; ctypes.CDLL('{copy}', ctypes.RTLD_GLOBAL).omp_get_max_threads()"
        (prefix / library / "__init__.py").write_text(start)
    setup = f"import os, sys, numpy; sys.prefix = '{prefix}'; sys.path.insert(0, sys.prefix)\n"
    if "torch" not in installed:
        setup += "sys.modules['torch'] = None\n"
    done = python("-c", setup + code + REPORT, OMP_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


@pytest.mark.parametrize("library", FOLDERS)
@pytest.mark.parametrize("imports", ["lossext, {}", "{}, lossext"])
def test_either_library_may_come_before_or_after(library, imports, tmp_path):
    code = f"import {imports.format(library)}; {WORK}"
    assert run(code, FOLDERS, tmp_path) == (["1", "3", "True"], "")


@pytest.mark.parametrize("library", FOLDERS)
def test_the_only_one_installed_may_come_after_the_work(library, tmp_path):
    code = f"import lossext; {WORK}; import {library}; {WORK}"
    assert run(code, [library], tmp_path) == (["1", "3", "True"], "")


def test_without_a_runtime_it_says_so_and_works_on_one_thread(tmp_path):
    found, warned = run(f"import lossext; lossext.set_num_threads(4); {WORK}", [], tmp_path)
    assert found == ["0", "1", "False"]
    assert "brew install libomp" in warned
