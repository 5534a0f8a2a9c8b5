"""One record per loss and choice of options. The generic tests run on all of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lossext as lx
from support import formulas as f
from support.formulas import hinge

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


def last_labels(rng, shape):
    return rng.integers(0, shape[-1], shape[:-1])


def label_lists(rng, shape):
    """Of every length, with repeats, and with labels after the -1."""
    drawn = rng.integers(0, shape[-1], shape)
    return np.where(
        np.arange(shape[-1]) == rng.integers(0, shape[-1] + 1, shape)[..., :1], -1, drawn
    )


def row_signs(rng, shape):
    return signs(rng, shape[:-1])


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
    axis: int | None = None  # of the classes
    weighted: bool = False  # by class_weight

    def __str__(self):
        words = [self.kind.__name__]
        words += [f"{k}={getattr(value, '__name__', value)}" for k, value in self.options.items()]
        return "-".join(words + ["weighted"] * self.weighted + ["labels"] * self.labelled)

    @property
    def labelled(self):
        return self.makers[1] in (labels, last_labels, label_lists)

    @property
    def wrt(self):
        """The arrays in which the loss is smooth."""
        fixed = ("target",) if self.labelled else self.constant
        return tuple(name for name in self.names if name not in fixed)

    def arrays(self, rng, shape, dtype=np.float64):
        made = [make(rng, shape) for make in self.makers]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in made]

    def item_shape(self, shape):
        if self.kind is lx.DiceLoss:
            return shape[:2] if self.options.get("per_sample") else shape[1:2]
        return shape if self.axis is None else tuple(np.delete(shape, self.axis).tolist())

    @property
    def has_diagonal(self):
        return self.kind not in (lx.CosineEmbeddingLoss, lx.TripletMarginLoss)

    def refuses_one_class(self, shape):
        softmax = self.axis == 1 and self.kind is not lx.NLLLoss and not self.options.get("sigmoid")
        return softmax and shape[1] == 1

    def one_hot(self, arrays):
        """Or None, unless there is one label to a row of classes."""
        if self.makers[1] in (labels, last_labels):
            return 1.0 * (np.asarray(arrays[1])[..., None] == np.arange(arrays[0].shape[self.axis]))

    def loss(self, shape, **options):
        if self.weighted:
            options["weight"] = class_weight(shape[self.axis])
        return self.kind(**self.options, **options)

    def items(self, m, *arrays):
        if self.axis is None:
            return self.formula(m, *arrays, **self.options)
        one_hot, options = self.one_hot(arrays), dict(self.options)
        x, *others = (m.moveaxis(a, 1, -1) if self.axis == 1 and a.ndim > 1 else a for a in arrays)
        if self.weighted:
            options["w"] = f.constant(m, class_weight(x.shape[-1]))
        if one_hot is not None:
            others = [f.constant(m, one_hot)]
            if self.kind in (lx.CrossEntropyLoss, lx.DiceLoss):
                options["kept"] = f.constant(m, one_hot.sum(-1, keepdims=self.kind is lx.DiceLoss))
        return self.formula(m, x, *others, **options)

    def divisor(self, arrays, sample_weight=None):
        counts = np.ones(self.item_shape(max(arrays, key=np.size).shape))
        if (one_hot := self.one_hot(arrays)) is not None and self.kind is not lx.DiceLoss:
            counts = (one_hot * (class_weight(one_hot.shape[-1]) if self.weighted else 1)).sum(-1)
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
            options["weight"] = torch.tensor(class_weight(tensors[0].shape[self.axis]))
        if self.axis is None:
            tensors = torch.broadcast_tensors(*tensors)
        return self.torch_loss(*tensors, reduction="none", **options)


def _cases(kind, makers, formula, torch_loss, *choices, **traits):
    return [Case(kind, makers, formula, torch_loss, each, **traits) for each in choices or [{}]]


def cauchy(x, t):
    return np.log1p((x - t) ** 2)


def asymmetric_huber(x, t):
    d = x - t
    return np.where(d > 0, 3, 1) * np.where(abs(d) < 1, d**2 / 2, abs(d) - 0.5)


REAL = (normal, normal)
POINTWISE = [
    *_cases(lx.L1Loss, REAL, lambda m, x, t: abs(x - t), F.l1_loss),
    *_cases(lx.MSELoss, REAL, lambda m, x, t: (x - t) ** 2, F.mse_loss),
    *_cases(lx.SmoothL1Loss, REAL, f.smooth_l1, F.smooth_l1_loss, {"beta": 0.75}, {"beta": 0}),
    *_cases(lx.HuberLoss, REAL, f.huber, F.huber_loss, {"delta": 1.25}),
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
        f.bce_with_logits,
        f.torch_bce_with_logits,
        {},
        {"pos_weight": 2.5, "label_smoothing": 0.25},
    ),
    *_cases(
        lx.SigmoidFocalLoss,
        (normal, unit),
        f.focal,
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
    *_cases(
        lx.PoissonNLLLoss, (normal, positive), f.poisson, F.poisson_nll_loss, {}, {"full": True}
    ),
    *_cases(
        lx.PoissonNLLLoss,
        (positive, positive),
        f.poisson,
        F.poisson_nll_loss,
        {"log_input": False},
        {"log_input": False, "full": True, "eps": 0.125},
    ),
    *_cases(
        lx.GaussianNLLLoss,
        (normal, normal, positive),
        f.gaussian,
        F.gaussian_nll_loss,
        {},
        {"full": True},
        names=("input", "target", "var"),
    ),
    *_cases(
        lx.TweedieLoss,
        (normal, positive),
        f.tweedie,
        None,
        *({"power": p} for p in (1, 1.25, 1.5, 2)),
    ),
    Case(
        lx.CustomLoss,
        REAL,
        lambda m, x, t, formula: m.log(1 + (x - t) ** 2),
        options={"formula": cauchy},
    ),
    Case(
        lx.CustomLoss,
        REAL,
        lambda m, x, t, formula: m.where(x > t, 3 * f.huber(m, x, t, 1), f.huber(m, x, t, 1)),
        options={"formula": asymmetric_huber},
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
            axis=1,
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
            f.cross_entropy,
            f.torch_cross_entropy,
            {},
            {"label_smoothing": 0.125},
            {"label_smoothing": 0.125, "z_loss": 0.0625},
            axis=1,
            weighted=weighted,
        )
    ),
    *_cases(
        lx.DistillationLoss,
        REAL,
        f.distillation,
        None,
        {"temperature": 1},
        {"temperature": 2.5},
        axis=1,
    ),
    *_cases(lx.SoftmaxFocalLoss, (normal, labels), f.softmax_focal, None, axis=1),
    *(
        Case(
            lx.SoftmaxFocalLoss,
            (normal, t),
            f.softmax_focal,
            None,
            {"gamma": 0.5},
            axis=1,
            weighted=True,
        )
        for t in (labels, probabilities)
    ),
]
ROWWISE = [
    Case(lx.MultiMarginLoss, (normal, last_labels), f.multi_margin, axis=-1),
    Case(
        lx.MultiMarginLoss,
        (normal, last_labels),
        f.multi_margin,
        options={"p": 2, "margin": 0.5},
        axis=-1,
        weighted=True,
    ),
    Case(lx.MultiLabelMarginLoss, (normal, label_lists), f.multilabel_margin, axis=-1),
    *(
        Case(
            lx.MultiLabelSoftMarginLoss,
            (normal, unit),
            f.multilabel_soft_margin,
            F.multilabel_soft_margin_loss,
            axis=-1,
            weighted=weighted,
        )
        for weighted in (False, True)
    ),
    Case(
        lx.CosineEmbeddingLoss,
        (normal, normal, row_signs),
        f.cosine_embedding,
        f.by_rows(F.cosine_embedding_loss),
        {"margin": -0.0625},
        names=("input1", "input2", "target"),
        constant=("target",),
        axis=-1,
    ),
    *_cases(
        lx.TripletMarginLoss,
        (normal, normal, normal),
        f.triplet_margin,
        F.triplet_margin_loss,
        {"margin": 4},
        {"p": 1, "margin": 16},
        {"p": 3, "margin": 2, "swap": True, "eps": 0.125},
        {"p": math.inf, "margin": 4, "swap": True},
        names=("anchor", "positive", "negative"),
        axis=-1,
    ),
]
DICE = [
    Case(lx.DiceLoss, (normal, labels), f.dice, axis=1),
    Case(lx.DiceLoss, (normal, probabilities), f.dice, options={"smooth": 0.5}, axis=1),
    *_cases(
        lx.DiceLoss,
        (normal, unit),
        f.dice,
        None,
        {"sigmoid": True},
        {"sigmoid": True, "per_sample": True, "alpha": 0.25, "beta": 1},
        {"alpha": 1, "beta": 0.75},
        axis=1,
    ),
]
SEPARABLE = POINTWISE + CLASSWISE + ROWWISE  # each item has its own elements
CASES = SEPARABLE + DICE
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
        loss.hessian_diagonal(*arrays, **arguments) if case.has_diagonal else [],
        operator @ vectors[0],
    ]
