"""The optimizers and clipping beside torch's."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

import lossext.torch
from lossext.torch import nn, optim

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse invariant checks", "ignore:Validating sparse"
)
RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.3, "maximize": True}),
    ("SparseAdam", {}),
    ("SparseAdam", {"betas": (0.5, 0.7), "eps": 0.01, "maximize": True}),
]
each_rule = pytest.mark.parametrize(("name", "options"), RULES)


class Run:
    """Two sparse tables in groups of their own, and a dense layer where the rule allows."""

    def __init__(self, modules, optimizers, name, options, tied=False):
        torch.manual_seed(0)
        self.model = modules.ModuleList(
            [
                modules.EmbeddingBag(30, 5, sparse=True),
                modules.Embedding(30, 5, padding_idx=0, sparse=True),
                modules.Linear(5, 30),
            ]
        ).double()
        if tied:
            self.model[2].weight = self.model[1].weight
        groups = [{"params": [self.model[0].weight], "lr": 0.2}, {"params": [self.model[1].weight]}]
        if name != "SparseAdam":
            groups.append({"params": list(self.model[2].parameters())[tied:]})
        self.optimizer = getattr(optimizers, name)(groups, lr=0.1, **options)
        self.loss = modules.CrossEntropyLoss()

    def train(self, steps, scheduler=None):
        bags, lookup, layer = self.model
        for step in steps:
            words = torch.randint(30, (6, 4), generator=torch.Generator().manual_seed(step))
            self.optimizer.zero_grad(set_to_none=step % 2)
            for part in words.chunk(1 + step % 2):  # accumulated gradients repeat their rows
                self.loss(layer(bags(part) + lookup(part[:, 0])), part[:, 1]).backward()
            self.optimizer.step()
            if scheduler:
                scheduler.step()
        return self.model.state_dict()


def both(*arguments, **keywords):
    return Run(nn, optim, *arguments, **keywords), Run(
        torch.nn, torch.optim, *arguments, **keywords
    )


@each_rule
def test_steps_follow_torch_under_a_scheduler(name, options):
    cycles = name == "SparseAdam" or "momentum" in options
    make = torch.optim.lr_scheduler.OneCycleLR
    results = [
        run.train(range(9), make(run.optimizer, 0.3, 10, cycle_momentum=cycles))
        for run in both(name, options)
    ]
    assert_close(*results, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("name", "options"), RULES[:5])
def test_tied_weights(name, options):
    assert_close(*(run.train(range(5)) for run in both(name, options, tied=True)))


@each_rule
@pytest.mark.parametrize("direction", [1, -1])
def test_checkpoints_load_both_ways(name, options, direction):
    source, other = both(name, options)[::direction]
    source.train(range(4))
    torch.save([source.model.state_dict(), source.optimizer.state_dict()], file := io.BytesIO())
    file.seek(0)
    for part, state in zip((other.model, other.optimizer), torch.load(file), strict=True):
        part.load_state_dict(state)
    twin = copy.deepcopy(other)
    expected = source.train(range(4, 8))
    assert_close(other.train(range(4, 8)), expected)
    assert_close(twin.train(range(4, 8)), expected)


def test_the_momentum_buffer_stops_growing():
    run = Run(nn, optim, "SGD", {"momentum": 0.9})
    run.train(range(40))
    assert run.optimizer.state[run.model[0].weight]["momentum_buffer"]._nnz() == 30


def with_gradient(rows=(3, 1, 3)):
    table = torch.arange(10.0).view(5, 2).requires_grad_()
    table.grad = torch.sparse_coo_tensor([rows], torch.tensor([[1.0, 2], [3, 4], [5, -9]]), (5, 2))
    return table


@pytest.mark.parametrize(
    ("name", "options"), [*RULES[:2], RULES[3], RULES[5], ("RowwiseAdagrad", {})]
)
def test_weight_decay_acts_on_the_gradients_rows(name, options):
    table, twin = with_gradient(), with_gradient()
    twin.grad += torch.sparse_coo_tensor([[1, 3]], 0.5 * twin.detach()[[1, 3]], (5, 2))
    getattr(optim, name)([table], lr=0.1, weight_decay=0.5, **options).step()
    getattr(torch.optim, name, optim.RowwiseAdagrad)([twin], lr=0.1, **options).step()
    assert_close(table, twin)


def test_rowwise_adagrad():
    table = with_gradient()
    dense = table.grad.to_dense()
    expected = table - 0.1 * dense / (dense.square().mean(1, keepdim=True).sqrt() + 1e-10)
    optim.RowwiseAdagrad([table], lr=0.1).step()
    assert_close(table, expected)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam", "RowwiseAdagrad"])
def test_a_step_runs_hooks_once_and_counts_as_a_change(name):
    table, dense, calls = with_gradient(), torch.ones(2, requires_grad=True), []
    dense.grad = torch.ones(2)
    getattr(torch.optim, name, optim.SGD)([dense])  # torch now wraps its own class's step too
    optimizer, value = getattr(optim, name)([table, dense]), table.square().sum()
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    assert optimizer.step(lambda: 7) == 7
    assert calls == [1]
    assert (dense < 1).all()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


@pytest.mark.parametrize("order", [2, 1, float("inf")])
def test_clipping_sums_repeated_rows_first(order):
    table, twin = with_gradient(), with_gradient()
    twin.grad = twin.grad.to_dense()
    norm = lossext.torch.clip_grad_norm_([table], 2.0, order)
    assert_close(norm, torch.nn.utils.clip_grad_norm_([twin], 2.0, order))
    assert_close(table.grad.to_dense(), twin.grad)
    table = with_gradient()
    lossext.torch.clip_grad_value_(table, 5.0)
    assert table.grad.to_dense()[[1, 3]].tolist() == [[3, 4], [5, -5]]
