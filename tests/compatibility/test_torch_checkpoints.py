"""nn.Tables and ShardedTables as each release from 0.3.0 stored them, after two steps.

Run this file under torchrun, with two ranks, to record a new release. The files of earlier ones
never change. test_torch_tables.py has those of 0.2.0, which need a migration.
"""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support.helpers import assert_close

import lossext as lx
from lossext.torch import nn
from lossext.torch.distributed import ShardedTables

STORED = Path(__file__).parent / "stored"
FEATURES = {"user": torch.tensor([0, 7]), "item": torch.tensor([[1, 2], [2, 0]])}
each_release = pytest.mark.parametrize(
    "folder", sorted(STORED.glob("torch-checkpoints-*")), ids=lambda f: f.name
)


def make(kind=nn.Tables, seed=1, lr=0.5):
    rules = {"user": partial(lx.optim.SparseAdam, lr=lr), "item": partial(lx.optim.Adagrad, lr=lr)}
    return kind(
        {"user": (9, 3), "item": (3, 2)}, optimizer=rules, padding_idx={"item": 0}, seed=seed
    )


def lookups_around_a_step(tables):
    before = tables(FEATURES)
    (before * (torch.arange(10.0).view(2, 5) - 4)).square().sum().backward()
    tables.optimizer.step()
    tables.optimizer.zero_grad()
    return torch.stack([before, tables(FEATURES)]).detach()


@each_release
def test_state_dicts_resume(folder):
    tables = make()
    tables.load_state_dict(torch.load(folder / "state-dict.pt"))
    tables.optimizer.load_state_dict(torch.load(folder / "optimizer.pt"))
    assert_close(lookups_around_a_step(tables), torch.load(folder / "results.pt"))


@each_release
def test_a_pickle_resumes(folder):
    tables = torch.load(folder / "pickle.pt", weights_only=False)
    assert_close(lookups_around_a_step(tables), torch.load(folder / "results.pt"))


@each_release
@pytest.mark.parametrize("kind", [nn.Tables, ShardedTables])
def test_a_distributed_checkpoint_resumes(folder, kind):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        parts = {"tables": (tables := make(kind)), "optimizer": tables.optimizer}
        dcp.load(parts, checkpoint_id=folder / "distributed")
        assert_close(lookups_around_a_step(tables), torch.load(folder / "distributed-results.pt"))
    finally:
        dist.destroy_process_group()


def trained(kind):
    tables = make(kind, seed=0, lr=0.1)
    for _ in range(2):
        lookups_around_a_step(tables)
    return tables


if __name__ == "__main__":
    folder = STORED / f"torch-checkpoints-{sys.argv[1]}"
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        folder.mkdir()
        torch.save(whole := trained(nn.Tables), folder / "pickle.pt")
        torch.save(whole.state_dict(), folder / "state-dict.pt")
        torch.save(whole.optimizer.state_dict(), folder / "optimizer.pt")
        torch.save(lookups_around_a_step(whole), folder / "results.pt")
    sharded = trained(ShardedTables)
    dcp.save(
        {"tables": sharded, "optimizer": sharded.optimizer}, checkpoint_id=folder / "distributed"
    )
    results = lookups_around_a_step(sharded)  # both ranks have the same batch
    if dist.get_rank() == 0:
        torch.save(results, folder / "distributed-results.pt")
    dist.destroy_process_group()
