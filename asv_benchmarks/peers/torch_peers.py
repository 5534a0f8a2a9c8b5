"""torch, eager and compiled, FBGEMM, and the memory limit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from benchmarks.embedding_workloads import BAG, LR, EmbeddingWorkload
from benchmarks.loss_workloads import LossWorkload, not_nan
from benchmarks.sampled_workloads import TwoTowers

from .table_peers import fbgemm_bags

Call = Callable[[], Any]
Tensor = torch.Tensor


def tensor(array: np.ndarray) -> Tensor:
    """A copy in torch's own memory, with the same layout."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array).clone()


def _focal(x: Tensor, t: Tensor) -> Tensor:
    p = x.sigmoid()
    cost = F.binary_cross_entropy_with_logits(x, t, reduction="none")
    return ((0.75 - 0.5 * t) * (p + t - 2 * p * t) ** 2 * cost).mean()


def _softmax_focal(x: Tensor, t: Tensor) -> Tensor:
    cost = F.cross_entropy(x, t, reduction="none")
    return ((1 - (-cost).exp()) ** 2 * cost).mean()


def _dice(x: Tensor, t: Tensor) -> Tensor:
    p, hot = x.softmax(1), torch.zeros_like(x).scatter_(1, t[:, None], 1)
    overlap, size = (p * hot).sum((0, 2, 3)), p.sum((0, 2, 3)) + hot.sum((0, 2, 3))
    return (1 - (2 * overlap + 1e-5) / (size + 1e-5)).mean()


def _tweedie(x: Tensor, t: Tensor, power: float = 1.5) -> Tensor:
    if power == 1.5:
        return 2 * ((h := (0.5 * x).exp()) + t / h - 2 * t.sqrt()).mean()
    a, b = 2 - power, power - 1
    return ((a * x).exp() / a + t * (-b * x).exp() / b - t**a / (a * b)).mean()


# Losses that torch lacks.
_COMPOSED: dict[str, Callable[..., Tensor]] = {
    "PinballLoss": lambda x, t: 0.5 * F.l1_loss(x, t),
    "LogCoshLoss": lambda x, t: (x - t).cosh().log().mean(),
    "TweedieLoss": _tweedie,
    "SigmoidFocalLoss": _focal,
    "SoftmaxFocalLoss": _softmax_focal,
    "DiceLoss": _dice,
    "LinearCrossEntropyLoss": lambda x, w, t: F.cross_entropy(F.linear(x, w), t),
    "DistillationLoss": lambda x, t: F.kl_div(
        x.log_softmax(1), t.log_softmax(1), reduction="batchmean", log_target=True
    ),
}


def resized_cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    return F.cross_entropy(F.interpolate(x, t.shape[1:], mode="bilinear"), t)


def _monai_dice_ce(sigmoid: bool) -> Callable[..., Tensor]:
    """After `interpolate`. For one channel, MONAI's cross-entropy is the binary one."""
    from monai.losses import DiceCELoss

    loss = DiceCELoss(sigmoid=sigmoid, softmax=not sigmoid, to_onehot_y=not sigmoid)
    return lambda x, t: loss(
        F.interpolate(x, t.shape[-2:], mode="bilinear"), t if sigmoid else t[:, None]
    )


def _function(workload: LossWorkload, nn: Any) -> Callable[..., Tensor]:
    if formula := workload.options.get("formula"):
        return lambda x, t: formula(x, t, torch).mean()
    if workload.plus:
        return _monai_dice_ce("sigmoid" in workload.options)
    if workload.options.get("resize"):  # in the layout that is faster for torch
        return lambda x, t: resized_cross_entropy(
            x.contiguous(memory_format=torch.channels_last), t
        )
    if workload.options.get("sigmoid"):
        from monai.losses import DiceLoss

        return DiceLoss(sigmoid=True, batch=True)
    if workload.loss in _COMPOSED:
        return partial(_COMPOSED[workload.loss], **workload.options)
    options = workload.options | ({"reduction": "none"} if workload.weights else {})
    if "weight" in options:
        options["weight"] = tensor(options["weight"]).float()
    module = getattr(nn, workload.loss)(**options)
    if workload.weights:
        clean = torch.nan_to_num if workload.weights is not_nan else lambda t: t
        return lambda x, t, weights: (module(x, clean(t)) * weights).sum() / weights.sum()
    if type(module) is torch.nn.NLLLoss:  # whose backward pass refuses channels-last
        return lambda x, t: module(x.contiguous(), t)
    return module


