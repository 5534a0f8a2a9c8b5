"""nn.Tables and ShardedTables as 0.2.0 stored them, after two steps.

The results are that release's lookups of FEATURES: as stored, and after the step of
`check_resumes`. The distributed checkpoint is from two ranks.
"""

from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support.helpers import assert_close

import lossext as lx
from lossext.torch import nn
from lossext.torch.distributed import ShardedTables, state_dict_of_0_2

STORED = Path(__file__).parent / "stored" / "torch-tables-0.2.0"
FEATURES = {
    "user": torch.tensor([0, 3]),
    "item": (torch.tensor([1, 2, 2]), torch.tensor([0, 1])),
    "tag": torch.tensor([1, 0]),
    "history": torch.tensor([[0, 1], [2, 2]]),
}
# The stored rates and momentum are others.
RULES = {
    "user": lx.optim.SparseAdam,
    "item": lx.optim.RowwiseAdagrad,
    "tag": partial(lx.optim.SGD, momentum=0.9),
}


def make(kind=nn.Tables, optimizer=RULES):
    shapes = {"user": (9, 3), "item": (3, 2), "tag": (2, 1)}
    how = {"shared": {"history": "item"}, "mode": {"history": "mean"}, "seed": 1}
    return kind(shapes, optimizer=optimizer, dtype={"item": torch.float16}, **how)


def check_serves(tables, results="results.pt", which="stored"):
    assert_close(tables(FEATURES).detach(), torch.load(STORED / results)[which])


def check_resumes(tables, results="results.pt"):
    check_serves(tables, results)
    (tables(FEATURES) * (torch.arange(16.0).view(2, 8) - 9)).sum().backward()
    tables.optimizer.step()
    check_serves(tables, results, "stepped")


@pytest.mark.parametrize("optimizer_first", [None, False, True])
def test_a_state_dict_loads_with_its_optimizers(optimizer_first):
    model = torch.nn.Sequential(tables := make())
    parts = [(model, "state-dict.pt"), (tables.optimizer, "optimizer.pt")]
    for part, name in parts[:1] if optimizer_first is None else parts[:: 1 - 2 * optimizer_first]:
        part.load_state_dict(torch.load(STORED / name))
    check_resumes(tables)


def test_a_state_dict_loads_for_serving_but_not_into_other_rules():
    stored = torch.load(STORED / "state-dict.pt")
    torch.nn.Sequential(serving := make(optimizer=None)).load_state_dict(stored)
    check_serves(serving)
    with pytest.raises(RuntimeError, match="call requires_grad_"):
        torch.optim.SGD(serving.parameters()).step()
    with pytest.raises(RuntimeError, match=r"Unexpected.*user\.exp_avg"):
        torch.nn.Sequential(make(optimizer=lx.optim.RowwiseAdagrad)).load_state_dict(stored)


def test_a_state_dict_may_have_names_that_no_parameter_can():
    tables = nn.Tables({"user.id": (1, 1), "type": (1, 1)})
    tables.load_state_dict({f"weights.{name}": torch.ones(1, 1) for name in tables.weights})
    assert [each.item() for each in tables.parameters()] == [1, 1]


@pytest.mark.filterwarnings("ignore:Seems like")  # torch says so of any unpickled scheduler
def test_a_pickle_opens_with_its_optimizer_and_scheduler():
    stored = torch.load(STORED / "pickle.pt", weights_only=False)
    (tables,) = stored["model"]
    assert tables.optimizer is stored["optimizer"] is stored["scheduler"].optimizer
    assert len(list(stored["model"].parameters())) == 3
    check_resumes(tables)
    stored["scheduler"].step()
    assert tables.optimizer.param_groups[0]["lr"] == 0.15
    check_serves(stored["serving"])
    assert not stored["serving"](FEATURES).requires_grad


@pytest.mark.parametrize("kind", [nn.Tables, ShardedTables])
def test_a_distributed_checkpoint_loads_whole(kind):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        tables, serving = make(kind), make(kind, None)
        dcp.load({"tables": serving}, checkpoint_id=STORED / "distributed")
        check_serves(serving, "distributed-results.pt")
        if kind is nn.Tables:
            with pytest.raises(RuntimeError, match="call requires_grad_"):
                torch.optim.SGD(serving.parameters()).step()
        with pytest.raises(RuntimeError, match=r"'user' was loaded without.*state_dict_of_0_2"):
            dcp.load({"tables": tables}, checkpoint_id=STORED / "distributed")
            check_resumes(tables, "distributed-results.pt")
        tables.zero_grad()
        if kind is ShardedTables:
            in_place = make(kind)
            dcp.load({"tables": in_place.state_dict()}, checkpoint_id=STORED / "distributed")
            with pytest.raises(RuntimeError, match="'user' was loaded without"):
                check_resumes(in_place, "distributed-results.pt")
        dcp.load(
            {"tables": (old := state_dict_of_0_2(tables))}, checkpoint_id=STORED / "distributed"
        )
        tables.load_state_dict(old)
        check_resumes(tables, "distributed-results.pt")
    finally:
        dist.destroy_process_group()
