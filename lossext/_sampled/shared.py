"""Scoring against shared negatives, by matrix products on a chunk of items at a time."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, Array, DType
from .._core.elementwise import in_c_order, multiply, scale_into
from .._core.matrices import MatrixProducts
from .._embeddings.sparse import Spread, in_int64
from .._kernels.arrays.request import Labels, Order, Request
from .._kernels.embedding import lookup
from .._kernels.rowwise import driver
from .._kernels.sampled import products as kernel
from .._kernels.sampled import shared
from .scoring import Contributions, Scoring

_CHUNK = 2**20  # scores, which stay in the cache from one product to the next
_FEWEST_ITEMS = 64  # in a chunk; fewer would make the products slow


class _Float32Products(MatrixProducts):
    def set(self, out: Array, a: Array, b: Array) -> None:
        kernel.multiply(out, a, b, False)

    def add(self, out: Array, a: Array, b: Array) -> None:
        kernel.multiply(out, a, b, True)


class Rows(NamedTuple):
    """Some rows of the table, in contiguous arrays."""

    ids: Array
    vectors: Array
    shift: Array  # what each adds to its scores

    def part(self, chunk: slice) -> "Rows":
        return Rows(self.ids[chunk], self.vectors[chunk], self.shift[chunk])


def _gather(scoring: Scoring, ids: Array, dtype: DType) -> Rows:
    vectors = np.empty((len(ids), scoring.table.shape[1]), dtype)
    lookup.gather(scoring.table, ids, vectors)
    bias, log_q, shift = np.zeros((3, len(ids)))
    for entries, out in ((scoring.bias, bias), (scoring.log_q, log_q)):
        if entries is not None:
            lookup.gather(entries[:, None], ids, out[:, None])
    shared.find_shifts(bias, log_q, scoring.temperature, shift)
    return Rows(ids, vectors, in_c_order(shift, dtype))


def _kept_items(request: Request, items: int) -> Array:
    """An item of weight 0 stays out of the products, where its NaN would reach the others."""
    if request.weight is None:
        return np.arange(items)
    return np.flatnonzero(np.broadcast_to(in_c_order(request.weight, FLOAT64), items))


def _chunk_request(request: Request, items: int, at: Array, scores: Array) -> Request:
    def part(array: Array | None) -> Array | None:
        return None if array is None else np.broadcast_to(array, items)[at]

    return request.replace(
        weight=part(request.weight),
        upstream=part(request.upstream),
        values=part(request.values),
        gradients=(scores,) if request.order is Order.GRADIENT else (),
    )


@np.errstate(all="ignore")
def score_shared(
    scoring: Scoring,
    request: Request,
    queries: Array,
    grad_query: Array | None,
    products: MatrixProducts,
) -> tuple[float, Contributions]:
    """Dividing the queries by the temperature first makes their dot products scores."""
    kept, dtype, inverse = (
        _kept_items(request, len(queries)),
        queries.dtype,
        1 / scoring.temperature,
    )
    targets = _gather(scoring, in_int64(scoring.target)[kept], dtype)
    negatives = _gather(scoring, in_int64(scoring.negatives), dtype)
    scaled, classes = queries[kept], 1 + len(negatives.ids)
    scale_into(inverse, scaled, scaled)
    ids = np.concatenate([targets.ids, negatives.ids])
    columns = np.ascontiguousarray(negatives.vectors.T)
    if dtype == FLOAT32 and len(columns):
        products = _Float32Products()
    sums = _Sums(request, products, len(kept), negatives)
    per_chunk = max(_CHUNK // classes, _FEWEST_ITEMS)
    buffer, value = np.empty((min(per_chunk, len(kept)), classes), dtype), 0.0
    if request.values is not None:
        request.values.fill(0)
    for start in range(0, len(kept), per_chunk):
        chunk = slice(start, min(start + per_chunk, len(kept)))
        at, scores = kept[chunk], buffer[: chunk.stop - start]
        products.set(scores[:, 1:], scaled[chunk], columns)
        shared.finish_scores(scores, scaled[chunk], targets.part(chunk), negatives)
        own = _chunk_request(request, len(queries), at, scores)
        labels = Labels(np.broadcast_to(0, len(at)), classes, None, None)
        value += driver.evaluate(scoring.formula, (scores,), 1, own, labels=labels)
        if request.values is not None:
            request.values[at] = own.values
        sums.add(chunk, scores, scaled[chunk], targets.vectors[chunk])
    if grad_query is not None:
        scale_into(inverse, sums.grad_query, sums.grad_query)
        grad_query.fill(0)
        grad_query[kept] = sums.grad_query
    scale_into(inverse, sums.grad_bias, sums.grad_bias)
    return value, Contributions(ids, sums.grad_rows, Spread(), sums.grad_bias)


class _Sums:
    """The wanted gradients. The table's and the bias's list the targets, then the negatives."""

    def __init__(
        self, request: Request, products: MatrixProducts, items: int, negatives: Rows
    ) -> None:
        wanted = [each is not None for each in (*request.gradients, *[None] * 5)]
        self.of_query, self.of_table, _, _, self.of_bias = wanted[:5]
        self.products, self.items, self.negatives = products, items, negatives.vectors
        (count, width), dtype = negatives.vectors.shape, negatives.vectors.dtype
        self.grad_query = np.empty((items * self.of_query, width), dtype)
        self.grad_rows = np.zeros(((items + count) * self.of_table, width), dtype)
        self.grad_bias = np.zeros((items + count) * self.of_bias, dtype)

    def add(self, chunk: slice, grad_dots: Array, queries: Array, targets: Array) -> None:
        at_target, at_negatives = grad_dots[:, :1], grad_dots[:, 1:]
        if self.of_query:
            multiply(at_target, targets, self.grad_query[chunk])
            self.products.add(self.grad_query[chunk], at_negatives, self.negatives)
        if self.of_table:
            multiply(at_target, queries, self.grad_rows[chunk])
            self.products.add(self.grad_rows[self.items :], at_negatives.T, queries)
        if self.of_bias:
            self.grad_bias[chunk] = at_target[:, 0]
            ones = np.ones((1, len(grad_dots)), grad_dots.dtype)
            self.products.add(self.grad_bias[None, self.items :], ones, at_negatives)
