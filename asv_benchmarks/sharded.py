"""Measure ShardedTables on ranks of one thread, beside DDP with torch's sparse bags."""

import argparse
import resource
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from benchmarks.embedding_workloads import LR
from benchmarks.table_workloads import MANY_IDS, TablesWorkload
from peers.table_peers import module_step

from lossext.torch.distributed import ShardedTables

MEGABYTE = 2**20
# Large enough that a step's own buffers are small beside the tables.
LARGE = TablesWorkload([(rows * 10, width) for rows, width in MANY_IDS.shapes], 2048, (1, 20))


class Bags(torch.nn.ModuleList):
    def forward(self, features: dict[str, tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
        return torch.cat([bag(*ids) for bag, ids in zip(self, features.values(), strict=True)], 1)


def replicated_step(workload: TablesWorkload, arrays: Any) -> Any:
    """torch has no row-wise Adagrad, so it gets its cheapest optimizer."""
    bags = Bags(torch.nn.EmbeddingBag(*shape, mode="sum", sparse=True) for shape in workload.shapes)
    model = torch.nn.parallel.DistributedDataParallel(bags)
    model.optimizer, model.weights = torch.optim.SGD(bags.parameters(), LR), {}
    return module_step(workload, arrays, model)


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


def measure_steps(rank: int, rounds: int) -> list[str]:
    arrays, tables = MANY_IDS.arrays(rank), MANY_IDS.make(ShardedTables)
    steps = module_step(MANY_IDS, arrays, tables), replicated_step(MANY_IDS, arrays)
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for step, seen in zip(steps, times, strict=True):
            for _ in range(2):
                dist.barrier()
                start = time.perf_counter()
                step()
                seen.append(time.perf_counter() - start)
    ours, theirs = (statistics.median(seen[1::2]) for seen in times)
    return [
        f"sent in a step: {tables._ranks.bytes_sent / (2 * rounds) / MEGABYTE:.1f} MB",
        f"a step: {1e3 * ours:.0f} ms, and {theirs / ours:.1f} times that with DDP",
    ]


def run_rank(rank: int, ranks: int, rounds: int, store: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=ranks)
    for line in (measure_memory(rank), *measure_steps(rank, rounds)):
        print(f"rank {rank}: {line}", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        store = Path(folder, "store")
        torch.multiprocessing.spawn(run_rank, (args.ranks, args.rounds, store), args.ranks)


if __name__ == "__main__":
    main()
