"""Print our speed beside the peers', as Markdown tables of the peer's median time over ours."""

import argparse
import os
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

Call = Callable[[], Any]


def ratio(ours: Call, peer: Call, rounds: int) -> tuple[float, float]:
    """Our median seconds, and the peer's over ours. They alternate in short bursts."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for call, seen in zip((ours, peer), times, strict=True):
            call()  # each gets a warm cache
            end = time.perf_counter() + 0.04
            while (start := time.perf_counter()) < end:
                call()
                seen.append(time.perf_counter() - start)
    mine, theirs = map(statistics.median, times)
    return mine, theirs / mine


def check_agree(ours: Any, theirs: Any) -> None:
    for mine, other in zip(ours, theirs, strict=True):
        tolerance = 2e-2 if other.element_size() == 2 else 2e-3  # the peers sum less exactly
        mine, other = np.asarray(mine).astype(np.float32), other.detach().float().numpy()
        # Adagrad's and Adam's first step is a sign, so a rare sum near 0 may go either way.
        apart = np.abs(mine - other) > tolerance * np.abs(other).max() + 1e-7
        assert apart.mean() <= 1e-6, "the peer computes something else"


def cell(value: float | None, target: float | None = None) -> str:
    if value is None:
        return ""
    if target is None:
        return f"{value:.1f}"
    return f"{value:.2f} (**under** {target})" if value < target else f"{value:.1f} ({target})"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header(*names: str) -> None:
    print()
    row("workload", "ours, ms", *names)
    row("---", *["---:"] * (len(names) + 1))


def compare_losses(pattern: str, tuned: bool, rounds: int) -> None:
    import peers
    from benchmarks.loss_workloads import LOSSES
    from benchmarks.suite import scratch_bytes

    header(*["tuned torch"] if tuned else ["eager torch (target)", "of the limit", "scratch, %"])
    for name in filter(re.compile(pattern).search, LOSSES):
        workload = LOSSES[name]
        arrays = workload.arrays()
        ours, peer = workload.ours(arrays), peers.torch_loss(workload, arrays, tuned)
        if peer is None:
            continue
        compared = slice(1 if workload.loss == "CTCLoss" else None)  # torch's gradient is its own
        check_agree(ours()[compared], peer()[compared])
        seconds, speed = ratio(ours, peer, rounds)
        cells = [cell(speed, None if tuned else workload.target)]
        if not tuned and arrays[0].size > 1000:
            out = np.empty_like(arrays[0])
            limit = None if workload.second or workload.wrt else peers.memory_limit(arrays, out)
            cells.append(cell(limit and 1 / ratio(workload.ours(arrays, out), limit, rounds)[1]))
            cells.append(cell(100 * scratch_bytes(ours) / arrays[0].nbytes))
        row(name, f"{seconds * 1e3:.3g}", *cells)


def compare_embeddings(pattern: str, tuned: bool, fbgemm: bool, rounds: int) -> None:
    import peers
    from benchmarks.embedding_workloads import EMBEDDINGS

    header(*["tuned torch", "tuned FBGEMM"] if tuned else ["torch (target)", "FBGEMM (target)"])
    for name in filter(re.compile(pattern).search, EMBEDDINGS):
        workload, seconds, cells = EMBEDDINGS[name], [], []
        rivals = [(peers.torch_embedding, workload.target)]
        rivals += [(peers.fbgemm_embedding, workload.fbgemm_target)] * fbgemm
        for make, target in rivals:
            arrays = workload.arrays()
            ours = speed = None
            if peer := make(workload, arrays):
                ours = workload.ours(arrays)
                check_agree(ours(), peer())
                mine, speed = ratio(ours, peer, rounds)
                seconds.append(mine)
            cells.append(cell(speed, None if tuned else target))
            del arrays, ours, peer
        if seconds:
            row(name, f"{seconds[0] * 1e3:.3g}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="regular expression for workloads")
    parser.add_argument("--tuned", action="store_true", help="huge pages, and torch.compile")
    parser.add_argument("--fbgemm", action="store_true", help="also run FBGEMM")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if args.tuned:
        os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    warnings.simplefilter("ignore")
    import torch  # before lossext, so that it loads OpenMP with its own settings

    import lossext

    print(f"lossext {lossext.runtime_info()}", file=sys.stderr)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads", file=sys.stderr)
    compare_losses(args.pattern, args.tuned, args.rounds)
    compare_embeddings(args.pattern, args.tuned, args.fbgemm, args.rounds)


if __name__ == "__main__":
    main()
