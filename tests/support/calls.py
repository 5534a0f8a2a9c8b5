"""Random calls of each function that torch has too, over its options, shapes, layouts and types."""

import random

import torch


class Draw(random.Random):
    """`plain` keeps to small, well-formed float64 calls with no legacy options."""

    def __init__(self, seed, plain=False):
        super().__init__(seed)
        self.plain, self.generator = plain, torch.Generator().manual_seed(seed)
        kinds = [torch.float32] * 4 + [torch.float64] * 2 + [torch.bfloat16, torch.float16]
        self.dtype = torch.float64 if plain else self.choice(kinds)

    def rarely(self, chance=0.1):
        return not self.plain and self.random() < chance

    def shape(self, least=0, most=4):
        lengths = [2, 3] if self.plain else [1, 2, 2, 3, 3, 5, 5, 19]
        rank = self.randint(least, max(least, min(most, 3)) if self.plain else most)
        return tuple(0 if self.rarely(0.02) else self.choice(lengths) for _ in range(rank))

    def near(self, shape):
        """Mostly the same shape, else one that broadcasts with it, or does not."""
        if self.rarely(0.2):
            return tuple(self.choice([1, n]) for n in shape)[self.randint(0, len(shape)) :]
        return self.shape() if self.rarely(0.05) else shape

    def laid(self, tensor):
        order = self.sample(range(tensor.ndim), tensor.ndim)
        if self.rarely(0.3):
            return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)
        return torch.stack([tensor, tensor], -1)[..., 0] if self.rarely() else tensor

    def floats(self, shape, low=-3.0, high=3.0, grad=0.5):
        dtype = self.choice([torch.float32, torch.float64]) if self.rarely(0.07) else self.dtype
        drawn = torch.rand(shape, generator=self.generator, dtype=torch.float64)
        tensor = self.laid((low + (high - low) * drawn).to(dtype))
        return tensor.requires_grad_(self.random() < grad or (self.plain and grad >= 0.5))

    def input(self, shape, *bounds):
        return self.floats(shape, *bounds, grad=1)

    def whole(self, shape, low, high):
        return self.laid(torch.randint(low, max(high, low + 1), shape, generator=self.generator))

    def signs(self, shape):
        return (2 * self.whole(shape, 0, 2) - 1).to(self.choice([self.dtype, torch.int64]))

    def labels(self, shape, classes):
        drawn = self.whole(shape, 0, classes)
        return (
            drawn + classes if self.rarely(0.03) else drawn.float() if self.rarely(0.02) else drawn
        )

    def weight(self, shape, grad=0.0):
        return self.choice([None, self.floats(shape, 0.2, 2, grad)])

    def reduction(self, legacy=True):
        if legacy and self.rarely(0.15):
            return {name: self.choice([None, True, False]) for name in ("size_average", "reduce")}
        odd = ["elementwise_mean", "average"]
        return {"reduction": self.choice(odd if self.rarely(0.05) else ["mean", "sum", "none"])}

    def some(self, **choices):
        return {name: self.choice(each) for name, each in choices.items() if self.random() < 0.5}


def _pair(d, x=(-3, 3), t=(-3, 3), grad=0.5):
    shape = d.shape()
    return d.input(shape, *x), d.floats(d.near(shape), *t, grad=grad)


def _weighted_difference(d, legacy=True, **choices):
    x, t = _pair(d)
    return (x, t), d.reduction(legacy) | d.some(weight=[d.weight(d.near(x.shape), 0.5)], **choices)


def _kl(d):
    log_target = d.random() < 0.5
    chosen = d.choice([d.reduction(), {"reduction": "batchmean"}])
    return _pair(d, t=(-3, 0) if log_target else (0.05, 1)), chosen | {"log_target": log_target}


def _binary(d, x, t, *weights):
    x, t = _pair(d, x, t)
    return (x, t), d.reduction() | {name: d.weight(d.near(x.shape)) for name in weights}


def _poisson(d):
    options = d.reduction() | d.some(log_input=[False], full=[True], eps=[0.1])
    return _pair(d, (0.1, 3), (0.1, 5)), options


def _gaussian(d):
    x, t = _pair(d)
    shape = d.choice([x.shape, x.shape[:-1], d.near(x.shape)])
    var = 0.7 if d.rarely() else d.floats(shape, 0.1, 2)
    return (x, t, var), d.reduction(False) | d.some(full=[True], eps=[0.05 if d.plain else 0.5])


def _signed(d, inputs=1, **choices):
    shape = d.shape()
    tensors = [d.input(shape), *(d.floats(d.near(shape)) for _ in range(inputs - 1))]
    return (*tensors, d.signs(d.near(shape))), d.reduction() | d.some(**choices)