def torch_loss(
    workload: LossWorkload, arrays: list[np.ndarray], compiled: bool = False, nn: Any = torch.nn
) -> Call | None:
    x, *others = map(tensor, arrays)
    leaves = [each.requires_grad_() for each in [x, *others][: len(workload.wrt or "x")]]
    loss = _function(workload, nn)
    if workload.second:
        if compiled:
            return None  # torch.compile has no double backward
        # Only the second pass is timed, which favours torch: ours starts from the arrays.
        one = torch.ones((), requires_grad=True)
        (gradient,) = torch.autograd.grad(loss(x, *others[:-1]), x, one, create_graph=True)
        return lambda: torch.autograd.grad(
            gradient, (one, x), others[-1], retain_graph=True, materialize_grads=True
        )
    # Compiled, torch 2.13's multilabel margin gives other numbers than its eager one.
    if compiled and workload.loss != "MultiLabelMarginLoss":
        torch.compiler.reset()
        eager = loss
        loss = torch.compile(lambda *tensors: eager(*tensors), dynamic=False)
    ones = torch.ones_like(loss(x, *others))

    def call() -> tuple[Tensor, ...]:
        value = loss(x, *others)
        return value, *torch.autograd.grad(value, leaves, ones)

    return call


def memory_limit(arrays: list[np.ndarray], out: np.ndarray) -> Call:
    """A threaded loop that only reads the full-size arrays and writes `out`."""
    full = [
        torch.from_numpy(array)
        for array in arrays
        if array.shape == out.shape and array.dtype == out.dtype
    ]
    loop, written = (torch.neg, torch.add, torch.addcmul)[len(full) - 1], torch.from_numpy(out)
    return lambda: loop(*full, out=written)


def torch_embedding(workload: EmbeddingWorkload, arrays: list[np.ndarray]) -> Call | None:
    if workload.job == "RowwiseAdagrad":
        return None
    batches, (upstream, table) = workload.fresh(arrays[0], tensor), map(tensor, arrays[1:])
    if workload.job == "backward":
        backward = torch.ops.aten.embedding_sparse_backward
        return lambda: [
            backward(upstream, next(batches), workload.rows, -1, False).coalesce().values()
        ]
    if workload.job == "bag":
        return lambda: [F.embedding_bag(next(batches), table, mode="sum")]
    optimizer = getattr(torch.optim, workload.job)([table.requires_grad_()], lr=LR)

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        pooled = F.embedding_bag(next(batches), table, mode="sum", sparse=True)
        pooled.backward(upstream)
        optimizer.step()
        return [pooled, table]

    return step


def fbgemm_embedding(workload: EmbeddingWorkload, arrays: list[np.ndarray]) -> Call | None:
    if workload.fbgemm_target is None:
        return None
    upstream, start = map(tensor, arrays[1:])
    bags = fbgemm_bags([(workload.rows, workload.width)], workload.job)
    table = bags.split_embedding_weights()[0].copy_(start)
    batches, offsets = (
        workload.fresh(arrays[0].ravel(), tensor),
        torch.arange(0, workload.count + 1, BAG),
    )

    def step() -> list[Tensor]:
        pooled = bags(next(batches), offsets)
        pooled.backward(upstream)
        return [pooled, table]

    return step


def torch_towers(workload: TwoTowers, arrays: list[np.ndarray], compiled: bool) -> Call:
    """Every row is a negative, so the target keeps its own column and no hit needs a mask."""
    queries, items, target = map(tensor, arrays[:3])

    def loss(queries: Tensor, items: Tensor) -> Tensor:
        return F.cross_entropy(queries / workload.temperature @ items.T, target)

    torch.compiler.reset()
    loss = torch.compile(loss, dynamic=False) if compiled else loss
    leaves = queries.requires_grad_(), items.requires_grad_()
    return lambda: [value := loss(*leaves), *torch.autograd.grad(value, leaves)]
