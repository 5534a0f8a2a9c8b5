"""ShardedTables in real processes, which talk over the loopback address or a virtual cable."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from support.helpers import assert_close, assert_same_bits
from support.ranks import STEPS, batch, new_head, parts
from support.tables import MODES, OPTIMIZERS, SHAPES, SHARED, as_tensors, joined, make
from support.twins import numbers

from lossext.torch import nn
from lossext.torch._tables.partition import TableSize, place_tables

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(Path(__file__).parents[1]),
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def launch(job, folder, ranks, hosts=None):
    """The ranks' exit codes. `hosts` are their network namespaces."""
    processes = [
        subprocess.Popen(
            (["ip", "netns", "exec", hosts[rank]] if hosts else [])
            + [sys.executable, "-m", "support.ranks", job, folder],
            env=ENVIRONMENT
            | {"RANK": str(rank), "WORLD_SIZE": str(ranks)}
            | ({"GLOO_SOCKET_IFNAME": "cable"} if hosts else {}),
        )
        for rank in range(ranks)
    ]
    try:
        return [process.wait(180) for process in processes]
    finally:
        for process in processes:
            process.kill()


def loaded(tables, path):
    dcp.load(parts(tables), checkpoint_id=path)
    return tables


def arrays(tables):
    return numbers([tables, tables.optimizer.state_dict()["state"]])


def in_one_process(optimizer, ranks):
    tables, head = make(nn.Tables, optimizer), new_head()
    for step, sizes_of_parts in enumerate(STEPS):
        features, upstream = joined(
            [
                batch(step, k, rank, sizes[rank])
                for k, sizes in enumerate(sizes_of_parts)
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
    serving = nn.Tables(SHAPES, shared=SHARED, mode=MODES)
    dcp.load({"tables": serving}, checkpoint_id=previous)
    for ours, expected in zip(
        *map(numbers, (serving, in_one_process("SparseAdam", 1))), strict=True
    ):
        assert_close(ours.astype(np.float32), expected)


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def two_hosts():
    """Two network namespaces, which reach each other by a virtual cable, and nothing else."""
    hosts = [f"lossext-{uuid.uuid4().hex[:12]}" for _ in range(2)]
    with ExitStack() as made:
        try:
            for host in hosts:
                ip("netns", "add", host)
                made.callback(ip, "netns", "delete", host)
            peer = "peer", "name", "cable", "netns", hosts[1]
            ip("-n", hosts[0], "link", "add", "cable", "type", "veth", *peer)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        for number, host in enumerate(hosts, 1):
            ip("-n", host, "address", "add", f"192.0.2.{number}/24", "dev", "cable")
            for device in ("lo", "cable"):
                ip("-n", host, "link", "set", device, "up")
        yield hosts


def test_ranks_on_two_hosts(two_hosts, tmp_path):
    assert launch("compare", tmp_path, 2, two_hosts) == [0, 0]
    (cable,) = json.loads(ip("-n", two_hosts[0], "-json", "-stats", "link", "show", "cable"))
    assert cable["stats64"]["tx"]["bytes"] > 100_000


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
        results.append(arrays(loaded(make(nn.Tables, dtype={"user": torch.float16}), folder / "4")))
    assert_same_bits(*results)


@pytest.mark.parametrize("ranks", [1, 2, 3, 8, 64])
@pytest.mark.parametrize(
    "rows",
    [[0], [1], [5], [123_457], [1000] * 3, [1000] * 9, [10**6, 5, 0, 300], range(0, 9000, 50)],
)
def test_each_row_has_one_owner_and_no_rank_is_overfull(rows, ranks):
    shares = np.zeros(ranks)
    placed = place_tables([TableSize(each, size=each, work=1) for each in rows], ranks)
    for count, blocks in zip(rows, placed, strict=True):
        owners, starts, stops = zip(*blocks, strict=True)
        assert (*starts, count) == (0, *stops) and len(set(owners)) == len(owners)
        shares[list(owners)] += np.subtract(stops, starts)
    assert shares.max() <= 1.25 * sum(rows) / ranks + len(rows)  # a cut rounds up


def test_only_tables_that_need_it_are_cut_and_the_work_is_even():
    rows = [10**7, *np.geomspace(3, 500_000, 24).astype(int)]
    placed = place_tables([TableSize(each, size=each, work=1) for each in rows], 2)
    assert [len(blocks) for blocks in placed] == [2] + [1] * 24
    assert sum(blocks[0].owner for blocks in placed[1:]) == 12


def test_the_first_rows_of_cut_tables_go_to_different_ranks():
    placed = place_tables([TableSize(1000, size=1000, work=1)] * 4, 8)
    assert len({blocks[0].owner for blocks in placed}) == 4