def _class_options(d, classes, **choices):
    weight = d.weight((classes + d.rarely(0.03),))
    return d.some(weight=[weight], **choices)


def _labelled(d, **choices):
    shape = d.shape(1)
    classes, items = (shape[0], ()) if len(shape) == 1 else (shape[1], shape[:1] + shape[2:])
    labels = d.labels(d.shape(2) if d.rarely(0.04) else items, classes)
    options = _class_options(d, classes, ignore_index=[0, 7], **choices)
    return (d.input(shape), labels), d.reduction() | options


def _cross_entropy(d):
    (x, t), options = _labelled(d, label_smoothing=[0.1, 1.0, 1.5 if d.rarely() else 0.3])
    if d.random() < 0.4:
        t = d.floats(x.shape, 0.01, 1)
        if not d.rarely():
            options.pop("ignore_index", None)
        if options.get("weight") is not None:
            options["weight"].requires_grad_(d.random() < 0.5)
    return (x, t), options


def _linear(d):
    batch, more, classes, features = d.shape(0, 1), d.shape(0, 1), d.randint(1, 5), d.randint(1, 4)
    more = more if batch and d.rarely(0.4) else ()
    scores = (*batch, classes, *more)
    t = d.floats(scores, 0, 1) if d.rarely(0.2) else d.labels((*batch, *more), classes)
    layer = d.input((*batch, features), -1, 1), d.floats((classes, *more, features), -1, 1)
    options = _class_options(d, classes, linear_bias=[d.floats((classes, *more))])
    options |= d.some(ignore_index=[None, 0] if t.shape != scores else [None])
    weight = options.get("weight")
    if d.rarely(0.4) and (weight is None or len(weight) == classes):  # torch's chunks do not check
        options["options"] = torch.nn.LinearCrossEntropyOptions()
    return (*layer, t), options | d.reduction(False) | d.some(label_smoothing=[0.0, 0.2])


def _rows(d):
    return tuple(n or 1 for n in d.shape(1 if d.plain else 0, 3 if d.rarely() else 2))


def _multi_margin(d):
    shape = _rows(d)
    classes = shape[-1] if shape else 1
    options = _class_options(d, classes, p=[2, 3 if d.rarely() else 1], margin=[0.3])
    return (d.input(shape), d.labels(shape[:-1], classes)), d.reduction() | options


def _multilabel_margin(d):
    shape = _rows(d)
    return (d.input(shape), d.whole(shape, -1, shape[-1] if shape else 1)), d.reduction()


def _multilabel_soft_margin(d):
    shape = d.shape(1)
    weight = d.weight(d.choice([shape[-1:], shape]), 0.5)
    return (d.input(shape), d.floats(shape, 0, 1)), d.reduction() | {"weight": weight}


def _cosine(d):
    shape = tuple(n or 1 for n in d.shape(1, 2))
    tensors = d.input(shape), d.floats(d.near(shape)), d.signs(d.near(shape[:-1]))
    return tensors, d.reduction() | d.some(margin=[-0.5, 0.3])


def _triplet(d):
    shape = d.shape(int(d.plain))
    tensors = d.input(shape), d.floats(d.near(shape)), d.floats(d.near(shape))
    choices = {"margin": [3.0, 0 if d.rarely() else 1], "p": [1, 3, 1.5, float("inf")]}
    return tensors, d.reduction() | d.some(**choices, swap=[True], eps=[0.01])


def _ctc(d):
    steps, batch, classes = d.randint(7, 12), d.shape(0, 1), d.randint(3, 6)
    blank = d.choice([0, classes - 1])
    scores = d.input((steps, *batch, classes)).detach().log_softmax(-1).requires_grad_()
    targets = d.whole((*batch, 3), 0, classes - 1) + (blank == 0)
    lengths = d.whole(batch, 6, steps + 1 + d.rarely(0.03)), d.whole(batch, 0, 4)
    if not batch or d.random() < 0.5:
        targets = targets[torch.arange(3) < lengths[1][..., None]]
    if batch and d.rarely(0.4):
        lengths = [tuple(each.tolist()) for each in lengths]
    options = d.reduction(False) | {"blank": blank} | d.some(zero_infinity=[True])
    return (scores, targets, *lengths), options


def _table(d, shape):
    rows = d.randint(2, 9)
    indices = d.labels(shape, rows)
    options = d.some(padding_idx=[0, -1, rows if d.rarely() else 1], sparse=[not d.plain])
    if d.rarely(0.3):
        options |= {"max_norm": 1.5} | d.some(norm_type=[1.0, 3.0, float("inf")])
    return (
        indices.int() if d.rarely(0.3) and not indices.is_floating_point() else indices,
        d.input((rows, *d.shape(1, 1))),
    ), options


