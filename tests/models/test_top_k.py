"""top_k against a full sort of all the scores."""

import ml_dtypes
import numpy as np
import pytest
from scipy import sparse
from support.helpers import assert_same_bits, scratch_bytes

from lossext import top_k


def by_sorting(queries, table, k, bias=0, excluded=None):
    scores = np.asarray(queries, float) @ np.asarray(table, float).T + bias
    ids, best = np.full((len(scores), k), -1), np.full((len(scores), k), -np.inf)
    for query, row in enumerate(scores):
        order = np.argsort(-row, kind="stable")
        order = (order if excluded is None else order[~excluded[query, order]])[:k]
        ids[query, : len(order)], best[query, : len(order)] = order, row[order]
    return ids, best


def assert_equal(found, expected):
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("count", "rows", "width", "k"),
    [
        (1, 1, 1, 1),
        (1, 30_000, 100, 10),
        (17, 5, 3, 8),
        (70, 1001, 33, 1001),
        (130, 4000, 7, 5),
        (4200, 13, 2, 3),
        (3, 9, 0, 2),
        (0, 9, 4, 2),
        (3, 0, 4, 2),
        (3, 9, 4, 0),
    ],
)
def test_it_agrees_with_sorting(count, rows, width, k, dtype, rng, on_threads):
    """Small whole numbers give exact scores, and many ties."""
    queries, table, bias = (
        rng.integers(-2, 3, shape).astype(dtype) for shape in ((count, width), (rows, width), rows)
    )
    excluded = rng.random((count, rows)) < rng.random((count, 1)) * 1.2
    expected = by_sorting(queries, table, k, bias, excluded)
    for found in on_threads(lambda: top_k(queries, table, k, bias, sparse.csr_array(excluded))):
        assert_equal(found, expected)
        assert (found[0].dtype, found[1].dtype) == (np.int64, dtype)
    assert_equal(top_k(queries, table, k), by_sorting(queries, table, k))


def test_a_score_does_not_depend_on_the_threads_or_the_other_queries(rng, on_threads):
    queries, table = rng.standard_normal((100, 50), "f"), rng.standard_normal((9000, 50), "f")
    found = on_threads(lambda: top_k(queries, table, 7))
    assert_same_bits(*found)
    assert_same_bits(top_k(queries[70:71], table, 7), [each[70:71] for each in found[0]])
    ids, scores = by_sorting(queries, table, 7)
    np.testing.assert_array_equal(found[0][0], ids)
    np.testing.assert_allclose(found[0][1], scores, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ">f4", np.int8])
def test_any_type_and_layout(dtype, rng):
    queries, table = rng.integers(-3, 4, (5, 6)), rng.integers(-3, 4, (6, 80))
    found = top_k(queries.astype(dtype), table.astype(dtype).T[::-2], 4, bias=list(range(40)))
    assert_equal(found, by_sorting(queries, table.T[::-2], 4, np.arange(40)))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_whatever_is_stored_is_excluded_and_the_matrix_stays_as_it_was(form):
    unsorted = sparse.csr_matrix(([1, 0, 1, 1], [3, 0, 3, 2], [0, 4]), (1, 5))
    ids, _ = top_k([[1]], np.arange(5)[:, None], 3, exclude=unsorted.asformat(form))
    assert ids.tolist() == [[4, 1, -1]]
    assert unsorted.indices.tolist() == [3, 0, 3, 2]


def test_infinite_scores_are_ranked_and_nan_is_an_error():
    ids, scores = top_k([[1]], [[0], [0], [1]], 4, bias=[-np.inf, np.inf, 0])
    assert_equal((ids, scores), ([[1, 2, 0, -1]], [[np.inf, 1, -np.inf, -np.inf]]))
    queries, table = np.ones((4100, 1)), np.ones((50, 1))
    queries[4099], table[[31, 40]] = 0, np.inf
    with pytest.raises(ValueError, match=r"query_vectors\[4099\] for table\[31\] is NaN"):
        top_k(queries, table, 1)
    assert top_k([[1]], [[np.nan], [0]], 1, exclude=sparse.eye(1, 2))[0] == 1


def test_it_never_holds_all_the_scores(rng):
    queries, table = rng.random((500, 2), "f"), rng.random((100_000, 2), "f")
    assert scratch_bytes(lambda: top_k(queries, table, 10)) < 500 * 100_000 * 4 / 50


@pytest.mark.parametrize(
    ("error", "words", "changed"),
    [
        (ValueError, r"not \(3,\) and \(4, 3\)", {"query_vectors": np.ones(3)}),
        (ValueError, r"not \(2, 3\) and \(4, 2\)", {"table": np.ones((4, 2))}),
        (ValueError, "k must be from 0", {"k": -1}),
        (TypeError, "k must be an integer", {"k": 2.5}),
        (MemoryError, "limit", {"k": 2**50}),
        (ValueError, r"bias must have shape \(4,\)", {"bias": np.ones(3)}),
        (TypeError, "sparse matrix, not ndarray", {"exclude": np.ones((2, 4))}),
        (ValueError, r"\(2, 4\), queries by rows, not \(4, 2\)", {"exclude": sparse.eye(4, 2)}),
    ],
)
def test_bad_arguments(error, words, changed):
    with pytest.raises(error, match=words):
        top_k(**{"query_vectors": np.ones((2, 3)), "table": np.ones((4, 3)), "k": 2} | changed)
