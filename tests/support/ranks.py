"""What each rank does in the tests of ShardedTables. Run as `ranks.py job folder`."""

import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from lossext.torch.distributed import ShardedTables
from support import sharding
from support.tables import OPTIMIZERS, SHAPES, WIDTH, as_tensors, draw, make

# For each step, the sizes of each rank's accumulated batches.
STEPS = [[[9, 30, 4]], [[5, 0, 7], [0, 11, 2]], [[0, 6, 0]]]


def batch(step, part, rank, size):
    return draw(np.random.default_rng([step, part, rank]), size)


def new_head():
    torch.manual_seed(0)
    return torch.nn.Linear(WIDTH, 1)


def take_step(tables, head, step):
    optimizers, rank = (tables.optimizer, torch.optim.SGD(head.parameters(), 0.01)), dist.get_rank()
    for part, sizes in enumerate(STEPS[step % len(STEPS)]):
        features, upstream = batch(step, part, rank, sizes[rank])
        head(tables(as_tensors(features)) * torch.tensor(upstream)).tanh().sum().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def parts(tables):
    return {"tables": tables, "optimizer": tables.optimizer}


def train(folder):
    """With each optimizer; with one of them twice; and on from a checkpoint that is there."""
    for name in [*OPTIMIZERS, "again"]:
        tables = make(ShardedTables, name if name in OPTIMIZERS else "SparseAdam")
        head = torch.nn.parallel.DistributedDataParallel(new_head())
        for step in range(len(STEPS)):
            take_step(tables, head, step)
        dcp.save(parts(tables), checkpoint_id=folder / name)
    rows = torch.tensor([len(share) for share in tables.weights.values()])
    dist.all_reduce(rows)
    assert rows.tolist() == [shape[0] for shape in SHAPES.values()]
    if (folder / "given").exists():
        tables = make(ShardedTables, "SparseAdam", seed=1)
        dcp.load(parts(tables), checkpoint_id=folder / "given")
        dcp.save(parts(tables), checkpoint_id=folder / "resharded")
    refuse_bad_input(tables)
    if dist.get_world_size() > 1:
        for check in sharding.CHECKS:
            check(folder)


def compare(folder):
    sharding.every_route_trains_as_one_process_does(folder)


def refuse_bad_input(tables):
    last = dist.get_world_size() - 1
    good = as_tensors(batch(0, 0, 0, 3)[0])
    before = tables(good).detach()
    for error, words, bad in [
        (IndexError, "'flag': Index 2", good | {"flag": torch.tensor([0, 0, 2])}),
        (ValueError, "'flag' has 1 samples", good | {"flag": torch.tensor([0])}),
        (TypeError, "map names", None),
    ]:
        with pytest.raises(error, match=f"on rank {last}, .*{words}"):
            tables(bad if dist.get_rank() == last else good)
    tables.optimizer.step()
    assert torch.equal(tables(good), before)
    with pytest.raises(RuntimeError, match="shard"):
        tables.state_dict()["weights.user"] + 1


class DyingWriter(dcp.FileSystemWriter):
    def write_data(self, plan, planner):
        super().write_data(type(plan)(plan.items[:3], plan.storage_data), planner)
        os.kill(os.getpid(), signal.SIGKILL)


def survive(folder):
    """Rank 1 is killed in a step of the first attempt, and in a save of the second."""
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"]) if dist.get_rank() == 1 else -1
    dying = (folder / "dying").exists()
    tables, head = make(ShardedTables, dtype={"user": torch.float16}), new_head()
    done = max((int(path.parent.name) for path in folder.glob("*/.metadata")), default=0)
    if done:
        dcp.load(parts(tables) | {"head": head}, checkpoint_id=folder / str(done))
    parallel = torch.nn.parallel.DistributedDataParallel(head)
    for step in range(done, 4):
        if dying and (attempt, step) == (0, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        take_step(tables, parallel, step)
        writer = DyingWriter if dying and (attempt, step) == (1, 2) else dcp.FileSystemWriter
        dcp.save(parts(tables) | {"head": head}, storage_writer=writer(folder / str(step + 1)))
    (folder / f"resumed from {done}").touch()


def outlive(folder):
    """Without a launcher to stop it, rank 0 must find out by itself."""
    tables = make(ShardedTables)
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError):
        tables(as_tensors(batch(0, 0, 0, 3)[0]))


if __name__ == "__main__":
    job, folder = sys.argv[1], Path(sys.argv[2])
    store = dist.FileStore(str(folder / f"store{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"))
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", None, timedelta(seconds=60), ranks, rank, store)
    globals()[job](folder)
    dist.destroy_process_group()
