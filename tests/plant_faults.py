"""Check the tests: plant each fault in a copy of the built checkout, and expect one to fail."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import lossext

# The kernel, its text, and the fault.
FAULTS = [
    ("regression", "d + d, <real>2, f", "d + d, <real>1, f"),
    ("regression", "magnitude(d) < width", "magnitude(d) <= width"),
    ("binary", "f[DXT] = -one / spread", "f[DXT] = one / spread"),
    (
        "nll",
        "c * job.size + start, c * job.size + end",
        "c * job.size + start + 1, c * job.size + end",
    ),
    ("nll", "end - start <= length", "end - start <= length + 1"),
    ("weights", "bad |= (<uint64_t>raw[i] >= classes)", "bad |= (<uint64_t>raw[i] > classes)"),
    ("cross_entropy", "shift[k] *= z_loss + z_loss", "shift[k] *= z_loss"),
    ("tiles", "if tile.rows <= 2 * RUN:", "if tile.rows <= 2 * RUN + 1:"),
    ("rowwise", "start % length + n <= length", "start % length + n <= length + 1"),
    ("pointwise", "range(1, fold.chunks)", "range(2, fold.chunks)"),
    ("distance", "(gap >= 0), 1.0", "(gap > 0), 1.0"),
    ("margin", "select(gap > 0, one, zero))", "select(gap >= 0, one, zero))"),
    ("grouping", "row[n - 1] >= table_rows", "row[n - 1] > table_rows"),
    ("segment_sum", "if end - first >= 2 * piece:", "if end - first > 2 * piece:"),
    ("bags", "job.gradient[position] - mean", "job.gradient[position] + mean"),
    ("updates", "block_sum(work, width) / width", "block_sum(work, width) / (width + 1)"),
]
SKIPPED = "test_runtime.py", "test_resources.py", "test_examples.py", "test_boosting.py"


def is_caught(copy, kernel, text, fault):
    source = copy / f"lossext/_kernels/{kernel}.pyx"
    sound = source.read_text()
    assert sound.count(text) == 1, f"{kernel}.pyx has changed"
    source.write_text(sound.replace(text, fault))
    environment = os.environ | {"LOSSEXT_BUILD_ISAS": lossext.runtime_info()["isa"]}
    how = {"cwd": copy, "env": environment, "capture_output": True, "text": True}
    subprocess.run([sys.executable, "setup.py", "build_ext", "--inplace"], check=True, **how)
    # The slowest file goes last.
    files = sorted(copy.glob("tests/test_*.py"), key=lambda f: "properties" in f.name)
    tests = [file for file in files if file.name not in SKIPPED]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-nauto", "--tb=no", *tests], **how
    )
    source.write_text(sound)
    failed = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    print(f"{kernel}: {fault}: {failed[0][:90] if failed else done.returncode or 'SURVIVED'}")
    return done.returncode != 0


if __name__ == "__main__":
    chosen = [fault for fault in FAULTS if fault[0] in sys.argv[1:] or not sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        shutil.copytree(Path(__file__).parents[1], copy, ignore=shutil.ignore_patterns(".*"))
        caught = [is_caught(copy, *fault) for fault in chosen]
    sys.exit(not all(caught))
