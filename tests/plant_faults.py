"""Check the tests: plant each fault in a copy of the built checkout, and expect one to fail.

Arguments choose kernels, as in `plant_faults.py rowwise/nll`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The kernel, its text, and the fault.
FAULTS = [
    ("pointwise/regression", "d + d, <real>2, f", "d + d, <real>1, f"),
    ("pointwise/regression", "abs(d) < delta", "abs(d) <= delta"),
    ("pointwise/binary", "f[DXT] = -one / variance", "f[DXT] = one / variance"),
    ("arrays/repeats", "range(1, cut.chunks)", "range(2, cut.chunks)"),
    ("pointwise/interpreter", "select(x < 0, m, -m)", "select(x < 1, m, -m)"),
    (
        "arrays/weights",
        "bad |= (<uint64_t>raw[i] >= classes)",
        "bad |= (<uint64_t>raw[i] > classes)",
    ),
    ("rowwise/nll", "c * nll.items + start, c", "c * nll.items + start + 1, c"),
    ("rowwise/nll", "end - start <= length", "end - start <= length + 1"),
    ("rowwise/cross_entropy", "(z_loss + z_loss)", "z_loss"),
    ("rowwise/reductions", "if tile.rows <= 2 * RUN:", "if tile.rows <= 2 * RUN + 1:"),
    ("rowwise/transfer", "start % length + n <= length", "start % length + n <= length + 1"),
    ("rowwise/transfer", "min(block, width - first)", "min(block, width)"),
    ("rowwise/resized", "0.5 * axis.scale - 0.5", "0.5 * axis.scale"),
    ("rowwise/margin", "select(gap > 0, one, zero))", "select(gap >= 0, one, zero))"),
    ("embedding/grouping", "row[n - 1] >= table_rows", "row[n - 1] > table_rows"),
    ("embedding/pooling", "d[first + i] - scale * weighted", "d[first + i] + scale * weighted"),
    ("embedding/updates", "g[j] - means[j], means[j]", "g[j], means[j]"),
]


def failed_test(copy, tests):
    """The first one, or None if all pass. A run that goes wrong in another way is an error."""
    environment = os.environ | {"LOSSEXT_BUILD_ISAS": "native", "LOSSEXT_FOR_TESTS": "1"}
    how = {"cwd": copy, "env": environment, "capture_output": True, "text": True}
    build = "setup.py", "build_ext", "--inplace", "--build-lib", "build/inplace"
    subprocess.run([sys.executable, *build], check=True, **how)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-nauto", "--tb=no", tests], **how
    )
    failed = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    if done.returncode and not failed:
        raise RuntimeError(done.stdout[-2000:] + done.stderr[-2000:])
    return failed[0][:100] if failed else None


def tests_of(kernel):
    return "tests/embeddings" if kernel.startswith("embedding") else "tests/losses"


def is_caught(copy, kernel, text, fault):
    source = copy / f"lossext/_kernels/{kernel}.pyx"
    sound = source.read_text()
    assert sound.count(text) == 1, f"{kernel}.pyx has changed"
    source.write_text(sound.replace(text, fault))
    failed = failed_test(copy, tests_of(kernel))
    source.write_text(sound)
    print(f"{kernel}: {fault}: {failed or 'SURVIVED'}", flush=True)
    return failed is not None


if __name__ == "__main__":
    chosen = [fault for fault in FAULTS if fault[0] in sys.argv[1:] or not sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        ignored = shutil.ignore_patterns(".*", "torch-*", "platforms", "clang", "sanitized-*")
        shutil.copytree(Path(__file__).parents[1], copy, ignore=ignored)
        for tests in {tests_of(fault[0]) for fault in chosen}:
            if failed := failed_test(copy, tests):
                sys.exit(f"A test fails with no fault planted: {failed}")
        caught = [is_caught(copy, *fault) for fault in chosen]
    sys.exit(not all(caught))
