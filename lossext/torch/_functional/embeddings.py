"""torch's embedding functions."""

from operator import index

import torch
from torch import Tensor

from .._bridge.autograd import apply
from .._bridge.embeddings import Pooling, renorm_operator
from .arguments import check_whole
from .routing import ForTorch, drop_in


def _padding_row(padding_idx: int | None, rows: int, error: type[Exception]) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < max(rows, 1):
        raise error(f"padding_idx {padding_idx} is out of bounds for a table of {rows} rows")
    return None if padding_idx is None or not rows else index(padding_idx) % rows


def _renorm(weight: Tensor, indices: Tensor, max_norm: float | None, norm_type: float) -> None:
    if max_norm is not None:
        table = weight.detach()
        renorm_operator(table, indices, float(max_norm), float(norm_type))
        torch.autograd.graph.increment_version(table)


def _check_table(weight: Tensor, max_norm: float | None, norm_type: float) -> None:
    if not weight.is_floating_point() or not (max_norm is None or norm_type > 0 <= max_norm):
        raise ForTorch


@drop_in
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    _check_table(weight, max_norm, norm_type)
    if weight.ndim != 2:
        raise RuntimeError(f"weight must be 2-D, not of shape {tuple(weight.shape)}")
    padding = _padding_row(padding_idx, weight.shape[0], AssertionError)
    check_whole("input", input)
    _renorm(weight, input, max_norm, norm_type)
    how = Pooling(
        mode="lookup",
        include_last_offset=False,
        padding=padding,
        rows=weight.shape[0],
        by_frequency=bool(scale_grad_by_freq),
        sparse=bool(sparse),
    )
    return apply(how, weight, None, input, None)


def _check_bags(input: Tensor, offsets: Tensor | None, weights: Tensor | None) -> None:
    if weights is not None and weights.shape != input.shape:
        raise ValueError(
            f"per_sample_weights must have the input's shape {input.shape}, not {weights.shape}"
        )
    if not (input.ndim == 2 if offsets is None else input.ndim == offsets.ndim == 1):
        given = "no offsets" if offsets is None else f"offsets of shape {tuple(offsets.shape)}"
        raise ValueError(
            "input must be 1-D with 1-D offsets or 2-D without, "
            f"not of shape {tuple(input.shape)} with {given}"
        )
    check_whole("input", input)
    if offsets is not None:
        check_whole("offsets", offsets)


@drop_in
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    _check_table(weight, max_norm, norm_type)
    if weight.ndim != 2:
        raise ValueError(f"weight must be 2-D, not of shape {tuple(weight.shape)}")
    _check_bags(input, offsets, per_sample_weights)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and scale_grad_by_freq:
        raise ValueError("scale_grad_by_freq needs mode 'sum' or 'mean'")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights need mode 'sum', not {mode!r}")
    include_last = bool(include_last_offset) and offsets is not None
    if offsets is not None and include_last and not offsets.shape[0]:
        raise RuntimeError("include_last_offset needs at least one offset")
    padding = _padding_row(padding_idx, weight.shape[0], RuntimeError)
    if max_norm is not None:
        _renorm(weight, input, max_norm, norm_type)
        if mode == "max":
            # Its backward pass reads the rows, which the next call's max_norm may change.
            rows = embedding(input, weight, padding, sparse=sparse).flatten(0, -2)
            positions = torch.arange(1, input.numel() + 1, device=input.device).view(input.shape)
            input = positions if padding is None else positions.masked_fill(input == padding, 0)
            weight, padding, sparse = torch.nn.functional.pad(rows, (0, 0, 1, 0)), 0, False
    how = Pooling(
        mode=mode,
        include_last_offset=include_last,
        padding=padding,
        rows=weight.shape[0],
        by_frequency=bool(scale_grad_by_freq),
        sparse=bool(sparse),
    )
    return apply(how, weight, per_sample_weights, input, offsets)
