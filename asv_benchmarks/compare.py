"""Measure lossext beside its peers, and print the tables or write them into the manual."""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import report

_HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
# Libraries read these variables as they load, so each peer has a process of its own.
PEERS: dict[str, tuple[str, dict[str, str]]] = {
    "eager": ("eager torch", {}),
    "tuned": ("tuned torch", _HUGE_PAGES),
    "jax": ("JAX", {}),
    "sklearn": ("scikit-learn", {}),
    "numpy": ("NumPy", {}),
    "fbgemm": ("FBGEMM", {}),
    "tuned-fbgemm": ("tuned FBGEMM", _HUGE_PAGES),
    "gensim": ("gensim", {}),
    "implicit": ("implicit", {"OPENBLAS_NUM_THREADS": "1"}),
    "lightfm": ("LightFM", {"OPENBLAS_NUM_THREADS": "1"}),
    "one-thread": ("our one thread", {}),
    "parts": ("its parts", {}),
    "built-in": ("its own objective", {}),
    "ngboost": ("NGBoost", {}),
    "float32": ("our float32", {}),
    "limit": ("limit", {}),
}
_AVX2 = {
    "LOSSEXT_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def _measure(peer: str, pattern: str, rounds: int) -> tuple[dict[str, Any], list[Any]]:
    from peers.contest import contest

    import lossext

    results = []
    for result in contest(peer, pattern, rounds):
        results.append(tuple(result))
        if result.column == peer:
            print(f"{peer}: {result.workload}: {result.figure:.2f}", file=sys.stderr, flush=True)
    return lossext.runtime_info(), results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="regular expression for workloads")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--avx2", action="store_true", help="hold us, torch and FBGEMM to AVX2")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="for the page and the chart")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="add to the results in this file")
    args = parser.parse_args()
    plain = dict(os.environ) | (_AVX2 if args.avx2 else {})
    results = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else []
    for peer, environment in map(PEERS.__getitem__, args.peers):
        os.environ.clear()
        os.environ.update(plain | environment)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            info, found = process.submit(_measure, peer, args.pattern, args.rounds).result()
        measured = {result[:3] for result in found}
        results = [each for each in results if tuple(each[:3]) not in measured] + found
        if args.keep:
            args.keep.write_text(json.dumps(results))
    if args.write is None:
        print(report.tables(results))
        return
    (args.write / "speed.md").write_text(report.page(results, info))
    report.chart(results, info).savefig(args.write / "images/speed.png", dpi=110)


if __name__ == "__main__":
    main()
