"""What the losses' exported forms are written with.

An exported form is a loss in torch's own operators, for programs that must run without lossext and
for tensors that the kernels cannot read. It is exact to rounding on ordinary values, and lacks some
of the kernels' limits at infinite values. A value outside the loss's domain reaches it as NaN. It
uses tensors' methods and `ops`, which is `torch.nn.functional`, so that nothing here imports torch.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor as Tensor
else:
    Tensor = Any

Ops: TypeAlias = Any


class Counted(NamedTuple):
    """The items' values, and what each adds to the divisor of the mean."""

    values: Tensor
    counts: Tensor


def weighted(weight: Tensor, x: Tensor) -> Tensor:
    """weight * x, but 0 for a weight of 0, whatever x holds."""
    return weight * x.where((weight != 0) | x.isfinite(), 0)


def softplus(ops: Ops, x: Tensor) -> Tensor:
    """log(1 + e^x)."""
    log_sigmoid: Tensor = ops.logsigmoid(-x)
    return -log_sigmoid


def power(x: Tensor, exponent: float) -> Tensor:
    """x^exponent for x >= 0, with a finite gradient at 0."""
    is_zero = x == 0
    return (x.where(~is_zero, 1) ** exponent).where(~is_zero, float(exponent == 0))


def binary_cross_entropy(ops: Ops, x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """-positive log sigmoid(x) - negative log sigmoid(-x)."""
    return weighted(positive, softplus(ops, -x)) + weighted(negative, softplus(ops, x))


def resized(ops: Ops, x: Tensor, shape: tuple[int, ...], axis: int, align_corners: bool) -> Tensor:
    """x interpolated linearly to `shape`, which has the same samples and classes."""
    size = *shape[1:axis], *shape[axis + 1 :]
    mode = ("linear", "bilinear", "trilinear")[x.ndim - 3]
    large: Tensor = ops.interpolate(x.movedim(axis, 1), size, None, mode, align_corners)
    return large.movedim(1, axis)


class ClassRows(NamedTuple):
    """The arrays of a loss over classes, with the classes along the last axis."""

    x: Tensor  # 0 where an item is ignored
    t: Tensor  # probabilities; one-hot for labels, and 0 where an item is ignored
    kept: Tensor  # 1 or 0, with a class axis of length 1
    weight: Tensor  # of each class
    counts: Tensor  # each item's share of the mean's divisor

    @classmethod
    def of(
        cls, x: Tensor, target: Tensor, axis: int, ignore_index: int, weight: Tensor | None = None
    ) -> "ClassRows":
        """`target` holds labels, or probabilities if it has the shape of x."""
        classes = x.shape[axis]
        if target.ndim == x.ndim and target.shape[axis] == 1 != classes:
            target = target.squeeze(axis)
        has_labels, x = target.ndim < x.ndim, x.movedim(axis, -1)
        weight = x.new_ones(classes) if weight is None else weight.to(x.dtype)
        if not has_labels:
            ones = x.new_ones(x.shape[:-1])
            return cls(x, target.movedim(axis, -1).to(x.dtype), ones[..., None], weight, ones)
        labels = target.long()[..., None]
        kept = labels != ignore_index
        # Unlike a comparison, scatter refuses a label that is out of range.
        t = x.new_zeros(x.shape).scatter(-1, labels.where(kept, 0), kept.to(x.dtype))
        return cls(x.where(kept, 0), t, kept.to(x.dtype), weight, (weight * t).sum(-1))

    def cross_entropy(self, label_smoothing: float, z_loss: float) -> Counted:
        """-sum_c w_c t_c log p_c + z logsumexp(x)^2."""
        t = self.t * (1 - label_smoothing) + self.kept * (label_smoothing / self.x.shape[-1])
        values = -weighted(self.weight * t, self.x.log_softmax(-1)).sum(-1)
        if z_loss:
            values = values + z_loss * self.counts * self.x.logsumexp(-1) ** 2
        return Counted(values, self.counts)