def _embedding(d):
    tensors, options = _table(d, d.shape())
    if not tensors[0].ndim:  # torch's sparse backward pass fails on it
        options.pop("sparse", None)
    return tensors, options | {"scale_grad_by_freq": not options.get("sparse") and d.rarely(0.4)}


def _bag(d):
    shape = tuple(n or 1 for n in d.shape(1, 2))
    tensors, options = _table(d, shape)
    options["mode"] = d.choice(["sum", "mean", "sum" if options.get("sparse") else "max"])
    if options["mode"] == "max" and d.dtype.itemsize == 2:  # rounding would make ties
        options.pop("max_norm", None)
    if len(shape) == 1 or d.rarely(0.03):
        last = options["include_last_offset"] = d.random() < 0.5
        starts = sorted(d.randint(0, shape[0]) for _ in range(d.randint(0, 3)))
        options["offsets"] = torch.tensor([0, *starts] + [shape[0]] * last)
    if options["mode"] == "sum" or d.rarely(0.03):
        options["per_sample_weights"] = d.weight(shape, 0.5)
    return tensors, options


CALLS = {
    "l1_loss": _weighted_difference,
    "mse_loss": _weighted_difference,
    "huber_loss": lambda d: _weighted_difference(d, False, delta=[0.4, -1 if d.rarely() else 2]),
    "smooth_l1_loss": lambda d: (_pair(d), d.reduction() | d.some(beta=[0, 2.5])),
    "kl_div": _kl,
    "binary_cross_entropy": lambda d: _binary(d, (0.05, 0.95), (0.01, 0.99), "weight"),
    "binary_cross_entropy_with_logits": lambda d: _binary(
        d, (-5, 5), (-0.5, 1.5), "weight", "pos_weight"
    ),
    "poisson_nll_loss": _poisson,
    "gaussian_nll_loss": _gaussian,
    "soft_margin_loss": lambda d: (_pair(d, t=(-1, 1), grad=0), d.reduction()),
    "hinge_embedding_loss": lambda d: _signed(d, margin=[0.3, -1.0]),
    "margin_ranking_loss": lambda d: _signed(d, 2, margin=[0.3, -1.0]),
    "nll_loss": _labelled,
    "cross_entropy": _cross_entropy,
    "linear_cross_entropy": _linear,
    "multi_margin_loss": _multi_margin,
    "multilabel_margin_loss": _multilabel_margin,
    "multilabel_soft_margin_loss": _multilabel_soft_margin,
    "cosine_embedding_loss": _cosine,
    "triplet_margin_loss": _triplet,
    "ctc_loss": _ctc,
    "embedding": _embedding,
    "embedding_bag": _bag,
}
if not hasattr(torch.nn.functional, "linear_cross_entropy"):  # before 2.13
    del CALLS["linear_cross_entropy"]


def _scores_and_labels(d):
    shape = d.shape(2)
    return d.input(shape), d.labels(shape[:1] + shape[2:], shape[1])


# The functions that torch lacks, and the classes whose numbers they must give.
EXTRA_CALLS = {
    "log_cosh_loss": ("LogCoshLoss", _pair, {}),
    "pinball_loss": ("PinballLoss", _pair, {"quantile": 0.2}),
    "tweedie_loss": ("TweedieLoss", lambda d: _pair(d, t=(0.1, 3)), {"power": 1.2}),
    "sigmoid_focal_loss": ("SigmoidFocalLoss", lambda d: _pair(d, t=(0.1, 0.9)), {"gamma": 1.5}),
    "softmax_focal_loss": ("SoftmaxFocalLoss", _scores_and_labels, {"gamma": 1.5}),
    "dice_loss": ("DiceLoss", _scores_and_labels, {"smooth": 0.1}),
    "distillation_loss": (
        "DistillationLoss",
        lambda d: (d.input((3, 4)), d.input((3, 4))),
        {"temperature": 2.0},
    ),
}


def plain_call(name, seed=0):
    """A function of the call's differentiable tensors, given a module like torch.nn.functional,
    and those tensors."""
    d = Draw(seed, plain=True)
    if name in CALLS:
        arguments, options = CALLS[name](d)
    else:
        arguments, options = EXTRA_CALLS[name][1](d), d.reduction() | EXTRA_CALLS[name][2]
    given = dict(enumerate(arguments)) | options
    keys = [key for key, each in given.items() if getattr(each, "requires_grad", False)]

    def call(functional, *leaves):
        named = given | dict(zip(keys, leaves, strict=True))
        if name == "ctc_loss":  # torch's form of the gradient is right only behind this
            named[0] = named[0].log_softmax(-1)
        return getattr(functional, name)(*[named.pop(k) for k in range(len(arguments))], **named)

    return call, tuple(given[key] for key in keys)
