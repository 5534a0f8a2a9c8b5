"""The sampled losses' definitions, in torch's float64, and small models to train."""

from functools import partial

import numpy as np
import torch

import lossext as lx

from .tables import OPTIMIZERS

ROWS = 40
LOG_Q = np.log(np.linspace(0.01, 0.5, ROWS))
RULES = OPTIMIZERS | {"decay": partial(lx.optim.SGD, weight_decay=0.5, maximize=True)}
LOSSES = {
    "NegativeSampling": lambda **options: lx.NegativeSamplingLoss(**options),
    "BPR": lambda **options: lx.BPRLoss(**options),
    "SampledSoftmax": lambda **options: lx.SampledSoftmaxLoss(**options),
    "corrected": lambda **options: lx.SampledSoftmaxLoss(temperature=0.7, log_q=LOG_Q, **options),
}


def plain_items(name, query, weight, target, negatives, bias=None):
    rows = torch.cat([target[:, None], negatives.expand(len(target), -1)], 1)
    s = (query[:, None] * weight[rows]).sum(-1) + (0 if bias is None else bias[rows])
    counted = rows[:, 1:] != target[:, None]

    def softplus(x):
        return torch.logaddexp(x, torch.zeros_like(x))

    if name == "NegativeSampling":
        return softplus(-s[:, 0]) + (softplus(s[:, 1:]) * counted).sum(1)
    if name == "BPR":
        return (softplus(s[:, 1:] - s[:, :1]) * counted).sum(1)
    if name == "corrected":
        s = s / 0.7 - torch.tensor(LOG_Q)[rows]
    return ((s[:, 1:] - s[:, :1]).exp() * counted).sum(1).log1p()


def draw(rng, items=37, negatives=5, width=19, shared=False, dtype=np.float64):
    """query, weight, target, negatives and bias. So few rows make many hits."""
    query, weight, bias = (
        (rng.standard_normal(shape) / 2).astype(dtype)
        for shape in ((items, width), (ROWS, width), ROWS)
    )
    wrong = rng.integers(0, ROWS, negatives if shared else (items, negatives))
    return query, weight, rng.integers(0, ROWS, items), wrong, bias


def optimizers(rule="SGD", dtype=np.float64, width=19, tied=False, hold=np.copy):
    """Those of the queries, the rows and the bias."""
    _, table, _, _, bias = draw(np.random.default_rng(1), width=width, dtype=dtype)
    make = RULES[rule]
    made = [make(hold(each), lr=0.01) for each in (table[::-1], table, bias)]
    return [made[1], *made[1:]] if tied else made


def state(made):
    return [[each.weight.copy(), *each.state_dict().values()] for each in made]
