"""ShardedTables in real processes, which talk over the loopback address."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from support.helpers import assert_close, assert_same_bits
from support.ranks import STEPS, batch, new_head
from support.tables import MODES, OPTIMIZERS, SHAPES, SHARED, as_tensors, joined, make

from lossext.torch import nn
from lossext.torch._tables.partition import Partition

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(Path(__file__).parents[1]),
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def launch(job, folder, ranks):
    """The ranks' exit codes."""
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "support.ranks", job, folder],
            env=ENVIRONMENT | {"RANK": str(rank), "WORLD_SIZE": str(ranks)},
        )
        for rank in range(ranks)
    ]
    try:
        return [process.wait(180) for process in processes]
    finally:
        for process in processes:
            process.kill()


def loaded(tables, path):
    dcp.load(state := tables.state_dict(), checkpoint_id=path)
    tables.load_state_dict(state)
    return tables


def arrays(tables):
    return [each.numpy() for each in tables.state_dict().values()]


def in_one_process(optimizer, ranks):
    tables, head = make(nn.Tables, optimizer), new_head()
    for step, parts in enumerate(STEPS):
        features, upstream = joined(
            [
                batch(step, k, rank, sizes[rank])
                for k, sizes in enumerate(parts)
                for rank in range(ranks)
            ]
        )
        loss = head(tables(as_tensors(features)) * torch.tensor(upstream)).tanh().sum()
        (loss / ranks).backward()
        for each in (tables.optimizer, torch.optim.SGD(head.parameters(), 0.01)):
            each.step()
            each.zero_grad()
    return tables


def test_any_number_of_ranks_trains_the_same_model_and_reads_the_others_checkpoints(tmp_path):
    previous = None
    for ranks in (2, 3, 1):
        (folder := tmp_path / str(ranks)).mkdir()
        if previous:
            shutil.copytree(previous, folder / "given")
        assert launch("train", folder, ranks) == [0] * ranks
        for name in OPTIMIZERS:
            found = arrays(loaded(make(nn.Tables, name, seed=1), folder / name))
            for ours, expected in zip(found, arrays(in_one_process(name, ranks)), strict=True):
                assert_close(ours.astype(np.float32), expected)
        pairs = [("SparseAdam", "again")] + [("given", "resharded")] * bool(previous)
        for pair in pairs:
            assert_same_bits(
                *(arrays(loaded(make(nn.Tables, "SparseAdam"), folder / k)) for k in pair)
            )
        previous = folder / "again"
    serving = loaded(nn.Tables(SHAPES, shared=SHARED, mode=MODES), previous)
    assert_close(serving.weights["tag"], in_one_process("SparseAdam", 1).weights["tag"])


def test_a_killed_rank_is_an_error_on_the_others(tmp_path):
    assert launch("outlive", tmp_path, 2) == [0, -9]


def test_torchrun_resumes_after_kills_in_a_step_and_in_a_save(tmp_path):
    results = []
    for name, resumed in (("calm", 0), ("dying", 2)):
        (folder := tmp_path / name).mkdir()
        (folder / name).touch()
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += ["--max-restarts=2", "-m", "support.ranks", "survive", folder]
        subprocess.run(command, env=ENVIRONMENT, check=True, timeout=300)
        assert (folder / f"resumed from {resumed}").exists()
        state = {"tables": make(nn.Tables, dtype={"user": torch.float16}).state_dict()}
        dcp.load(state, checkpoint_id=folder / "4")
        results.append([each.numpy() for each in state["tables"].values()])
    assert_same_bits(*results)


@pytest.mark.parametrize("ranks", [1, 2, 3, 8, 64])
@pytest.mark.parametrize("rows", [0, 1, 5, 1000, 123_457])
def test_each_row_has_one_place_and_the_shares_are_even(rows, ranks):
    partition = Partition(rows, ranks, first_owner=5)
    owners, places = partition.locate(np.arange(rows))
    for rank, share in enumerate(partition.shares):
        assert places[owners == rank].tolist() == list(range(share))
    assert max(partition.shares) == -(-rows // ranks)


@pytest.mark.parametrize("ranks", [2, 3, 8, 64])
def test_ids_sorted_by_frequency_spread_over_the_ranks(ranks, rng):
    odds = 1 / np.arange(1, 10**6 + 1)
    distinct = np.unique(rng.choice(10**6, 100_000, p=odds / odds.sum()))
    load = np.bincount(Partition(10**6, ranks, 0).locate(distinct)[0])
    assert load.max() < 1.35 * load.mean()
