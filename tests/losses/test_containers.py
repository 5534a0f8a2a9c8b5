"""Holders of numbers that NumPy's own conversion gets wrong, and SciPy's solvers."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from support.helpers import assert_close

import lossext as lx


@pytest.mark.parametrize("dtype", ["Int64", "UInt64"])
def test_nullable_ids_stay_apart(dtype):
    ids = pd.DataFrame({"a": [2**53], "b": [2**53 + 1]}, dtype=dtype)
    rows = lx.embedding_backward(np.ones((1, 2, 1)), ids, 2**54)
    assert rows.indices.tolist() == [2**53, 2**53 + 1]


def test_a_missing_value_among_nullable_integers_is_nan():
    frame = pd.DataFrame({"a": [1, None], "b": [2, 3]}, dtype="Int64")
    np.testing.assert_array_equal(lx.L1Loss(reduction="none")(frame, 0), [[1, 2], [np.nan, 3]])


def test_masked_arrays_within_lists_are_refused():
    row = np.ma.masked_equal([1.0, 2.0], 2)
    for holder in ([row, row], ([[1.0, 2.0], row],), [1.0, np.ma.masked]):
        with pytest.raises(TypeError, match="masked array"):
            lx.MSELoss()(holder, 0)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix])
def test_a_sparse_array_is_named(kind):
    with pytest.raises(TypeError, match=f"target must be dense, not a sparse {kind.__name__}"):
        lx.MSELoss()(np.eye(2), kind(np.eye(2)))


def test_an_object_with_only_dlpack_is_taken():
    class Exported:
        def __dlpack__(self, **options):
            return np.array([1.0, 3.0]).__dlpack__(**options)

    assert lx.MSELoss()(Exported(), 0) == 5


def test_the_gradient_of_a_long_double_broadcast_over_nothing():
    x, t = np.ones((0, 3), np.longdouble), np.ones(3, np.longdouble)
    assert lx.MSELoss().grad(x, t, wrt="target").tolist() == [0, 0, 0]


@pytest.mark.parametrize("method", ["Newton-CG", "trust-constr"])
def test_minimize_takes_the_hessian_operator(method):
    loss, counts = lx.PoissonNLLLoss(reduction="sum"), np.array([1.0, 2.0, 5.0])
    how = {"jac": True, "hess": loss.hessian_operator, "method": method, "tol": 1e-10}
    found = optimize.minimize(loss.value_and_grad, np.zeros(3), (counts,), **how)
    assert_close(np.exp(found.x), counts, 1e-6)


def test_a_finite_result_survives_an_overflow_on_the_way():
    lowest = float(np.finfo(np.float32).min)
    x, t = np.float32([[1, lowest, 2]]), np.float32([[2, -30, 1]])
    q = np.exp(-64) / (1 + np.exp(-2))  # of the masked class, at a temperature of 0.5
    expected = 0.25 * q * -2 * lowest
    assert lx.DistillationLoss(temperature=0.5)(x, t) == pytest.approx(expected, rel=1e-6)
    x = np.float32([[3e38, -3e38, 104]])
    assert lx.CrossEntropyLoss(label_smoothing=0.1)(x, [0]) == pytest.approx(3e37, rel=1e-6)
