"""Tables that are loaded without their optimizer's state take no step, however they are loaded."""

import copy
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import lossext as lx
from lossext.torch import nn
from lossext.torch.distributed import state_dict_of_0_2

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def new(rule=lx.optim.Adagrad, steps=0):
    tables = nn.Tables({"a": torch.zeros(1, 1)}, optimizer=partial(rule, lr=1))
    for _ in range(steps):
        move(tables)
    return tables


def move(tables, optimizer=None):
    """With a gradient of 1, Adagrad's nth step moves the table by 1 / sqrt(n)."""
    before = tables.weights["a"].item()
    tables.zero_grad()
    tables({"a": torch.tensor([0])}).sum().backward()
    (optimizer or tables.optimizer).step()
    return before - tables.weights["a"].item()


def check_refuses(tables, optimizer=None):
    before = tables.weights["a"].item()
    with pytest.raises(RuntimeError, match="'a' was loaded without"):
        move(tables, optimizer)
    assert tables.weights["a"].item() == before


@pytest.mark.parametrize("steps", [0, 1])
def test_a_distributed_load_into_the_state_dict(tmp_path, steps):
    saved, tables = new(steps=3), new(steps=steps)
    dcp.save({"tables": saved, "optimizer": saved.optimizer}, checkpoint_id=tmp_path)
    dcp.load({"tables": tables.state_dict()}, checkpoint_id=tmp_path)
    assert torch.equal(tables.weights["a"], saved.weights["a"])
    check_refuses(tables)
    check_refuses(copy.deepcopy(tables))
    dcp.load({"optimizer": tables.optimizer}, checkpoint_id=tmp_path)
    assert [move(tables), move(tables)] == pytest.approx([4**-0.5, 5**-0.5])


def test_tables_without_an_optimizer_that_are_loaded_in_place_do_not_train_in_silence(tmp_path):
    dcp.save(new().state_dict(), checkpoint_id=tmp_path)
    tables = nn.Tables({"a": (1, 1)})
    dcp.load(tables.state_dict(), checkpoint_id=tmp_path)
    optimizer = torch.optim.SGD(tables.parameters(), lr=1)
    with pytest.raises(RuntimeError, match="given or loaded without an optimizer"):
        move(tables, optimizer)
    assert move(tables.requires_grad_(), optimizer) == 1


def test_plain_sgd_does_not_lose_the_rate_in_an_old_distributed_checkpoint(tmp_path):
    saved, tables = new(lx.optim.SGD), new(lx.optim.SGD)
    saved.optimizer.param_groups[0]["lr"] = 0.25
    dcp.save({"tables": state_dict_of_0_2(saved)}, checkpoint_id=tmp_path)
    dcp.load({"tables": tables}, checkpoint_id=tmp_path)
    check_refuses(tables)
    dcp.load({"tables": (old := state_dict_of_0_2(tables))}, checkpoint_id=tmp_path)
    tables.load_state_dict(old)
    assert move(tables) == 0.25


@pytest.mark.parametrize("prepare_first", [False, True])
def test_accelerates_prepare_is_no_load_of_the_state(prepare_first):
    saved, tables, accelerator = new(steps=3), new(), Accelerator(cpu=True)
    if not prepare_first:
        tables.load_state_dict(saved.state_dict())
    _, optimizer = accelerator.prepare(tables, tables.optimizer)
    if prepare_first:
        tables.load_state_dict(saved.state_dict())
    check_refuses(tables, optimizer)
    optimizer.load_state_dict(saved.optimizer.state_dict())
    assert move(tables, optimizer) == pytest.approx(4**-0.5)


def test_what_loads_nothing_is_not_refused():
    tables = new()
    with torch.inference_mode():
        tables.state_dict()
    torch.nn.init.ones_(tables.weights["a"])
    assert move(tables) == pytest.approx(1)
    of_model, of_optimizer = get_state_dict(tables, tables.optimizer)
    set_state_dict(
        tables, tables.optimizer, model_state_dict=of_model, optim_state_dict=of_optimizer
    )
    assert move(tables) == pytest.approx(2**-0.5)
    tables.load_state_dict(tables.state_dict(), assign=True)
    assert [move(tables), move(tables)] == pytest.approx([3**-0.5, 4**-0.5])
