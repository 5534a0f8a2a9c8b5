"""Training float16 and bfloat16 tables, with stochastic rounding."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from support.helpers import assert_close, assert_same_bits
from support.tables import OPTIMIZERS

import lossext as lx

each_half = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])


@each_half
@pytest.mark.parametrize("start", [1.0, -3.0, 2.0**-20, 0.0])
def test_updates_far_below_the_last_place_add_up_without_bias(half, start):
    """Each step moves an element by one unit with probability 1/50, so the counts are binomial."""
    unit = float(np.nextafter(half(start), half(9))) - start if start else 2.0**-24
    table = np.full((300, 40), start, half)
    optimizer = lx.optim.SGD(table, lr=unit / 50)
    for _ in range(500):
        optimizer.step(np.full(table.shape, -1, np.float32))
    units = (table.astype(float) - start) / unit
    deviation = (500 / 50 * (1 - 1 / 50)) ** 0.5
    assert abs(units.mean() - 10) < 4 * deviation / table.size**0.5
    assert np.abs(units.mean(0) - 10).max() < 5 * deviation / 300**0.5
    assert units.std() < 1.1 * deviation


@each_half
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_lands_beside_the_float32_result(half, name, rng):
    table, gradient = rng.standard_normal((2, 50, 19)).astype(half)
    narrow, wide = OPTIMIZERS[name](table), OPTIMIZERS[name](table.astype(np.float32))
    for optimizer in (narrow, wide):
        optimizer.step(gradient)
    below, above = (np.nextafter(table, half(end)).astype(np.float32) for end in (-99, 99))
    assert ((below < wide.weight) & (wide.weight < above)).all()
    assert_same_bits(*(list(each.state_dict().values()) for each in (narrow, wide)))
    resumed = pickle.loads(pickle.dumps(narrow))
    narrow.step(gradient)
    resumed.step(lx.SparseRows(np.arange(50), gradient, (50, 19)))
    assert_same_bits(resumed.weight, table)


@each_half
def test_values_that_the_type_holds_stay_as_they_are(half):
    table = np.arange(2**16, dtype=np.uint16).view(half).reshape(-1, 64)
    with np.errstate(invalid="ignore"):
        before = table.astype(np.float32)
        lx.optim.SGD(table).step(np.zeros(table.shape, np.float32))
        np.testing.assert_array_equal(table.astype(np.float32), before)


def test_adagrads_sums_do_not_underflow():
    table = np.ones((1, 2), np.float16)
    lx.optim.Adagrad(table, lr=0.25).step(np.float16([[1e-4, 0]]))
    assert_close(table, [[0.75, 1]])
