"""Bags, against a plain float64 loop under autograd, and against torch's own."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from support.bags import MODES, plain_bags
from support.helpers import LAYOUTS, assert_close, assert_same_bits, scratch_bytes

import lossext as lx

W = np.float32([[1], [10], [100], [1000]])
BOTH = ("weight", "per_sample_weights")
each_pooling = pytest.mark.parametrize(
    ("mode", "weighted"), [*((mode, False) for mode in MODES), ("sum", True), ("mean", True)]
)


def draw(rng, lengths, width, dtype, weighted, rows=40):
    offsets = np.cumsum([0, *lengths[:-1]])
    indices = rng.integers(0, rows, sum(lengths))
    table = rng.standard_normal((rows, width)).astype(dtype)
    weights = rng.uniform(0.1, 2, len(indices)).astype(dtype) if weighted else None
    return (
        rng.standard_normal((len(lengths), width)).astype(dtype),
        indices,
        table,
        offsets,
        weights,
    )


def run(upstream, indices, table, offsets, weights, **options):
    options["per_sample_weights"] = weights
    wrt = BOTH[:1] if weights is None else BOTH
    rows, *rest = lx.embedding_bag_backward(upstream, indices, table, offsets, wrt=wrt, **options)
    return lx.embedding_bag(indices, table, offsets, **options), rows.to_dense(), *rest


@each_pooling
@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("width", [1, 9, 64, 83])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_matches_a_plain_loop(mode, weighted, padding, width, dtype, rng):
    lengths = [0, 1, 5, 0, 0, 33, 700, 2, 2100, 0, 4, 0]
    upstream, indices, table, offsets, weights = arrays = draw(rng, lengths, width, dtype, weighted)
    indices[0] = 3
    results = run(*arrays, mode=mode, padding_idx=padding)
    expected = plain_bags(upstream, indices, table, offsets, mode, weights, padding)
    for actual, wanted in zip(results, expected, strict=False):
        assert actual.dtype == dtype
        assert_close(actual, wanted)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding_idx", [None, -1])
@pytest.mark.parametrize("form", ["offsets", "last offset", "2-D"])
def test_matches_torch(mode, padding_idx, form, rng):
    upstream, indices, table, offsets, _ = draw(rng, [6] * 50, 5, np.float64, False, rows=7)
    last = form == "last offset"
    offsets = np.append(offsets, 300) if last else offsets
    if form == "2-D":
        indices, offsets = indices.reshape(50, 6), None
    options = {"mode": mode, "padding_idx": padding_idx, "include_last_offset": last}
    leaf = torch.tensor(table, requires_grad=True)
    starts = None if offsets is None else torch.tensor(offsets)
    expected = F.embedding_bag(torch.tensor(indices), leaf, starts, **options)
    expected.backward(torch.tensor(upstream))
    pooled, gradient = run(upstream, indices, table, offsets, None, **options)
    assert_close(pooled, expected.detach())
    assert_close(gradient, leaf.grad)


@each_pooling
def test_same_bits_on_any_number_of_threads(mode, weighted, rng, on_threads):
    lengths = [*rng.integers(0, 40, 2000), 30_000, 0, 3072, 2048, 2047]
    arrays = draw(rng, lengths, 24, np.float32, weighted, rows=5000)
    arrays[1][::2] = 7
    assert_same_bits(*on_threads(lambda: run(*arrays, mode=mode, padding_idx=0)))


@each_pooling
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(mode, weighted, layout, rng):
    arrays = draw(rng, [3, 0, 600, 9], 20, np.float32, weighted)
    held = [None if array is None else LAYOUTS[layout](array) for array in arrays]
    assert_same_bits(run(*held, mode=mode), run(*arrays, mode=mode))


@pytest.mark.parametrize("mode", MODES)
def test_scale_grad_by_freq_uses_each_rows_own_count(mode):
    arguments = np.ones((4, 1)), [[1], [1], [2], [3]], W
    gradient = lx.embedding_bag_backward(*arguments, mode=mode, scale_grad_by_freq=True)
    assert gradient.to_dense().ravel().tolist() == [0, 1, 1, 1]


def test_a_csr_matrix_is_bags_without_a_copy(rng):
    matrix = scipy.sparse.random_array((500, 4000), density=0.2, rng=rng, format="csr")
    table, upstream = rng.standard_normal((4000, 8)), rng.standard_normal((500, 8))
    arguments = matrix.indices, table, matrix.indptr
    options = {"mode": "sum", "per_sample_weights": matrix.data, "include_last_offset": True}
    assert_close(lx.embedding_bag(*arguments, **options), matrix @ table)
    gradient = lx.embedding_bag_backward(upstream, *arguments, **options)
    assert_close(gradient.to_dense(), matrix.T @ upstream)
    used = scratch_bytes(lambda: lx.embedding_bag(*arguments, **options))
    assert used < matrix.indices.nbytes / 10


@pytest.mark.parametrize("mode", MODES)
def test_the_backward_builds_no_row_per_index(mode, rng):
    upstream, indices, table, offsets, _ = draw(rng, [200] * 200, 256, np.float32, False)
    arguments = upstream, indices, table, offsets
    used = scratch_bytes(lambda: lx.embedding_bag_backward(*arguments, mode=mode))
    assert used < indices.size * table[0].nbytes / 10


@pytest.mark.parametrize("bag", [[0, 1, 2], [1, 2, 0], [1, 0, 2]])
def test_a_max_bag_does_not_swallow_nan(bag):
    table = np.float32([[np.nan] * 9, [-np.inf] * 9, [1] * 9])
    assert np.isnan(lx.embedding_bag([bag], table, mode="max")).all()
    gradient = lx.embedding_bag_backward(np.ones((1, 9)), [bag], table, mode="max")
    assert gradient.values[:, 0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("value", [1, -np.inf])
def test_a_tie_for_the_maximum_goes_to_the_first(value):
    table = np.full((3, 1), value)
    gradient = lx.embedding_bag_backward([[1]], [[2, 1, 0]], table, mode="max", padding_idx=2)
    assert gradient.to_dense().ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize("mode", MODES)
def test_nothing_to_pool(mode):
    for indices, offsets, bags in [
        ([], [], 0),
        ([], None, 0),
        (np.zeros((2, 0)), None, 2),
        ([], [0, 0, 0], 3),
        ([0, 0], [0], 1),
    ]:
        options = {"mode": mode, "padding_idx": 0}
        assert_same_bits(
            lx.embedding_bag(indices, W, offsets, **options), np.zeros((bags, 1), np.float32)
        )
        gradient = lx.embedding_bag_backward(np.ones((bags, 1)), indices, W, offsets, **options)
        assert gradient.values.shape == (0, 1)


def test_a_mean_bag_of_no_weight_is_empty():
    results = run(np.ones((1, 1)), np.array([[1, 2]]), W, None, np.zeros((1, 2)), mode="mean")
    assert not any(result.any() for result in results)


@pytest.mark.parametrize(
    ("offsets", "last", "words"),
    [
        ([0, 3, 2], False, r"offsets\[2\] is 2"),
        ([0, 5], False, r"offsets\[1\] is 5"),
        ([1, 2], False, r"offsets\[0\] is 1"),
        ([0, -1], False, r"offsets\[1\] is -1"),
        ([0, 1.5], False, r"offsets\[1\] is 1.5"),
        ([0, 3], True, r"offsets\[1\] is 3"),
        ([], False, "empty"),
        ([[0]], False, "1-D"),
        (None, False, "without offsets"),
    ],
)
def test_bad_offsets(offsets, last, words):
    with pytest.raises(ValueError, match=words):
        lx.embedding_bag([0, 1, 2, 3], W, offsets, include_last_offset=last)
    with pytest.raises(ValueError, match=words):
        lx.embedding_bag_backward(W, [0, 1, 2, 3], W, offsets, include_last_offset=last)


@each_pooling
@pytest.mark.parametrize("bad", [4, -1, 2**62])
@pytest.mark.parametrize("length", [3, 5000])
def test_a_bad_index(mode, weighted, bad, length):
    indices, table = np.zeros((2, length), np.int64), W.repeat(16, 1)
    indices[1, 2] = bad
    options = {"mode": mode, "per_sample_weights": np.ones(indices.shape) if weighted else None}
    error = pytest.raises(IndexError, match=rf"Index {bad} .* indices\[1, 2\]")
    with error:
        lx.embedding_bag(indices, table, **options)
    for wrt in BOTH[: 1 + weighted]:
        with error:
            lx.embedding_bag_backward(table[:2], indices, table, wrt=wrt, **options)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("mode", {"mode": "min"}),
        ("with offsets", {"offsets": [0]}),
        ("'max'", {"mode": "max", "per_sample_weights": [[1, 1]]}),
        ("per_sample_weights must have shape", {"per_sample_weights": [1, 1]}),
        (r"per_sample_weights\[0, 1\] is -1", {"per_sample_weights": [[1, -1]]}),
        ("padding_idx", {"padding_idx": 4}),
        ("none were given", {"wrt": BOTH}),
        ("wrt", {"wrt": "indices"}),
        ("grad_output", {"grad_output": np.ones((2, 1))}),
    ],
)
def test_bad_arguments(words, options):
    arguments = {"grad_output": np.ones((1, 1)), "indices": [[0, 1]], "weight": W}
    with pytest.raises(ValueError, match=words):
        lx.embedding_bag_backward(**arguments | options)
