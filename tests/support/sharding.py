"""Checks that every rank of a group runs together. Each takes a folder that the ranks share."""

import copy
import io
from functools import partial
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

import lossext as lx
from lossext.torch import clip_grad_norm_, clip_grad_value_, nn
from lossext.torch.distributed import ShardedTables
from support import twins
from support.helpers import assert_close, assert_same_bits

CHECKS = []
# The first table is cut by rows, and the others are whole.
SHAPES = {"large": (3000, 8), "whole": (400, 8), "tiny": (3, 5), "frozen": (50, 4)}
ADAM = partial(lx.optim.SparseAdam, lr=0.1, eps=0.1)
ONE_ID = {"a": torch.tensor([1])}


def check(function):
    CHECKS.append(function)
    return function


def make(kind, **options):
    optimizer = dict.fromkeys(SHAPES, ADAM) | {"frozen": None}
    return kind(SHAPES, optimizer=optimizer, shared={"again": "large"}, **options)


def batch(rank, longest, weighted=False, padding=None, size=16):
    rng, features = np.random.default_rng([rank, longest]), {}
    for name, (rows, _) in (SHAPES | {"again": SHAPES["large"]}).items():
        lengths = rng.integers(0, longest + 1, size + rank)
        ids = torch.tensor(rng.integers(0, rows, lengths.sum()))
        if padding is not None:
            ids[::3] = padding
        weights = torch.tensor(rng.random(len(ids), np.float32)) if weighted else None
        features[name] = ids, torch.tensor(lengths.cumsum() - lengths), weights
    return features


def assert_same_rows(sharded, plain, tolerance=2e-6):
    for name, share in sharded.weights.items():
        start = sharded.weights.first_row(name)
        expected = plain.weights[name][start : start + len(share)]
        assert_close(*twins.numbers([share, expected]), tolerance)


def step_both(sharded, plain, batch_of, clip=lambda parameters: None):
    """`plain` takes the batches of all the ranks."""
    own, ranks, losses = dist.get_rank(), dist.get_world_size(), []
    for rank in range(ranks):
        pooled = plain(features := batch_of(rank))
        losses.append(pooled.sin().sum() / ranks)
        if rank == own:
            found = sharded(features)
            assert_close(found.detach(), pooled.detach(), 1e-5)
            found.sin().sum().backward()
    sum(losses).backward()
    norms = [clip(each.parameters()) for each in (sharded, plain)]
    torch.testing.assert_close(*norms)
    for each in (sharded, plain):
        each.optimizer.step()
        each.zero_grad()


@check
def every_route_trains_as_one_process_does(folder):
    for mode in ("sum", "mean", "max"):
        for padding in (None, -1, 2):
            dtype = {"whole": torch.float64} if padding == 2 else torch.float32
            how = {"mode": mode, "padding_idx": padding, "dtype": dtype}
            sharded, plain = make(ShardedTables, **how), make(nn.Tables, **how)
            for longest, weighted in [(1, False), (20, False), (20, mode != "max"), (0, False)]:
                step_both(
                    sharded,
                    plain,
                    partial(batch, longest=longest, weighted=weighted, padding=padding),
                )
            assert_same_rows(sharded, plain, 1e-5)


@check
def long_bags_are_pooled_by_their_owners(folder):
    ranks = dist.get_world_size()
    for shapes, owners in [({"a": (10**5, 64)}, ranks), (dict.fromkeys("abcdef", (10**4, 64)), 1)]:
        tables = ShardedTables(shapes)
        before = tables._sharding.ranks.bytes_sent
        tables(dict.fromkeys(shapes, torch.randperm(10**4).view(100, 100)))
        sent = torch.tensor(tables._sharding.ranks.bytes_sent - before)
        dist.all_reduce(sent)
        ids, vectors = 4 * 10**4, owners * 100 * 64 * 4
        assert sent < ranks * len(shapes) * (ids + vectors)  # the rows would be 2,560,000


@check
def learned_weights_get_their_gradient(folder):
    gradients = []
    for kind in (ShardedTables, nn.Tables):
        features = batch(dist.get_rank(), 20, weighted=True, padding=-1)
        weights = [each[2].requires_grad_() for each in features.values()]
        pooled = make(kind, mode="mean", padding_idx=-1)(features)
        gradients.append(torch.autograd.grad(pooled.sin().sum(), weights))
    torch.testing.assert_close(*gradients)


@check
def torchs_habits_hold(folder):
    sharded, plain, batch_of = make(ShardedTables), make(nn.Tables), partial(batch, longest=9)
    for clip in [
        partial(clip_grad_norm_, max_norm=0.5),
        partial(clip_grad_norm_, max_norm=0.5, norm_type=torch.inf),
        partial(clip_grad_value_, clip_value=0.1),
    ]:
        step_both(sharded, plain, batch_of, clip)
    (sharded(batch_of(dist.get_rank())).sum() * torch.nan).backward()
    for misuse in [
        torch.optim.SGD(sharded.parameters()).step,
        partial(torch.nn.utils.clip_grad_norm_, sharded.parameters(), 1),
    ]:
        with pytest.raises(RuntimeError, match="still spread over the ranks"):
            misuse()
    torch.nn.Sequential(sharded).zero_grad()
    for each in (sharded, plain):
        each.weights["whole"].requires_grad_(False)
    step_both(sharded, plain, batch_of)
    assert_same_rows(sharded, plain, 1e-5)
    sharded.reset_parameters()
    assert_same_rows(sharded, make(nn.Tables))

    with pytest.raises(RuntimeError, match="only the dense network"):
        DistributedDataParallel(ShardedTables({"a": (6, 2)}))
    frozen = twins.Model(ShardedTables({"a": (6, twins.WIDTH)}).requires_grad_(False))
    with pytest.raises(RuntimeError, match="only the dense network"):
        DistributedDataParallel(frozen)(ONE_ID)


