"""The textbook formulas, and torch's nearest calls.

Each is written over a module `m` of elementary functions, so that it runs in float64 (numpy), in
many digits (mpmath) and, for a loss that torch lacks, under autograd. Classes lie along the last
axis, and labels are one-hot.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F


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


def softmax_focal(m, x, t, w=1, gamma=2):
    if x.shape[-1] == 1:  # p is 1, where the power's slope is infinite and the loss's is 0
        return (0 * (x * t) ** 2).sum(-1)
    log_p = x - log_sum_exp(m, x)
    return -(constant(m, w) * t * (1 - m.exp(log_p)) ** gamma * log_p).sum(-1)


def dice(m, x, t, smooth=1e-5, kept=1, sigmoid=False, per_sample=False, alpha=0.5, beta=0.5):
    p = (1 / (1 + m.exp(-x)) if sigmoid else m.exp(x - log_sum_exp(m, x))) * kept
    shape = (*x.shape[:per_sample], -1, x.shape[-1])
    tp, fp, fn = (part.reshape(shape).sum(-2) for part in (p * t, p * (1 - t), (1 - p) * t))
    return 1 - (2 * tp + smooth) / (2 * tp + 2 * alpha * fp + 2 * beta * fn + smooth)


def multi_margin(m, x, t, p=1, margin=1, w=1):
    gaps = hinge(m, margin + x - (x * t).sum(-1)[..., None])
    return ((1 - t) * gaps**p).sum(-1) * (constant(m, w) * t).sum(-1) / x.shape[-1]


def multilabel_margin(m, x, listed):
    listed = np.asarray(listed)
    before_end = (listed >= 0).cumprod(-1)[..., None]
    counts = (before_end * (listed[..., None] == np.arange(x.shape[-1]))).sum(-2)
    pairs = constant(m, counts[..., :, None] * (counts == 0)[..., None, :])
    return (pairs * hinge(m, 1 - x[..., :, None] + x[..., None, :])).sum(-1).sum(-1) / x.shape[-1]


def multilabel_soft_margin(m, x, t, w=1):
    return (w * bce_with_logits(m, x, t)).sum(-1) / x.shape[-1]


def cosine_embedding(m, a, b, t, margin=0):
    eps = float(np.float32(1e-12))
    cos = (a * b).sum(-1) / (((a * a).sum(-1) + eps) * ((b * b).sum(-1) + eps)) ** 0.5
    return (t == 1) * (1 - cos) + (t == -1) * hinge(m, cos - margin)


def triplet_margin(m, anchor, positive, negative, margin=1, p=2, eps=1e-6, swap=False):
    def distance(a, b):
        return np.linalg.norm(a - b + eps, p, axis=-1)

    far = distance(anchor, negative)
    far = np.minimum(far, distance(positive, negative)) if swap else far
    return hinge(m, margin + distance(anchor, positive) - far)


def constant(m, array):
    return torch.as_tensor(array) if m is torch else array


def by_rows(function):
    """torch's function of a matrix, for any number of leading axes."""

    def call(x, *others, **options):
        rows = [a.reshape(-1, *a.shape[x.ndim - 1 :]) for a in (x, *others)]
        return function(*rows, **options).reshape(x.shape[:-1])

    return call
