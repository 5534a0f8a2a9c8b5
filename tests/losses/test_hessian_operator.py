"""A Hessian operator multiplies as a matrix does, with SciPy's solvers imported and without."""

import sys

import numpy as np
import pytest
from scipy.sparse import linalg
from scipy.special import softmax
from support.helpers import assert_close

import lossext as lx


def operator_and_matrix(rng):
    x, labels = rng.normal(size=(4, 3)), [0, 2, 1, 1]
    matrix = np.zeros((4, 3, 4, 3))
    for item, p in enumerate(softmax(x, 1)):
        matrix[item, :, item] = np.diag(p) - np.outer(p, p)
    return lx.CrossEntropyLoss(reduction="sum").hessian_operator(x, labels), matrix.reshape(12, 12)


@pytest.mark.parametrize("columns", [0, 1, 2, 12])
@pytest.mark.parametrize("with_scipy", [False, True])
def test_a_matrix_gives_a_product_for_each_column(columns, with_scipy, rng, monkeypatch):
    if not with_scipy:
        monkeypatch.delitem(sys.modules, "scipy.sparse.linalg")
    (operator, matrix), vectors = operator_and_matrix(rng), rng.normal(size=(12, columns))
    for found in (operator @ vectors, operator.T @ vectors, (vectors.T @ operator).T):
        assert found.shape == vectors.shape
        assert_close(found, matrix @ vectors)
    assert_close(np.arange(12) @ operator, matrix @ np.arange(12))
    with pytest.raises(ValueError, match=r"\(12, columns\), not \(11, 2\)"):
        operator @ np.ones((11, 2))


def test_it_takes_part_in_scipys_algebra(rng):
    (operator, matrix), vectors = operator_and_matrix(rng), rng.normal(size=(12, 2))
    shifted = operator @ operator + 2 * operator + linalg.aslinearoperator(np.eye(12))
    assert_close(shifted @ vectors, (matrix @ matrix + 2 * matrix + np.eye(12)) @ vectors)
    assert_close(operator.H.dot(vectors), matrix @ vectors)
    assert_close(linalg.eigsh(operator, 1)[0], np.linalg.eigvalsh(matrix)[-1:], 1e-10)
