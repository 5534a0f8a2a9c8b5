"""Measure ShardedTables on ranks of one thread, beside DDP and TorchRec."""

import argparse
import resource
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
from benchmarks.table_workloads import MANY_IDS, TablesWorkload
from peers.sharded_peers import ddp_step, torchrec_step
from peers.table_peers import module_step

from lossext.torch.distributed import ShardedTables

MEGABYTE = 2**20
PEERS = {"DDP": ddp_step, "TorchRec": torchrec_step}
TARGETS = {"TorchRec": 1.2}  # the peer's time over ours
# Large enough that a step's own buffers are small beside the tables.
LARGE = TablesWorkload([(rows * 10, width) for rows, width in MANY_IDS.shapes], 2048, (1, 20))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_memory(rank: int) -> str:
    arrays = LARGE.arrays(rank)
    before = peak_bytes()
    tables = LARGE.make(ShardedTables)
    step = module_step(LARGE, arrays, tables)
    for _ in range(8):
        step()
    share = sum(4 * len(each) * (each.shape[1] + 1) for each in tables.weights.values())
    ratio = (peak_bytes() - before) / share
    return f"peak memory over the rank's {share / MEGABYTE:.0f} MB of tables and state: {ratio:.2f}"


def measure_steps(rank: int, peer: str, rounds: int) -> list[str]:
    arrays, tables = MANY_IDS.arrays(rank), MANY_IDS.make(ShardedTables)
    steps = module_step(MANY_IDS, arrays, tables), PEERS[peer](MANY_IDS, arrays)
    if peer == "TorchRec":  # the second lookup shows the first step
        for _ in range(2):
            ours, by_name = (step()[0] for step in steps)
            theirs = torch.cat([by_name[name] for name in tables.columns], 1)
            assert (ours - theirs).abs().mean() < 1e-4 * theirs.abs().mean(), "the peer differs"
    times: list[list[float]] = [[], []]
    sent_before = tables._sharding.ranks.bytes_sent
    for _ in range(rounds):
        for step, seen in zip(steps, times, strict=True):
            for _ in range(2):
                dist.barrier()
                start = time.perf_counter()
                step()
                seen.append(time.perf_counter() - start)
    ours, theirs = (statistics.median(seen[1::2]) for seen in times)
    sent = (tables._sharding.ranks.bytes_sent - sent_before) / (2 * rounds)
    target = f" (target {TARGETS[peer]})" if peer in TARGETS else ""
    return [
        f"sent in a step: {sent / MEGABYTE:.1f} MB",
        f"a step: {1e3 * ours:.0f} ms, and {theirs / ours:.2f} times that with {peer}{target}",
    ]


def run_rank(rank: int, ranks: int, peer: str, rounds: int, store: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=ranks)
    for line in (measure_memory(rank), *measure_steps(rank, peer, rounds)):
        print(f"rank {rank}: {line}", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", choices=PEERS, default="DDP")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        given = args.ranks, args.peer, args.rounds, Path(folder, "store")
        torch.multiprocessing.spawn(run_rank, given, args.ranks)


if __name__ == "__main__":
    main()
