"""Run the benchmarks whose results repeat exactly on some commits, and add them to the history."""

import argparse
import math
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path
from typing import Any

import history
from history import HERE, Record

CHECKOUT = HERE.parent
COUNTS = r"^instructions\."
REPEATABLE = COUNTS, r"^simulation\."


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=CHECKOUT, text=True).strip()


def resolve(name: str) -> str:
    found = subprocess.run(
        ["git", "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}"],
        cwd=CHECKOUT,
        stdout=subprocess.PIPE,
        text=True,
    )
    return found.stdout.strip() or sys.exit(f"This clone has no commit {name}.")


def same_product(*commits: str) -> bool:
    """Whether two commits have the same sources, or one commit and the checkout."""
    command = ["git", "diff", "--quiet", *commits, "--", "lossext", "setup.py"]
    return subprocess.run(command, cwd=CHECKOUT, stderr=subprocess.DEVNULL).returncode == 0


def tools() -> dict[str, str]:
    """What moves the counts, besides our code."""
    if not shutil.which("valgrind"):
        sys.exit("Counting instructions needs valgrind. On Debian: apt-get install valgrind")
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    family = "Clang" if "clang" in output(*compiler, "--version") else "GCC"
    optimised = "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS")
    has_avx2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
    return {
        "compiler": f"{family} {output(*compiler, '-dumpfullversion', '-dumpversion')}",
        "isa": "avx2" if has_avx2 else platform.machine(),
        "python": platform.python_version() + (" PGO" if optimised else ""),
        **{package: version(package) for package in ("cython", "numpy", "scipy")},
        "libc": " ".join(platform.libc_ver()),
        "valgrind": output("valgrind", "--version").removeprefix("valgrind-"),
    }


def built(commit: str) -> Path:
    """A folder with this commit's compiled package. The checkout must be built already."""
    if same_product(commit):
        return CHECKOUT
    used = tools()
    builders = "-".join(used[name] for name in ("compiler", "python", "cython", "numpy"))
    folder = HERE / ".asv/builds" / builders.replace(" ", "") / commit
    if not folder.exists():
        print(f"Building {commit[:8]}, which takes a few minutes.", flush=True)
        source = folder.with_suffix(".source")
        shutil.rmtree(source, ignore_errors=True)
        output("git", "clone", "--quiet", "--shared", "--no-checkout", ".", str(source))
        output("git", "-C", str(source), "checkout", "--quiet", commit)
        environment = os.environ | {
            "LOSSEXT_BUILD_ISAS": "avx2" if used["isa"] == "avx2" else "baseline",
            "PYTHONPATH": sysconfig.get_path("purelib"),
        }
        # -S keeps the checkout off the path, where Cython would find its newer packages.
        command = [sys.executable, "-S", "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(command, cwd=source, env=environment, check=True)
        shutil.copytree(source / "lossext", folder / "lossext")
        shutil.rmtree(source)
    return folder


def run(folder: Path, *patterns: str) -> tuple[dict[str, float], dict[str, Any]]:
    """The values of the package in `folder`, and asv's descriptions of the benchmarks."""
    from asv import benchmarks, config, environment, repo, runner  # which the tests do without

    os.environ["ASV_PYTHONPATH"] = str(folder)
    settings = config.Config.load(str(HERE / "asv.conf.json"))
    settings.benchmark_dir = str(HERE / settings.benchmark_dir)
    python = environment.ExistingEnvironment(settings, "same", {}, {})
    chosen = benchmarks.Benchmarks.discover(settings, repo.NoRepository(), [python], [], patterns)
    results = runner.run_benchmarks(chosen, python, launch_method="forkserver")
    values, failures = {}, {}
    for name in chosen:
        (value,) = results.get_result_value(name, [])
        if value is None:
            failures[results.stderr[name]] = name  # the counts' one process fails them all alike
        elif not math.isnan(value):  # which stands for a benchmark that the commit lacks
            values[name] = value
    for message, name in failures.items():
        print(f"{name} failed:\n{message}", file=sys.stderr)
    return values, dict(chosen)


def add(commit: str) -> None:
    used = tools()
    values, descriptions = run(built(commit), *REPEATABLE)
    if not any(re.match(COUNTS, name) for name in values):
        sys.exit(f"Nothing of {commit[:8]} could be counted.")
    date = 1000 * int(output("git", "show", "--no-patch", "--format=%ct", commit))
    Record(commit, date, used, values).save()
    shown = "name", "pretty_name", "type", "unit", "version", "params", "param_names"
    kept = {
        name: {key: each[key] for key in shown} | {"code": each["pretty_source"]}
        for name, each in descriptions.items()
    }
    history.write(history.RESULTS / "benchmarks.json", kept | {"version": 2}, indent=1)
    print(f"Stored {len(values)} results of {commit[:8]}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="+")
    parser.add_argument("--release", help="a label for the last of the commits")
    arguments = parser.parse_args()
    commits = [resolve(name) for name in arguments.commits]
    for commit in commits:
        add(commit)
    if arguments.release:
        releases = history.read(history.RELEASES) | {arguments.release: commits[-1]}
        history.write(history.RELEASES, releases, indent=4)


if __name__ == "__main__":
    main()
