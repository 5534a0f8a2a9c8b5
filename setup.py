"""Translate each kernel to C once, then compile it once per instruction set."""

import gc
import itertools
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("lossext/_kernels")
# C that is translated with one NumPy's declarations may not compile with another's headers.
GENERATED = Path("build/generated", f"numpy-{numpy.__version__}")
# A module with this line has no vector loops, so one build serves every processor.
BUILT_ONCE = "# built once"

WITHOUT_COMPILER = """lossext needs GCC or clang, and {!r} is not one that runs here. To get one:
  Windows: conda install -c conda-forge gcc, or MSYS2's mingw-w64-ucrt-x86_64-gcc, on the PATH
  macOS:   xcode-select --install
  Debian:  apt install gcc"""
WITHOUT_OPENMP = """{!r} has no omp.h. Install its OpenMP package, such as Debian's libomp-dev,
or set LOSSEXT_OPENMP=0 to build without threads."""

if sys.platform == "darwin":  # one processor, also where Python itself is built for two
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
COMPILER = os.environ.get("CC") or sysconfig.get_config_var("CC") or "gcc"


def macros(*flags: str) -> set[str]:
    """What the compiler defines with these flags, or nothing if it fails. They describe the target,
    which need not be this machine."""
    own = [COMPILER, *(os.environ.get(name, "") for name in ("ARCHFLAGS", "CPPFLAGS"))]
    command = " ".join([*own, shlex.join(flags), "-dM -E -x c -"])
    done = subprocess.run(command, shell=True, input="", capture_output=True, text=True)
    return set() if done.returncode else set(re.findall(r"#define (\w+)", done.stdout))


if "__GNUC__" not in (TARGET := macros()):
    sys.exit(WITHOUT_COMPILER.format(COMPILER))

# Contraction is off so that an expression has the same bits in every loop that it is inlined in;
# the polynomials ask for their fused multiply-adds. -ffast-math would drop the handling of NaN.
FLAGS = ["-O3", "-g0", "-fno-wrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
# GCC turns selects into branches and merges lane loops, and then cannot vectorise them. Leaving
# out these passes also halves the time to compile.
GCC_FLAGS = [
    *("-fno-thread-jumps", "-fno-split-paths", "-fno-tree-pre", "-fno-tree-sink"),
    *("-fno-loop-unroll-and-jam", "-fno-tree-loop-distribute-patterns"),
    *("-fno-gcse-after-reload", "-fno-schedule-insns2"),  # slow, and of no use out of order
    "--param=vect-max-version-for-alias-checks=40",
]
CLANG_FLAGS = ["-Wno-unused-function"]
FLAGS += CLANG_FLAGS if "__clang__" in TARGET else GCC_FLAGS
# The interpreter's loops of two or three instructions would spend as long on counting as on
# arithmetic. A formula's long chain of operations needs a second vector to work on meanwhile.
MODULE_FLAGS = {"interpreter": ["-funroll-loops"]}
if "__clang__" in TARGET:
    for formulas in ("regression", "binary", "probabilistic"):
        MODULE_FLAGS[formulas] = ["-mllvm", "-force-vector-interleave=2"]
if "_WIN32" in TARGET:
    FLAGS += ["-DMS_WIN64"]
    if "__clang__" not in TARGET:  # GCC may spill AVX registers to a stack that it has not aligned
        FLAGS += ["-Wa,-muse-unaligned-vector-move"]
# On Windows, Python would not find the compiler's own DLLs.
LINK_FLAGS = ["-static"] if sys.platform == "win32" else []

SANITIZERS = []
if os.environ.get("LOSSEXT_SANITIZE"):
    SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1", "-g1"]

# cpu.pyx checks for the same features.
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if "__x86_64__" in TARGET:
    avx2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi2"]
    avx512 = ["-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw", "-mprefer-vector-width=512"]
    # Every processor with AVX-512 can prefetch for writing.
    INSTRUCTION_SETS |= {"avx2": avx2, "avx512": [*avx2, *avx512, "-mprfchw"]}
if (chosen := os.environ.get("LOSSEXT_BUILD_ISAS")) == "native":
    native = macros("-march=native")
    needs = {isa: macros(*flags) - TARGET for isa, flags in INSTRUCTION_SETS.items()}
    chosen = [isa for isa in needs if needs[isa] <= native][-1]
if chosen:
    INSTRUCTION_SETS = {isa: INSTRUCTION_SETS[isa] for isa in chosen.split(",")}

# An unlinked build leaves the runtime to _kernels/runtime/libomp.py, which says why.
OPENMP = os.environ.get("LOSSEXT_OPENMP", "1")
LINKED = OPENMP == "0" or (OPENMP == "1" and not {"__APPLE__", "__clang__"} <= TARGET)
OPENMP_LINK_FLAGS = ["-fopenmp"] if LINKED and OPENMP != "0" else []
OPENMP_FLAGS = OPENMP_LINK_FLAGS
if not LINKED:
    OPENMP_FLAGS = ["-Xclang", "-fopenmp", f"-I{KERNELS / 'runtime/unlinked'}"]
if OPENMP_LINK_FLAGS and not macros("-fopenmp", "-include", "omp.h"):
    sys.exit(WITHOUT_OPENMP.format(COMPILER))

MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("LX_INLINE", "inline __attribute__((always_inline))"),
    ("LX_OPENMP", str(int(OPENMP != "0"))),
    ("LX_LINKED", str(int(LINKED))),
]


