"""The tables as a torch module, against torch's own bags and the NumPy interface."""

import copy
import io

import numpy as np
import pytest
import torch
from support.helpers import assert_close, assert_same_bits
from support.tables import OPTIMIZERS, WIDTH, as_tensors, draw, joined, make

from lossext.torch import nn


def backward(module, features, upstream):
    module(as_tensors(features)).backward(torch.tensor(upstream))


def state(module):
    return [each.double().numpy().copy() for each in module.state_dict().values()]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_accumulated_batches_are_one_step(optimizer, rng):
    module, tables = make(nn.Tables, optimizer), make(optimizer=optimizer)
    for sizes in ([33], [5, 0, 20], []):
        batches = [draw(rng, size) for size in sizes]
        module.optimizer.zero_grad()
        for batch in batches:
            backward(module, *batch)
        module.optimizer.step()
        if batches:
            tables.step(*reversed(joined(batches)))
        for name, table in tables.weights.items():
            assert_close(module.weights[name], table)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch's own, at any graph break
@pytest.mark.parametrize("compiled", [False, True])
def test_trains_as_torchs_bags_do_with_a_dense_network_and_a_scheduler(compiled):
    torch.manual_seed(0)
    bag, head = torch.nn.EmbeddingBag(50, 6, mode="sum"), torch.nn.Linear(6, 1)
    tables = nn.Tables({"a": bag.weight.detach().clone()}, optimizer=OPTIMIZERS["SGD"])
    own_head = copy.deepcopy(head)

    def ours(ids, weights):
        return own_head(tables({"a": (ids, None, weights.sigmoid())}).tanh()).square().mean()

    ours = torch.compile(ours, backend="aot_eager") if compiled else ours
    optimizers = [
        tables.optimizer,
        torch.optim.SGD(own_head.parameters(), lr=0.1),
        torch.optim.SGD([bag.weight, *head.parameters()], lr=0.1),
    ]
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in optimizers]
    for _ in range(3):
        ids, weights = torch.randint(50, (9, 4)), torch.randn(9, 4, requires_grad=True)
        twin = weights.detach().requires_grad_()
        ours(ids, twin).backward()
        head(bag(ids, None, weights.sigmoid()).tanh()).square().mean().backward()
        assert_close(twin.grad, weights.grad)
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
    assert_close(tables.weights["a"], bag.weight.detach())
    assert not list(tables.parameters())


def test_only_a_backward_pass_to_the_tables_records(rng):
    module, (features, upstream) = make(nn.Tables), draw(rng)
    before, head = state(module), torch.ones(WIDTH, requires_grad=True)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not module(as_tensors(features)).requires_grad
    torch.autograd.grad((module(as_tensors(features)) * head).sum(), head)
    module.optimizer.step()
    backward(module, features, upstream)
    module.zero_grad()
    module.optimizer.step()
    assert_same_bits(state(module), before)


def test_tensors_may_be_reused_between_batches():
    module = nn.Tables({"a": torch.zeros(3, 1)}, optimizer=OPTIMIZERS["SGD"])
    ids, upstream = torch.zeros(1, dtype=int), torch.zeros(1, 1)
    for k in range(3):
        module({"a": ids.fill_(k)}).backward(upstream.fill_(10 * k + 10))
    ids.fill_(0)
    module.optimizer.step()
    assert module.weights["a"].tolist() == [[-1], [-2], [-3]]
    with pytest.warns(UserWarning, match="zero_grad"):
        module({"a": ids}).backward(upstream)
    upstream.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        module.optimizer.step()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resumes_bit_for_bit(optimizer, rng):
    dtype, batch = {"user": torch.bfloat16, "tag": torch.float16}, draw(rng)
    module, loaded = (make(nn.Tables, optimizer, dtype=dtype, seed=seed) for seed in (0, 1))
    backward(module, *batch)
    module.optimizer.step()
    module.zero_grad()
    module.optimizer.param_groups[1]["lr"] = 0.3
    torch.save(torch.nn.Sequential(module).state_dict(), file := io.BytesIO())
    torch.nn.Sequential(loaded).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    modules = module, loaded, copy.deepcopy(module)
    for each in modules:
        backward(each, *batch)
        each.optimizer.step()
    assert_same_bits(*map(state, modules))


def test_a_wrong_state_changes_nothing():
    module, other = make(nn.Tables), make(nn.Tables, seed=1).state_dict()
    before = state(module)
    for words, change in [
        ("weights.top.*shape", {"weights.top": torch.zeros(30, 1)}),
        ("holds squares", {"optimizers.top.sum": -torch.ones(30)}),
        ("'top': lr", {"optimizers.top.lr": torch.tensor(-1.0)}),
    ]:
        with pytest.raises(RuntimeError, match=words):
            module.load_state_dict(other | change)
    assert_same_bits(state(module), before)
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*exp_avg.*Unexpected.*sum"):
        make(nn.Tables, "SparseAdam").load_state_dict(other)


def test_a_bad_id_names_its_feature(rng):
    features = as_tensors(draw(rng)[0]) | {"flag": torch.full((33,), 2)}
    with pytest.raises(IndexError, match="'flag': Index 2"):
        make(nn.Tables)(features)


def test_an_exported_module_holds_torchs_operators(rng):
    module, features = make(nn.Tables), as_tensors(draw(rng)[0])
    program = torch.export.export(module, (features,))
    assert "lossext" not in str(program.graph)
    assert_close(program.module()(features), np.asarray(module(features).detach()))
