"""The times and ratios that asv tracks. They need no peer, so that they run on any commit."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

import lossext as lx

from .embedding_workloads import EMBEDDINGS
from .headlines import HEADLINES
from .likelihood_workloads import LIKELIHOODS
from .loss_workloads import CLIFFS, LOSSES, LossWorkload
from .measures import Call, ratio, require, scratch_bytes, warm_up
from .sampled_workloads import SAMPLED
from .table_workloads import TABLES

_TABLES = {name: workload for name, workload in TABLES.items() if not workload.through_torch}
_HEADLINES = {headline.title: headline.timed for headline in HEADLINES.values()}
_SINGLE_CALLS = LOSSES | CLIFFS | LIKELIHOODS | EMBEDDINGS | _TABLES
_WORKLOADS = _SINGLE_CALLS | SAMPLED | _HEADLINES
# One of each kind of kernel.
_KERNELS = [
    "MSE 2^20",
    "BCEWithLogits 2^24",
    "NLL 8x21x256x256",
    "CrossEntropy 8x21x256x256",
    "CrossEntropy 512x50257",
    "backward Zipf 65536",
    "Adagrad Zipf",
]


@cache  # asv calls setup before every sample, and gives each workload a process of its own
def _warm_call(name: str) -> Call:
    workload = _WORKLOADS[name]
    require(workload.needs)
    call = workload.ours(workload.arrays())
    warm_up(call)
    return call


class _Timed:
    param_names: tuple[str, ...] = ("workload",)
    timeout = 300
    # With fewer or shorter samples, asv's rank test misses a slowdown on a busy machine.
    repeat, sample_time = (5, 12, 5.0), 0.05

    def setup(self, name: str, *_: object) -> None:
        self.call = _warm_call(name)

    def time_call(self, *_: object) -> None:
        self.call()


class Losses(_Timed):
    pretty_name = "Losses"
    params = (list(LOSSES),)


class OtherShapes(_Timed):
    pretty_name = "Losses at awkward shapes"
    params = (list(CLIFFS),)


class Likelihoods(_Timed):
    pretty_name = "Likelihoods"
    params = (list(LIKELIHOODS),)


class Embeddings(_Timed):
    pretty_name = "Embeddings"
    params = (list(EMBEDDINGS),)


class Tables(_Timed):
    pretty_name = "Steps of tables"
    params = (list(_TABLES),)


class Sampled(_Timed):
    pretty_name = "Jobs on sampled losses"
    params = (list(SAMPLED),)


class Headlines(_Timed):
    pretty_name = "Headlines at full size"
    params = (list(_HEADLINES),)


class Scratch:
    pretty_name, unit, timeout = "Scratch memory", "bytes", 300
    param_names = ("workload",)
    params = (list(_SINGLE_CALLS),)

    def setup(self, name: str) -> None:
        self.call = _warm_call(name)

    def track_bytes(self, name: str) -> int:
        return scratch_bytes(self.call)


class Threads(_Timed):
    pretty_name = "From 1 to 16 threads"
    param_names = ("workload", "threads")
    params = ([*_KERNELS, "skip-gram"], [1, 2, 4, 8, 16])

    def setup(self, name: str, threads: int) -> None:
        if threads > lx.get_num_threads():
            raise NotImplementedError("this machine has fewer cores")
        lx.set_num_threads(threads)
        super().setup(name)


class Relative:
    """Our time over that of NumPy moving the same memory, which a busy machine slows as much."""

    pretty_name, unit = "Time over the memory limit", "ratio"
    param_names = ("workload",)
    params = (_KERNELS,)

    def track_over_memory_limit(self, name: str) -> float:
        workload, threads = _WORKLOADS[name], lx.get_num_threads()
        arrays = workload.arrays()
        if isinstance(workload, LossWorkload):
            out = np.empty_like(arrays[0])
            ours, move = workload.ours(arrays, out), np.add
            given = arrays[0], arrays[1] if arrays[1].shape == out.shape else arrays[0], out
        else:
            indices, table = arrays[0].ravel(), arrays[2]
            ours, given = workload.ours(arrays), (indices, table[indices])
            move = lambda rows, out: table.take(rows, 0, out, "clip")  # noqa: E731
        parts = [np.array_split(a.ravel() if move is np.add else a, threads) for a in given]
        with ThreadPoolExecutor(threads) as pool:
            return 1 / ratio(ours, lambda: list(pool.map(move, *parts)))[1]


class Methods:
    """Each family's value, gradient and double backward: small, cached and large."""

    param_names = ("family", "rows")
    _MAKERS = {  # noqa: RUF012
        workload.loss: workload.makers
        for name, workload in reversed(LOSSES.items())
        if name.split()[0]
        in ("MSE", "BCEWithLogits", "NLL", "CrossEntropy", "Dice", "MultiMargin", "TripletMargin")
    }
    params = (sorted(_MAKERS), [1, 2**11, 2**18])  # of 64 elements

    def setup(self, family: str, rows: int) -> None:
        require(family)
        self.loss = getattr(lx, family)()
        self.arrays = LossWorkload(family, (rows, 64), self._MAKERS[family], None).arrays()

    def time_value(self, *_: object) -> None:
        self.loss(*self.arrays)

    def time_gradient(self, *_: object) -> None:
        self.loss.grad(*self.arrays)

    def time_double_backward(self, *_: object) -> None:
        self.loss.double_backward(*self.arrays, vector=self.arrays[0])

    time_value.pretty_name = "Value of each family"
    time_gradient.pretty_name = "Gradient of each family"
    time_double_backward.pretty_name = "Double backward of each family"


class InstructionSets:
    """A process picks its instruction set once, so each sample is a new one."""

    pretty_name = "Each instruction set"
    param_names = ("loss", "isa")
    params = (["MSELoss", "BCEWithLogitsLoss", "CrossEntropyLoss"], ["baseline", "avx2", "avx512"])
    number, repeat = 20, 3

    def setup(self, loss: str, isa: str) -> None:
        if isa not in lx.runtime_info()["available_isas"]:
            raise NotImplementedError("this machine or build lacks it")

    def timeraw_call(self, loss: str, isa: str) -> tuple[str, str]:
        setup = (
            f"import os; os.environ['LOSSEXT_ISA'] = {isa!r}; import lossext, numpy\n"
            "x = numpy.random.default_rng(0).random((1024, 1024), 'f')\n"
            f"call = lossext.{loss}().value_and_grad; call(x, x)"
        )
        return "call(x, x)", setup


def track_matmul_step_over_one_thread() -> float:
    """A step that alternates BLAS and a loss, whose two pools of workers can fight."""
    rng, loss, threads = np.random.default_rng(0), lx.CrossEntropyLoss(), lx.get_num_threads()
    x, w = rng.random((512, 256), np.float32), rng.random((256, 1000), np.float32)
    labels = rng.integers(0, 1000, 512)

    def step(count: int) -> np.ndarray:
        lx.set_num_threads(count)
        return x.T @ loss.grad(x @ w, labels)

    return ratio(lambda: step(1), lambda: step(threads), 15)[1]


track_matmul_step_over_one_thread.unit = "ratio"
track_matmul_step_over_one_thread.pretty_name = "Beside BLAS: all threads over one"


def timeraw_import() -> tuple[str, str]:
    return "import lossext", "import numpy"


timeraw_import.pretty_name = "Import"
