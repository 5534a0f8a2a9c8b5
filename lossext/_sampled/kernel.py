"""The kernel of the sampled losses."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from .._core.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Arrays,
    Shape,
    Shaped,
    as_indices,
    check_shape,
    float_type,
    precision_of,
)
from .._core.batch import Batch
from .._core.elementwise import in_c_order, scale_into
from .._core.kernel import Kernel
from .._core.matrices import NUMPY_PRODUCTS, MatrixProducts
from .._core.weights import total_sample_weight
from .._embeddings.lookup import as_table, check_ids
from .._embeddings.sparse import SparseRows, Spread, sum_by_row
from .._kernels.arrays.request import Request
from .._kernels.rowwise.tiles import RowFormula
from .._kernels.sampled import driver
from .._losses.signatures import OfSamples
from .scoring import Contributions, Scoring
from .shared import score_shared

_QUERY, _TABLE, _TARGET, _NEGATIVES, _BIAS = range(5)


class SampledKernel(Kernel):
    names: tuple[str, ...] = OfSamples._names
    formula: RowFormula
    temperature: float = 1.0
    log_q: Array | None = None
    products: MatrixProducts = NUMPY_PRODUCTS
    sparse_derivatives: tuple[int, ...] = (_TABLE,)

    second_order = False
    costly_value = True

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        return arrays[_QUERY].shape[:1]

    def new_derivative(self, array: Array, index: int) -> Array:
        if index in self.sparse_derivatives:
            return cast(Array, SparseRows([], np.empty((0, array.shape[1])), array.shape))
        return super().new_derivative(array, index)

    def scoring(
        self, items: int, table: Array, target: Array, negatives: Array, bias: Array | None
    ) -> Scoring:
        """Check the shapes. The ids' values are left to the caller."""
        check_shape("target", as_indices("target", target), (items,))
        if (
            as_indices("negatives", negatives).shape[:-1] not in ((items,), ())
            or not negatives.ndim
        ):
            raise ValueError(
                f"negatives must have shape ({items}, K), or (K,) if the items share them, "
                f"not {negatives.shape}"
            )
        for name, array in (("bias", bias), ("log_q", self.log_q)):
            if array is not None:
                check_shape(
                    f"{name}, with one entry for each row of weight,", array, table.shape[:1]
                )
        return Scoring(self.formula, table, target, negatives, bias, self.log_q, self.temperature)

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        query, table = arrays[_QUERY], as_table(arrays[_TABLE])
        if query.ndim != 2 or query.shape[1] != table.shape[1]:
            raise ValueError(
                f"query must have shape (items, {table.shape[1]}), the width of weight, "
                f"not {query.shape}"
            )
        scoring = self._scoring(arrays)
        total = total_sample_weight(weight, query.shape[:1])
        for name, ids in (("target", scoring.target), ("negatives", scoring.negatives)):
            if weight is not None and (name == "target" or ids.ndim == 2):
                ids = np.where(in_c_order(weight, FLOAT64) != 0, ids.T, 0).T
            check_ids(name, ids, len(table))
        like = np.broadcast_to(0, query.shape[:1])
        return Batch(
            arrays, precision_of(query), like, weight, total, discrete=(_TARGET, _NEGATIVES)
        )

    def compute(self, batch: Batch, request: Request) -> float:
        scoring = self._scoring(batch.arrays)
        queries = in_c_order(batch.arrays[_QUERY], FLOAT64 if request.in_float64 else FLOAT32)
        out, grad_table, _, _, grad_bias = (*request.gradients, *[None] * 5)[:5]
        grad_query = out
        if out is not None and not (out.dtype == queries.dtype and out.flags.carray):
            grad_query = np.empty_like(queries)
        if scoring.negatives.ndim == 1:
            value, parts = score_shared(scoring, request, queries, grad_query, self.products)
        else:
            value, parts = _score_own(scoring, request, queries, grad_query)
        if out is not None and grad_query is not None and grad_query is not out:
            scale_into(1.0, grad_query, out)
        if grad_table is not None:
            _fill(grad_table, _sum_rows(parts.vectors, parts.rows, scoring.table, parts.spread))
        if grad_bias is not None:
            column = batch.arrays[_BIAS][:, None]
            _fill(
                grad_bias[:, None],
                _sum_rows(parts.grad_dots[..., None], parts.rows, column, Spread()),
            )
        return value

    def _scoring(self, arrays: Arrays) -> Scoring:
        bias = arrays[_BIAS] if len(arrays) > _BIAS else None
        query, table, target, negatives = arrays[:_BIAS]
        return self.scoring(len(query), table, target, negatives, bias)


def _score_own(
    scoring: Scoring, request: Request, queries: Array, grad_query: Array | None
) -> tuple[float, Contributions]:
    scores = len(queries) * (1 + scoring.negatives.shape[1])
    (items, rows), grad_dots = np.empty((2, scores), np.int64), np.empty(scores, queries.dtype)
    value = driver.evaluate(scoring, request, queries, items, rows, grad_dots, grad_query)
    return value, Contributions(rows, queries, Spread(source=items, share=grad_dots), grad_dots)


def _sum_rows(vectors: Array, rows: Array, table: Array, spread: Spread) -> SparseRows:
    found = sum_by_row(vectors, rows, len(table) + 1, len(table), float_type(table), spread=spread)
    found.shape = table.shape
    return found


def _fill(out: Array | SparseRows, gradient: SparseRows) -> None:
    if isinstance(out, SparseRows):
        out.indices, out.values = gradient.indices, gradient.values
    else:
        out[...] = np.zeros((), out.dtype)
        out[gradient.indices] = gradient.values
