"""The sampled losses' definitions, in torch's float64."""

import numpy as np
import torch

import lossext as lx

ROWS = 40
LOG_Q = np.log(np.linspace(0.01, 0.5, ROWS))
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
