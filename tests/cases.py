"""One record per loss and choice of options. The generic tests run on all of them.

A record's formula is the textbook one, written over a module `m` of elementary functions, so it
runs in float64 (numpy), in many digits (mpmath) and, for a loss that torch lacks, under autograd.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lossext as lx

IGNORED = -100


def normal(rng, shape):
    return 1.5 * rng.standard_normal(shape)


def unit(rng, shape):
    return rng.uniform(0.05, 0.95, shape)


def positive(rng, shape):
    return rng.uniform(0.2, 4, shape)


def signs(rng, shape):
    return rng.choice([-1.0, 1.0], shape)


def negative(rng, shape):
    return -positive(rng, shape)


def probabilities(rng, shape):
    odds = unit(rng, shape)
    return odds / odds.sum(1, keepdims=True)


def labels(rng, shape):
    drawn = rng.integers(0, shape[1], shape[:1] + shape[2:])
    drawn.flat[1::5] = IGNORED
    return drawn


def class_weight(classes):
    return 0.5 + np.arange(classes) % 4


@dataclass
class Case:
    kind: type
    makers: tuple[Callable, ...]
    formula: Callable  # (m, *arrays) -> one value per item
    torch_loss: Callable | None = None
    options: dict = field(default_factory=dict)
    names: tuple[str, ...] = ("input", "target")
    constant: tuple[str, ...] = ()  # arrays whose values are only told apart
    classwise: bool = False  # the classes are along axis 1
    weighted: bool = False  # by class_weight

    def __str__(self):
        words = [self.kind.__name__, *(f"{key}={value}" for key, value in self.options.items())]
        return "-".join(words + ["weighted"] * self.weighted + ["labels"] * self.labelled)

    @property
    def labelled(self):
        return labels in self.makers

    @property
    def wrt(self):
        """The arrays in which the loss is smooth."""
        fixed = ("target",) if self.labelled else self.constant
        return tuple(name for name in self.names if name not in fixed)

    def arrays(self, rng, shape, dtype=np.float64):
        made = [make(rng, shape) for make in self.makers]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in made]

    def item_shape(self, shape):
        return shape[:1] + shape[2:] if self.classwise else shape

    def loss(self, shape, **options):
        if self.weighted:
            options["weight"] = class_weight(shape[1])
        return self.kind(**self.options, **options)

    def items(self, m, *arrays):
        """One value per item. A classwise formula gets its classes last, and one-hot labels."""
        if not self.classwise:
            return self.formula(m, *arrays, **self.options)
        x, t = m.moveaxis(arrays[0], 1, -1), arrays[1]
        t = (
            1.0 * (t[..., None] == np.arange(x.shape[-1]))
            if self.labelled
            else m.moveaxis(t, 1, -1)
        )
        options = self.options | ({"w": class_weight(x.shape[-1])} if self.weighted else {})
        if self.labelled and self.kind is lx.CrossEntropyLoss:
            options["kept"] = t.sum(-1)
        return self.formula(m, x, t, **options)

    def divisor(self, arrays, sample_weight=None):
        counts = np.ones(self.item_shape(max(arrays, key=np.size).shape))
        if self.labelled:
            weights = class_weight(arrays[0].shape[1]) if self.weighted else 1
            counts = ((arrays[1][..., None] == np.arange(arrays[0].shape[1])) * weights).sum(-1)
        return (counts * (1 if sample_weight is None else sample_weight)).sum()

    def reduce(self, items, arrays, reduction, sample_weight):
        if reduction == "none":
            return items
        return items.sum() / (1 if reduction == "sum" else self.divisor(arrays, sample_weight))

    def reference(self, arrays, reduction="mean", sample_weight=None):
        wide = [a if a.dtype.kind == "i" else a.astype(np.float64) for a in arrays]
        items = self.items(np, *wide) * (1 if sample_weight is None else sample_weight)
        return self.reduce(items, arrays, reduction, sample_weight)

    def torch_items(self, *tensors):
        if self.torch_loss is None:
            return self.items(torch, *tensors)
        options = dict(self.options)
        if self.weighted:
            options["weight"] = torch.tensor(class_weight(tensors[0].shape[1]))
        if not self.classwise:
            tensors = torch.broadcast_tensors(*tensors)
        return self.torch_loss(*tensors, reduction="none", **options)


def hinge(m, gap):
    return m.where(gap > 0, gap, 0 * gap)


def huber(m, x, t, delta):
    return m.where(abs(x - t) < delta, (x - t) ** 2 / 2, delta * (abs(x - t) - delta / 2))


def smooth_l1(m, x, t, beta):
    return huber(m, x, t, beta) / beta if beta else abs(x - t)


def bce_with_logits(m, x, t, pos_weight=1, label_smoothing=0):
    t = t * (1 - label_smoothing) + label_smoothing / 2
    return pos_weight * t * m.log(1 + m.exp(-x)) + (1 - t) * m.log(1 + m.exp(x))


def torch_bce_with_logits(x, t, reduction, pos_weight=1.0, label_smoothing=0.0):
    t = t * (1 - label_smoothing) + label_smoothing / 2
    weight = torch.tensor(pos_weight, dtype=x.dtype)
    return F.binary_cross_entropy_with_logits(x, t, reduction=reduction, pos_weight=weight)


def focal(m, x, t, alpha=0.25, gamma=2):
    miss = t / (1 + m.exp(x)) + (1 - t) / (1 + m.exp(-x))
    balance = 1 if alpha is None else alpha * t + (1 - alpha) * (1 - t)
    return balance * miss**gamma * bce_with_logits(m, x, t)


def poisson(m, x, t, log_input=True, full=False, eps=1e-8):
    loss = m.exp(x) - t * x if log_input else x - t * m.log(x + eps)
    if full:
        loss = loss + m.where(t > 1, t * m.log(t) - t + m.log(2 * math.pi * t) / 2, 0 * t)
    return loss


def gaussian(m, x, t, var, full=False):
    return (m.log(var) + (x - t) ** 2 / var + full * math.log(2 * math.pi)) / 2


def tweedie(m, x, t, power):
    mean, p = m.exp(x), power
    if p == 1:
        return t * (m.log(t) - x) - t + mean
    if p == 2:
        return x - m.log(t) + t / mean - 1
    return (t ** (2 - p) / (1 - p) + mean ** (2 - p)) / (2 - p) - t * mean ** (1 - p) / (1 - p)


def log_sum_exp(m, x):
    return m.log(m.exp(x).sum(-1)[..., None])


def cross_entropy(m, x, t, w=1, kept=None, label_smoothing=0, z_loss=0):
    smoothed = t * (1 - label_smoothing) + label_smoothing / x.shape[-1]
    loss = (w * smoothed * (log_sum_exp(m, x) - x)).sum(-1)
    z = z_loss * log_sum_exp(m, x)[..., 0] ** 2
    return loss + z if kept is None else kept * loss + z * (w * t).sum(-1)


def torch_cross_entropy(x, t, z_loss=0.0, **options):
    z = z_loss * x.logsumexp(1) ** 2
    if not t.is_floating_point():
        z = z * F.nll_loss(-torch.ones_like(x), t, options.get("weight"), reduction="none")
    return F.cross_entropy(x, t, **options) + z


def distillation(m, x, t, temperature):
    log_p, log_q = (a / temperature - log_sum_exp(m, a / temperature) for a in (x, t))
    return temperature**2 * (m.exp(log_q) * (log_q - log_p)).sum(-1)


def _cases(kind, makers, formula, torch_loss, *choices, **traits):
    return [Case(kind, makers, formula, torch_loss, each, **traits) for each in choices or [{}]]


REAL = (normal, normal)
POINTWISE = [
    *_cases(lx.L1Loss, REAL, lambda m, x, t: abs(x - t), F.l1_loss),
    *_cases(lx.MSELoss, REAL, lambda m, x, t: (x - t) ** 2, F.mse_loss),
    *_cases(lx.SmoothL1Loss, REAL, smooth_l1, F.smooth_l1_loss, {"beta": 0.75}, {"beta": 0}),
    *_cases(lx.HuberLoss, REAL, huber, F.huber_loss, {"delta": 1.25}),
    *_cases(
        lx.PinballLoss,
        REAL,
        lambda m, x, t, quantile: quantile * hinge(m, t - x) + (1 - quantile) * hinge(m, x - t),
        None,
        {"quantile": 0.875},
    ),
    *_cases(lx.LogCoshLoss, REAL, lambda m, x, t: m.log((m.exp(x - t) + m.exp(t - x)) / 2), None),
    *_cases(lx.KLDivLoss, (normal, unit), lambda m, x, t: t * (m.log(t) - x), F.kl_div),
    *_cases(
        lx.KLDivLoss,
        REAL,
        lambda m, x, t, log_target: m.exp(t) * (t - x),
        F.kl_div,
        {"log_target": True},
    ),
    *_cases(
        lx.BCELoss,
        (unit, unit),
        lambda m, x, t: -t * m.log(x) - (1 - t) * m.log(1 - x),
        F.binary_cross_entropy,
    ),
    *_cases(
        lx.BCEWithLogitsLoss,
        (normal, unit),
        bce_with_logits,
        torch_bce_with_logits,
        {},
        {"pos_weight": 2.5, "label_smoothing": 0.25},
    ),
    *_cases(
        lx.SigmoidFocalLoss,
        (normal, unit),
        focal,
        None,
        {},
        {"alpha": None, "gamma": 0.5},
        {"gamma": 0},
    ),
    *_cases(lx.SoftMarginLoss, REAL, lambda m, x, t: m.log(1 + m.exp(-x * t)), None),
    *_cases(
        lx.HingeEmbeddingLoss,
        (normal, signs),
        lambda m, x, t, margin: m.where(t == 1, x, hinge(m, margin - x)),
        F.hinge_embedding_loss,
        {"margin": 0.5},
        constant=("target",),
    ),
    *_cases(
        lx.MarginRankingLoss,
        (normal, normal, signs),
        lambda m, a, b, t, margin: hinge(m, margin - t * (a - b)),
        F.margin_ranking_loss,
        {"margin": 0.25},
        names=("input1", "input2", "target"),
    ),
    *_cases(lx.PoissonNLLLoss, (normal, positive), poisson, F.poisson_nll_loss, {}, {"full": True}),
    *_cases(
        lx.PoissonNLLLoss,
        (positive, positive),
        poisson,
        F.poisson_nll_loss,
        {"log_input": False},
        {"log_input": False, "full": True, "eps": 0.125},
    ),
    *_cases(
        lx.GaussianNLLLoss,
        (normal, normal, positive),
        gaussian,
        F.gaussian_nll_loss,
        {},
        {"full": True},
        names=("input", "target", "var"),
    ),
    *_cases(
        lx.TweedieLoss, (normal, positive), tweedie, None, *({"power": p} for p in (1, 1.25, 2))
    ),
]
CLASSWISE = [
    *(
        case
        for weighted in (False, True)
        for case in _cases(
            lx.NLLLoss,
            (negative, labels),
            lambda m, x, t, w=1: -(w * t * x).sum(-1),
            F.nll_loss,
            classwise=True,
            weighted=weighted,
        )
    ),
    *(
        case
        for weighted in (False, True)
        for target in (labels, probabilities)
        for case in _cases(
            lx.CrossEntropyLoss,
            (normal, target),
            cross_entropy,
            torch_cross_entropy,
            {},
            {"label_smoothing": 0.125, "z_loss": 0.0625},
            classwise=True,
            weighted=weighted,
        )
    ),
    *_cases(
        lx.DistillationLoss,
        REAL,
        distillation,
        None,
        {"temperature": 1},
        {"temperature": 2.5},
        classwise=True,
    ),
]
CASES = POINTWISE + CLASSWISE
REDUCTIONS = ["mean", "sum", "none"]
# Short rows, long rows and a strided class axis; none is a whole number of vectors or blocks.
SHAPES = [(301, 3), (9, 131), (3, 7, 11, 13)]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def vectors_for(case, rng, arrays):
    chosen = [arrays[case.names.index(name)] for name in case.wrt]
    return tuple(rng.standard_normal(array.shape).astype(array.dtype) for array in chosen)


def everything(case, loss, arrays, vectors, **arguments):
    """The result of every method."""
    operator = loss.hessian_operator(*arrays, sample_weight=arguments.get("sample_weight"))
    return [
        loss.value_and_grad(*arrays, **arguments),
        loss.value_and_grad(*arrays, wrt=case.wrt, **arguments),
        loss.double_backward(*arrays, vector=vectors, wrt=case.wrt, **arguments),
        loss.hessian_diagonal(*arrays, **arguments),
        operator @ vectors[0],
    ]
