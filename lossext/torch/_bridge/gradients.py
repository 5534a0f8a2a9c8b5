"""A parameter's gradient as rows, which is how the kernels see it."""

import math

import numpy as np
import torch
from torch import Tensor

from ..._core.arrays import Array
from ..._embeddings.lookup import embedding_backward
from ..._embeddings.sparse import SparseRows
from ..._kernels.embedding import grouping
from .internals import sparse_indices, sparse_values
from .tensors import DTYPES, to_array, to_tensor


def is_sparse_here(tensor: Tensor) -> bool:
    """Whether it is a sparse tensor that the kernels can read."""
    return tensor.is_sparse and tensor.is_cpu and tensor.dtype in DTYPES and tensor.sparse_dim() > 0


def as_matrix(tensor: Tensor, row_axes: int) -> tuple[int, int]:
    return math.prod(tensor.shape[:row_axes]), math.prod(tensor.shape[row_axes:])


def to_rows(tensor: Tensor, row_axes: int) -> SparseRows:
    """The first `row_axes` number the rows; for a sparse tensor they are its sparse axes."""
    rows, width = shape = as_matrix(tensor, row_axes)
    if not tensor.is_sparse:
        return SparseRows(np.arange(rows), to_array(tensor.reshape(shape)), shape)
    indices = to_array(sparse_indices(tensor))
    flat: Array = indices[0]
    if row_axes > 1:
        flat = np.ravel_multi_index(tuple(indices), tensor.shape[:row_axes])
    flat, values = (
        np.ascontiguousarray(flat),
        to_array(sparse_values(tensor)).reshape(len(flat), width),
    )
    # Autograd drops the flag that marks a gradient as coalesced, so look at the rows.
    if grouping.first_unsorted(flat, rows) < 0:
        return SparseRows(flat, values, shape)
    return embedding_backward(values, flat, rows)


def from_rows(rows: SparseRows, shape: tuple[int, ...], row_axes: int) -> Tensor:
    """A coalesced sparse tensor."""
    indices = rows.indices[None]
    if row_axes > 1:
        indices = np.array(np.unravel_index(rows.indices, shape[:row_axes]))
    values = rows.values.reshape(len(rows.indices), *shape[row_axes:])
    parts = to_tensor(indices), to_tensor(values), shape
    return torch.sparse_coo_tensor(*parts, device="cpu", is_coalesced=True, check_invariants=False)


def empty_sparse(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """What a sparse gradient looks like to torch.compile."""
    parts = like.new_empty((1, 0), dtype=torch.int64), like.new_empty((0, *shape[1:]))
    return torch.sparse_coo_tensor(*parts, shape, device=like.device, check_invariants=False)
