"""Each of lossext's losses in torch's own operators, for programs that are traced or exported.

These forms are exact to rounding on ordinary values. They lack the kernels' checks of domains, and
some of their limits at infinite values.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import lossext as lx

from ..._losses.classwise import class_axis
from ..._losses.pointwise import PointwiseLoss
from ..._losses.resized import resized_shape
from ..._losses.signatures import OfSamples
from ..._symbolic.exported import expression_in_torch
from .routing import TORCH


def loss_in_torch(
    loss: lx.Loss,
    tensors: Sequence[Tensor],
    sample_weight: Tensor | None = None,
    class_weight: Tensor | None = None,
) -> Tensor:
    """`class_weight` takes the place of the loss's own."""
    if class_weight is None and getattr(loss, "weight", None) is not None:
        class_weight = _constant(loss.weight, tensors[0])  # type: ignore[attr-defined]
    if isinstance(loss, PointwiseLoss):
        items, counts = _pointwise(loss, *tensors), None
    else:
        items, counts = _by_rows(loss, tensors, class_weight)
    counts = torch.ones_like(items) if counts is None else counts
    if sample_weight is not None:
        items, counts = _times(sample_weight.to(items.dtype), items), counts * sample_weight
    if loss.reduction in ("none", "sum"):
        return items if loss.reduction == "none" else items.sum()
    if loss.reduction == "batchmean":
        return items.sum() / (items.shape[0] if items.ndim else 1)
    total = counts.sum()
    return torch.where(total == 0, loss.empty_mean, items.sum() / torch.where(total == 0, 1, total))


def _constant(array: object, like: Tensor) -> Tensor:
    return torch.tensor(array.tolist(), dtype=like.dtype, device=like.device)  # type: ignore[attr-defined]


def _times(weight: Tensor, x: Tensor) -> Tensor:
    """0 for a weight of 0, whatever x holds."""
    return weight * torch.where((weight == 0) & ~x.isfinite(), 0, x)


def _softplus(x: Tensor) -> Tensor:
    return -torch.nn.functional.logsigmoid(-x)


def _power(x: Tensor, exponent: float) -> Tensor:
    """With a finite slope at x = 0."""
    return x.clamp(min=torch.finfo(x.dtype).tiny) ** exponent


def _pointwise(loss: lx.Loss, x: Tensor, t: Tensor, *others: Tensor) -> Tensor:
    x, t, *rest = torch.broadcast_tensors(x, t.to(torch.result_type(x, t)), *others)
    items: Tensor
    match loss:
        case lx.L1Loss():
            items = (x - t).abs()
        case lx.MSELoss():
            items = (x - t) ** 2
        case lx.SmoothL1Loss(beta=beta):
            items = TORCH.smooth_l1_loss(x, t, reduction="none", beta=beta)
        case lx.HuberLoss(delta=delta):
            items = TORCH.huber_loss(x, t, "none", delta)
        case lx.PinballLoss(quantile=quantile):
            items = quantile * (t - x).relu() + (1 - quantile) * (x - t).relu()
        case lx.LogCoshLoss():
            size = (x - t).abs()
            near = size.clamp(max=1)
            excess = (near.exp() - 1) ** 2 / (2 * near.exp())  # cosh - 1
            items = torch.where(size < 1, excess.log1p(), size + _softplus(-2 * size) - math.log(2))
        case lx.BCELoss():
            items = TORCH.binary_cross_entropy(x, t, reduction="none")
        case lx.BCEWithLogitsLoss(pos_weight=pos_weight, label_smoothing=smoothing):
            t = t * (1 - smoothing) + smoothing / 2
            positive = t if pos_weight is None else t * _constant(pos_weight, x)
            items = _times(positive, _softplus(-x)) + _times(1 - t, _softplus(x))
        case lx.SigmoidFocalLoss(alpha=alpha, gamma=gamma):
            wrong = t * (-x).sigmoid() + (1 - t) * x.sigmoid()
            items = _power(wrong, gamma) * (t * _softplus(-x) + (1 - t) * _softplus(x))
            items = items if alpha is None else (alpha * t + (1 - alpha) * (1 - t)) * items
        case lx.SoftMarginLoss():
            items = _softplus(-x * t)
        case lx.HingeEmbeddingLoss(margin=margin):
            items = TORCH.hinge_embedding_loss(x, t, margin, reduction="none")
        case lx.MarginRankingLoss(margin=margin):
            items = (margin - rest[0] * (x - t)).clamp(min=0)
        case lx.KLDivLoss(log_target=log_target):
            items = TORCH.kl_div(x, t, reduction="none", log_target=log_target)
        case lx.PoissonNLLLoss(log_input=log_input, full=full, eps=eps):
            items = TORCH.poisson_nll_loss(x, t, log_input, full, eps=eps, reduction="none")
        case lx.GaussianNLLLoss(full=full, eps=eps):
            variance = rest[0] + (rest[0].clamp(min=eps) - rest[0]).detach()
            items = (variance.log() + (x - t) ** 2 / variance + full * math.log(2 * math.pi)) / 2
        case lx.TweedieLoss(power=power):
            items = _tweedie(x, t, power)
        case lx.CustomLoss():
            items = expression_in_torch(loss._expression, x, t)
        case _:
            raise _unknown(loss)
    return items


