"""One small model, with `nn.Tables` or with its twin made of `torch.nn.EmbeddingBag`."""

from functools import partial

import torch

import lossext as lx
from lossext.torch import nn
from support.helpers import assert_close

SHAPES = {"user": (20, 4), "item": (12, 3)}
OPTIONS = {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.1}
WIDTH = 10


def first_values():
    generator = torch.Generator().manual_seed(0)
    return {name: torch.randn(shape, generator=generator) for name, shape in SHAPES.items()}


def our_tables(own_optimizer=True):
    return nn.Tables(
        first_values(),
        optimizer=partial(lx.optim.Adagrad, **OPTIONS) if own_optimizer else None,
        shared={"history": "item"},
        mode={"history": "mean"},
        padding_idx={"history": 0},
    ).requires_grad_()


class TwinTables(torch.nn.Module):
    def __init__(self, own_optimizer=True):
        super().__init__()
        bag = partial(torch.nn.EmbeddingBag.from_pretrained, freeze=False, sparse=True)
        self.user, self.item = (bag(table, mode="sum") for table in first_values().values())
        self.optimizer = torch.optim.Adagrad(self.parameters(), **OPTIONS)

    @property
    def weights(self):
        return {"user": self.user.weight, "item": self.item.weight}

    def forward(self, features):
        history = torch.nn.functional.embedding_bag(
            features["history"], self.item.weight, mode="mean", sparse=True, padding_idx=0
        )
        return torch.cat(
            [self.user(features["user"][:, None]), self.item(*features["item"]), history], 1
        )


class Model(torch.nn.Module):
    def __init__(self, tables):
        super().__init__()
        torch.manual_seed(0)
        self.tables, self.head = tables, torch.nn.Linear(WIDTH, 1)

    def forward(self, features):
        return (self.head(self.tables(features).tanh()) - 1).square().mean()


def batch(seed, size=6):
    draw = partial(torch.randint, generator=torch.Generator().manual_seed(seed))
    lengths = draw(4, (size,))
    return {
        "user": draw(20, (size,)),
        "item": (draw(12, (int(lengths.sum()),)), lengths.cumsum(0) - lengths),
        "history": draw(12, (size, 3)),
    }


def numbers(found):
    if isinstance(found, dict):
        found = list(found.values())
    elif isinstance(found, torch.nn.Module):
        found = list(found.parameters())
    if isinstance(found, list | tuple):
        return [array for each in found for array in numbers(each)]
    return (
        []
        if found is None
        else [torch.as_tensor(found).detach().to_dense().double().numpy().copy()]
    )


def assert_as_twin(habit, tolerance=2e-6, own_optimizer=True):
    """`habit` uses the model. What it returns, the parameters and their gradients must agree."""
    results = []
    for make in (our_tables, TwinTables):
        model = Model(make(own_optimizer))
        with torch.sparse.check_sparse_tensor_invariants():
            returned = habit(model)
        results.append(numbers([returned, model, [each.grad for each in model.parameters()]]))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, tolerance)
