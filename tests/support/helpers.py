"""Comparisons and awkward arrays that several test files use."""

import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

LONG = bool(os.environ.get("LOSSEXT_LONG_TESTS"))
TOLERANCE = {"float64": 1e-12, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}


def assert_close(actual, expected, tolerance=None):
    """Within the tolerance of the actual type, relative to the largest expected element."""
    actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    tolerance = tolerance or TOLERANCE[actual.dtype.name]
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance * scale)


def flatten(results):
    if isinstance(results, tuple | list):
        return [array for part in results for array in flatten(part)]
    return [np.asarray(results)]


def assert_same_bits(first, *others):
    for other in others:
        for a, b in zip(flatten(first), flatten(other), strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            assert a.tobytes() == b.tobytes()


def scratch_bytes(function):
    """Peak memory beyond the result. The kernels allocate through NumPy, which is traced."""
    tracemalloc.start()
    result = function()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - kept


def _strided(array):
    wide = np.zeros([2 * length for length in array.shape], array.dtype)
    view = wide[(slice(None, None, 2),) * array.ndim]
    view[...] = array
    return view


def _unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array.copy()


# Each gives an equal array that is held differently.
LAYOUTS = {
    "fortran": lambda array: array.copy("F"),
    "channels-last": _channels_last,
    "strided": _strided,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "read-only": _read_only,
}
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def python(*arguments, timeout=60, **environment):
    command = [sys.executable, *arguments]
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"} | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)


def printed(code, **environment):
    done = python("-c", code, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@contextmanager
def ctrl_c_once(has_started):
    """Expects the block to end by Ctrl-C, which is pressed until the work has started."""
    over = threading.Event()

    def keep_pressing():
        while not over.wait(0.01):
            signal.raise_signal(signal.SIGINT)

    def interrupt(*_):
        if not over.is_set() and has_started():
            over.set()
            raise KeyboardInterrupt

    before, presser = (
        signal.signal(signal.SIGINT, interrupt),
        threading.Thread(target=keep_pressing),
    )
    presser.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        over.set()
        presser.join()
        signal.signal(signal.SIGINT, before)