def extension(name: str, source: Path, flags: list[str], *depends: Path) -> Extension:
    return Extension(
        name,
        [source.as_posix()],
        depends=[path.as_posix() for path in (*depends, *KERNELS.rglob("*.h"))],
        include_dirs=[str(KERNELS), numpy.get_include()],
        define_macros=MACROS,
        extra_compile_args=FLAGS + flags + SANITIZERS,
        extra_link_args=LINK_FLAGS + SANITIZERS,
    )


def write_if_new(path: Path, text: str) -> None:
    """A file that keeps its date is not compiled again."""
    if not path.exists() or path.read_text("utf-8") != text:
        path.write_text(text, "utf-8")


def force_inlining(source: Path) -> None:
    """A loop vectorises only when all that it calls is inlined, so our `cdef inline` is an order.
    For Cython's own helpers, some of which are recursive, it stays a hint."""
    ours = r"CYTHON_INLINE(?=[^(\n]*[ *]__pyx_(f|fuse)_)"
    write_if_new(source, re.sub(ours, "LX_INLINE", source.read_text("utf-8")))


def copy_in(folder: str, package: str, source: Path, flags: list[str]) -> Extension:
    # Object files are named after their source, so each copy needs a source of its own.
    stub = source.parent / folder / source.name
    stub.parent.mkdir(exist_ok=True)
    write_if_new(stub, f'#include "../{source.name}"\n')
    Path(*package.split("."), folder).mkdir(exist_ok=True)
    return extension(f"{package}.{folder}.{source.stem}", stub, flags, source)


def variants(name: str, source: Path) -> list[Extension]:
    """The extensions that are compiled from one generated C file."""
    cython = source.relative_to(GENERATED).with_suffix(".pyx")
    package = name.rpartition(".")[0]
    if source.stem == "openmp":  # `share_loaded_runtime` in threads.pyx says why there are two
        both = extension(name, source, OPENMP_FLAGS), copy_in("late", package, source, OPENMP_FLAGS)
        for each in both:
            each.extra_link_args += OPENMP_LINK_FLAGS
        return list(both)
    if BUILT_ONCE in cython.read_text("utf-8").splitlines():
        return [extension(name, source, [])]
    own = MODULE_FLAGS.get(source.stem, [])
    return [copy_in(isa, package, source, flags + own) for isa, flags in INSTRUCTION_SETS.items()]


def sources() -> list[Extension]:
    paths = sorted(Path("lossext").rglob("*.pyx"))
    named = {".".join(path.with_suffix("").parts): path for path in paths}
    if os.environ.get("LOSSEXT_FOR_TESTS"):
        named["lossext._kernels.simd.elementary"] = Path("tests/support/elementary.pyx")
    return [Extension(name, [path.as_posix()]) for name, path in named.items()]


class BuildWithProgress(build_ext):
    finished = itertools.count(1)

    def build_extension(self, extension: Extension) -> None:
        super().build_extension(extension)
        done = next(self.finished)
        if done % 10 == 0 or done == len(self.extensions):
            print(f"Compiled {done} of {len(self.extensions)} modules.", file=sys.stderr)


if __name__ == "__main__":
    print("Translating the kernels to C.", file=sys.stderr)
    gc.disable()  # which would take a third of the time
    translated = cythonize(  # type: ignore[unused-ignore]
        sources(),
        quiet=True,
        build_dir=str(GENERATED),
        nthreads=os.cpu_count(),
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
            "auto_pickle": False,
            "binding": False,
            "freethreading_compatible": True,
            "emit_code_comments": False,
        },
    )
    for each in translated:
        force_inlining(Path(each.sources[0]))
    compiler = "mingw32" if sys.platform == "win32" else None
    setup(
        ext_modules=[
            variant for each in translated for variant in variants(each.name, Path(each.sources[0]))
        ],
        cmdclass={"build_ext": BuildWithProgress},
        options={"build_ext": {"parallel": os.cpu_count(), "compiler": compiler}},
    )