def _sampled(
    loss: lx.Loss,
    log_q: Tensor | None,
    query: Tensor,
    table: Tensor,
    target: Tensor,
    negatives: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    target, negatives = target.long()[:, None], negatives.long()
    rows = torch.cat([target, negatives.expand(target.shape[0], -1)], 1)
    scores = (query[:, None] * table[rows]).sum(-1) + (0 if bias is None else bias[rows])
    if isinstance(loss, lx.SampledSoftmaxLoss):
        if log_q is None and loss.log_q is not None:
            log_q = _constant(loss.log_q, scores)
        scores = scores / loss.temperature - (0 if log_q is None else log_q[rows].to(scores.dtype))
    right, wrong = scores[:, :1], scores[:, 1:].masked_fill(rows[:, 1:] == target, -math.inf)
    if isinstance(loss, lx.SampledSoftmaxLoss):
        return -torch.cat([right, wrong], 1).log_softmax(1)[:, 0]
    if isinstance(loss, lx.BPRLoss):
        return _softplus(wrong - right).sum(1)
    return _softplus(-right[:, 0]) + _softplus(wrong).sum(1)


def _tweedie(x: Tensor, t: Tensor, power: float) -> Tensor:
    log_t = torch.where(t == 0, 1, t).log()
    if power == 1:
        return x.exp() - t + t * (log_t - x)
    if power == 2:
        return x - log_t + t * (-x).exp() - 1
    a, b = 2 - power, power - 1
    return (a * x).exp() / a + t * (-b * x).exp() / b - _power(t, a) / (a * b)


def _by_rows(
    loss: lx.Loss, tensors: Sequence[Tensor], weight: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The items' values, and what each counts for in the mean if that is not 1."""
    x, t = tensors[:2]
    match loss:
        case lx.LinearCrossEntropyLoss():
            logits = torch.nn.functional.linear(x, t, *tensors[3:])
            return _over_classes(loss, logits, tensors[2], -1, weight)
        case lx.NLLLoss() | lx.CrossEntropyLoss() | lx.SoftmaxFocalLoss() | lx.DiceLoss():
            axis = class_axis(loss.axis, x.shape)
            if not isinstance(loss, lx.NLLLoss) and loss.resize:
                x = _resized(x, t, axis, loss.align_corners)
            if t.ndim == x.ndim and t.shape[axis] == 1 != x.shape[axis]:
                t = t.squeeze(axis)
            return _over_classes(loss, x, t, axis, weight)
        case lx.DistillationLoss(temperature=temperature):
            axis = class_axis(loss.axis, x.shape)
            log_p, log_q = (x / temperature).log_softmax(axis), (t / temperature).log_softmax(axis)
            return temperature**2 * _times(log_q.exp(), log_q - log_p).sum(axis), None
        case lx.MultiMarginLoss(p=p, margin=margin):
            rows, labels = x.reshape(-1, x.shape[-1]), t.reshape(-1).long()
            items = TORCH.multi_margin_loss(rows, labels, p, margin, weight, reduction="none")
            return items.view(t.shape), None if weight is None else weight[t.long()]
        case lx.MultiLabelMarginLoss():
            rows, labels = x.reshape(-1, x.shape[-1]), t.reshape(-1, x.shape[-1]).long()
            items = TORCH.multilabel_margin_loss(rows, labels, reduction="none")
            return items.view(x.shape[:-1]), None
        case lx.MultiLabelSoftMarginLoss():
            terms = _pointwise(lx.BCEWithLogitsLoss(), x, t)
            return (terms if weight is None else weight * terms).mean(-1), None
        case lx.CosineEmbeddingLoss(margin=margin):
            squares = ((x * x).sum(-1) + 1e-12) * ((t * t).sum(-1) + 1e-12)
            cos, sign = (x * t).sum(-1) / squares.sqrt(), tensors[2]
            return (sign == 1) * (1 - cos) + (sign == -1) * (cos - margin).clamp(min=0), None
        case lx.TripletMarginLoss(margin=margin, p=p, eps=eps, swap=swap):
            vectors = torch.broadcast_tensors(*tensors)
            return TORCH.triplet_margin_loss(*vectors, margin, p, eps, swap, reduction="none"), None
        case OfSamples():
            return _sampled(loss, weight, *tensors), None
        case lx.CTCLoss(blank=blank, zero_infinity=zero_infinity):
            items = TORCH.ctc_loss(*tensors, blank, "none", zero_infinity)
            return items / tensors[3].clamp(min=1) if loss.reduction == "mean" else items, None
    raise _unknown(loss)


def _resized(x: Tensor, target: Tensor, axis: int, align_corners: bool) -> Tensor:
    shape = resized_shape(axis, x.shape, target.shape)
    size, mode = (
        (*shape[1:axis], *shape[axis + 1 :]),
        ("linear", "bilinear", "trilinear")[x.ndim - 3],
    )
    large = TORCH.interpolate(x.movedim(axis, 1), size, None, mode, align_corners)
    return torch.movedim(large, 1, axis)


def _dice(loss: lx.DiceLoss, p: Tensor, t: Tensor) -> Tensor:
    shape = (*p.shape[: loss.per_sample], -1, p.shape[-1])
    overlap = (p * t).reshape(shape).sum(-2)
    error = (loss.alpha * p * (1 - t) + loss.beta * t * (1 - p)).reshape(shape).sum(-2)
    return torch.div(2 * error, 2 * error + 2 * overlap + loss.smooth)


def _over_classes(
    loss: lx.NLLLoss
    | lx.CrossEntropyLoss
    | lx.LinearCrossEntropyLoss
    | lx.SoftmaxFocalLoss
    | lx.DiceLoss,
    x: Tensor,
    target: Tensor,
    axis: int,
    weight: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    labelled = target.ndim < x.ndim or isinstance(loss, lx.NLLLoss)
    x, classes = x.movedim(axis, -1), x.shape[axis]
    weight = x.new_ones(classes) if weight is None else weight.to(x.dtype)
    if labelled:
        kept = (target != loss.ignore_index)[..., None]
        t = ((target[..., None] == torch.arange(classes, device=x.device)) & kept).to(x.dtype)
        counts = (weight * t).sum(-1)
    else:
        t, kept, counts = (
            target.movedim(axis, -1).to(x.dtype),
            x.new_ones(1, dtype=torch.bool),
            None,
        )
    x = torch.where(kept, x, 0)
    log_p = x if isinstance(loss, lx.NLLLoss) else x.log_softmax(-1)
    match loss:
        case lx.DiceLoss():
            return _dice(loss, (x.sigmoid() if loss.sigmoid else log_p.exp()) * kept, t), None
        case lx.SoftmaxFocalLoss(gamma=gamma):
            return -_times(weight * t, _power(1 - log_p.exp(), gamma) * log_p).sum(-1), counts
        case lx.NLLLoss():
            return -_times(weight * t, log_p).sum(-1), counts
    t = t * (1 - loss.label_smoothing) + kept.to(x.dtype) * (loss.label_smoothing / classes)
    items = -_times(weight * t, log_p).sum(-1)
    if loss.z_loss:
        items = items + loss.z_loss * (1 if counts is None else counts) * x.logsumexp(-1) ** 2
    return items, counts


def pool_in_torch(
    table: Tensor, mode: str, ids: Tensor, offsets: Tensor | None, weights: Tensor | None
) -> Tensor:
    """One feature of a `Tables`."""
    table, ids = table.to(torch.promote_types(table.dtype, torch.float32)), ids.long()
    if offsets is None and ids.ndim == 1:
        ids, weights = ids[:, None], None if weights is None else weights[:, None]
    starts = None if offsets is None else offsets.long()
    bag: Callable[..., Tensor] = TORCH.embedding_bag
    if weights is None:
        return bag(ids, table, starts, mode=mode)
    weights = weights.to(table.dtype)
    pooled = bag(ids, table, starts, mode="sum", per_sample_weights=weights)
    if mode == "mean":
        one = table.new_ones(1, 1)
        total = bag(ids * 0, one, starts, mode="sum", per_sample_weights=weights)
        pooled = pooled / torch.where(total == 0, 1, total)
    return pooled


def _unknown(loss: lx.Loss) -> TypeError:
    return TypeError(f"{type(loss).__name__} has no form in torch's operators, for export")