@check
def a_rank_may_skip_backward(folder):
    tables = ShardedTables({"a": torch.zeros(6, 1)}, optimizer=partial(lx.optim.SGD, lr=1))
    pooled = tables({"a": torch.arange(6)})
    if dist.get_rank() == 0:
        pooled.sum().backward()
    clip_grad_norm_(tables.parameters(), 100)
    tables.optimizer.step()
    assert_close(tables(ONE_ID).detach(), [[-1 / dist.get_world_size()]])


@check
def ranks_that_disagree_all_raise(folder):
    is_last = dist.get_rank() == dist.get_world_size() - 1
    usual = {"tables": {"a": (5, 2)}, "optimizer": lx.optim.Adagrad}
    for words, odd in [
        (r"\(6, 2\)", {"tables": {"a": (6, 2)}}),
        ("'lr': 0.5", {"optimizer": partial(lx.optim.Adagrad, lr=0.5)}),
        ("RowwiseAdagrad", {"optimizer": lx.optim.RowwiseAdagrad}),
        ("requires_grad=False", {"optimizer": {"a": None}}),
        ("mode 'max'", {"mode": "max"}),
        ("padding_idx 0", {"padding_idx": 0}),
        ("seed 1", {"seed": 1}),
        ("float64", {"dtype": torch.float64}),
        ("on rank .*mode", {"mode": "neither"}),
    ]:
        with pytest.raises(ValueError, match=words):
            ShardedTables(**usual | (odd if is_last else {}))
    with pytest.raises(ValueError, match="CRC-32"):
        ShardedTables({"a": torch.eye(9).index_fill(0, torch.tensor(4), is_last)})

    tables = ShardedTables(**usual)
    (before := tables(ONE_ID)).sum().backward()
    with pytest.raises(ValueError, match=r"a lookup and .* a step"):
        tables.optimizer.step() if is_last else tables(ONE_ID)
    tables.optimizer.param_groups[0]["lr"] += is_last
    with pytest.raises(ValueError, match=r"'lr': 1\.01"):
        tables.optimizer.step()
    assert torch.equal(tables(ONE_ID), before)
    with pytest.raises(ValueError, match="requires_grad=False"):
        tables.requires_grad_(not is_last)(ONE_ID)


@check
def all_ranks_refuse_a_step_after_a_load_without_the_state(folder):
    tables = ShardedTables({"a": (6, 2)}, optimizer=lx.optim.Adagrad)
    dcp.save(tables.state_dict(), checkpoint_id=folder / "only tables")
    dcp.load(tables.state_dict(), checkpoint_id=folder / "only tables")
    (before := tables(ONE_ID)).sum().backward()
    with pytest.raises(RuntimeError, match="loaded without"):
        tables.optimizer.step()
    if dist.get_rank() == 0:
        tables.optimizer.keep_state()
    with pytest.raises(ValueError, match="rank 1 has a step of a table that was loaded without"):
        tables.optimizer.step()
    tables.optimizer.keep_state()
    tables.optimizer.step()
    assert_close(tables(ONE_ID).detach(), before.detach() - 0.01)


@check
def every_writer_stores_all_the_rows(folder):
    tables, features = make(ShardedTables), batch(dist.get_rank(), 9)

    def step():
        tables(features).sin().sum().backward()
        tables.optimizer.step()
        tables.zero_grad()

    def held(module):
        states = [list(each.values()) for each in module.optimizer.state.values()]
        return twins.numbers([module, states])

    step()
    writer = dcp.HuggingFaceStorageWriter(str(folder / "safetensors"), save_distributed=True)
    dcp.save(tables.state_dict(), storage_writer=writer)
    dist.barrier()
    reader, loaded = (
        dcp.HuggingFaceStorageReader(str(folder / "safetensors")),
        make(nn.Tables, seed=1),
    )
    dcp.load(loaded.state_dict(), storage_reader=reader)
    assert_same_rows(tables, loaded, 1e-30)

    group = dist.new_group()  # for the background thread
    for name, how in {
        "staged": {"checkpoint_id": folder / "staged"},
        "by the writer": {"storage_writer": dcp.FileSystemWriter(folder / "by the writer")},
    }.items():
        expected, loaded = held(tables), make(ShardedTables, seed=1)
        weights, state = get_state_dict(tables, tables.optimizer)
        saving = dcp.async_save({"weights": weights, "state": state}, process_group=group, **how)
        step()
        saving.result()
        weights, state = get_state_dict(loaded, loaded.optimizer)
        dcp.load({"weights": weights, "state": state}, checkpoint_id=folder / name)
        set_state_dict(loaded, loaded.optimizer, model_state_dict=weights, optim_state_dict=state)
        assert_same_bits(held(loaded), expected)
    # That pickler carries a state dict to the process of an `async_save`.
    stored = ForkingPickler.loads(ForkingPickler.dumps(copy.deepcopy(tables.state_dict())))
    loaded.load_state_dict(stored)
    assert_same_bits(twins.numbers(loaded), twins.numbers(tables))
    with pytest.raises(RuntimeError, match="shard"):
        torch.save(tables.state_dict(), io.BytesIO())


@check
def plain_tables_in_ddp_are_as_their_twin(folder):
    def train(model, **options):
        parallel = DistributedDataParallel(model, **options)
        for step in range(3):
            with parallel.no_sync():
                parallel(twins.batch(10 * step + dist.get_rank())).backward()
            parallel(twins.batch(10 * step + dist.get_rank() + 5)).backward()
            model.tables.optimizer.step()
            model.zero_grad()

    for options in ({}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}):
        twins.assert_as_twin(partial(train, **options), 5e-6)
