"""Losses over sequences."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.arrays import (
    FLOAT64,
    Array,
    Arrays,
    Shape,
    Shaped,
    as_indices,
    element,
    index_error,
    precision_of,
)
from .._core.batch import Batch
from .._core.checks import check_integer
from .._core.kernel import Kernel
from .._core.weights import total_sample_weight
from .._kernels.arrays.request import Request
from .._kernels.embedding import grouping
from .._kernels.rowwise import ctc
from . import options
from .exported import Ops, Tensor
from .signatures import OfSequences


class Alignment(NamedTuple):
    """The labels of a batch of sequences. Each array is contiguous int64."""

    labels: Array  # flat
    starts: Array  # of each sequence's labels
    label_counts: Array
    lengths: Array  # in time steps; -1 for a masked sequence


class SequenceBatch(Batch):
    alignment: Alignment


class CTCKernel(Kernel):
    name: str = "CTCLoss"
    names: tuple[str, ...] = OfSequences._names
    blank: int
    zero_infinity: bool
    per_label: bool  # divide each loss by its number of labels
    takes_blank_label: bool = False  # as torch does

    second_order = False

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        scores, targets = arrays[0], as_indices("targets", arrays[1])
        if scores.ndim not in (2, 3):
            raise ValueError(f"log_probs must be (time, batch, classes), not {scores.shape}")
        shape, classes = scores.shape[1:-1], scores.shape[-1]
        if self.blank >= classes:
            raise ValueError(f"blank is {self.blank}, but log_probs has {classes} classes")
        total = total_sample_weight(weight, shape)
        lengths = _lengths("input_lengths", arrays[2], shape, len(scores))
        if targets.ndim == 0 or targets.shape[:-1] not in ((), (len(lengths),)):
            raise ValueError(
                f"targets must be 1-D or ({len(lengths)}, longest), not {targets.shape}"
            )
        counts = _lengths("target_lengths", arrays[3], shape, targets.shape[-1])
        if targets.ndim == 2 or not shape:
            sizes = np.full_like(counts, targets.shape[-1])
        elif counts.sum() == len(targets):
            sizes = counts
        else:
            raise ValueError(
                f"target_lengths sum to {counts.sum()}, but targets holds {len(targets)} labels"
            )
        if weight is not None:
            masked = np.broadcast_to(weight == 0, shape).ravel()
            lengths[masked] = -1
        alignment = Alignment(grouping.as_int64(targets), sizes.cumsum() - sizes, counts, lengths)
        self._check_labels(targets, alignment, classes)
        precision, like = precision_of(scores), np.empty(shape)
        batch = SequenceBatch(arrays, precision, like, weight, total, discrete=(1, 2, 3))
        batch.alignment = alignment
        return batch

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        return arrays[0].shape[1:-1]

    def _check_labels(self, targets: Array, alignment: Alignment, classes: int) -> None:
        labels, starts, counts, lengths = alignment
        odd = (labels < 0) | (labels >= classes)
        if not self.takes_blank_label:
            odd |= labels == self.blank
        positions = np.flatnonzero(odd)
        owners = np.searchsorted(starts, positions, "right") - 1
        bad = positions[(positions - starts[owners] < counts[owners]) & (lengths[owners] >= 0)]
        if not len(bad):
            return
        index = tuple(map(int, np.unravel_index(bad[0], targets.shape)))
        if labels[bad[0]] != self.blank:
            raise index_error("Target", "targets", targets, index, f"{classes} classes")
        position = element("targets", targets, index)[1]
        raise ValueError(f"a label cannot be the blank, but {position} is {self.blank}")

    def compute(self, batch: Batch, request: Request) -> float:
        assert isinstance(batch, SequenceBatch)
        scores, out = batch.arrays[0], request.gradients[0] if request.gradients else None
        if not batch.shape:
            scores, out = scores[:, None], None if out is None else out[:, None]
        counts = batch.alignment.label_counts
        weight = np.ones(len(counts)) / (counts.clip(1) if self.per_label else 1)
        if request.weight is not None:
            weight *= request.weight.astype(FLOAT64)
        upstream = request.scale * (
            1 if request.upstream is None else request.upstream.astype(FLOAT64)
        )
        losses = np.empty(len(counts))
        with np.errstate(all="ignore"):
            ctc.evaluate(
                scores,
                batch.alignment,
                weight * upstream,
                out,
                losses,
                blank=self.blank,
                zero_infinity=self.zero_infinity,
            )
            losses *= weight
            if request.values is not None:
                request.values[...] = losses.reshape(batch.shape)
            return float((losses / request.divisor).sum())


class CTCLoss(OfSequences):
    r"""Connectionist temporal classification, for labels that are not aligned with the time steps.

    .. math:: \ell = -\log \sum_{\pi \in \text{alignments}} \prod_s p_s(\pi_s)

    An alignment gives each time step s a class, and spells the labels once its repeats and blanks
    are removed. The mean first divides each loss by its number of labels, if it has any.

    The gradient is the true one, whether or not `log_probs` is normalised. There are first
    derivatives only.

    **Arrays.** `log_probs` is (time, batch, classes), or (time, classes) for one sequence.
    `targets` holds the labels, padded to (batch, longest) or concatenated. `input_lengths` and
    `target_lengths`, each (batch,), count each sequence's time steps and labels.

    Parameters
    ----------
    blank : int
        The class that stands for no label.
    zero_infinity : bool
        Whether labels that no alignment fits give 0, and not infinity with a NaN gradient.

    References
    ----------
    Graves et al., "Connectionist Temporal Classification", 2006.

    Examples
    --------
    >>> log_probs = numpy.log(numpy.full((2, 1, 2), 0.5))  # 3 of the 4 paths spell [1]
    >>> print(lossext.CTCLoss()(log_probs, [[1]], [2], [1]).round(4))
    0.2877
    """

    blank: int = options.option(0, partial(check_integer, low=0))
    zero_infinity: bool = options.flag(False)

    _link = None

    def _make_kernel(self) -> CTCKernel:
        per_label = self.reduction == "mean"
        return CTCKernel(blank=self.blank, zero_infinity=self.zero_infinity, per_label=per_label)

    def _exported(
        self,
        ops: Ops,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor,
        target_lengths: Tensor,
    ) -> Tensor:
        labels = targets, input_lengths, target_lengths, self.blank, "none"
        values: Tensor = ops.ctc_loss(log_probs, *labels, self.zero_infinity)
        # torch's gradient has exp(log_probs) added to it. A term of value 0 takes that away.
        steps = log_probs.new_ones(log_probs.shape[:-1]).long().cumsum(0)
        read = steps <= input_lengths.to(log_probs.device)
        if self.zero_infinity:
            read = read & ops.ctc_loss(log_probs.detach(), *labels).isfinite()
        kept = log_probs.where(read[..., None], 0)
        excess = (kept.detach().exp() * kept).nan_to_num(0, 0, 0).sum((0, -1))
        values = values - (excess - excess.detach())
        return values / target_lengths.clamp(min=1) if self.reduction == "mean" else values


def _lengths(name: str, given: Array, shape: Shape, most: int) -> Array:
    if given.shape != shape and not (shape == () and given.shape == (1,)):
        raise ValueError(f"{name} must have shape {shape}, not {given.shape}")
    lengths = grouping.as_int64(as_indices(name, given))
    bad = (lengths < 0) | (lengths > most)
    if bad.any():
        value, position = element(name, given, (int(bad.argmax()),))
        raise ValueError(
            f"{name} must be whole numbers from 0 to {most}, but {position} is {value}"
        )
    return lengths
