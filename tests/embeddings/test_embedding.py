"""Lookups, their sparse gradient, renorm and SparseRows."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.helpers import INTEGER_TYPES, LAYOUTS, assert_close, assert_same_bits, scratch_bytes

import lossext as lx

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def dense_sum(upstream, indices, rows):
    dense = np.zeros((rows, upstream.shape[-1]))
    np.add.at(dense, indices, upstream.astype(np.float64))
    return dense


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0, 2), (40, 7, 9)], ids=str)
@pytest.mark.parametrize("width", [0, 1, 7, 8, 19, 64, 203])
@pytest.mark.parametrize("dtype", FLOATS)
def test_lookup_and_gradient(shape, width, dtype, rng):
    table = rng.standard_normal((300, width)).astype(dtype)
    indices = rng.integers(0, 300, shape)
    assert_same_bits(lx.embedding(indices, table), table[indices])
    upstream = rng.standard_normal((*shape, width)).astype(dtype)
    gradient = lx.embedding_backward(upstream, indices, 300)
    assert_same_bits(gradient.indices, np.unique(indices))
    assert (gradient.values.dtype, gradient.shape) == (dtype, (300, width))
    assert_close(gradient.to_dense(), dense_sum(upstream, indices, 300))


@pytest.mark.parametrize("padding_idx", [None, 0, 3, -1, -9])
@pytest.mark.parametrize("scale_grad_by_freq", [False, True])
@pytest.mark.parametrize("count", [12, 30_000])
def test_gradient_matches_torch(padding_idx, scale_grad_by_freq, count, rng):
    indices, upstream = rng.integers(0, 9, (2, count)), rng.standard_normal((2, count, 5))
    options = {"padding_idx": padding_idx, "scale_grad_by_freq": scale_grad_by_freq}
    table = torch.zeros(9, 5, dtype=torch.float64, requires_grad=True)
    F.embedding(torch.tensor(indices), table, **options).backward(torch.tensor(upstream))
    gradient = lx.embedding_backward(upstream, indices, 9, **options)
    assert_close(gradient.to_dense(), table.grad)
    assert padding_idx is None or padding_idx % 9 not in gradient.indices


@pytest.mark.parametrize("rows", [1, 2, 256, 4097, 2**24, 2**32 - 1, 2**32, 2**63 - 1])
@pytest.mark.parametrize("count", [100, 70_000])
def test_any_number_of_rows(rows, count, rng, on_threads):
    pool = np.append(rng.integers(0, rows, 500), [0, rows - 1])
    indices, upstream = rng.choice(pool, count), rng.standard_normal((count, 3), np.float32)
    results = on_threads(lambda: lx.embedding_backward(upstream, indices, rows))
    assert_same_bits(*((result.indices, result.values) for result in results))
    distinct, inverse = np.unique(indices, return_inverse=True)
    assert_same_bits(results[0].indices, distinct)
    assert_close(results[0].values, dense_sum(upstream, inverse, len(distinct)))


@pytest.mark.parametrize("width", [3, 16, 1024])
def test_rows_hit_any_number_of_times(width, rng, on_threads):
    """Counts on both sides of every length at which a sum is split."""
    counts = [n + step for n in (32, 128, 256, 1024, 2048, 3072) for step in (-1, 0, 1)]
    indices = rng.permutation(np.repeat(rng.permutation(len(counts)), counts))
    upstream = rng.standard_normal((len(indices), width), np.float32)
    results = on_threads(lambda: lx.embedding_backward(upstream, indices, len(counts)).values)
    assert_same_bits(*results)
    assert_close(results[0], dense_sum(upstream, indices, len(counts)))


def test_long_sums_keep_their_digits():
    hot = lx.embedding_backward(np.full((200_000, 16), 0.1, np.float32), np.ones(200_000, int), 4)
    np.testing.assert_allclose(hot.values, 20_000, rtol=1e-6)
    for half in (ml_dtypes.bfloat16, np.float16):
        summed = lx.embedding_backward(np.ones((1000, 1), half), np.ones(1000, int), 4)
        assert summed.values.tolist() == [[1000]]


def test_only_padding():
    gradient = lx.embedding_backward(np.full((2, 2), np.nan), [0, 0], 5, padding_idx=0)
    assert (gradient.indices.shape, gradient.values.shape) == ((0,), (0, 2))
    assert gradient.norm() == 0
    assert not gradient.to_dense().any()


def test_scale_grad_by_freq():
    gradient = lx.embedding_backward(np.ones((4, 1)), [0, 0, 0, 2], 4, scale_grad_by_freq=True)
    assert gradient.to_dense().ravel().tolist() == [1, 0, 1, 0]


def test_memory_does_not_grow_with_the_table(rng):
    upstream = np.ones((20_000, 8), np.float32)
    for rows in (10**5, 10**15):
        indices = rng.integers(0, rows, 20_000)
        used = scratch_bytes(lambda i=indices, n=rows: lx.embedding_backward(upstream, i, n))
        assert used < 48 * len(indices) + 100_000


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_any_layout(layout, dtype, rng):
    table, indices = rng.random((50, 20)).astype(dtype), rng.integers(0, 50, (30, 4))
    upstream, held = table[indices], LAYOUTS[layout]
    assert_same_bits(lx.embedding(held(indices), held(table)), upstream)
    gradient = lx.embedding_backward(held(upstream), held(indices), 50)
    assert_same_bits(gradient.values, lx.embedding_backward(upstream, indices, 50).values)


@pytest.mark.parametrize("dtype", [*INTEGER_TYPES, *FLOATS])
def test_any_index_type(dtype):
    indices = np.array([3, 0, 3], dtype)
    assert lx.embedding(indices, [[1], [10], [100], [1000]]).tolist() == [[1000], [1], [1000]]
    assert lx.embedding_backward([[1], [2], [4]], indices, 4).values.tolist() == [[2], [5]]


@pytest.mark.parametrize(
    ("bad", "error"), [(5, IndexError), (-1, IndexError), (2**40, IndexError), (1.5, ValueError)]
)
def test_a_bad_index_among_good_ones(bad, error):
    table, indices = np.full((5, 2), 9.0), np.ones((300, 400), type(bad))
    indices[250, 7] = bad
    for call in [
        lambda: lx.embedding(indices, table),
        lambda: lx.embedding_backward(np.ones((300, 400, 2)), indices, 5),
        lambda: lx.embedding_renorm(table, indices, 1.0),
    ]:
        with pytest.raises(error, match=r"indices\[250, 7\]") as caught:
            call()
        assert str(bad) in str(caught.value)
    assert (table == 9).all()


def test_bad_arguments():
    table, ones = np.ones((5, 2)), np.ones((1, 2))
    for error, words, call in [
        (IndexError, "padding_idx 5", lambda: lx.embedding_backward(ones, [0], 5, padding_idx=5)),
        (ValueError, "padding_idx -6", lambda: lx.embedding_backward(ones, [0], 5, padding_idx=-6)),
        (ValueError, "grad_output", lambda: lx.embedding_backward(ones, [0, 1], 5)),
        (ValueError, "num_embeddings", lambda: lx.embedding_backward(ones, [0], -1)),
        (IndexError, "0 rows", lambda: lx.embedding([0], table[:0])),
        (ValueError, "2-D", lambda: lx.embedding([0], table[0])),
        (TypeError, "mask", lambda: lx.embedding([True], table)),
        (ValueError, "max_norm", lambda: lx.embedding_renorm(table, [0], -1)),
        (ValueError, "norm_type", lambda: lx.embedding_renorm(table, [0], 1, 0)),
        (TypeError, "NumPy array", lambda: lx.embedding_renorm(table.tolist(), [0], 1)),
        (TypeError, "floats", lambda: lx.embedding_renorm(table.astype(int), [0], 1)),
        (ValueError, "read-only", lambda: lx.embedding_renorm(LAYOUTS["read-only"](table), [0], 1)),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize("norm_type", [0.5, 1, 2, 3.5, np.inf])
@pytest.mark.parametrize("layout", ["fortran", "strided", "byte-swapped", None])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_renorm_matches_torch(norm_type, layout, dtype, rng):
    start = (rng.standard_normal((3000, 37)) * rng.random((3000, 1))).astype(dtype)
    start[5] = 0
    indices = np.append(rng.integers(0, 3000, 2000), 5)
    limit = float(np.median(np.linalg.norm(start.astype(float), norm_type, axis=1)))
    expected = torch.tensor(start.astype(np.float64))
    torch.embedding_renorm_(expected, torch.tensor(indices), limit, norm_type)
    table = LAYOUTS.get(layout, np.copy)(start)
    lx.embedding_renorm(table, indices, limit, norm_type)
    assert_close(table, expected)
    untouched = np.setdiff1d(np.arange(3000), indices)
    np.testing.assert_array_equal(table[untouched], start[untouched])


def test_renorm_of_a_row_whose_squares_overflow():
    table = np.array([[3e200, 4e200]])
    lx.embedding_renorm(table, [0], 5)
    assert_close(table, [[3, 4]])


@pytest.mark.parametrize("dtype", FLOATS)
def test_sparse_rows_arithmetic(dtype):
    a = lx.SparseRows([1, 4], np.array([[1, 2], [2, 4]], dtype), (6, 2))
    b = lx.SparseRows([0, 4], np.array([[7, 7], [1, 1]], dtype), (6, 2))
    total = a + np.float32(2) * b * 0.25
    assert (total.indices.tolist(), total.values.dtype) == ([0, 1, 4], dtype)
    assert total.values.tolist() == [[3.5, 3.5], [1, 2], [2.5, 4.5]]
    assert a.norm() == 5
    assert a.to_scipy().toarray().tolist() == a.to_dense().tolist()
    assert_same_bits(pickle.loads(pickle.dumps(a)).to_dense(), a.to_dense())
    assert (a + lx.SparseRows([1], [[0.1, 0]], (6, 2))).values[0, 0] == 1.1
    with pytest.raises(ValueError, match="shapes"):
        a + lx.SparseRows([], np.zeros((0, 2)), (7, 2))
    with pytest.raises(TypeError):
        a * np.ones(2)


@pytest.mark.parametrize(
    ("dtype", "size"), [("f4", 1e30), ("f4", 1e-30), ("f8", 1e300), ("f8", 1e-300)]
)
def test_norm_neither_overflows_nor_underflows(dtype, size):
    rows = lx.SparseRows([0], np.array([[3 * size, 4 * size]], dtype), (1, 2))
    assert_close(rows.norm(), 5 * size)


@pytest.mark.parametrize(
    ("indices", "shape", "error", "words"),
    [
        ([2, 1], (5, 2), ValueError, "sorted"),
        ([1, 1], (5, 2), ValueError, "repeats"),
        ([1, 5], (5, 2), IndexError, "Index 5"),
        ([-1, 2], (5, 2), IndexError, "Index -1"),
        ([1, 2.5], (5, 2), ValueError, "whole"),
        ([[1, 2]], (5, 2), ValueError, "1-D"),
        ([1], (5, 2), ValueError, "values"),
        ([1, 2], (5, 3), ValueError, "values"),
        ([1, 2], (5,), ValueError, "shape"),
    ],
)
def test_sparse_rows_that_break_the_rules(indices, shape, error, words):
    with pytest.raises(error, match=words):
        lx.SparseRows(indices, np.ones((2, 2)), shape)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 5), (0, 4), 7, (), [2**16, 16]], ids=str)
def test_aligned_zeros(shape, dtype):
    for table in [lx.aligned_zeros(shape, dtype) for _ in range(8)]:
        assert_same_bits(table, np.zeros(shape, dtype))
        assert table.ctypes.data % 64 == 0 and table.flags.writeable and table.flags.c_contiguous


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        ((-1, 4), "f", ValueError),
        ((2**62, 8), "f", ValueError),
        (2.5, "f", TypeError),
        (3, object, TypeError),
    ],
)
def test_aligned_zeros_refuses(shape, dtype, error):
    with pytest.raises(error):
        lx.aligned_zeros(shape, dtype)
