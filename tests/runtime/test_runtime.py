"""Instruction sets, threads and processes."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Event, Thread

import numpy as np
import pytest
from support.helpers import assert_same_bits, printed, python

import lossext as lx
from lossext._core.runtime import _cpu_quota

INFO = lx.runtime_info()
needs_openmp = pytest.mark.skipif(not INFO["openmp"], reason="built without OpenMP")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, affinity or /proc")


@pytest.mark.parametrize("isa", INFO["available_isas"])
def test_the_environment_picks_the_instruction_set(isa):
    lines = python("-m", "lossext", LOSSEXT_ISA=isa).stdout.splitlines()
    assert lines[0] == f"isa: {isa}"
    assert [line.split(":")[0] for line in lines] == ["isa", "available_isas", "openmp", "threads"]
    (path,) = printed(
        "from lossext._kernels.rowwise import nll; print(nll.__file__)", LOSSEXT_ISA=isa
    )
    assert Path(path).parent.name == isa


def test_an_unknown_instruction_set_is_an_error():
    done = python("-c", "import lossext", LOSSEXT_ISA="mmx")
    assert done.returncode
    assert "LOSSEXT_ISA is 'mmx'" in done.stderr
    assert str(INFO["available_isas"]) in done.stderr


def test_importing_needs_only_numpy_and_leaves_the_environment():
    code = """
import os, sys
before = dict(os.environ)
import lossext
print(dict(os.environ) == before, *{"torch", "scipy", "ml_dtypes", "pandas"} & set(sys.modules))
"""
    assert printed(code) == ["True"]


@needs_openmp
def test_every_way_to_set_the_threads():
    code = """
from concurrent.futures import ThreadPoolExecutor
import lossext, threadpoolctl
print(lossext.get_num_threads())
lossext.set_num_threads(5)
print(ThreadPoolExecutor(1).submit(lossext.get_num_threads).result())
with threadpoolctl.threadpool_limits(1):
    print(lossext.get_num_threads())
print(lossext.runtime_info()["threads"])
"""
    assert printed(code, OMP_NUM_THREADS="3") == ["3", "5", "1", "5"]


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]
)
def test_a_bad_number_of_threads(count, error):
    with pytest.raises(error, match="threads"):
        lx.set_num_threads(count)


@needs_linux
def test_the_default_follows_the_affinity():
    code = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import lossext
print(lossext.get_num_threads())
"""
    assert printed(code) == ["1"]


@needs_openmp
@needs_linux
@pytest.mark.parametrize("ours_first", [False, True])
@pytest.mark.parametrize("variable", ["OMP_PROC_BIND", "GOMP_CPU_AFFINITY"])
def test_two_runtimes_that_bind_threads_each_keep_every_core(ours_first, variable):
    """scikit-learn's wheels bundle a runtime of their own."""
    cores = sorted(os.sched_getaffinity(0))
    imports = ["import lossext", "import sklearn.utils._openmp_helpers"][:: 1 if ours_first else -1]
    code = f"""{"; ".join(imports)}; import threadpoolctl
print(*[each["num_threads"] for each in threadpoolctl.threadpool_info() if "omp" in each["prefix"]])
"""
    value = "true" if variable == "OMP_PROC_BIND" else ",".join(map(str, cores))
    assert printed(code, **{variable: value}) == [str(len(cores))] * 2


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, None),
        ({"cpu.max": ""}, None),
        ({"own": "0::/pod/job\n", "pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 1"}, 3),
        ({"own": "0::/job\n", "cpu.max": "4 1", "job/cpu.max": "2 1", "other/cpu.max": "1 1"}, 2),
        (
            {
                "own": "4:cpu,cpuacct:/a/b",
                "cpu/a/cpu.cfs_quota_us": "5",
                "cpu/a/cpu.cfs_period_us": "2",
            },
            3,
        ),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_quota_is_read(files, cores, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _cpu_quota(tmp_path, tmp_path / "own") == cores


@needs_openmp
@needs_linux
@pytest.mark.parametrize("kind", ["NLLLoss", "CrossEntropyLoss"])
def test_a_batch_of_one_image_uses_every_thread(kind):
    code = f"""
import os, numpy as np, lossext
x, t = np.ones((1, 3, 512, 512), np.float32), np.zeros((1, 512, 512), int)
before = len(os.listdir("/proc/self/task"))
lossext.{kind}().grad(x, t)
print(1 + len(os.listdir("/proc/self/task")) - before)
"""
    assert printed(code, OMP_NUM_THREADS="7") == ["7"]


@needs_linux
def test_a_child_forked_after_parallel_work_agrees():
    code = """
import multiprocessing, numpy as np, lossext
x = np.arange(1e6)
def work(_):
    return lossext.MSELoss()(x, 0)
value = work(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(work, [0]).get(30) == [value], work(0) == value)
"""
    # Importing scikit-learn sets the second variable, which stops LLVM's runtime from recovering.
    assert printed(code, OMP_NUM_THREADS="2", KMP_INIT_AT_FORK="FALSE") == ["True", "True"]


def test_spawned_workers_take_a_pickled_loss(rng):
    x, t, loss = rng.random((300, 1000)), rng.integers(0, 1000, 300), lx.CrossEntropyLoss(z_loss=1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_bits(pool.submit(loss.grad, x, t).result(60), loss.grad(x, t))


@needs_openmp
@needs_linux
def test_a_small_job_does_not_restart_the_workers():
    code = """
import os, numpy as np, lossext
seen = set()
for size in (10**6, 70_000, 10**6):
    lossext.MSELoss()(np.ones(size), 0)
    seen.add(frozenset(os.listdir("/proc/self/task")))
print(len(set.union(*map(set, seen))) - len(os.listdir("/proc/self/task")))
"""
    assert printed(code, OMP_NUM_THREADS="7") == ["0"]


def kernel_calls(rng):
    x, labels = rng.random((2000, 500), np.float32), rng.integers(0, 500, 2000)
    rows, lengths = lx.embedding_backward(x, np.arange(2000), 2000), np.full(4, 500)
    optimizer = lx.optim.Adagrad(x.copy())
    return {
        "pointwise": lambda: lx.MSELoss()(x, x),
        "rowwise": lambda: lx.CrossEntropyLoss()(x, labels),
        "ctc": lambda: lx.CTCLoss()(x.reshape(500, 4, 500), [[1] * 99] * 4, lengths, [99] * 4),
        "lookup": lambda: lx.embedding(labels, x),
        "bag": lambda: lx.embedding_bag(labels.reshape(4, -1), x),
        "update": lambda: optimizer.step(rows),
    }


@pytest.mark.parametrize("name", ["pointwise", "rowwise", "ctc", "lookup", "bag", "update"])
def test_kernels_release_the_gil(name, rng):
    """Python itself is kept from switching threads, so the other runs only if a call lets it."""
    call, interval, start, ran = kernel_calls(rng)[name], sys.getswitchinterval(), Event(), []
    sys.setswitchinterval(1000)
    other = Thread(target=lambda: ran.append(start.wait()))
    try:
        other.start()
        start.set()
        assert any((call(), ran)[1] for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
